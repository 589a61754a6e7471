"""Counting chunks in a table that fits the processor's cache, so that few ever reach the large one.

A short chunk has one place there, and evicts the one that had it. So a name that fills one file leaves just once.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tokenmill.kernels.arrays import aligned_zeros, allocate
from tokenmill.kernels.chunks import MAX_CUTS, cut
from tokenmill.kernels.hashing import GOLDEN
from tokenmill.kernels.jit import Int64s, inlined, kernel
from tokenmill.kernels.machine import get, load_word, put, shift_down, times
from tokenmill.kernels.spans import TEXT, Spans, with_slack

# An entry has a chunk's bytes in two words. That of a longer chunk, which leaves at once, has its start and end.
_ENTRY = 4
_LOW, _HIGH, _LENGTH, _COUNT = range(_ENTRY)
_SHORT = 15
_PADDING = np.frombuffer(b"".join(bytes(length).ljust(16, b"\xff") for length in range(_SHORT + 1)), np.int64)
"""For each length, what fills the two words up with a byte that UTF-8 never has."""
_BITS = 15
_EVICTED_AT_ONCE = 1 << 14
_SPAN, _TAKEN, _SCANNED = range(3)


class Counted(NamedTuple):
    chunks: Spans
    counts: Int64s


class RecentChunks:
    def __init__(self) -> None:
        self._entries = aligned_zeros(_ENTRY << _BITS, np.int64)

    def add(self, cutter: tuple[Any, ...], spans: Spans) -> Iterator[Counted]:
        """Count the chunks of some spans, and give those that there is no place for."""
        room = allocate(_ENTRY * _EVICTED_AT_ONCE, np.int64)
        cursor = np.zeros(len((_SPAN, _TAKEN, _SCANNED)), np.int64)
        while cursor[_SPAN] < len(spans.starts):
            size = _count(self._entries, cutter, spans, cursor, np.empty(MAX_CUTS, np.int64), room)
            evicted = room[:size].reshape(-1, _ENTRY)
            yield _short_ones(evicted)
            starts, ends, _, counts = evicted.take(np.flatnonzero(evicted[:, _LENGTH] > _SHORT), axis=0).T.copy()
            yield Counted(Spans.loose(spans.data, starts, ends), counts)

    def held(self) -> Counted:
        return _short_ones(self._entries.reshape(-1, _ENTRY))


def _short_ones(entries: Int64s) -> Counted:
    rows = np.flatnonzero((entries[:, _COUNT] > 0) & (entries[:, _LENGTH] <= _SHORT))
    starts = rows * (_ENTRY * entries.itemsize)
    ends = starts + entries[:, _LENGTH][rows]
    return Counted(Spans.loose(with_slack(entries.ravel().view(np.uint8)), starts, ends), entries[:, _COUNT][rows])


@kernel
def _count(
    entries: Int64s, cutter: tuple[Any, ...], spans: Spans, cursor: Int64s, cuts: Int64s, evicted: Int64s
) -> int:
    """Cut and count chunks until `evicted` is full. Returns the size of what it holds.

    `cursor` has the span, and how far into it chunks are taken and text is scanned.
    """
    size = 0
    while cursor[_SPAN] < len(spans.starts):
        span = cursor[_SPAN]
        first = spans.starts[span]
        start = first + cursor[_TAKEN]
        scanned = first + cursor[_SCANNED]
        while spans.ids[span] == TEXT and start < spans.ends[span]:
            if size + _ENTRY * MAX_CUTS > len(evicted):
                cursor[_TAKEN] = start - first
                cursor[_SCANNED] = scanned - first
                return size
            stop, scanned = cut(cutter, spans.data, first, scanned, spans.ends[span], cuts, 0)
            for index in range(stop):
                end = get(cuts, index)
                if end - start > _SHORT:
                    _store(evicted, size, (start, end, end - start, 1))
                    size += _ENTRY
                else:
                    size = _count_short(entries, spans, start, end - start, evicted, size)
                start = end
        cursor[_SPAN] += 1
        cursor[_TAKEN] = 0
        cursor[_SCANNED] = 0
    return size


@inlined
def _count_short(entries: Int64s, spans: Spans, start: int, length: int, evicted: Int64s, size: int) -> int:
    low = load_word(spans.data, start) | get(_PADDING, 2 * length)
    high = load_word(spans.data, start + 8) | get(_PADDING, 2 * length + 1)
    at = _ENTRY * shift_down(times(low + high, GOLDEN), 64 - _BITS)
    if (get(entries, at + _LOW) ^ low) | (get(entries, at + _HIGH) ^ high) == 0:
        put(entries, at + _COUNT, get(entries, at + _COUNT) + 1)
        return size
    for field in range(_ENTRY):
        put(evicted, size + field, get(entries, at + field))
    _store(entries, at, (low, high, length, 1))
    return size + _ENTRY


@inlined
def _store(entries: Int64s, at: int, entry: tuple[int, int, int, int]) -> None:
    for field in range(_ENTRY):
        put(entries, at + field, entry[field])
