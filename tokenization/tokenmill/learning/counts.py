"""Exact counts of byte strings, in a hash table that grows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokenmill.kernels.arrays import aligned_zeros, allocate, arrow, view
from tokenmill.kernels.chunks import MAX_CUTS, cut
from tokenmill.kernels.hashing import GOLDEN, MIX_1, hash_bytes, same_bytes
from tokenmill.kernels.jit import Bytes, Int64s, inlined, kernel
from tokenmill.kernels.machine import copy_16_bytes, get, load_word, prefetch, put, shift_down, times
from tokenmill.kernels.spans import SLACK, TEXT, Spans, string_array

# The columns of a table of counts.
TOKEN = "token"
COUNT = "count"

_INDEX = (1 << 32) - 1
"""The low half of a slot."""
_NONE = -1
_AHEAD = 64
"""How many strings are hashed before any is looked up, so that the memory reads overlap."""
_GROWTH = 4
_START, _END, _OWNER = range(3)
_SPAN, _TAKEN, _SCANNED = range(3)
_MISSED_AT_ONCE = 1 << 14
_LOW, _HIGH, _PENDING, _HELD = range(4)
_HOT_ENTRY = 4
_HOT_BITS = 15
_SHORT = 15
_KEY_MASKS = np.frombuffer(b"".join((b"\xff" * size).ljust(16, b"\0") for size in range(_SHORT + 2)), np.int64)


class _Table(NamedTuple):
    slots: Int64s
    """The hash table, two slots for each string. Each is 0, or the top half of a hash above its index plus one."""
    offsets: Int64s
    """The bounds of the strings. String i is `data[offsets[i]:offsets[i + 1]]`."""
    counts: Int64s
    data: Bytes
    used: Int64s
    """One number: how many strings it holds."""
    hashes: Int64s
    """The hashes of the strings that are about to be looked up."""
    hot: Int64s
    """A small table of short strings, which fits the processor's cache. Each has its key, its index and a count that
    is yet to be added to `counts`. A string has one place there, and takes it from one that has fallen out of use."""


class Counts:
    def __init__(self) -> None:
        self._table = _new_table(1 << 12, 1 << 16, hot=np.empty(0, np.int64))

    def add(self, spans: Spans, weights: Int64s | None = None) -> None:
        """Count each span once, or as often as its weight says."""
        weights = np.empty(0, np.int64) if weights is None else weights
        done = _add(self._table, spans, weights, 0)
        while done < len(spans.starts):
            self._grow(int(spans.ends[done] - spans.starts[done]))
            done = _add(self._table, spans, weights, done)

    def add_chunks(self, cutter: tuple[Any, ...], spans: Spans) -> None:
        """Count the chunks of some spans. They come first, as far fewer distinct chunks need the exact scanner."""
        if not len(self._table.hot):
            self._table = self._table._replace(hot=aligned_zeros(_HOT_ENTRY << _HOT_BITS, np.int64))
        missed = _text_spans(spans.data, *allocate(2 * _MISSED_AT_ONCE, np.int64).reshape(2, -1))
        cursor = np.zeros(len((_SPAN, _TAKEN, _SCANNED)), np.int64)
        while cursor[_SPAN] < len(spans.starts):
            count = _count_hot(self._table.hot, cutter, spans, cursor, np.empty(MAX_CUTS, np.int64), missed)
            self.add(missed._replace(starts=missed.starts[:count], ends=missed.ends[:count]))

    def add_table(self, table: pa.Table) -> None:
        self.add(Spans.of(table[TOKEN]), view(table[COUNT], np.int64))

    def entries(self) -> tuple[Spans, Int64s]:
        used = self._table.used[0]
        _settle_all(self._table)
        return Spans.whole(self._table.data, self._table.offsets[: used + 1]), self._table.counts[:used]

    def taken_apart(self, split: Callable[[Spans, Int64s], int]) -> "Counts":
        """The counts of the parts that `split` cuts each string into. It calls `note_part` for each part."""
        held, weights = self.entries()
        found = allocate(3 * (held.size + 1), np.int64).reshape(3, -1)
        count = split(held, found)
        starts, ends, owners = found[:, :count]
        parts = Counts()
        parts.add(_text_spans(held.data, starts, ends), weights[owners])
        return parts

    def to_table(self) -> pa.Table:
        _, counts = self.entries()
        tokens = string_array(self._table.data, self._table.offsets[: len(counts) + 1])
        return pa.Table.from_arrays([tokens, arrow(counts)], [TOKEN, COUNT])

    def _grow(self, next_length: int) -> None:
        """Move to a table with room for several times what this one holds, and for a string of this length."""
        held, counts = self.entries()
        strings = max(len(self._table.counts), _GROWTH * len(counts))
        power_of_two = 1 << (strings - 1).bit_length()
        self._table = _new_table(power_of_two, _GROWTH * held.size + next_length, self._table.hot)
        _add(self._table, held, counts, 0)


@inlined
def note_part(found: Int64s, count: int, start: int, end: int, owner: int) -> int:
    """Record a part of the string `owner`, for `Counts.taken_apart`. Returns the new number of parts."""
    found[_START, count] = start
    found[_END, count] = end
    found[_OWNER, count] = owner
    return count + 1


def _text_spans(data: Bytes, starts: Int64s, ends: Int64s) -> Spans:
    """Spans that belong to no document."""
    return Spans(data, starts, ends, np.empty(0, np.int32), np.zeros(1, np.int64))


def _zeros(count: int) -> Int64s:
    zeros = allocate(count, np.int64)
    zeros.fill(0)
    return zeros


def _new_table(strings: int, size: int, hot: Int64s) -> _Table:
    return _Table(
        slots=_zeros(2 * strings),
        offsets=_zeros(strings + 1),
        counts=_zeros(strings),
        data=allocate(size + SLACK, np.uint8),
        used=np.zeros(1, np.int64),
        hashes=np.empty(_AHEAD, np.int64),
        hot=hot,
    )


@kernel
def _count_hot(hot: Int64s, cutter: tuple[Any, ...], spans: Spans, cursor: Int64s, cuts: Int64s, missed: Spans) -> int:
    """Cut chunks and count the hot ones, until the others fill `missed`. Returns the number of those.

    `cursor` has the span, and how far into it chunks are taken and text is scanned.
    """
    total = 0
    while cursor[_SPAN] < len(spans.starts):
        span = cursor[_SPAN]
        first = spans.starts[span]
        start = first + cursor[_TAKEN]
        scanned = first + cursor[_SCANNED]
        while spans.ids[span] == TEXT and start < spans.ends[span]:
            if total + MAX_CUTS > len(missed.starts):
                cursor[_TAKEN] = start - first
                cursor[_SCANNED] = scanned - first
                return total
            stop, scanned = cut(cutter, spans.data, first, scanned, spans.ends[span], cuts, 0)
            for index in range(stop):
                end = get(cuts, index)
                low, high, place = _hot_key(spans.data, start, end - start)
                if (get(hot, place + _LOW) ^ low) | (get(hot, place + _HIGH) ^ high) == 0:
                    put(hot, place + _PENDING, get(hot, place + _PENDING) + 1)
                else:
                    put(missed.starts, total, start)
                    put(missed.ends, total, end)
                    total += 1
                start = end
        cursor[_SPAN] += 1
        cursor[_TAKEN] = 0
        cursor[_SCANNED] = 0
    return total


@kernel
def _add(table: _Table, spans: Spans, weights: Int64s, first: int) -> int:
    """Count spans from `first` on. Returns the first that there was no room for, or the number of spans."""
    mask = len(table.slots) - 1
    for group in range(first, len(spans.starts), _AHEAD):
        last = min(group + _AHEAD, len(spans.starts))
        for span in range(group, last):
            hashed = hash_bytes(spans.data, get(spans.starts, span), get(spans.ends, span))
            put(table.hashes, span - group, hashed)
            prefetch(table.slots, hashed & mask)
        for span in range(group, last):
            start = get(spans.starts, span)
            length = get(spans.ends, span) - start
            hashed = get(table.hashes, span - group)
            index, slot = _look_up(table, hashed, spans.data, start, length)
            if index == _NONE:
                index = _insert(table, slot, hashed, spans.data, start, length)
                if index == _NONE:
                    return span
            weight = get(weights, span) if len(weights) else 1
            put(table.counts, index, get(table.counts, index) + weight)
            if len(table.hot) and length <= _SHORT and get(table.counts, index) > 2:
                _promote(table, index, spans.data, start, length)
    return len(spans.starts)


@inlined
def _hot_key(data: Bytes, start: int, length: int) -> tuple[int, int, int]:
    """A string's two words of key, and its place in the hot table. No entry has the key of one that is too long."""
    size = min(length, _SHORT + 1)
    low = load_word(data, start) & get(_KEY_MASKS, 2 * size)
    high = (load_word(data, start + 8) & get(_KEY_MASKS, 2 * size + 1) & (1 << 56) - 1) | (size << 56)
    return low, high, _HOT_ENTRY * shift_down(times(low, GOLDEN) + times(high, MIX_1), 64 - _HOT_BITS)


