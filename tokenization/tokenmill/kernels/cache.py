"""The loop that every subword engine shares: cut text into chunks, and look each up in a bounded cache.

An engine supplies only the miss path, by implementing `encode_chunk`.

The cache is a hash table of four-word entries: two of key and two of ids. A chunk of up to 15 bytes is its own
key, zero-padded, with its length in the last byte. A longer one is keyed by its hash and length, and its bytes
are kept in the arena for comparison. The key's top four bits hold the number of ids, or _SPILLED where the ids
are in the arena. When the table is three quarters full or the arena is full, both are emptied.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tokenmill.kernels.arrays import Ragged, allocate
from tokenmill.kernels.chunks import MAX_CUTS, cut
from tokenmill.kernels.hashing import GOLDEN, MIX_1, hash_bytes, same_bytes
from tokenmill.kernels.jit import Bytes, Int32s, Int64s, bound, generic, inlined, kernel, subroutine
from tokenmill.kernels.machine import copy_16_bytes, get, load_word, prefetch, put, shift_down, times
from tokenmill.kernels.spans import SLACK, TEXT, Spans

OUT_IS_FULL = -1

# The words of an entry. Where its ids are spilled, the last two say where they are in the arena, and how many.
_LOW, _HIGH, _IDS = range(3)
_SPILL_PLACE, _SPILL_SIZE = range(2, 4)
_ENTRY_WORDS = 4

_SLOT_BITS = 20
_TABLE_WORDS = _ENTRY_WORDS << _SLOT_BITS
_MOST_ENTRIES = (1 << _SLOT_BITS) * 3 // 4
_ARENA_BYTES = 16 << 20
_LINE_BYTES = 64
"""The size of a line of the processor's cache. The table begins on one, so that no entry lies across two."""

_SHORT = 15
"""The most bytes of a chunk that is its own key."""
_LONGEST = 256
"""The most bytes, and the most ids, of a chunk that is cached."""
_INLINE = 4
"""The ids that fit in an entry. They are 16 bytes, which is one copy."""
_ID_BYTES = 4
_LARGEST_SPILL = _LONGEST * _ID_BYTES + _LONGEST

# The top byte of a key's high word: the number of ids, above the length of a short chunk.
_COUNT_BITS = 4
_COUNT_SHIFT = 64 - _COUNT_BITS
_LENGTH_SHIFT = 56
_SPILLED = 15
_SPILLED_COUNT = -1 << _COUNT_SHIFT
"""_SPILLED in its place, as a signed word."""

_KEY_MASKS = np.frombuffer(b"".join((b"\xff" * size).ljust(16, b"\0") for size in range(_SHORT + 1)), np.int64)
"""The two words that keep so many bytes of a key, for each length."""

# For each chunk, `Cache.keys` has the key's _LOW and _HIGH words, and then the entry that its search begins at.
_HOME = 2
_KEY_WORDS = 3

_ENTRIES_USED, _ARENA_USED = range(2)
_RESERVE = _INLINE * MAX_CUTS + _LONGEST
"""Free ids that the output always has, so that hits need no check."""
_USUAL_SCRATCH = 1 << 16
_SHORT_TEXT = 1 << 12
"""The most bytes of a text whose buffers are kept. For a longer one, making them hardly counts."""


class Cache(NamedTuple):
    table: Int64s
    arena: Bytes
    used: Int64s
    """The counters _ENTRIES_USED and _ARENA_USED."""
    cuts: Int64s
    """Where each of the chunks at hand ends."""
    keys: Int64s


class Scratch(NamedTuple):
    """Working memory for the miss path: equally many of each."""

    numbers: Int64s
    small_numbers: Int32s
    scores: np.typing.NDArray[np.float64]
    text: Bytes


