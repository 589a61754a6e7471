"""The loop that every subword engine shares: cut text into chunks, and look each up in a bounded cache.

An engine supplies only the miss path, through `chunk_encoder`.

The cache is a hash table of four-word entries: two of key and two of ids. A chunk of up to 15 bytes is its own
key, zero-padded, with its length in the last byte. A longer one is keyed by its hash and length, and its bytes
are kept in the arena for comparison. The key's top four bits hold the number of ids, or SPILLED where the ids
are in the arena. When the table is half full or the arena is full, both are emptied.
"""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from tokenmill.kernels.arrays import Ragged, allocate
from tokenmill.kernels.chunks import MAX_CUTS, Cutter, cut
from tokenmill.kernels.hashing import GOLDEN, MIX_1, hash_bytes, same_bytes
from tokenmill.kernels.jit import OPTIONS, Bytes, F, Int32s, Int64s, inlined, subroutine
from tokenmill.kernels.machine import copy_16_bytes, get, load_word, prefetch, put, shift_down, times
from tokenmill.kernels.spans import SLACK, TEXT, Spans

_SLOT_BITS = 20
_ENTRY = 4
_TABLE_WORDS = _ENTRY << _SLOT_BITS
_ARENA_BYTES = 16 << 20
_SHORT, _LONGEST = 15, 256
_INLINE, _SPILLED = 4, 15
_COUNT_SHIFT, _LENGTH_SHIFT = 60, 56
_KEY_MASKS = np.frombuffer(b"".join((b"\xff" * size).ljust(16, b"\0") for size in range(_SHORT + 1)), np.int64)
_ENTRIES_USED, _ARENA_USED = range(2)
_RESERVE = _INLINE * MAX_CUTS + _LONGEST
"""Free ids that the output always has, so that hits need no check."""


class Cache(NamedTuple):
    table: Int64s
    arena: Bytes
    used: Int64s
    cuts: Int64s
    keys: Int64s


class Scratch(NamedTuple):
    """Working memory for the miss path: equally many of each."""

    numbers: Int64s
    small_numbers: Int32s
    scores: np.typing.NDArray[np.float64]
    text: Bytes


def _scratch(size: int) -> Scratch:
    return Scratch(np.empty(size, np.int64), np.empty(size, np.int32), np.empty(size), np.empty(size, np.uint8))


