"""The loop that every subword engine shares: cut text into chunks, and look each up in a bounded cache.

An engine supplies only the miss path, by implementing `encode_chunk`.

A few thousand chunks go through the stages as a group, and each stage lists those that it leaves to the next:

1. They are cut, and looked up in the hot table.
2. They are looked up at their home in the large table.
3. They are searched for there, or encoded.
4. All their ids are copied out, in order.

So the loops that see most chunks have no branch to mispredict, and their reads of memory overlap.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tokenmill.kernels import chunk_table
from tokenmill.kernels.arrays import Ragged, aligned_zeros, allocate
from tokenmill.kernels.chunk_table import COUNT, COUNT_BITS, INLINE, SPILLED, VALUE, Tables
from tokenmill.kernels.chunks import MAX_CUTS, cut
from tokenmill.kernels.jit import Bytes, Int32s, Int64s, bound, generic, inlined, kernel, subroutine
from tokenmill.kernels.machine import (
    WINDOW,
    copy_16_bytes,
    copy_shifted,
    copy_window,
    get,
    load_word,
    prefetch,
    put,
)
from tokenmill.kernels.spans import TEXT, Spans

OUT_IS_FULL = -1
HOLE = -(1 << 31)
"""What a model may leave among a chunk's ids, in a place that it turned out not to need."""

_GROUP = 2 * MAX_CUTS
"""The room for a group's chunks. It takes no more once it has MAX_CUTS."""
_NEW_IDS = 1 << 16
_IDS_IN_A_WINDOW = WINDOW // 4
_RESERVE = INLINE * _GROUP + _IDS_IN_A_WINDOW
"""Free ids that the output always has, so that values need no check."""

# The words of `Group.keys` for each failure.
_LOW, _HIGH, _ENTRY = range(3)
_KEY_WORDS = 3

_USUAL_SCRATCH = 1 << 16
_PUT_OFF_WORDS = 1 << 10
_SHORT_TEXT = 1 << 12
"""The most bytes of a text whose buffers are kept. For a longer one, making them hardly counts."""


class _Group(NamedTuple):
    """The chunks at hand."""

    cuts: Int64s
    """Chunk i is from `cuts[i]` to `cuts[i + 1]`. The gap between two stretches has an index that is skipped."""
    spans: Int64s
    """The span of each stretch of chunks. A long span has several."""
    stretch_ends: Int64s
    values: Int32s
    hot_keys: Int64s
    hot_places: Int64s
    failures: Int64s
    """The chunks that the hot table lacks."""
    keys: Int64s
    misses: Int64s
    """The failures that are not at their home in the large table."""
    new_chunks: Int64s
    """The chunks that the model is to encode."""
    new_entries: Int64s
    new_ids: Int32s
    new_ends: Int64s


class Scratch(NamedTuple):
    """Working memory for the miss path. There are equally many of the first four."""

    numbers: Int64s
    small_numbers: Int32s
    scores: np.typing.NDArray[np.float64]
    text: Bytes
    put_off: Int64s
    """For the work that `encode_chunk` leaves to `finish_chunks`. It begins as zeros."""


def _new_group() -> _Group:
    def words() -> Int64s:
        return np.empty(_GROUP, np.int64)

    return _Group(
        cuts=words(),
        spans=words(),
        stretch_ends=words(),
        values=aligned_zeros(INLINE * _GROUP, np.int32),
        hot_keys=words(),
        hot_places=words(),
        failures=words(),
        keys=np.empty(_KEY_WORDS * _GROUP, np.int64),
        misses=words(),
        new_chunks=words(),
        new_entries=words(),
        new_ids=np.empty(_NEW_IDS + INLINE, np.int32),
        new_ends=words(),
    )


def _new_scratch(size: int) -> Scratch:
    return Scratch(
        numbers=np.empty(size, np.int64),
        small_numbers=aligned_zeros(size, np.int32),
        scores=np.empty(size),
        text=np.empty(size, np.uint8),
        put_off=np.zeros(_PUT_OFF_WORDS, np.int64),
    )


class CachedEncoder:
    """An encoder for a model whose type implements `encode_chunk`.

    Each call borrows the cache that was last given back. So there are only as many as have ever been at work at once,
    one of them sees most of the text, and they outlive threads.
    """

    def __init__(self, model: tuple[Any, ...], cutter: tuple[Any, ...]) -> None:
        self._new_cache = functools.partial(_Cache, model, cutter)
        self._idle: list[_Cache] = []

    def encode(self, spans: Spans) -> Ragged:
        cache = self._borrow()
        ids = cache.encode(spans)
        self._idle.append(cache)
        return ids

    def encode_one(self, text: bytes) -> list[int]:
        """The ids of one span."""
        cache = self._borrow()
        ids = cache.encode_one(text)
        self._idle.append(cache)
        return ids

    def _borrow(self) -> "_Cache":
        try:
            return self._idle.pop()
        except IndexError:
            return self._new_cache()