def _new_cache() -> Cache:
    memory = np.zeros(_TABLE_WORDS + _LINE_BYTES // 8, np.int64)
    first_word = (-memory.ctypes.data % _LINE_BYTES) // memory.itemsize
    return Cache(
        table=memory[first_word : first_word + _TABLE_WORDS],
        arena=np.empty(_ARENA_BYTES + SLACK, np.uint8),
        used=np.zeros(2, np.int64),
        cuts=np.empty(MAX_CUTS, np.int64),
        keys=np.empty(_KEY_WORDS * MAX_CUTS, np.int64),
    )


def _new_scratch(size: int) -> Scratch:
    return Scratch(np.empty(size, np.int64), np.empty(size, np.int32), np.empty(size), np.empty(size, np.uint8))


class CachedEncoder(threading.local):
    """An encoder for a model whose type implements `encode_chunk`. Each thread has a cache of its own."""

    def __init__(self, model: tuple[Any, ...], cutter: tuple[Any, ...]) -> None:
        self._model = model
        self._cutter = cutter
        self._cache = _new_cache()
        self._scratch = _new_scratch(_USUAL_SCRATCH)

    def encode(self, spans: Spans) -> Ragged:
        scratch = self._scratch
        room = spans.size + len(spans.starts) + 2 * _RESERVE
        offsets = np.zeros(len(spans.starts) + 1, np.int64)
        while True:
            out = allocate(room, np.int32)
            count = _encode_spans(self._model, self._cutter, self._cache, scratch, spans, out, offsets)
            if count >= 0:
                return Ragged(out[:count], offsets[spans.bounds])
            if -count > len(scratch.numbers):
                scratch = _new_scratch(max(-count, 2 * len(scratch.numbers)))
            else:
                room *= 2

    def encode_one(self, text: bytes) -> list[int]:
        """The ids of one span. A short one takes no step in NumPy, each of which would cost as much as encoding it."""
        size = len(text)
        if size <= _SHORT_TEXT:
            data, ends, out, encode = self._for_short_texts
            data[:size] = text
            ends[0] = size
            count = encode()
            if count >= 0:
                return out[:count].tolist()
        ids: list[int] = self.encode(Spans.of_bytes([text])).values.tolist()
        return ids

    @functools.cached_property
    def _for_short_texts(self) -> tuple[memoryview, memoryview, memoryview, Callable[[], int]]:
        spans = Spans.of_bytes([bytes(_SHORT_TEXT)])
        out = np.empty(_SHORT_TEXT + 2 * _RESERVE, np.int32)
        offsets = np.zeros(2, np.int64)
        encode = bound(_encode_spans, self._model, self._cutter, self._cache, self._scratch, spans, out, offsets)
        return spans.data.data, spans.ends.data, out.data, encode


@generic
def encode_chunk(model: Any, data: Bytes, start: int, end: int, out: Int32s, at: int, scratch: Scratch) -> int:
    """Write a chunk's ids to `out[at:]` and return where they end.

    Without the room for it, return OUT_IS_FULL, or minus the size of the scratch that it takes.
    """
    raise TypeError("only kernels can call this")


@kernel
def _encode_spans(
    model: Any, cutter: Any, cache: Cache, scratch: Scratch, spans: Spans, out: Int32s, offsets: Int64s
) -> int:
    """Write the ids of all spans to `out`. Returns their number, or what `encode_chunk` does when it lacks room.

    It is compiled apart for each type of model.
    """
    data = spans.data
    at = 0
    for span in range(len(spans.starts)):
        start = spans.starts[span]
        end = spans.ends[span]
        scanned = start
        if at + _RESERVE > len(out):
            return OUT_IS_FULL
        if spans.ids[span] != TEXT:
            out[at] = spans.ids[span]
            at += 1
            start = end
        while start < end:
            if at + _RESERVE > len(out):
                return OUT_IS_FULL
            count, scanned = cut(cutter, data, spans.starts[span], scanned, end, cache.cuts)
            _fetch_entries(cache, data, start, count)
            index, at = _copy_hits(cache.table, cache.keys, 0, count, out, at)
            while index < count:
                chunk_start = get(cache.cuts, index - 1) if index else start
                at = _resolve(model, cache, scratch, data, chunk_start, index, out, at)
                if at < 0:
                    return at
                if at + _RESERVE > len(out):
                    return OUT_IS_FULL
                index, at = _copy_hits(cache.table, cache.keys, index + 1, count, out, at)
            if count:
                start = get(cache.cuts, count - 1)
        offsets[span + 1] = at
    return at


@inlined
def _copy_hits(table: Int64s, keys: Int64s, index: int, count: int, out: Int32s, at: int) -> tuple[int, int]:
    """Copy ids for as long as they are in their chunks' home entries. Returns the next chunk, and the next `at`."""
    while index < count:
        key = _KEY_WORDS * index
        entry = get(keys, key + _HOME)
        low_difference = get(table, entry + _LOW) ^ get(keys, key + _LOW)
        high_difference = get(table, entry + _HIGH) ^ get(keys, key + _HIGH)
        # The key that is looked for has no count, so the top bits of the difference are the entry's.
        size = shift_down(high_difference, _COUNT_SHIFT)
        # One test for both words saves a branch in the hottest loop of all.
        differs = low_difference | (high_difference << _COUNT_BITS)
        if differs or size > _INLINE:
            break
        copy_16_bytes(out, at, table, entry + _IDS)
        at += size
        index += 1
    return index, at


@inlined
def _fetch_entries(cache: Cache, data: Bytes, start: int, count: int) -> None:
    """Work out the key and the home entry of each chunk ahead of its use, so that the memory reads overlap."""
    for index in range(count):
        stop = get(cache.cuts, index)
        length = stop - start
        if length <= _SHORT:
            low = load_word(data, start) & get(_KEY_MASKS, 2 * length)
            high = load_word(data, start + 8) & get(_KEY_MASKS, 2 * length + 1)
            high |= length << _LENGTH_SHIFT
        else:
            low = hash_bytes(data, start, min(stop, start + _LONGEST))
            high = length
        slot = shift_down(times(low, GOLDEN) + times(high, MIX_1), 64 - _SLOT_BITS)
        entry = slot * _ENTRY_WORDS
        prefetch(cache.table, entry)
        key = _KEY_WORDS * index
        put(cache.keys, key + _LOW, low)
        put(cache.keys, key + _HIGH, high)
        put(cache.keys, key + _HOME, entry)
        start = stop


@inlined
def _resolve(
    model: Any, cache: Cache, scratch: Scratch, data: Bytes, start: int, index: int, out: Int32s, at: int
) -> int:
    """Encode a chunk whose ids are not in its home entry: from a later entry, from the arena, or anew."""
    table = cache.table
    end = get(cache.cuts, index)
    length = end - start
    low = get(cache.keys, _KEY_WORDS * index + _LOW)
    high = get(cache.keys, _KEY_WORDS * index + _HIGH)
    entry = get(cache.keys, _KEY_WORDS * index + _HOME)
    while get(table, entry + _HIGH):  # It holds a length, so it is 0 only in a free entry.
        held_high = get(table, entry + _HIGH)
        if get(table, entry + _LOW) == low and (held_high ^ high) << _COUNT_BITS == 0:
            size = shift_down(held_high, _COUNT_SHIFT)
            if size != _SPILLED:
                copy_16_bytes(out, at, table, entry + _IDS)
                return at + size
            place = get(table, entry + _SPILL_PLACE)
            size = get(table, entry + _SPILL_SIZE)
            if length <= _SHORT or same_bytes(data, start, cache.arena, place + _ID_BYTES * size, length):
                for done in range(0, size, _INLINE):
                    copy_16_bytes(out, at + done, cache.arena, place + _ID_BYTES * done)
                return at + size
        entry = (entry + _ENTRY_WORDS) & (_TABLE_WORDS - 1)
    stop = encode_chunk(model, data, start, end, out, at, scratch)
    if 0 <= stop <= min(at + _LONGEST, len(out) - _INLINE) and length <= _LONGEST:
        _remember(cache, entry, low, high, data, start, length, out, at, stop - at)
    return stop


@subroutine
def _remember(
    cache: Cache, entry: int, low: int, high: int, data: Bytes, start: int, length: int, ids: Int32s, at: int, size: int
) -> None:
    """Fill a free entry with the chunk `data[start:][:length]` and its `ids[at:][:size]`, or empty a full cache."""
    table = cache.table
    place = cache.used[_ARENA_USED]
    if cache.used[_ENTRIES_USED] >= _MOST_ENTRIES or place + _LARGEST_SPILL > _ARENA_BYTES:
        for word in range(_TABLE_WORDS):
            put(table, word, 0)
        cache.used[_ENTRIES_USED] = 0
        cache.used[_ARENA_USED] = 0
        return
    cache.used[_ENTRIES_USED] += 1
    table[entry + _LOW] = low
    if length <= _SHORT and size <= _INLINE:
        table[entry + _HIGH] = high | (size << _COUNT_SHIFT)
        copy_16_bytes(table, entry + _IDS, ids, at)
        return
    table[entry + _HIGH] = high | _SPILLED_COUNT
    table[entry + _SPILL_PLACE] = place
    table[entry + _SPILL_SIZE] = size
    for done in range(0, size, _INLINE):
        copy_16_bytes(cache.arena, place + _ID_BYTES * done, ids, at + done)
    place += _ID_BYTES * size
    if length > _SHORT:
        for done in range(0, length, 16):
            copy_16_bytes(cache.arena, place + done, data, start + done)
        place += length
    cache.used[_ARENA_USED] = place
