"""The two hash tables in which a cache keeps the ids of the chunks that it has seen.

A **value** is four int32s. The lowest byte of the first says how many ids there are, and the first id is above it.
Where it says SPILLED, the other three say where in the arena the ids are. Where it says UNCACHED, there are none.

The **large table** has entries of two words of key and a value. A chunk of up to 15 bytes is its own key, zero-padded,
with its length in the last byte. A longer one is keyed by its hash and length, and its bytes are kept for comparison.
When the table is three quarters full, or has no more room for ids or bytes, it is emptied.

The **hot table** fits the processor's cache, and answers for most of any text. Its entries have half a value and one
word of key, so they hold chunks of up to 8 bytes and two ids. A chunk has one place there, and takes it from any other.
"""

from typing import NamedTuple

import numpy as np

from tokenmill.kernels.arrays import aligned_zeros
from tokenmill.kernels.hashing import GOLDEN, MIX_1, hash_bytes, same_bytes
from tokenmill.kernels.jit import Bytes, Int32s, Int64s, inlined, subroutine
from tokenmill.kernels.machine import WINDOW, choose, copy_16_bytes, copy_window, get, load_word, put, shift_down, times
from tokenmill.kernels.spans import SLACK

LONGEST = 256
"""The most bytes of a chunk that is cached."""

# A value.
INLINE = 4
"""The ids that fit in a value. They are 16 bytes, which is one copy."""
SPILLED, UNCACHED = range(INLINE + 1, INLINE + 3)
COUNT_BITS = 8
COUNT = (1 << COUNT_BITS) - 1
SPILL_SIZE, SPILL_PLACE, _BYTES_PLACE = range(1, INLINE)
_LARGEST_FIRST_ID = (1 << (31 - COUNT_BITS)) - 1

# An entry of the large table, in int32s. A search begins at the first of the two in a line of the processor's cache.
_LOW, _HIGH, VALUE = 0, 2, 4
ENTRY = 8
_SLOT_BITS = 20
_TABLE_SIZE = ENTRY << _SLOT_BITS
_MOST_ENTRIES = (1 << _SLOT_BITS) * 3 // 4
_ARENA_IDS = 4 << 20
_LONG_KEY_BYTES = 8 << 20
_SHORT = 15
_LENGTH_SHIFT = 56
_KEY_MASKS = np.frombuffer(b"".join((b"\xff" * size).ljust(16, b"\0") for size in range(_SHORT + 1)), np.int64)
"""The two words that keep so many bytes of a key, for each length."""

# An entry of the hot table, in words.
_HOT_KEY = 1
_HOT_ENTRY = 2
_HOT_BITS = 14
_HOT_IDS = 2
_TOO_LONG = 9
"""The length that stands for all that are too long for the hot table."""
_NOWHERE = _HOT_ENTRY * ((1 << _HOT_BITS) + _TOO_LONG)
"""An entry that is written to and never read."""

_ENTRIES_USED, _ARENA_USED, _LONG_KEYS_USED = range(3)


class Tables(NamedTuple):
    hot: Int64s
    large: Int32s
    large_words: Int64s
    """The same memory."""
    arena: Int32s
    long_keys: Bytes
    used: Int64s


def new_tables() -> Tables:
    hot = aligned_zeros(_NOWHERE + _HOT_ENTRY, np.int64)
    # These are the places of the key 0, which a chunk of NULs or too long a one has. They must not look filled.
    hot[_HOT_KEY : _HOT_ENTRY * (_TOO_LONG + 1) : _HOT_ENTRY] = 1
    large = aligned_zeros(_TABLE_SIZE + ENTRY, np.int32)
    large[_TABLE_SIZE + VALUE] = UNCACHED  # A last entry stands for every chunk that is too long.
    arena = np.empty(_ARENA_IDS + SLACK, np.int32)
    long_keys = np.empty(_LONG_KEY_BYTES + SLACK, np.uint8)
    return Tables(hot, large, large.view(np.int64), arena, long_keys, np.zeros(3, np.int64))


@inlined
def _hot_place(key: int, length: int) -> int:
    """Chunks that differ only by NULs at their end have one key, and so get different places."""
    return _HOT_ENTRY * (shift_down(times(key, GOLDEN), 64 - _HOT_BITS) + length)


@inlined
def hot_key(word: int, length: int) -> tuple[int, int]:
    """A chunk's key and place in the hot table, from the eight bytes at its start."""
    key = word & (shift_down(-1, 64 - 8 * length) if length < _TOO_LONG else 0)
    return key, _hot_place(key, min(length, _TOO_LONG))


@inlined
def try_hot(tables: Tables, key: int, place: int, values: Int32s, at: int) -> int:
    """Copy the value in a key's place to `values[at:]`. Returns 1 if it is another key's, and otherwise 0."""
    is_another = int(get(tables.hot, place + _HOT_KEY) != key)
    copy_16_bytes(values, at, tables.hot, place)
    return is_another


