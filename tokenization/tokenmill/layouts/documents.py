"""The ragged and padded layouts: a row for each document, or several where a long one is split."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tokenmill.errors import SettingError
from tokenmill.kernels.arrays import Ragged, allocate, copy_ranges, list_array, offsets_of, spread
from tokenmill.kernels.jit import Int32s, Int64s
from tokenmill.layouts.labels import IGNORED, labels_of
from tokenmill.layouts.protocol import (
    LayoutCounts,
    LayoutSpec,
    Overflow,
    PadSide,
    UnpackedLayout,
    check_room,
    too_long_error,
)
from tokenmill.layouts.rows import Rows, fixed_column, in_steps
from tokenmill.shapes.encoded import Encoded, Flags

_NO_LIMIT = np.iinfo(np.int32).max


class _Plan(NamedTuple):
    """For each row: its document, which of the ids it holds, and whether it gets the end token."""

    documents: Int64s
    starts: Int64s
    sizes: Int64s
    gets_eos: Flags
    used: Int64s
    """The number of its ids, with the special tokens."""
    has_text: Flags
    """Whether its document has any ids."""

    def select(self, rows: slice) -> "_Plan":
        return _Plan._make(column[rows] for column in self)


@dataclass(frozen=True)
class DocumentLayout(UnpackedLayout):
    """A layout whose row is `prefix`, some of a document's ids, `suffix`, and `eos` in the document's last row."""

    prefix: tuple[int, ...] = ()
    suffix: tuple[int, ...] = ()
    length: int | None = None
    overflow: Overflow = "fail"
    eos: int | None = None
    pad: int | None = None
    """The pad id, or None for ragged rows."""
    pad_side: PadSide = "right"
    labels: bool = False
    will_be_joined: bool = False
    """Whether rows are joined end to end, and so have no use for an empty document."""

    def __post_init__(self) -> None:
        if self.pad_side not in ("left", "right"):
            raise SettingError(f"pad_side must be 'left' or 'right', not {self.pad_side!r}", "pad_side")
        check_room(self.length, self.special_count)

    @property
    def columns(self) -> list[str]:
        names = ["input_ids"]
        if self.pad is not None:
            names.append("attention_mask")
        if self.labels:
            names.append("labels")
        return names

    @property
    def special_count(self) -> int:
        return self._template_size + self._eos_size

    def sizes(self, documents: Encoded, unwanted: Flags | None = None) -> Int64s:
        plan = self._plan(documents, LayoutCounts(), unwanted)
        return np.bincount(plan.documents, plan.used, len(documents.ids.lengths)).astype(np.int64)

    def add(self, documents: Encoded, counts: LayoutCounts, unwanted: Flags | None = None) -> Iterator[Rows]:
        plan = self._plan(documents, counts, unwanted)
        if self.pad is None or self.length is None:
            yield self._rows(documents, plan)
            return
        for step in in_steps(len(plan.documents), self.length):
            yield self._rows(documents, plan.select(step))

    def all_rows(self, ids: Ragged) -> Rows:
        """The rows at once, however much memory they take."""
        return self._rows(Encoded(ids), self._plan(Encoded(ids), LayoutCounts()))

    def wrap(self, documents: Encoded, counts: LayoutCounts) -> Encoded:
        """The ragged rows as documents, for a layout that goes on to join them."""
        plan = self._plan(documents, counts)
        return self._wrapped(documents, plan)._replace(numbers=documents.numbered()[plan.documents])

    @property
    def _template_size(self) -> int:
        return len(self.prefix) + len(self.suffix)

    @property
    def _eos_size(self) -> int:
        return 0 if self.eos is None else 1

    def _plan(self, encoded: Encoded, counts: LayoutCounts, unwanted: Flags | None = None) -> _Plan:
        ids = encoded.ids
        room = _NO_LIMIT if self.length is None else self.length - self._template_size
        lengths, row_counts = self._fit(encoded, room, counts, unwanted)
        documents, row_numbers = spread(row_counts)
        done_before = row_numbers * room
        sizes = np.minimum(lengths[documents] - done_before, room)
        gets_eos = (row_numbers == row_counts[documents] - 1) & (self.eos is not None)
        special = self._template_size + np.where(gets_eos, 1, 0)
        counts.added += int(special.sum())
        starts = ids.starts[documents] + done_before
        return _Plan(documents, starts, sizes, gets_eos, used=sizes + special, has_text=lengths[documents] > 0)

    def _fit(self, encoded: Encoded, room: int, counts: LayoutCounts, unwanted: Flags | None) -> tuple[Int64s, Int64s]:
        """How many of each document's ids are kept, and in how many rows."""
        lengths = encoded.ids.lengths
        too_long = lengths + self._eos_size > room
        kept = lengths.copy()
        row_counts = np.ones_like(lengths)
        if self.will_be_joined:
            row_counts[lengths == 0] = 0
        if self.overflow == "truncate":
            kept[too_long] = room - self._eos_size
        elif self.overflow == "drop":
            kept[too_long] = 0
            row_counts[too_long] = 0
        elif self.overflow == "split":
            row_counts[too_long] = (lengths[too_long] + self._eos_size + room - 1) // room
        elif too_long.any():
            others = "split or drop" if encoded.trained is None and encoded.labels is None else "drop"
            raise too_long_error(too_long, lengths + self.special_count, self.length or 0, others)
        if unwanted is not None:
            kept[unwanted] = 0
            row_counts[unwanted] = 0
        teaches_nothing = np.zeros(len(lengths), np.bool_)
        if encoded.trained is not None:
            teaches_nothing = (row_counts > 0) & (encoded.first_trained() >= kept)
            kept[teaches_nothing] = 0
            row_counts[teaches_nothing] = 0
        lost = np.zeros_like(lengths) if encoded.lost is None else encoded.lost
        is_written = encoded.records_with(row_counts > 0)
        counts.untrained += int((encoded.records_with(teaches_nothing) & ~is_written).sum())
        counts.truncated += int((encoded.records_with(kept < lengths + lost) & is_written).sum())
        counts.written += int(is_written.sum())
        counts.dropped += int((~is_written).sum())
        counts.cut_from_targets += int(lost.sum())
        counts.cut += int((lengths - kept).sum())
        return kept, row_counts

    def _rows(self, documents: Encoded, plan: _Plan) -> Rows:
        if self.pad is not None and self.length is not None:
            return self._padded(documents, plan, self.length, self.pad)
        wrapped = self._wrapped(documents, plan)
        ids = wrapped.ids
        columns = {"input_ids": ids.to_arrow()}
        if documents.labels is not None:
            columns["labels"] = list_array(
                self._placed_labels(len(ids.values), ids.starts, documents.labels, plan), ids.offsets
            )
        elif self.labels:
            columns["labels"] = list_array(labels_of(ids.values, wrapped.trained), ids.offsets)
        return Rows(columns, plan.documents)

    def _wrapped(self, documents: Encoded, plan: _Plan) -> Encoded:
        offsets = offsets_of(plan.used)
        if offsets[-1] == plan.sizes.sum() == documents.ids.lengths.sum():
            # Nothing is added or cut, so the ids need no copy.
            trimmed = documents.trimmed()
            return Encoded(Ragged(trimmed.ids.values, offsets), trimmed.trained)
        values = allocate(offsets[-1], np.int32)
        self._place_ids(values, offsets[:-1], documents.ids, plan)
        if documents.trained is None:
            return Encoded(Ragged(values, offsets))
        return Encoded(Ragged(values, offsets), self._placed_flags(len(values), offsets[:-1], documents.trained, plan))

    def _padded(self, documents: Encoded, plan: _Plan, length: int, pad: int) -> Rows:
        row_starts = np.arange(len(plan.used)) * length
        places = np.arange(length, dtype=np.int32)
        if self.pad_side == "left":
            row_starts += length - plan.used
            places = places[::-1]
        ids = allocate(len(plan.used) * length, np.int32)
        ids[:] = pad
        self._place_ids(ids, row_starts, documents.ids, plan)
        mask = (places < plan.used.astype(np.int32)[:, None]).reshape(-1)
        columns = {"input_ids": fixed_column(ids, length), "attention_mask": fixed_column(mask.view(np.int8), length)}
        if documents.labels is not None:
            columns["labels"] = fixed_column(self._placed_labels(len(ids), row_starts, documents.labels, plan), length)
        elif self.labels:
            trained = mask
            if documents.trained is not None:
                trained = self._placed_flags(len(ids), row_starts, documents.trained, plan)
            columns["labels"] = fixed_column(labels_of(ids, trained), length)
        return Rows(columns, plan.documents, padding=len(ids) - int(plan.used.sum()))

    def _place_ids(self, cells: Int32s, row_starts: Int64s, ids: Ragged, plan: _Plan) -> None:
        text_starts = row_starts + len(self.prefix)
        text_ends = text_starts + plan.sizes
        copy_ranges(cells, text_starts, ids.values, plan.starts, plan.sizes)
        for place, id_ in enumerate(self.prefix):
            cells[row_starts + place] = id_
        for place, id_ in enumerate(self.suffix):
            cells[text_ends + place] = id_
        if self.eos is not None:
            cells[text_ends[plan.gets_eos] + len(self.suffix)] = self.eos

    def _placed_labels(self, size: int, row_starts: Int64s, given: Int32s, plan: _Plan) -> Int32s:
        labels = np.full(size, IGNORED, np.int32)
        copy_ranges(labels, row_starts + len(self.prefix), given, plan.starts, plan.sizes)
        return labels

    def _placed_flags(self, size: int, row_starts: Int64s, trained: Flags, plan: _Plan) -> Flags:
        """The cells' flags. Special tokens before the text are untrained, and those after it follow its last id."""
        flags = np.zeros(size, np.bool_)
        text_starts = row_starts + len(self.prefix)
        copy_ranges(flags, text_starts, trained, plan.starts, plan.sizes)
        # An end token can have a row to itself, so the id before it is looked up in the document.
        ends_trained = np.zeros(len(row_starts), np.bool_)
        ends_trained[plan.has_text] = trained[(plan.starts + plan.sizes - 1)[plan.has_text]]
        closing_sizes = np.where(ends_trained, plan.used - plan.sizes - len(self.prefix), 0)
        copy_ranges(flags, text_starts + plan.sizes, np.ones(self.special_count, np.bool_), 0, closing_sizes)
        return flags


def build(spec: LayoutSpec) -> DocumentLayout:
    return DocumentLayout(
        prefix=spec.template.prefix,
        suffix=spec.template.suffix,
        length=spec.length,
        overflow=spec.overflow,
        eos=spec.appended_id(),
        pad=spec.required_pad_id() if spec.kind == "padded" else None,
        pad_side=spec.pad_side,
        labels=spec.labels,
        will_be_joined=spec.will_be_joined,
    )