class CachedEncoder(threading.local):
    """Runs an engine's kernel, a call of `encode_spans`, with a cache for each thread."""

    def __init__(self, encode: Callable[..., int], model: tuple[Any, ...], cutter: Cutter) -> None:
        self._encode, self._model, self._cutter = encode, model, cutter
        table = np.zeros(_TABLE_WORDS + 8, np.int64)
        aligned = table[-table.ctypes.data % 64 // 8 :][:_TABLE_WORDS]
        cuts, keys = np.empty(MAX_CUTS, np.int64), np.empty(3 * MAX_CUTS, np.int64)
        self._cache = Cache(aligned, np.empty(_ARENA_BYTES + SLACK, np.uint8), np.zeros(2, np.int64), cuts, keys)
        self._scratch = _scratch(1 << 16)

    def encode(self, spans: Spans) -> Ragged:
        scratch, room = self._scratch, spans.size + len(spans.starts) + 2 * _RESERVE
        offsets = np.zeros(len(spans.starts) + 1, np.int64)
        while True:
            out = allocate(room, np.int32)
            count = self._encode(self._model, self._cutter, self._cache, scratch, spans, out, offsets)
            if count >= 0:
                return Ragged(out[:count], offsets[spans.bounds])
            if -count > len(scratch.numbers):
                scratch = _scratch(max(-count, 2 * len(scratch.numbers)))
            else:
                room *= 2


OUT_IS_FULL = -1


def encode_chunk(model: Any, data: Bytes, start: int, end: int, out: Int32s, at: int, scratch: Scratch) -> int:
    """Write a chunk's ids to `out[at:]` and return where they end.

    Without the room for it, return OUT_IS_FULL, or minus the size of the scratch that it takes.
    """
    raise TypeError("only kernels can call this")


def chunk_encoder(model_type: type) -> Callable[[F], F]:
    """Make the decorated function the `encode_chunk` for models of a type."""

    def register(function: F) -> F:
        def choose(model: Any, *others: Any) -> F | None:
            return function if model.instance_class is model_type else None

        overload(encode_chunk, jit_options={"forceinline": True, **OPTIONS}, strict=False)(choose)
        return function

    return register


@inlined
def encode_spans(
    model: Any, cutter: Cutter, cache: Cache, scratch: Scratch, spans: Spans, out: Int32s, offsets: Int64s
) -> int:
    """Write the ids of all spans to `out`. Returns their number, or what `encode_chunk` does when it lacks room."""
    data, table, cuts, keys, at = spans.data, cache.table, cache.cuts, cache.keys, 0
    for span in range(len(spans.starts)):
        start = scanned = spans.starts[span]
        end = spans.ends[span]
        if at + _RESERVE > len(out):
            return OUT_IS_FULL
        if spans.ids[span] != TEXT:
            out[at] = spans.ids[span]
            at, start = at + 1, end
        while start < end:
            if at + _RESERVE > len(out):
                return OUT_IS_FULL
            count, scanned = cut(cutter, data, spans.starts[span], scanned, end, cuts)
            _fetch_entries(cache, data, start, count)
            index, at = _copy_hits(table, keys, 0, count, out, at)
            while index < count:
                low, high, entry = get(keys, 3 * index), get(keys, 3 * index + 1), get(keys, 3 * index + 2)
                begin = get(cuts, index - 1) if index else start
                at = _resolve(model, cache, scratch, data, begin, get(cuts, index), low, high, entry, out, at)
                if at < 0 or at + _RESERVE > len(out):
                    return min(at, OUT_IS_FULL)
                index, at = _copy_hits(table, keys, index + 1, count, out, at)
            start = get(cuts, count - 1) if count else start
        offsets[span + 1] = at
    return at


@inlined
def _copy_hits(table: Int64s, keys: Int64s, index: int, count: int, out: Int32s, at: int) -> tuple[int, int]:
    """Copy ids for as long as they are in their chunks' home entries. Returns the next chunk, and the next `at`."""
    while index < count:
        entry = get(keys, 3 * index + 2)
        difference = get(table, entry + 1) ^ get(keys, 3 * index + 1)
        size = shift_down(difference, _COUNT_SHIFT)
        if get(table, entry) ^ get(keys, 3 * index) | difference << 4 or size > _INLINE:
            break
        copy_16_bytes(out, at, table, entry + 2)
        index, at = index + 1, at + size
    return index, at


@inlined
def _fetch_entries(cache: Cache, data: Bytes, start: int, count: int) -> None:
    """Work out the key and the home entry of each chunk ahead of its use, so that the memory reads overlap."""
    for index in range(count):
        stop = get(cache.cuts, index)
        length = stop - start
        if length <= _SHORT:
            low = load_word(data, start) & get(_KEY_MASKS, 2 * length)
            high = load_word(data, start + 8) & get(_KEY_MASKS, 2 * length + 1) | length << _LENGTH_SHIFT
        else:
            low, high = hash_bytes(data, start, min(stop, start + _LONGEST)), length
        entry = shift_down(times(low, GOLDEN) + times(high, MIX_1), 64 - _SLOT_BITS) * _ENTRY
        prefetch(cache.table, entry)
        put(cache.keys, 3 * index, low)
        put(cache.keys, 3 * index + 1, high)
        put(cache.keys, 3 * index + 2, entry)
        start = stop


@inlined
def _resolve(
    model: Any,
    cache: Cache,
    scratch: Scratch,
    data: Bytes,
    start: int,
    end: int,
    low: int,
    high: int,
    entry: int,
    out: Int32s,
    at: int,
) -> int:
    """Encode a chunk whose ids are not in its home entry: from a later entry, from the arena, or anew."""
    table, arena, length = cache.table, cache.arena, end - start
    while get(table, entry + 1):
        if get(table, entry) == low and (get(table, entry + 1) ^ high) << 4 == 0:
            size = shift_down(get(table, entry + 1), _COUNT_SHIFT)
            if size != _SPILLED:
                copy_16_bytes(out, at, table, entry + 2)
                return at + size
            place, size = get(table, entry + 2), get(table, entry + 3)
            if length <= _SHORT or same_bytes(data, start, arena, place + 4 * size, length):
                for done in range(0, size, 4):
                    copy_16_bytes(out, at + done, arena, place + 4 * done)
                return at + size
        entry = (entry + _ENTRY) & _TABLE_WORDS - 1
    stop = encode_chunk(model, data, start, end, out, at, scratch)
    if 0 <= stop <= min(at + _LONGEST, len(out) - _INLINE) and length <= _LONGEST:
        _remember(cache, entry, low, high, data, start, length, out, at, stop - at)
    return stop


@subroutine
def _remember(
    cache: Cache, entry: int, low: int, high: int, data: Bytes, start: int, length: int, ids: Int32s, at: int, size: int
) -> None:
    table, place = cache.table, cache.used[_ARENA_USED]
    if cache.used[_ENTRIES_USED] >= 1 << _SLOT_BITS - 1 or place + 5 * _LONGEST > _ARENA_BYTES:
        for word in range(_TABLE_WORDS):
            put(table, word, 0)
        cache.used[_ENTRIES_USED] = cache.used[_ARENA_USED] = 0
        return
    cache.used[_ENTRIES_USED] += 1
    table[entry] = low
    if length <= _SHORT and size <= _INLINE:
        table[entry + 1] = high | size << _COUNT_SHIFT
        copy_16_bytes(table, entry + 2, ids, at)
        return
    table[entry + 1], table[entry + 2], table[entry + 3] = high | -1 << _COUNT_SHIFT, place, size
    for done in range(0, size, 4):
        copy_16_bytes(cache.arena, place + 4 * done, ids, at + done)
    place += 4 * size
    if length > _SHORT:
        for done in range(0, length, 16):
            copy_16_bytes(cache.arena, place + done, data, start + done)
        place += length
    cache.used[_ARENA_USED] = place