class _Cache:
    """The tables and buffers for one call at a time."""

    def __init__(self, model: tuple[Any, ...], cutter: tuple[Any, ...]) -> None:
        self._fixed = (model, cutter, chunk_table.new_tables(), _new_group())
        self._scratch = _new_scratch(_USUAL_SCRATCH)

    def encode(self, spans: Spans) -> Ragged:
        scratch = self._scratch
        room = spans.size + len(spans.starts) + 2 * _RESERVE
        offsets = np.zeros(len(spans.starts) + 1, np.int64)
        while True:
            out = allocate(room, np.int32)
            count = _encode_spans(*self._fixed, scratch, spans, out, offsets)
            if count >= 0:
                return Ragged(out[:count], offsets[spans.bounds])
            if -count > len(scratch.numbers):
                scratch = _new_scratch(max(-count, 2 * len(scratch.numbers)))
            else:
                room *= 2

    def encode_one(self, text: bytes) -> list[int]:
        """Encode a span. A short one takes no step in NumPy, each of which would cost as much as encoding it."""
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
        encode = bound(_encode_spans, *self._fixed, self._scratch, spans, out, np.zeros(2, np.int64))
        return spans.data.data, spans.ends.data, out.data, encode


@generic
def encode_chunk(model: Any, data: Bytes, start: int, end: int, out: Int32s, at: int, scratch: Scratch) -> int:
    """Write a chunk's ids to `out[at:]` and return where they end. They need be final only after `finish_chunks`.

    Without the room for it, return OUT_IS_FULL, or minus the size of the scratch that it takes.
    """
    raise TypeError("only kernels can call this")


@generic
def finish_chunks(model: Any, out: Int32s, scratch: Scratch) -> None:
    """Do what `encode_chunk` has put off, for a model that is faster on many chunks at once."""


@kernel
def _encode_spans(
    model: Any, cutter: Any, tables: Tables, group: _Group, scratch: Scratch, spans: Spans, out: Int32s, offsets: Int64s
) -> int:
    """Write the ids of all spans to `out`. Returns their number, or what `encode_chunk` does when it lacks room.

    It is compiled apart for each type of model.
    """
    data = spans.data
    at = span = 0
    taken = scanned = 0  # How far into the span its chunks reach, and its windows.
    while span < len(spans.starts):
        stretches = index = failures = 0
        while span < len(spans.starts) and index < MAX_CUTS:
            start = get(spans.starts, span)
            end = get(spans.ends, span) if get(spans.ids, span) == TEXT else start
            put(group.cuts, index, start + taken)
            stop, reached = cut(cutter, data, start, start + scanned, end, group.cuts, index + 1)
            failures = _try_hot(tables, group, data, index, stop - 1, failures)
            put(group.stretch_ends, stretches, stop - 1)
            put(group.spans, stretches, span)
            stretches += 1
            index = stop
            if reached < end:
                taken = get(group.cuts, stop - 1) - start
                scanned = reached - start
            else:
                span += 1
                taken = scanned = 0
        misses = _try_large(tables, group, data, failures)
        if misses:
            _resolve(model, tables, group, scratch, data, misses)
        index = 0
        for stretch in range(stretches):
            own_span = get(group.spans, stretch)
            if at + _RESERVE > len(out):
                return OUT_IS_FULL
            if get(spans.ids, own_span) != TEXT:
                put(out, at, get(spans.ids, own_span))
                at += 1
            stop = get(group.stretch_ends, stretch)
            at = _copy_out(model, tables, group, scratch, data, index, stop, out, at)
            if at < 0:
                return at
            put(offsets, own_span + 1, at)
            index = stop + 1
    return at


@inlined
def _try_hot(tables: Tables, group: _Group, data: Bytes, first: int, stop: int, failures: int) -> int:
    """Give some chunks their values from the hot table, and list those that it lacks. Returns the list's length.

    It takes three loops so that the second is vectorized, and many turns of the others are under way at once.
    """
    cuts, keys, places = group.cuts, group.hot_keys, group.hot_places
    for index in range(first, stop):
        put(keys, index, load_word(data, get(cuts, index)))
    for index in range(first, stop):
        key, place = chunk_table.hot_key(get(keys, index), get(cuts, index + 1) - get(cuts, index))
        put(keys, index, key)
        put(places, index, place)
    for index in range(first, stop):
        put(group.failures, failures, index)
        failures += chunk_table.try_hot(tables, get(keys, index), get(places, index), group.values, INLINE * index)
    return failures


