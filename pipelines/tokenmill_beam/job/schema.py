"""The job, as a typed schema. Validation, the JSON Schema and the reference page all come from these classes."""

import datetime
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from tokenmill.layouts import LAYOUTS
from tokenmill.loading.files import is_hub_id
from tokenmill_beam.job.fields import FormatString, TextField
from tokenmill_beam.job.formats import INPUT_FORMATS, SHARD_FORMATS
from tokenmill_beam.job.paths import TRAIN, InputPaths, from_root, is_split_name
from tokenmill_beam.job.shapes import FIELD_KEYS, IN_ONE_ROW, WITH_LABEL, WITH_TEXT, ShapeName
from tokenmill_beam.job.values import Encoding, JobError, Location, Number, OneOrMore, Size, TemplateChoice, Text

if TYPE_CHECKING:
    InputFormat = str
    OutputFormat = str
    LayoutName = str
else:
    InputFormat = Literal[*INPUT_FORMATS]
    OutputFormat = Literal[*SHARD_FORMATS]
    LayoutName = Literal[*LAYOUTS]
Normalization = Literal["casefold", "lowercase", "strip_accents", "collapse_whitespace", "nfc", "nfkc"]

COUNTED = ("words", "chars", "regex")
MAX_LENGTH = 1 << 24

# For keys that only some kinds take: those kinds.
_TOKENIZER_KEYS = {
    "pattern": ["regex", "pretrained"],
    "normalize": [*COUNTED],
    "special_tokens": ["bpe", "pretrained"],
    "max_size": [*COUNTED, "bpe"],
    "min_freq": [*COUNTED, "bpe"],
    "revision": ["pretrained"],
    "chat_template": ["pretrained"],
    "chat_options": ["pretrained"],
    "chat_date": ["pretrained"],
    "engine": ["pretrained", "bpe"],
}
_LAYOUT_KEYS = {
    key: [name for name, taker in LAYOUTS.items() if key in taker.keys]
    for kind in LAYOUTS.values()
    for key in kind.keys
}


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    def _only_for(self, section: str, kind: str, owners: Mapping[str, Collection[str]]) -> None:
        """Refuse a key that would be ignored, since whoever set it expects it to do something."""
        for key, kinds in owners.items():
            if kind not in kinds and getattr(self, key) != type(self).model_fields[key].default:
                raise JobError(f"{section}.{key}", f"only applies when {section}.kind is {' or '.join(kinds)}")


def _untyped(value: Any) -> Any:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple):
        return value
    if not all(isinstance(name, str) for name in names):
        raise ValueError("must be a list of names, or a map of name to type")
    return dict.fromkeys(names)


Columns = Annotated[
    dict[str, str | None], BeforeValidator(_untyped, json_schema_input_type=str | list[str] | dict[str, str | None])
]


