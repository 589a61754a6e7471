"""A job's `layout`."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tokenmill.layouts import LAYOUTS
from tokenmill_beam.settings import Section
from tokenmill_beam.settings.formats import ShardKind
from tokenmill_beam.settings.values import Distinct, JobError, Number, Text, one_of

TrainOn = Literal["assistant", "last", "each", "all"]
MAX_LENGTH = 1 << 24
_LAYOUT_KEYS = {
    key: [name for name, taker in LAYOUTS.items() if key in taker.keys]
    for kind in LAYOUTS.values()
    for key in kind.keys
}


class FimSettings(Section):
    rate: Annotated[float, Field(gt=0, le=1)]
    """The share of the documents that are cut in three."""
    tokens: Annotated[tuple[Text, Text, Text], Distinct]
    """The markers of the prefix, the suffix and the middle."""
    seed: Annotated[Number, Field(ge=0, lt=1 << 63)] | None = None
    """By default `output.shuffle_seed`, or else 0."""


class LayoutSettings(Section):
    kind: Annotated[str, one_of(LAYOUTS)] = "ragged"
    """How documents become rows. `records` writes them [as text](cleaning.md#records-as-the-output)."""
    length: Annotated[Number, Field(ge=1, le=MAX_LENGTH)] | None = None
    """Ids in a row. Required, except that ragged rows have no limit without it."""
    overflow: Literal["fail", "truncate", "drop", "split", "turns"] | None = None
    """What happens to a document that is too long. By default `fail`; for packed plain text and for windows without
    labels, `split`. With `turns`, a conversation ends with the last answer that fits."""
    prepend_bos: bool | None = None
    """Begin each document with the begin token. By default, the tokenizer's files say."""
    append_eos: bool | None = None
    """End each document with the end token. By default only in packed rows and formats without columns. A
    conversation gets it only if its template has no token to stop with."""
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
    attention_mask: bool = False
    """For ragged rows: add an `attention_mask` of ones, which some trainers ask for."""
    train_on: TrainOn | None = None
    """For conversations and completions: the loss covers the `assistant`'s turns (the default), the `last` of them, or
    `all` tokens. `each` makes a row for each answer."""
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
    """What is written around a single text, such as `"<|file_sep|>{path}\\n{text}"`. For windows: a causal reranker's
    prompt, with `{query}` and `{document}`. Padding then goes on the left."""
    fim: FimSettings | None = None
    """For single texts: [fill-in-the-middle](pretraining.md#templates-and-fill-in-the-middle), as
    `{rate: 0.5, tokens: [PREFIX, SUFFIX, MIDDLE]}`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._only_for("layout", self.kind, _LAYOUT_KEYS)
        if self.is_text and self.length:
            raise JobError("layout.length", "does not apply to records. To leave out long ones, set clean.max_tokens")
        if self.length is None and LAYOUTS[self.kind].fills_length:
            raise JobError("layout.length", f"is required when layout.kind is {self.kind}")
        if self.length is None and self.target_length is None and self.overflow not in (None, "fail"):
            raise JobError("layout.length", "is required when layout.overflow is set")
        if self.takes_queries and self.overflow == "drop":
            raise JobError("layout.overflow", "must be fail, truncate or split for windows")
        return self

    def resolved(self, shard_kind: ShardKind) -> Self:
        """A copy with the defaults that depend on other settings filled in."""
        kind = LAYOUTS[self.kind]
        usual = dict(kind.defaults)
        if "query_cap" in kind.keys:
            usual["query_cap"] = (self.length or 0) // 2
        if shard_kind.holds_only_ids:
            usual["append_eos"] = True
        if self.train_on:
            usual["append_eos"] = False
        defaults = type(self).model_fields
        return self.model_copy(update={key: usual[key] for key in usual if getattr(self, key) == defaults[key].default})

    def require_own_rows(self, key: str, shard_kind: ShardKind) -> None:
        """Refuse rows that have no place for more than a text's ids, for the key that brings more."""
        if shard_kind.holds_only_ids:
            raise JobError(key, f"the format {shard_kind.name} holds the ids of single texts and nothing else")
        if LAYOUTS[self.kind].joins_documents:
            raise JobError("layout.kind", f"must be ragged or padded for {key}")
        if self.labels:
            raise JobError("layout.labels", f"would train on the text itself, which doesn't go with {key}")

    def check_format(self, shard_kind: ShardKind, kept: Sequence[str] = ()) -> None:
        """Refuse kept columns and kinds of row that have no place in the output."""
        if kept and LAYOUTS[self.kind].joins_documents:
            raise JobError("input.keep", "a packed row mixes documents, so no one value of a column belongs to it")
        if shard_kind.is_for_text and not self.is_text:
            raise JobError("output.format", f"{shard_kind.name} is only for layout: records")
        if shard_kind.has_mask and not self.train_on:
            raise JobError("output.mask", "only applies with input.messages or input.completion")
        if shard_kind.holds_only_ids:
            self._check_bare_ids(shard_kind, kept)

    def _check_bare_ids(self, shard_kind: ShardKind, kept: Sequence[str]) -> None:
        format_ = f"the format {shard_kind.name}"
        others = {
            "input.keep": kept,
            "layout.labels": self.labels and not shard_kind.has_mask,
            "layout.attention_mask": self.attention_mask,
        }
        for key in filter(others.get, others):
            raise JobError(key, f"{format_} holds ids and nothing else")
        if self.kind == "ragged":
            return
        if not shard_kind.takes_packed:
            raise JobError("layout.kind", f"must be ragged for {format_}, whose readers pack documents themselves")
        if self.kind != "packed" or self.train_on:
            kinds = "ragged" if self.train_on else "ragged or packed"
            raise JobError("layout.kind", f"must be {kinds} for {format_}, which can't mark padding")
        if self.packing != "concat":
            raise JobError("layout.packing", f"must be concat for {format_}, which can't mark padding")
        if self.append_eos is False:
            raise JobError("layout.append_eos", f"must be true, as nothing else divides the documents in {format_}")

    @property
    def takes_queries(self) -> bool:
        return LAYOUTS[self.kind].takes_queries

    @property
    def is_text(self) -> bool:
        return LAYOUTS[self.kind].is_text


def kind_alone(value: object) -> object:
    """The short form of a layout whose only key is `kind`."""
    return {"kind": value} if isinstance(value, str) else value
