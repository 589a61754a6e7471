"""What every layout is built from, and what it offers."""

import importlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, Protocol

from tokenmill.errors import RecordError, SettingError
from tokenmill.kernels.jit import Int64s
from tokenmill.layouts import LAYOUTS
from tokenmill.layouts.rows import Rows
from tokenmill.shapes.encoded import Encoded, Flags
from tokenmill.shapes.template import Template

Overflow = Literal["fail", "truncate", "drop", "split"]
Packing = Literal["concat", "best_fit"]
PadSide = Literal["left", "right"]


@dataclass(frozen=True)
class LayoutSpec:
    """A job's `layout`, with its defaults filled in and its tokens looked up."""

    kind: str
    template: Template
    length: int | None = None
    overflow: Overflow = "fail"
    pad_id: int | None = None
    eos_id: int | None = None
    append_eos: bool = False
    pad_side: PadSide = "right"
    labels: bool = False
    packing: Packing = "concat"
    query_cap: int | None = None
    overlap: int = 0
    pad: bool = True
    is_mixed: bool = False
    """Whether any stretch of rows has to hold the documents' mixture, while their order is of no account."""
    will_be_joined: bool = False
    """Whether the rows will be joined end to end, as in Megatron's files."""
    encloses_pieces: bool = False
    """Whether the model takes no text without its template, so that each piece of a packed document needs it."""

    def required_length(self) -> int:
        if self.length is None:
            raise SettingError(f"is required when layout.kind is {self.kind}", "length")
        return self.length

    def required_pad_id(self) -> int:
        if self.pad_id is None:
            raise SettingError("is needed, as the tokenizer's files name no pad token and no end token", "pad_token")
        return self.pad_id

    def appended_id(self) -> int | None:
        """The end token to put after each document, unless the template already ends in it."""
        if not self.append_eos:
            return None
        if self.eos_id is None:
            raise SettingError("is needed, as the tokenizer's files name no end token", "eos_token")
        return None if self.template.suffix[-1:] == (self.eos_id,) else self.eos_id


@dataclass(slots=True)
class LayoutCounts:
    """What became of documents and their ids. Rows must hold the ids that came in, plus `added`, minus `cut`."""

    written: int = 0
    dropped: int = 0
    truncated: int = 0
    untrained: int = 0
    """The dropped documents that had nothing to train on."""
    added: int = 0
    """Special tokens, and ids that are in more than one row."""
    added_to_pieces: int = 0
    """The added ids that go around the pieces which a row's end cuts off. `Layout.sizes` can't know them."""
    cut: int = 0
    """Ids that are in no row, because their document was truncated or dropped."""
    cut_from_targets: int = 0
    """Other ids that are lost: those of targets, and of turns that were left out before they came in."""
    pairs: int = 0
    capped_queries: int = 0
    windows: Counter[int] = field(default_factory=Counter)
    """How many pairs have each number of windows."""


class RowMaker(Protocol):
    """A maker of rows, which takes documents as they come and gives rows as it can."""

    def add(self, documents: Encoded, counts: LayoutCounts) -> Iterator[Rows]: ...

    def finish(self) -> Iterator[Rows]:
        """The rows that were held back for documents to come."""


class Layout(Protocol):
    @property
    def columns(self) -> list[str]: ...

    @property
    def special_count(self) -> int:
        """The ids that count towards a document's length, beside its own."""

    @property
    def keeps_columns(self) -> bool:
        """Whether each row comes from one document, and can carry that document's columns."""

    def sizes(self, documents: Encoded) -> Int64s:
        """The tokens that each document will bring into `input_ids`, without any padding."""

    def start(self) -> RowMaker:
        """Begin the rows of one shard."""


class UnpackedLayout(Layout, RowMaker):
    """A layout in which each row comes from one document, so that none is held back."""

    @property
    def keeps_columns(self) -> bool:
        return True

    def start(self) -> RowMaker:
        return self

    def finish(self) -> Iterator[Rows]:
        return iter(())


def build_layout(spec: LayoutSpec) -> Layout:
    """Build the layout of a spec's kind. A `SettingError` names the key of `layout` that is at fault."""
    module = LAYOUTS[spec.kind].module
    layout: Layout = importlib.import_module(f"tokenmill.layouts.{module}").build(spec)
    return layout


def check_room(length: int | None, special_count: int) -> None:
    if length is not None and length <= special_count:
        reason = f"a length of {length} leaves no room for text beside {special_count} special tokens"
        raise SettingError(f"{reason}: the least that works is {special_count + 1}", "length")


def too_long_error(too_long: Flags, sizes: Int64s, length: int, other_choices: str) -> RecordError:
    """The error for the first document that is too long."""
    index = int(too_long.argmax())
    advice = f"Raise the length, or set overflow to truncate (or in a job, to {other_choices})."
    return RecordError(index, f"it takes {sizes[index]:,} tokens, and the length is {length:,}. {advice}")
