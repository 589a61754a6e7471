"""Rows of preferences: the whole chosen and the whole rejected sequence, side by side."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tokenmill.kernels.arrays import Ragged
from tokenmill.kernels.jit import Int64s
from tokenmill.layouts.documents import DocumentLayout
from tokenmill.layouts.protocol import LayoutCounts, Overflow, UnpackedLayout, too_long_error
from tokenmill.layouts.rows import SIDES, Rows
from tokenmill.shapes.completions import shared_starts
from tokenmill.shapes.encoded import Encoded, Flags


@dataclass(frozen=True)
class PreferenceLayout(UnpackedLayout):
    """A layout for sides that have their special tokens. A pair goes if its rows' sides would be equal."""

    length: int | None
    overflow: Overflow

    @property
    def columns(self) -> list[str]:
        return list(SIDES)

    @property
    def special_count(self) -> int:
        return 0

    def sizes(self, documents: Encoded) -> Int64s:
        chosen, rejected = map(self._kept, _sides(documents))
        return np.where(self._are_written(documents), chosen + rejected, 0)

    def add(self, documents: Encoded, counts: LayoutCounts) -> Iterator[Rows]:
        sides = _sides(documents)
        lengths, sizes = sides[0].lengths + sides[1].lengths, self.sizes(documents)
        written = np.flatnonzero(sizes)
        counts.written += len(written)
        counts.dropped += len(sizes) - len(written)
        counts.truncated += int((sizes < lengths)[written].sum())
        counts.cut += int((lengths - sizes).sum())
        truncating = DocumentLayout(length=self.length, overflow="truncate")
        columns = [truncating.all_rows(side.take(written)).columns["input_ids"] for side in sides]
        yield Rows(dict(zip(SIDES, columns, strict=True)), written)

    def would_be_equal(self, documents: Encoded) -> Flags:
        chosen, rejected = _sides(documents)
        return shared_starts(chosen, rejected) >= np.maximum(self._kept(chosen), self._kept(rejected))

    def _kept(self, side: Ragged) -> Int64s:
        return side.lengths if self.length is None else np.minimum(side.lengths, self.length)

    def _are_written(self, documents: Encoded) -> Flags:
        longer = longer_sides(documents)
        too_long = longer > (self.length or np.inf)
        if self.overflow == "fail" and too_long.any():
            raise too_long_error(too_long, longer, self.length or 0, "drop")
        return ~(self.would_be_equal(documents) | (too_long & (self.overflow == "drop")))


def longer_sides(documents: Encoded) -> Int64s:
    chosen, rejected = _sides(documents)
    return np.maximum(chosen.lengths, rejected.lengths)


def _sides(documents: Encoded) -> tuple[Ragged, Ragged]:
    assert documents.second is not None
    return documents.ids, documents.second
