"""A job's `tokenizer`."""

import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, TypeAdapter, model_validator

from tokenmill_beam.settings import Section
from tokenmill_beam.settings.values import Distinct, JobError, Location, Number, OneOrMore, Size, TemplateChoice, Text

Normalization = Literal["casefold", "lowercase", "strip_accents", "collapse_whitespace", "nfc", "nfkc"]

COUNTED = ("words", "chars", "regex")
SUBWORDS = ("bpe", "unigram")
_USUAL_PIECE_BYTES = 24_000_000
_MOST_PIECE_BYTES = 700_000_000
"""Merging may list each byte three times, and numbers its lists in an int32."""

# For keys that only some kinds take: those kinds.
_TOKENIZER_KEYS = {
    "pattern": ["regex", "bpe", "pretrained"],
    **{key: [*COUNTED, *SUBWORDS] for key in ("normalize", "max_size", "weighted")},
    "min_freq": [*COUNTED, "bpe"],
    "max_pieces": [*SUBWORDS],
    "extend": ["bpe"],
    "add": ["bpe"],
    **{key: ["pretrained"] for key in ("src_lang", "tgt_lang")},
    "revision": ["pretrained", "bpe"],
    **{key: ["pretrained", *SUBWORDS] for key in ("special_tokens", "add_tokens", "engine")},
    **{key: ["pretrained", *SUBWORDS] for key in ("chat_template", "chat_options", "chat_date")},
}


_Listed = Annotated[tuple[Text, ...], Field(min_length=1), OneOrMore]
_Numbered = Annotated[dict[str, Number], Field(min_length=1)]
_KINDS_OF_TOKENS: dict[bool, TypeAdapter[Any]] = {False: TypeAdapter(_Listed), True: TypeAdapter(_Numbered)}


def _special_tokens(value: Any) -> Any:
    """Validate a list or a map of tokens. A union would report a mistake once for each of its members."""
    return _KINDS_OF_TOKENS[isinstance(value, dict)].validate_python(value)


SpecialTokens = Annotated[
    tuple[str, ...] | dict[str, int],
    BeforeValidator(_special_tokens, json_schema_input_type=str | list[str] | dict[str, int]),
]


class TokenizerSettings(Section):
    kind: Literal["pretrained", "words", "chars", "regex", "bpe", "unigram", "chess"] = "pretrained"
    """`words`, `chars` and `regex` count a vocabulary from the input, and `bpe` and `unigram` are trained on it."""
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
    """A `.jinja` file, the name of one of the tokenizer's chat templates, or the Hub id or folder of another model.
    By default, the tokenizer's own."""
    chat_options: dict[str, Any] = {}
    """Variables for the chat template, such as `{enable_thinking: false}`."""
    chat_date: datetime.date | None = None
    """For a chat template that prints the date. By default, the day of the job's first run."""
    pattern: Text | None = None
    """For `regex`: each match is a token. For `bpe`: `gpt2`, the default, `llama3`, `qwen2`, `o200k`, or a split
    pattern. For a tiktoken rank file: its model's split pattern."""
    normalize: Annotated[tuple[Normalization, ...], OneOrMore] = ()
    """For counted kinds: steps applied in order before the text is split. `bpe` and `unigram` take `nfc`."""
    max_size: Annotated[Number, Field(ge=4, le=1 << 24)] | None = None
    """The most ids, reserved ones included. By default no limit; for `bpe` and `unigram`, 32000."""
    min_freq: Annotated[Number, Field(ge=1)] | None = None
    """How often a token must be seen. By default 1; for `bpe`, 2."""
    weighted: bool = False
    """Count each source by its weight, and not by its size."""
    max_pieces: Annotated[Size, Field(ge=1 << 10, le=_MOST_PIECE_BYTES)] | None = None
    """For `bpe` and `unigram`: the bytes of [distinct pieces to learn from](vocabularies.md#memory).
    By default `24MB`."""
    extend: Location | None = None
    """For `bpe`: a pretrained BPE tokenizer, on top of whose merges `add` tokens are learned."""
    add: Annotated[Number, Field(ge=1, le=1 << 20)] | None = None
    """How many."""
    special_tokens: SpecialTokens | None = None
    """For `bpe` and `unigram`: tokens that take the first ids. By default `<|endoftext|>`.
    For a tiktoken rank file: a map of token to id, or tokens that take the ids that the ranks leave free, in the
    maker's order."""
    add_tokens: Annotated[tuple[Text, ...], OneOrMore, Distinct] = ()
    """New special tokens for a pretrained tokenizer, which take the next ids."""
    src_lang: Text | None = None
    """For NLLB and mBART: the language code of the texts. By default the config's."""
    tgt_lang: Text | None = None
    """The same for the targets."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._only_for("tokenizer", self.kind, _TOKENIZER_KEYS)
        if self.kind == "pretrained" and self.path is None:
            raise JobError("tokenizer.path", "is required: a Hub id, a folder or a file. Or set tokenizer.kind")
        if self.kind == "regex" and self.pattern is None and self.path is None:
            raise JobError("tokenizer.pattern", "is required when tokenizer.kind is regex")
        if self.kind in SUBWORDS:
            self._check_subwords()
        for key in ("max_size", "min_freq", "weighted"):
            if self.path is not None and getattr(self, key):
                raise JobError(f"tokenizer.{key}", "can't apply to a vocabulary that is loaded from tokenizer.path")
        return self

    def _check_subwords(self) -> None:
        if self.path is not None:
            reason = f"kind: {self.kind} trains a new tokenizer. To load one, leave the kind out"
            raise JobError("tokenizer.path", f"{reason}. To add to one, name it in tokenizer.extend")
        if isinstance(self.special_tokens, dict):
            raise JobError("tokenizer.special_tokens", f"must be a list for kind: {self.kind}")
        if set(self.normalize) - {"nfc"}:
            raise JobError("tokenizer.normalize", f"can only be nfc for kind: {self.kind}")
        if bool(self.extend) != bool(self.add):
            raise JobError(f"tokenizer.{'add' if self.extend else 'extend'}", "is required: the two go together")
        if self.revision and not self.extend:
            raise JobError("tokenizer.revision", "only applies to a Hub id")
        for key in ("normalize", "max_size") if self.extend else ():
            if getattr(self, key):
                raise JobError(f"tokenizer.{key}", "does not go with tokenizer.extend, which decides it")

    def resolved(self) -> Self:
        """A copy with the defaults that depend on the kind filled in."""
        usual: dict[str, Any] = {"min_freq": 1} if self.is_learned else {}
        if self.kind in SUBWORDS:
            usual = {"max_pieces": _USUAL_PIECE_BYTES} | ({"min_freq": 2} if self.kind == "bpe" else {})
            usual |= {} if self.extend else {"max_size": 32000, "special_tokens": ("<|endoftext|>",)}
        return self.model_copy(update={key: getattr(self, key) or value for key, value in usual.items()})

    @property
    def is_learned(self) -> bool:
        return self.path is None and self.kind not in ("pretrained", "chess")

    @property
    def is_absent(self) -> bool:
        """Whether these are the settings of a job that names no tokenizer."""
        return self.path is None and self.kind == "pretrained"
