"""Exact counts of byte strings, in a hash table that grows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokenmill.kernels.arrays import allocate, arrow, read_only, view
from tokenmill.kernels.chunks import MAX_CUTS, Cutter, cut
from tokenmill.kernels.hashing import hash_bytes, same_bytes
from tokenmill.kernels.jit import Bytes, Int64s, kernel
from tokenmill.kernels.machine import copy_16_bytes, get, prefetch, put
from tokenmill.kernels.spans import SLACK, TEXT, Spans, string_array

TOKEN, COUNT = "token", "count"
_INDEX = (1 << 32) - 1
_AHEAD = 64


class _Table(NamedTuple):
    slots: Int64s
    """0, or the top half of a string's hash above its index plus one."""
    offsets: Int64s
    counts: Int64s
    data: Bytes
    used: Int64s
    hashes: Int64s


class Counts:
    def __init__(self) -> None:
        self._table = _new_table(1 << 12, 1 << 16)

    def add(self, spans: Spans, weights: Int64s | None = None) -> None:
        """Count each span once, or as often as its weight says."""
        weights, done = read_only(np.empty(0, np.int64) if weights is None else weights), 0
        while (done := _add(self._table, spans, weights, done)) < len(spans.starts):
            held, counts = self.entries()
            strings = max(len(self._table.counts), 4 * len(counts))
            self._table = _new_table(
                1 << (strings - 1).bit_length(), 4 * held.size + spans.ends[done] - spans.starts[done]
            )
            _add(self._table, held, read_only(counts), 0)

    def add_table(self, table: pa.Table) -> None:
        self.add(Spans.of(table[TOKEN]), view(table[COUNT], np.int64))

    def entries(self) -> tuple[Spans, Int64s]:
        used = self._table.used[0]
        return Spans.whole(self._table.data, self._table.offsets[: used + 1]), self._table.counts[:used]

    def taken_apart(self, split: Callable[[Spans, Int64s], int]) -> "Counts":
        """The counts of the parts that `split` cuts each string into. It fills in their starts, ends and strings."""
        (held, weights), parts = self.entries(), Counts()
        found = allocate(3 * (held.size + 1), np.int64).reshape(3, -1)
        starts, ends, owners = found[:, : split(held, found)]
        parts.add(_text_spans(held.data, starts, ends), weights[owners])
        return parts

    def to_table(self) -> pa.Table:
        used = self._table.used[0]
        tokens = string_array(self._table.data, self._table.offsets[: used + 1])
        return pa.Table.from_arrays([tokens, arrow(self._table.counts[:used])], [TOKEN, COUNT])


def _text_spans(data: Bytes, starts: Int64s, ends: Int64s) -> Spans:
    """Spans that belong to no document."""
    return Spans(data, starts, ends, np.empty(0, np.int32), np.zeros(1, np.int64))


def chunks_of(cutter: Cutter, spans: Spans) -> Spans:
    """Far fewer distinct chunks than chunks need the exact scanner, so chunks are what is counted first."""
    starts, ends = allocate(2 * (spans.size + 1), np.int64).reshape(2, -1)
    count = _cut_all(cutter, spans, np.empty(MAX_CUTS, np.int64), starts, ends)
    return _text_spans(spans.data, starts[:count], ends[:count])


def _new_table(strings: int, size: int) -> _Table:
    slots, offsets, counts = (np.zeros(length, np.int64) for length in (2 * strings, strings + 1, strings))
    return _Table(
        slots, offsets, counts, np.empty(size + SLACK, np.uint8), np.zeros(1, np.int64), np.empty(_AHEAD, np.int64)
    )


@kernel
def _cut_all(cutter: Cutter, spans: Spans, cuts: Int64s, starts: Int64s, ends: Int64s) -> int:
    total = 0
    for span in range(len(spans.starts)):
        start = scanned = spans.starts[span]
        while start < spans.ends[span] and spans.ids[span] == TEXT:
            count, scanned = cut(cutter, spans.data, spans.starts[span], scanned, spans.ends[span], cuts)
            for index in range(count):
                put(starts, total + index, start)
                start = get(cuts, index)
                put(ends, total + index, start)
            total += count
    return total


@kernel
def _add(table: _Table, spans: Spans, weights: Int64s, first: int) -> int:
    """Returns the first span that there was no room for, or the number of spans."""
    slots, mask = table.slots, len(table.slots) - 1
    for group in range(first, len(spans.starts), _AHEAD):
        last = min(group + _AHEAD, len(spans.starts))
        for span in range(group, last):
            put(table.hashes, span - group, hash_bytes(spans.data, get(spans.starts, span), get(spans.ends, span)))
            prefetch(slots, get(table.hashes, span - group) & mask)
        for span in range(group, last):
            start, hashed = get(spans.starts, span), get(table.hashes, span - group)
            length, slot, index = get(spans.ends, span) - start, hashed & mask, -1
            while index < 0 and get(slots, slot):
                if (get(slots, slot) ^ hashed) & ~_INDEX == 0:
                    held = (get(slots, slot) & _INDEX) - 1
                    at = get(table.offsets, held)
                    if get(table.offsets, held + 1) - at == length and same_bytes(
                        table.data, at, spans.data, start, length
                    ):
                        index = held
                slot = slot + 1 & mask
            if index < 0:
                index = table.used[0]
                at = table.offsets[index]
                if index == len(table.counts) or at + length + SLACK > len(table.data):
                    return span
                for done in range(0, length, 16):
                    copy_16_bytes(table.data, at + done, spans.data, start + done)
                slots[slot], table.offsets[index + 1], table.used[0] = (
                    hashed & ~_INDEX | index + 1,
                    at + length,
                    index + 1,
                )
            put(table.counts, index, get(table.counts, index) + (get(weights, span) if len(weights) else 1))
    return len(spans.starts)
