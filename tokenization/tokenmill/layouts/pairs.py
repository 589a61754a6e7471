"""Ragged and padded rows of two texts, such as a premise and a hypothesis."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tokenmill.errors import SettingError
from tokenmill.kernels.jit import Int64s
from tokenmill.layouts.protocol import LayoutCounts, LayoutSpec, Overflow, UnpackedLayout, check_room, too_long_error
from tokenmill.layouts.rows import Rows, in_steps
from tokenmill.layouts.slots import Padding, Text, fill_slots
from tokenmill.shapes.encoded import Encoded
from tokenmill.shapes.template import FIRST, SECOND, Slot


@dataclass(frozen=True)
class PairLayout(UnpackedLayout):
    slots: tuple[Slot, ...]
    length: int | None = None
    overflow: Overflow = "fail"
    padding: Padding | None = None
    has_types: bool = False

    def __post_init__(self) -> None:
        if sorted(slot.id for slot in self.slots if slot.is_text) != [SECOND, FIRST]:
            raise SettingError("the tokenizer's template has no place for a second text", "kind")
        check_room(self.length, self.special_count)

    @property
    def columns(self) -> list[str]:
        mask = ["attention_mask"] if self.padding else []
        return ["input_ids", *mask, *(["token_type_ids"] if self.has_types else [])]

    @property
    def special_count(self) -> int:
        return len(self.slots) - 2

    def sizes(self, documents: Encoded) -> Int64s:
        rows, first, second = self._fit(documents, LayoutCounts())
        sizes = np.zeros(len(first.sizes), np.int64)
        sizes[rows] = (first.sizes + second.sizes)[rows] + self.special_count
        return sizes

    def add(self, documents: Encoded, counts: LayoutCounts) -> Iterator[Rows]:
        rows, first, second = self._fit(documents, counts)
        for step in in_steps(len(rows), self.padding.length if self.padding else 1):
            yield self._rows(rows[step], first, second)

    def all_rows(self, documents: Encoded) -> Rows:
        return self._rows(*self._fit(documents, LayoutCounts()))

    def _fit(self, documents: Encoded, counts: LayoutCounts) -> tuple[Int64s, Text, Text]:
        """The pairs that get a row, and what is kept of each pair's texts."""
        firsts = documents.ids
        seconds = documents.second
        assert seconds is not None
        lengths = firsts.lengths + seconds.lengths
        room = int(lengths.max(initial=0)) if self.length is None else self.length - self.special_count
        too_long = lengths > room
        if self.overflow == "fail" and too_long.any():
            raise too_long_error(too_long, lengths + self.special_count, self.length or 0, "drop")
        first_sizes, second_sizes = _longest_first(firsts.lengths, seconds.lengths, room)
        rows = np.flatnonzero(~too_long) if self.overflow == "drop" else np.arange(len(lengths))
        counts.written += len(rows)
        counts.dropped += len(lengths) - len(rows)
        counts.truncated += int(too_long[rows].sum())
        counts.added += self.special_count * len(rows)
        counts.cut += int(lengths.sum() - (first_sizes + second_sizes)[rows].sum())
        return rows, Text(firsts.values, firsts.starts, first_sizes), Text(seconds.values, seconds.starts, second_sizes)

    def _rows(self, rows: Int64s, *texts: Text) -> Rows:
        first, second = (Text(text.values, text.starts[rows], text.sizes[rows]) for text in texts)
        columns, padding = fill_slots(self.slots, first, second, self.padding, self.columns)
        return Rows(columns, rows, padding)


def _longest_first(firsts: Int64s, seconds: Int64s, room: int) -> tuple[Int64s, Int64s]:
    """The ids kept of each text. The shorter has up to half of the room, and the longer, or the second, the rest."""
    shorter = np.minimum(np.minimum(firsts, seconds), room // 2)
    longer = np.minimum(np.maximum(firsts, seconds), room - shorter)
    first_is_longer = firsts > seconds
    return np.where(first_is_longer, longer, shorter), np.where(first_is_longer, shorter, longer)


def build(spec: LayoutSpec, has_types: bool) -> PairLayout:
    """Build the layout. `has_types` says whether the model takes `token_type_ids`."""
    slots = spec.template.pair
    if (eos := spec.appended_id()) is not None:
        slots = (*slots, Slot(eos, slots[-1].type_id))
    padding = Padding(spec.required_pad_id(), spec.required_length(), spec.pad_side) if spec.kind == "padded" else None
    return PairLayout(slots, spec.length, spec.overflow, padding, has_types)
