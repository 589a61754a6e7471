"""The packed layout: documents joined into rows of exactly one length."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from tokenmill.kernels.arrays import Ragged, allocate, copy_ranges, list_array, offsets_of, spread
from tokenmill.kernels.jit import Int32s, Int64s, kernel
from tokenmill.kernels.machine import lowest_bit
from tokenmill.layouts import IGNORED, Rows, in_steps, matrix_column

Packing = Literal["concat", "best_fit"]
COLUMNS = ["input_ids", "position_ids", "seq_lengths", "labels"]

_BEST_FIT_TOKENS, _BEST_FIT_ROWS = 1 << 23, 256
"""How much `best_fit` gathers before it packs: whichever is more."""


class Packer:
    """Takes documents as they come, already in their template, and gives rows as it can."""

    def __init__(self, length: int, pad: int, packing: Packing) -> None:
        self._length, self._pad, self._packing = length, pad, packing
        self._values: list[Int32s] = []
        self._lengths: list[Int64s] = []

    def add(self, documents: Ragged) -> Iterator[Rows]:
        self._values.append(documents.values[documents.offsets[0] : documents.offsets[-1]])
        self._lengths.append(documents.lengths)
        if self._packing == "concat":
            yield from self._concat(self._take(), is_final=False)
        elif sum(map(len, self._values)) >= max(_BEST_FIT_TOKENS, min(_BEST_FIT_ROWS * self._length, 1 << 27)):
            yield from self._best_fit(self._take())

    def finish(self) -> Iterator[Rows]:
        if self._values:
            yield from self._concat(self._take(), True) if self._packing == "concat" else self._best_fit(self._take())

    def _take(self) -> Ragged:
        values = np.concatenate(self._values, out=allocate(sum(map(len, self._values)), np.int32))
        held, self._values, self._lengths = Ragged(values, offsets_of(np.concatenate(self._lengths))), [], []
        return held

    def _concat(self, held: Ragged, is_final: bool) -> Iterator[Rows]:
        end = len(held.values) - (0 if is_final else len(held.values) % self._length)
        cuts = np.union1d(held.offsets, np.arange(0, end + 1, self._length))
        self._values, self._lengths = [held.values[end:].copy()], [np.diff(cuts[cuts >= end])]
        cuts = cuts[cuts <= end]
        return self._rows(held.values, cuts[:-1], np.diff(cuts), cuts[:-1] // self._length)

    def _best_fit(self, held: Ragged) -> Iterator[Rows]:
        """Best fit, longest first. Only a document longer than a row is cut, into full rows and a rest."""
        documents, part = spread(-(-held.lengths // self._length))
        starts = held.starts[documents] + part * self._length
        sizes = np.minimum(held.offsets[1:][documents] - starts, self._length)
        bins, longest_first = np.empty(len(sizes), np.int64), np.argsort(-sizes, kind="stable")
        by_room, nonempty = np.full(self._length + 1, -1, np.int64), np.zeros(self._length // 64 + 1, np.int64)
        count = _fill_bins(sizes, longest_first, bins, by_room, np.empty(len(sizes), np.int64), nonempty)
        # A row takes the place of its last segment. So rows follow the input, and a document's rest its full rows.
        last = np.zeros(count, np.int64)
        np.maximum.at(last, bins, np.arange(len(bins)))
        rows = np.argsort(np.argsort(last))[bins]
        order = np.argsort(rows, kind="stable")
        return self._rows(held.values, starts[order], sizes[order], rows[order])

    def _rows(self, values: Int32s, starts: Int64s, sizes: Int64s, rows: Int64s) -> Iterator[Rows]:
        """Segment i is `sizes[i]` values from `starts[i]`, and goes into row `rows[i]`. The rows are in order."""
        for step in in_steps(int(rows.max(initial=-1)) + 1, self._length):
            chosen = slice(*np.searchsorted(rows, (step.start, step.stop)))
            yield self._assemble(values, starts[chosen], sizes[chosen], rows[chosen] - step.start)

    def _assemble(self, values: Int32s, starts: Int64s, sizes: Int64s, rows: Int64s) -> Rows:
        count, length = int(rows[-1]) + 1, self._length
        row_ends = offsets_of(np.bincount(rows))[1:]
        gaps = length - np.add.reduceat(sizes, np.append(0, row_ends[:-1]))
        padded = np.flatnonzero(gaps)
        segments = np.insert(sizes, row_ends[padded], gaps[padded])
        is_text = np.insert(np.ones(len(sizes), bool), row_ends[padded], False)
        at = offsets_of(segments)[:-1]
        positions = allocate(count * length, np.int32)
        copy_ranges(positions, at, np.arange(length, dtype=np.int32), 0, segments)

        def gathered(filler: int) -> Int32s:
            column = allocate(count * length, np.int32)
            copy_ranges(column, at[is_text], values, starts, sizes)
            copy_ranges(column, at[~is_text], np.full(length, filler, np.int32), 0, gaps[padded])
            return column

        is_one_run = self._packing == "concat" and not len(padded)
        ids, labels = values[starts[0] :][: count * length] if is_one_run else gathered(self._pad), gathered(IGNORED)
        labels[at] = IGNORED
        seq_lengths = list_array(segments.astype(np.int32), np.append(0, row_ends + np.cumsum(gaps > 0)))
        ids_column, positions_column, labels_column = (
            matrix_column(c.reshape(count, -1)) for c in (ids, positions, labels)
        )
        columns = dict(zip(COLUMNS, (ids_column, positions_column, seq_lengths, labels_column), strict=True))
        return Rows(columns, None, int(sizes.sum()))


@kernel
def _fill_bins(sizes: Int64s, order: Int64s, bins: Int64s, by_room: Int64s, beneath: Int64s, nonempty: Int64s) -> int:
    """Put each item in the fullest bin that takes it. Returns the number of bins.

    Bins with the same room form a stack, from `by_room` through `beneath`, and `nonempty` has a bit for each stack.
    """
    count = 0
    for item in order:
        word, bits = sizes[item] >> 6, nonempty[sizes[item] >> 6] & -1 << (sizes[item] & 63)
        while not bits and word + 1 < len(nonempty):
            word, bits = word + 1, nonempty[word + 1]
        if bits:
            room = word * 64 + lowest_bit(bits)
            bins[item] = by_room[room]
            by_room[room] = beneath[bins[item]]
            if by_room[room] < 0:
                nonempty[word] ^= bits & -bits
        else:
            bins[item], room, count = count, len(by_room) - 1, count + 1
        room -= sizes[item]
        beneath[bins[item]], by_room[room] = by_room[room], bins[item]
        nonempty[room >> 6] |= 1 << (room & 63)
    return count
