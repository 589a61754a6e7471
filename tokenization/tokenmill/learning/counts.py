"""Exact counts of byte strings, in a hash table that grows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokenmill.kernels.arrays import allocate, arrow, view
from tokenmill.kernels.hashing import hash_bytes, same_bytes
from tokenmill.kernels.jit import Bytes, Int64s, inlined, kernel
from tokenmill.kernels.machine import copy_16_bytes, get, prefetch, put
from tokenmill.kernels.spans import SLACK, Spans, string_array
from tokenmill.learning.recent import RecentChunks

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

    def entries(self) -> tuple[Spans, Int64s]:
        return Spans.whole(self.data, self.offsets[: self.used[0] + 1]), self.counts[: self.used[0]]


class Counts:
    def __init__(self) -> None:
        self._table = _new_table(1 << 12, 1 << 16)
        self._recent: RecentChunks | None = None

    def add(self, spans: Spans, weights: Int64s | None = None) -> None:
        """Count each span once, or as often as its weight says."""
        weights = np.empty(0, np.int64) if weights is None else weights
        done = _add(self._table, spans, weights, 0)
        while done < len(spans.starts):
            self._grow(int(spans.ends[done] - spans.starts[done]))
            done = _add(self._table, spans, weights, done)

    def add_chunks(self, cutter: tuple[Any, ...], spans: Spans) -> None:
        """Count the chunks of some spans. They come first, as far fewer distinct chunks need the exact scanner."""
        self._recent = self._recent or RecentChunks()
        for evicted in self._recent.add(cutter, spans):
            self.add(*evicted)

    def add_table(self, table: pa.Table) -> None:
        self.add(Spans.of(table[TOKEN]), view(table[COUNT], np.int64))

    def entries(self) -> tuple[Spans, Int64s]:
        if self._recent:
            self.add(*self._recent.held())
            self._recent = None
        return self._table.entries()

    def taken_apart(self, split: Callable[[Spans, Int64s], int]) -> "Counts":
        """The counts of the parts that `split` cuts each string into. It calls `note_part` for each part."""
        held, weights = self.entries()
        found = allocate(3 * (held.size + 1), np.int64).reshape(3, -1)
        count = split(held, found)
        starts, ends, owners = found[:, :count]
        parts = Counts()
        parts.add(Spans.loose(held.data, starts, ends), weights[owners])
        return parts

    def to_table(self) -> pa.Table:
        _, counts = self.entries()
        tokens = string_array(self._table.data, self._table.offsets[: len(counts) + 1])
        return pa.Table.from_arrays([tokens, arrow(counts)], [TOKEN, COUNT])

    def _grow(self, next_length: int) -> None:
        """Make room for several times its bytes and a string of this length, and if it is full, for more strings."""
        held, counts = self._table.entries()
        held_bytes = held.size
        room = _GROWTH * held_bytes + next_length
        is_full = len(counts) == len(self._table.counts)
        if is_full:
            self._table = _new_table(_GROWTH * len(counts), room)
            _add(self._table, held, counts, 0)
        else:
            self._table = self._table._replace(data=allocate(room + SLACK, np.uint8))
            self._table.data[:held_bytes] = held.data[:held_bytes]


@inlined
def note_part(found: Int64s, count: int, start: int, end: int, owner: int) -> int:
    """Record a part of the string `owner`, for `Counts.taken_apart`. Returns the new number of parts."""
    found[_START, count] = start
    found[_END, count] = end
    found[_OWNER, count] = owner
    return count + 1


def _new_table(strings: int, size: int) -> _Table:
    table = _Table(
        slots=allocate(2 * strings, np.int64),
        offsets=allocate(strings + 1, np.int64),
        counts=allocate(strings, np.int64),
        data=allocate(size + SLACK, np.uint8),
        used=np.zeros(1, np.int64),
        hashes=np.empty(_AHEAD, np.int64),
    )
    table.slots.fill(0)
    table.offsets[0] = 0
    return table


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
    return len(spans.starts)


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
    table.counts[index] = 0
    table.used[0] = index + 1
    return index