@inlined
def promote(tables: Tables, entry: int, is_unwanted: int) -> None:
    """Copy an entry to the hot table, if it is wanted and fits there. It has no branch."""
    key = load_word(tables.large, entry + _LOW)
    value = load_word(tables.large, entry + VALUE)
    length = shift_down(load_word(tables.large, entry + _HIGH), _LENGTH_SHIFT)
    fits = (is_unwanted == 0) & (length > 0) & (length < _TOO_LONG) & (value & COUNT <= _HOT_IDS)
    place = choose(fits, _hot_place(key, length), _NOWHERE)
    put(tables.hot, place, value)
    put(tables.hot, place + _HOT_KEY, key)


@inlined
def key_of(data: Bytes, start: int, end: int) -> tuple[int, int]:
    """The two words of a chunk's key in the large table. The second is never 0, which marks a free entry."""
    length = end - start
    if length > _SHORT:
        return hash_bytes(data, start, min(end, start + LONGEST)), length
    low = load_word(data, start) & get(_KEY_MASKS, 2 * length)
    high = load_word(data, start + 8) & get(_KEY_MASKS, 2 * length + 1)
    return low, high | (length << _LENGTH_SHIFT)


@inlined
def home_of(low: int, high: int) -> int:
    """The entry at which the search for a key begins."""
    return shift_down(times(low, GOLDEN) + times(high, MIX_1), 65 - _SLOT_BITS) * 2 * ENTRY


@inlined
def _differs(tables: Tables, entry: int, low: int, high: int) -> bool:
    return (load_word(tables.large, entry + _LOW) ^ low) | (load_word(tables.large, entry + _HIGH) ^ high) != 0


@inlined
def _is_long(high: int) -> bool:
    return shift_down(high, _LENGTH_SHIFT) == 0


@inlined
def try_home(tables: Tables, home: int, low: int, high: int) -> tuple[int, int]:
    """The likelier of a key's first two entries, and 1 unless it is surely the chunk's. It has no branch."""
    entry = home + ENTRY * int(_differs(tables, home, low, high))
    return entry, int(_differs(tables, entry, low, high) | _is_long(high))


@inlined
def find(tables: Tables, entry: int, low: int, high: int, data: Bytes, start: int) -> tuple[int, bool]:
    """A chunk's entry, searching from its home, and whether it has just been claimed and is yet to be filled."""
    large = tables.large
    if high > LONGEST and _is_long(high):
        return _TABLE_SIZE, False
    while load_word(large, entry + _HIGH):
        if not _differs(tables, entry, low, high):
            place = get(large, entry + VALUE + _BYTES_PLACE)
            if not _is_long(high) or same_bytes(data, start, tables.long_keys, place, high):
                return entry, False
        entry = (entry + ENTRY) & (_TABLE_SIZE - 1)
    tables.used[_ENTRIES_USED] += 1
    put(tables.large_words, (entry + _LOW) >> 1, low)
    put(tables.large_words, (entry + _HIGH) >> 1, high)
    put(large, entry + VALUE, UNCACHED)
    if _is_long(high):
        place = get(tables.used, _LONG_KEYS_USED)
        put(large, entry + VALUE + _BYTES_PLACE, place)
        for done in range(0, high, WINDOW):
            copy_window(tables.long_keys, place + done, data, start + done)
        put(tables.used, _LONG_KEYS_USED, place + high)
    return entry, True


@inlined
def fill(tables: Tables, entry: int, ids: Int32s, at: int, size: int) -> None:
    """Give a claimed entry the value `ids[at:][:size]`."""
    large = tables.large
    value = entry + VALUE
    first = get(ids, at)
    if size <= INLINE and first <= _LARGEST_FIRST_ID and not _is_long(load_word(large, entry + _HIGH)):
        copy_16_bytes(large, value, ids, at)
        put(large, value, (first << COUNT_BITS) | size)
        return
    place = get(tables.used, _ARENA_USED)
    put(large, value, SPILLED)
    put(large, value + SPILL_SIZE, size)
    put(large, value + SPILL_PLACE, place)
    for done in range(0, size, INLINE):
        copy_16_bytes(tables.arena, place + done, ids, at + done)
    put(tables.used, _ARENA_USED, place + size)


@subroutine
def make_room(tables: Tables, chunks: int, ids: int) -> None:
    """Empty the large table, unless it has room for so many more chunks and ids."""
    used = tables.used
    if (
        used[_ENTRIES_USED] + chunks > _MOST_ENTRIES
        or used[_ARENA_USED] + ids > _ARENA_IDS
        or used[_LONG_KEYS_USED] + chunks * LONGEST > _LONG_KEY_BYTES
    ):
        for word in range(_TABLE_SIZE // 2):
            put(tables.large_words, word, 0)
        for counter in range(len(used)):
            put(used, counter, 0)