@inlined
def _try_large(tables: Tables, group: _Group, data: Bytes, failures: int) -> int:
    """Give the failures the values at their homes, and list those that are not there. Returns how many those are."""
    keys = group.keys
    chunk_table.make_room(tables, failures, _NEW_IDS)
    for failure in range(failures):
        index = get(group.failures, failure)
        low, high = chunk_table.key_of(data, get(group.cuts, index), get(group.cuts, index + 1))
        home = chunk_table.home_of(low, high)
        prefetch(tables.large, home)
        put(keys, _KEY_WORDS * failure + _LOW, low)
        put(keys, _KEY_WORDS * failure + _HIGH, high)
        put(keys, _KEY_WORDS * failure + _ENTRY, home)
    misses = 0
    for failure in range(failures):
        key = _KEY_WORDS * failure
        low, high = get(keys, key + _LOW), get(keys, key + _HIGH)
        entry, is_miss = chunk_table.try_home(tables, get(keys, key + _ENTRY), low, high)
        copy_16_bytes(group.values, INLINE * get(group.failures, failure), tables.large, entry + VALUE)
        chunk_table.promote(tables, entry, is_miss)
        put(group.misses, misses, failure)
        misses += is_miss
    return misses


@inlined
def _resolve(model: Any, tables: Tables, group: _Group, scratch: Scratch, data: Bytes, misses: int) -> None:
    """Give the misses their values, from later entries or anew. Any that there is no room to encode stay UNCACHED."""
    keys = group.keys
    new = 0
    for miss in range(misses):
        failure = get(group.misses, miss)
        key = _KEY_WORDS * failure
        index = get(group.failures, failure)
        low, high = get(keys, key + _LOW), get(keys, key + _HIGH)
        entry, is_new = chunk_table.find(tables, get(keys, key + _ENTRY), low, high, data, get(group.cuts, index))
        put(keys, key + _ENTRY, entry)
        put(group.new_chunks, new, index)
        put(group.new_entries, new, entry)
        new += int(is_new)
    encoded = _encode_new(model, group, scratch, data, new, group.new_ids[:_NEW_IDS], 0)
    at = 0
    for place in range(encoded):
        stop = get(group.new_ends, place)
        size = _close_holes(group.new_ids, at, stop) - at
        chunk_table.fill(tables, get(group.new_entries, place), group.new_ids, at, size)
        at = stop
    for miss in range(misses):
        failure = get(group.misses, miss)
        entry = get(keys, _KEY_WORDS * failure + _ENTRY)
        copy_16_bytes(group.values, INLINE * get(group.failures, failure), tables.large, entry + VALUE)
        chunk_table.promote(tables, entry, 0)


@subroutine
def _encode_new(model: Any, group: _Group, scratch: Scratch, data: Bytes, count: int, out: Int32s, at: int) -> int:
    """Encode the new chunks to `out[at:]`, up to any that lacks room, and return how many that is.

    What `encode_chunk` returns for each is in `group.new_ends`.
    """
    done = 0
    while done < count:
        index = get(group.new_chunks, done)
        at = encode_chunk(model, data, get(group.cuts, index), get(group.cuts, index + 1), out, at, scratch)
        put(group.new_ends, done, at)
        if at < 0:
            break
        done += 1
    finish_chunks(model, out, scratch)
    return done


@inlined
def _copy_out(
    model: Any,
    tables: Tables,
    group: _Group,
    scratch: Scratch,
    data: Bytes,
    first: int,
    stop: int,
    out: Int32s,
    at: int,
) -> int:
    """Write the ids of some chunks to `out[at:]`. Returns as `encode_chunk` does."""
    values = group.values
    for value in range(INLINE * first, INLINE * stop, INLINE):
        head = get(values, value)
        size = head & COUNT
        if size <= INLINE:
            copy_shifted(out, at, values, value, COUNT_BITS)
            at += size
        elif size == SPILLED:
            size = get(values, value + chunk_table.SPILL_SIZE)
            if at + size + _RESERVE > len(out):
                return OUT_IS_FULL
            for done in range(0, size, _IDS_IN_A_WINDOW):
                copy_window(out, at + done, tables.arena, get(values, value + chunk_table.SPILL_PLACE) + done)
            at += size
        else:
            put(group.new_chunks, 0, value // INLINE)
            if not _encode_new(model, group, scratch, data, 1, out, at):
                return get(group.new_ends, 0)
            at = _close_holes(out, at, get(group.new_ends, 0))
            if at + _RESERVE > len(out):
                return OUT_IS_FULL
    return at


@inlined
def _close_holes(ids: Int32s, start: int, end: int) -> int:
    """Move the ids in a range together. Returns where they then end."""
    at = start
    for place in range(start, end):
        id_ = get(ids, place)
        put(ids, at, id_)
        at += int(id_ != HOLE)
    return at
