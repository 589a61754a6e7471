"""A job's `tokenizer`."""

import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, TypeAdapter, model_validator

from tokenmill_beam.settings import Section
from tokenmill_beam.settings.values import Distinct, JobError, Location, Number, OneOrMore, TemplateChoice, Text

Normalization = Literal["casefold", "lowercase", "strip_accents", "collapse_whitespace", "nfc", "nfkc"]

COUNTED = ("words", "chars", "regex")

# For keys that only some kinds take: those kinds.
_TOKENIZER_KEYS = {
    "pattern": ["regex", "pretrained"],
    "normalize": [*COUNTED],
    "special_tokens": ["bpe", "pretrained"],
    "max_size": [*COUNTED, "bpe"],
    "min_freq": [*COUNTED, "bpe"],
    "revision": ["pretrained"],
    "add_tokens": ["pretrained"],
    "src_lang": ["pretrained"],
    "tgt_lang": ["pretrained"],
    "chat_template": ["pretrained"],
    "chat_options": ["pretrained"],
    "chat_date": ["pretrained"],
    "engine": ["pretrained", "bpe"],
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
    """A `.jinja` file, the name of one of the tokenizer's chat templates, or the Hub id or folder of another model.
    By default, the tokenizer's own."""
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
    special_tokens: SpecialTokens | None = None
    """For `bpe`: tokens that take the first ids. By default `<|endoftext|>`. For a tiktoken rank file: a map of
    token to id, or tokens that take the ids that the ranks leave free, in the maker's order."""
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
        if self.path is not None and self.kind == "bpe":
            raise JobError("tokenizer.path", "kind: bpe trains a new tokenizer. To load one, leave the kind out")
        if self.kind == "bpe" and isinstance(self.special_tokens, dict):
            raise JobError("tokenizer.special_tokens", "must be a list for kind: bpe, where they take the first ids")
        for key in ("max_size", "min_freq"):
            if self.path is not None and getattr(self, key) is not None:
                raise JobError(f"tokenizer.{key}", "can't apply to a vocabulary that is loaded from tokenizer.path")
        return self

    def resolved(self) -> Self:
        """A copy with the defaults that depend on the kind filled in."""
        usual: dict[str, Any] = {"min_freq": 1} if self.is_learned else {}
        if self.kind == "bpe":
            usual = {"max_size": 32000, "min_freq": 2, "special_tokens": ("<|endoftext|>",)}
        return self.model_copy(update={key: getattr(self, key) or value for key, value in usual.items()})

    @property
    def is_learned(self) -> bool:
        return self.path is None and self.kind not in ("pretrained", "chess")

    @property
    def is_absent(self) -> bool:
        """Whether these are the settings of a job that names no tokenizer."""
        return self.path is None and self.kind == "pretrained"