@inlined
def _promote(table: _Table, index: int, data: Bytes, start: int, length: int) -> None:
    """Give a string its hot place, if the one there has had no hit since the last try."""
    low, high, place = _hot_key(data, start, length)
    if get(table.hot, place + _PENDING):
        _settle(table, place)
    else:
        put(table.hot, place + _LOW, low)
        put(table.hot, place + _HIGH, high)
        put(table.hot, place + _HELD, index)


@inlined
def _settle(table: _Table, place: int) -> None:
    index = get(table.hot, place + _HELD)
    put(table.counts, index, get(table.counts, index) + get(table.hot, place + _PENDING))
    put(table.hot, place + _PENDING, 0)


@kernel
def _settle_all(table: _Table) -> None:
    for place in range(0, len(table.hot), _HOT_ENTRY):
        _settle(table, place)


@inlined
def _look_up(table: _Table, hashed: int, data: Bytes, start: int, length: int) -> tuple[int, int]:
    """A string's index and its slot, or _NONE and the free slot where it belongs."""
    mask = len(table.slots) - 1
    slot = hashed & mask
    while get(table.slots, slot):
        held = get(table.slots, slot)
        if ((held ^ hashed) & ~_INDEX) == 0:
            index = (held & _INDEX) - 1
            at = get(table.offsets, index)
            if get(table.offsets, index + 1) - at == length and same_bytes(table.data, at, data, start, length):
                return index, slot
        slot = (slot + 1) & mask
    return _NONE, slot


@inlined
def _insert(table: _Table, slot: int, hashed: int, data: Bytes, start: int, length: int) -> int:
    """The new string's index, or _NONE if there is no room for it."""
    index = get(table.used, 0)
    at = table.offsets[index]
    if index == len(table.counts) or at + length + SLACK > len(table.data):
        return _NONE
    for done in range(0, length, 16):
        copy_16_bytes(table.data, at + done, data, start + done)
    table.slots[slot] = (hashed & ~_INDEX) | (index + 1)
    table.offsets[index + 1] = at + length
    table.used[0] = index + 1
    return index