class InputSettings(Section):
    path: InputPaths
    """A file, folder, glob or list of them; local, `s3://`, `gs://` or `hf://datasets/...`. Or a map of split to
    those, such as `{train: train.csv, test: test.csv}`."""
    format: InputFormat | None = None
    """By default, the files' extensions decide."""
    text: TextField = "text"
    """The field to encode. `meta.body` reaches into objects. Any field may be a format string of several, such as
    `{format: "{title}: {body}"}`."""
    query: TextField = "query"
    """For windows: the field with the query."""
    document: TextField = "document"
    """For windows: the field with the document, or with a list of documents."""
    messages: Text | None = None
    """In place of `text`: the field with a conversation."""
    prompt: TextField | None = None
    """In place of `text`, with `completion`: the field with a prompt, which is a text or messages."""
    completion: TextField | None = None
    """The field with what is to be learned after the prompt."""
    tools: Text | None = None
    """For conversations: the field with the tools that may be called. By default `tools`, where there is one."""
    system: TextField | None = None
    """For conversations: the field with a system message to put first, where it is not empty."""
    text_pair: TextField | None = None
    """The field with a second text, such as a hypothesis, for the tokenizer's pair template."""
    target: TextField | None = None
    """The field with the text that an encoder-decoder model is to write."""
    words: Text | None = None
    """In place of `text`, with `tags`: the field with a list of words."""
    tags: Text | None = None
    """The field with a tag for each word."""
    positives: Text | None = None
    """For windows, in place of `document`: the field with the documents that answer the query."""
    negatives: Text | None = None
    """The same for those that don't."""
    label: Text | None = None
    """The field with each record's class or score."""
    classes: Annotated[tuple[Text, ...], Field(min_length=1), OneOrMore] | None = None
    """The names of the labels or tags, in the order of their numbers. By default the file's own, or else the sorted
    names in all splits."""
    keep: Columns = {}
    """Columns copied to each row: a list, or a map of name to type (`string`, `int64`, `list<float32>`, ...)."""
    text_unit: Literal["line", "paragraph", "file"] = "line"
    """What a record is in a text file. Blank lines are not records."""
    encoding: Encoding = "utf-8"
    """The encoding of text, CSV, PGN and JSON files."""
    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    """For CSV and TSV. By default, whichever of comma, semicolon, tab and bar separates the header's names."""
    quotes: bool | None = None
    """For CSV and TSV: whether quotation marks enclose values, or are ordinary text. Unset, they enclose values,
    but a TSV file that reads well both ways is refused."""
    escape: Literal["double", "backslash"] = "double"
    """For CSV and TSV: whether a quotation mark within a value is written twice, or after a backslash as by Spark."""
    columns: Annotated[tuple[Text, ...], Field(min_length=1), OneOrMore] | None = None
    """For CSV and TSV files without a header: the names of their columns."""
    records: Text | None = None
    """For JSON: the key of the list of records in an object around them. By default, its only list of objects."""
    limit: Annotated[Number, Field(ge=1)] | None = None
    """Read only the first so many records of each given split, for a trial."""
    on_bad_record: Literal["fail", "skip"] = "fail"
    """With `skip`, bad records are counted, and listed in `rejected.jsonl`."""

    @field_validator("columns", "classes")
    @classmethod
    def _check_columns(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if names and len(set(names)) < len(names):
            raise ValueError("must have each name once")
        return names

    @model_validator(mode="after")
    def _check(self) -> Self:
        for one, other in (("prompt", "completion"), ("words", "tags")):
            if (getattr(self, one) is None) != (getattr(self, other) is None):
                raise JobError(f"input.{other if getattr(self, one) else one}", "is required: the two go together")
        for key in ("tools", "system"):
            if getattr(self, key) and not (self.messages or self.prompt):
                raise JobError(f"input.{key}", "only applies to conversations, which input.messages names")
        firsts = [keys[0] for keys in self._named_by_shape().values()]
        if self.messages and self.prompt:
            firsts.append("prompt")
        if self.text != "text" and self.shape not in (*WITH_TEXT, "windows"):
            firsts.insert(0, "text")
        if self.document != "document" and self.shape == "windows":
            firsts.insert(0, "document")
        if self.label and self.shape not in WITH_LABEL:
            firsts.append("label")
        if len(firsts) > 1:
            raise JobError(f"input.{firsts[1]}", f"does not go with input.{firsts[0]}, so give only one of them")
        if self.classes and not (self.label or self.tags):
            raise JobError("input.classes", "only applies with input.label or input.tags")
        return self

    @property
    def shape(self) -> ShapeName:
        """A query with one field of documents is told by the layout, as those keys have defaults."""
        return next(iter(self._named_by_shape()), "text")

    @property
    def has_answers(self) -> bool:
        """Whether the loss is to cover only a part of each record."""
        return self.shape == "answers"

    def named_fields(self, pairs: bool) -> dict[str, str | FormatString]:
        """By key, the fields that are read. With `pairs`, a query and its documents are read in place of the text."""
        keys = [*self._named_by_shape().get(self.shape, ()), *(["label"] if self.label else [])]
        if self.shape == "windows":
            keys.insert(0, "query")
        elif self.shape in WITH_TEXT:
            keys = ["query", "document", *keys] if pairs else ["text", *keys]
        return {key: getattr(self, key) for key in keys}

    def _named_by_shape(self) -> dict[ShapeName, list[str]]:
        named = {shape: [key for key in keys if getattr(self, key)] for shape, keys in FIELD_KEYS.items()}
        return {shape: keys for shape, keys in named.items() if keys}

    @property
    def all_paths(self) -> list[str]:
        return [path for paths in self.path.values() for path in paths] if isinstance(self.path, dict) else [*self.path]


class TokenizerSettings(Section):
    kind: Literal["pretrained", "words", "chars", "regex", "bpe", "chess"] = "pretrained"
    """`words`, `chars` and `regex` count a vocabulary from the input, and `bpe` is trained on it."""
    path: Location | None = None
    """A Hub id, folder or file. With a counted kind or `chess`: a vocabulary to load."""
    revision: str | None = None
    """A branch, tag or commit on the Hub."""
    special_text: Literal["literal", "parse"] | None = None
    """Whether text such as `<s>` stays text or becomes that token. Unset, it stays text, unless most records
    hold some: then the job is refused until you choose."""
    add_special_tokens: bool = True
    """Apply the tokenizer's own template."""
    engine: Literal["auto", "reference"] = "auto"
    """`reference` runs the `tokenizers` library in place of a compiled engine."""
    chat_template: TemplateChoice | None = None
    """The name of one of the tokenizer's chat templates, or a `.jinja` file. By default, the tokenizer's own."""
    chat_options: dict[str, Any] = {}
    """Variables for the chat template, such as `{enable_thinking: false}`."""
    chat_date: datetime.date | None = None
    """For a chat template that prints the date. By default, the day of the job's first run."""
    pattern: Text | None = None
    """For `regex`: each match is a token. For a tiktoken rank file: its model's split pattern."""
    normalize: Annotated[tuple[Normalization, ...], OneOrMore] = ()
    """For counted kinds: steps applied in order before the text is split."""
    max_size: Annotated[Number, Field(ge=4, le=1 << 24)] | None = None
    """The most ids, reserved ones included. By default no limit; for `bpe`, 32000."""
    min_freq: Annotated[Number, Field(ge=1)] | None = None
    """How often a token must be seen. By default 1; for `bpe`, 2."""
    special_tokens: Annotated[tuple[Text, ...], Field(min_length=1), OneOrMore] | None = None
    """For `bpe`: tokens that take the first ids. By default `<|endoftext|>`. For a tiktoken rank file: tokens
    that take the ids after the ranks."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._only_for("tokenizer", self.kind, _TOKENIZER_KEYS)
        if self.kind == "pretrained" and self.path is None:
            raise JobError("tokenizer.path", "is required: a Hub id, a folder or a file. Or set tokenizer.kind")
        if self.kind == "regex" and self.pattern is None and self.path is None:
            raise JobError("tokenizer.pattern", "is required when tokenizer.kind is regex")
        if self.path is not None and self.kind == "bpe":
            raise JobError("tokenizer.path", "kind: bpe trains a new tokenizer. To load one, leave the kind out")
        for key in ("max_size", "min_freq"):
            if self.path is not None and getattr(self, key) is not None:
                raise JobError(f"tokenizer.{key}", "can't apply to a vocabulary that is loaded from tokenizer.path")
        return self

    def resolved(self) -> Self:
        """With the defaults that depend on the kind filled in."""
        usual: dict[str, Any] = {"min_freq": 1} if self.is_learned else {}
        if self.kind == "bpe":
            usual = {"max_size": 32000, "min_freq": 2, "special_tokens": ("<|endoftext|>",)}
        return self.model_copy(update={key: getattr(self, key) or value for key, value in usual.items()})

    @property
    def is_learned(self) -> bool:
        return self.path is None and self.kind != "chess"


class LayoutSettings(Section):
    kind: LayoutName = "ragged"
    """How documents become rows."""
    length: Annotated[Number, Field(ge=1, le=MAX_LENGTH)] | None = None
    """Ids in a row. Required, except that ragged rows have no limit without it."""
    overflow: Literal["fail", "truncate", "drop", "split"] | None = None
    """What happens to a document that is too long. By default `fail`; for packed rows, `split`."""
    prepend_bos: bool | None = None
    """Begin each document with the begin token. By default, the tokenizer's files say."""
    append_eos: bool | None = None
    """End each document with the end token. By default only in packed and Megatron output."""
    eos_token: Text | None = None
    """By default, from the tokenizer's files."""
    pad_token: Text | None = None
    """By default from the tokenizer's files, or else the end token."""
    pad_side: Literal["right", "left"] = "right"
    """For padded rows."""
    target_length: Annotated[Number, Field(ge=1, le=MAX_LENGTH)] | None = None
    """With `input.target`: the ids in a row's `labels`. By default `length`."""
    labels: bool = False
    """Add a `labels` column. Packed rows always have one."""
    train_on: Literal["assistant", "last", "all"] | None = None
    """For conversations and completions: the loss covers the `assistant`'s turns (the default), the `last` of them, or
    `all` tokens."""
    packing: Literal["concat", "best_fit"] = "concat"
    """`concat` cuts documents wherever a row ends; `best_fit` keeps whole every document that fits. Conversations and
    completions always get `best_fit`."""
    query_cap: Annotated[Number, Field(ge=1)] | None = None
    """For windows: the most ids of a query, with its special tokens. By default half of `length`."""
    overlap: Annotated[Number, Field(ge=0)] = 80
    """For windows: ids shared by neighbours, up to a quarter of a window."""
    pad: bool = True
    """For windows: pad rows to `length`."""
    template: Text | None = None
    """For windows: a causal reranker's prompt, with `{query}` and `{document}`. Padding then goes on the left."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._only_for("layout", self.kind, _LAYOUT_KEYS)
        if self.length is None and LAYOUTS[self.kind].fills_length:
            raise JobError("layout.length", f"is required when layout.kind is {self.kind}")
        if self.length is None and self.target_length is None and self.overflow not in (None, "fail"):
            raise JobError("layout.length", "is required when layout.overflow is set")
        return self

    def resolved(self, output_format: str) -> Self:
        """With the defaults that depend on other settings filled in."""
        kind = LAYOUTS[self.kind]
        usual = dict(kind.defaults)
        if "query_cap" in kind.keys:
            usual["query_cap"] = (self.length or 0) // 2
        if SHARD_FORMATS[output_format].is_stream_of_ids:
            usual["append_eos"] = True
        defaults = type(self).model_fields
        return self.model_copy(update={key: usual[key] for key in usual if getattr(self, key) == defaults[key].default})

    def for_answers(self, output_format: str) -> Self:
        """For records that are learned from whole, and that bring their own special tokens."""
        kind = LAYOUTS[self.kind]
        if "train_on" not in kind.keys:
            raise JobError("layout.kind", f"{self.kind} have no place for conversations or completions")
        for key, cutting in (("overflow", "split"), ("packing", "concat")):
            if key in self.model_fields_set and getattr(self, key) == cutting:
                raise JobError(
                    f"layout.{key}", f"{cutting} would cut a record across rows, and part answers from prompts"
                )
        has_labels = not SHARD_FORMATS[output_format].is_stream_of_ids
        if not has_labels and self.train_on != "all":
            raise JobError("layout.train_on", "must be all, as Megatron's files hold no mask")
        usual = {"train_on": self.train_on or "assistant", "overflow": self.overflow or "fail", "append_eos": False}
        packing = {"packing": "best_fit"} if kind.joins_documents else {}
        return self.model_copy(update={"labels": self.labels or has_labels, **usual, **packing})

    @property
    def reads_pairs(self) -> bool:
        return LAYOUTS[self.kind].reads_pairs


class OutputSettings(Section):
    path: Location
    """A folder; local, `s3://` or `gs://`."""
    format: OutputFormat = "parquet"
    """The format of the shards."""
    shard_size: Annotated[Size, Field(ge=16)] | None = None
    """Input bytes for each shard, roughly, such as `64MB`. By default it follows the corpus size."""
    shuffle_seed: Annotated[Number, Field(ge=0, lt=1 << 63)] | None = None
    """Shuffle the whole corpus. Without it, rows keep the input's order, with files sorted by name."""
    splits: dict[str, Annotated[float, Field(gt=0, lt=1)]] = {}
    """Shares to hold out, such as `{validation: 0.01}`. The rest is `train`."""

    @field_validator("path")
    @classmethod
    def _check_writable(cls, path: str) -> str:
        if path.startswith("hf://"):
            raise ValueError("the Hub is only for input. Write to a folder or a bucket")
        return path

    @field_validator("splits")
    @classmethod
    def _check_splits(cls, splits: dict[str, float]) -> dict[str, float]:
        for name in splits:
            if name == TRAIN or not is_split_name(name):
                raise ValueError(f"{name!r} can't name a held-out split. Use letters, digits and _, and not 'train'")
        if sum(splits.values()) >= 1 or len(splits) > 100:
            raise ValueError("must be at most 100 shares that sum to less than 1, as the rest is train")
        return dict(sorted(splits.items()))


class RunnerSettings(Section):
    kind: Literal["local", "dask", "dataflow"] = "local"
    """Where the job runs. Nothing under `runner` changes the rows."""
    workers: Annotated[Number, Field(ge=1, le=4096)] | None = None
    """By default, all cores. On Dataflow, the most machines."""
    address: str | None = None
    """For `dask`: the scheduler. Without it, worker processes start on this machine."""
    options: dict[str, Any] = {}
    """Passed to Beam, such as `project` and `region`. A `runner` among them picks any other Beam runner."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._only_for("runner", self.kind, {"address": ["dask"]})
        if "runner" in self.options and self.kind != "local":
            raise JobError("runner.options.runner", "picks a runner, so leave runner.kind out")
        if self.address and "@" in self.address:
            raise JobError("runner.address", "must not hold credentials")
        return self


def _path_alone(value: Any) -> Any:
    return {"path": value} if isinstance(value, str | list) else value


class Job(Section):
    """A Tokenmill job: a corpus, a tokenizer, a layout and a place for the shards."""

    input: Annotated[
        InputSettings, BeforeValidator(_path_alone, json_schema_input_type=str | list[str] | InputSettings)
    ]
    tokenizer: Annotated[
        TokenizerSettings, BeforeValidator(_path_alone, json_schema_input_type=str | TokenizerSettings)
    ]
    layout: LayoutSettings = Field(default_factory=LayoutSettings)
    output: Annotated[OutputSettings, BeforeValidator(_path_alone, json_schema_input_type=str | OutputSettings)]
    runner: RunnerSettings = Field(default_factory=RunnerSettings)

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_shape(self.input, self.layout, self.output.format)
        if self.input.has_answers:
            vars(self)["layout"] = self.layout.for_answers(self.output.format)  # Nothing has seen the frozen job yet.
        else:
            self._refuse_chat_keys()
        check_combination(self.layout, self.output.format, list(self.input.keep))
        return self

    def _refuse_chat_keys(self) -> None:
        keys = {"layout.train_on": self.layout.train_on}
        keys |= {f"tokenizer.{key}": getattr(self.tokenizer, key) for key in ("chat_options", "chat_date")}
        if given := [key for key, value in keys.items() if value]:
            raise JobError(given[0], "only applies with input.messages, or input.prompt and input.completion")

    def describe(self, root: str) -> dict[str, Any]:
        """The resolved settings that shape an output, as its manifest holds them.

        The folder may be passed on, so they tell nothing of the machine. The input's paths are from its `root`.
        """
        resolved = {"layout": self.layout.resolved(self.output.format), "tokenizer": self.tokenizer.resolved()}
        described = self.model_copy(update=resolved).model_dump(
            mode="json", exclude={"runner": True, "output": {"path"}}
        )
        described["input"]["path"] = from_root(described["input"]["path"], root)
        path = self.tokenizer.path
        if path and not is_hub_id(path):
            described["tokenizer"]["path"] = path.rstrip("/").rpartition("/")[2]
        if template := self.tokenizer.chat_template:
            described["tokenizer"]["chat_template"] = template.rpartition("/")[2]
        return described


def with_defaults(described: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """What `Job.describe` gave in an earlier release, with the defaults of the keys that it did not have yet."""
    given = {name: dict(described.get(name, {})) for name in ("input", "tokenizer", "layout", "output")}
    output = OutputSettings.model_construct(**given["output"])
    sections: dict[str, Section] = {
        "input": InputSettings.model_construct(**given["input"]),
        "tokenizer": TokenizerSettings.model_construct(**given["tokenizer"]).resolved(),
        "layout": LayoutSettings.model_construct(**given["layout"]).resolved(output.format),
        "output": output,
    }
    defaults = {name: section.model_dump(mode="json", warnings=False) for name, section in sections.items()}
    return {name: defaults.get(name, {}) | dict(described.get(name, {})) for name in (*defaults, *described)}


def check_shape(input_: InputSettings, layout: LayoutSettings, output_format: str) -> None:
    shape = input_.shape
    if layout.reads_pairs and input_.text != "text":
        raise JobError("input.text", "windows read input.query and input.document instead")
    if not layout.reads_pairs and (shape == "windows" or (input_.query, input_.document) != ("query", "document")):
        raise JobError("layout.kind", "must be windows for a query and its documents to be read")
    check_layout_for(shape, input_.label is not None, layout, output_format)


def check_layout_for(shape: ShapeName, has_label: bool, layout: LayoutSettings, output_format: str) -> None:
    if layout.target_length and shape != "target":
        raise JobError("layout.target_length", "only applies with input.target")
    if shape not in IN_ONE_ROW and not has_label:
        return
    key = f"input.{FIELD_KEYS[shape][0]}" if shape in IN_ONE_ROW else "input.label"
    if SHARD_FORMATS[output_format].is_stream_of_ids:
        raise JobError(key, "Megatron's files hold the ids of single texts and nothing else")
    if LAYOUTS[layout.kind].joins_documents or (layout.reads_pairs and shape in IN_ONE_ROW):
        raise JobError("layout.kind", f"must be ragged or padded for {key}")
    if layout.labels:
        raise JobError("layout.labels", f"would train on the text itself, which doesn't go with {key}")
    if layout.overflow == "split" and shape in ("pair", "target"):
        raise JobError("layout.overflow", f"must be fail, truncate or drop for {key}")


def check_combination(layout: LayoutSettings, output_format: str, keep: list[str]) -> None:
    if keep and LAYOUTS[layout.kind].joins_documents:
        raise JobError("input.keep", "a packed row mixes documents, so no one value of a column belongs to it")
    if not SHARD_FORMATS[output_format].is_stream_of_ids:
        return
    if keep:
        raise JobError("input.keep", "Megatron's files hold ids and nothing else")
    if layout.labels:
        raise JobError("layout.labels", "Megatron's files hold ids and nothing else")
    if LAYOUTS[layout.kind].fills_length:
        raise JobError("layout.kind", "must be ragged for Megatron, which packs documents itself")
