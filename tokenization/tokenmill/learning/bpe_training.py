"""Training BPE from piece counts.

Each round merges the most frequent pair. Among equals it is the one whose left token has the lower id, and then
whose right token has: bytes come first in the order of their values, then tokens in the order they were made.

All pieces lie end to end as one linked list of symbols. Each pair keeps the places where it was seen, in order,
so a merge touches only those places and adjusts the counts of their neighbours.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokenmill.errors import DataError
from tokenmill.kernels.arrays import view
from tokenmill.kernels.hashing import mix
from tokenmill.kernels.jit import Bytes, Int32s, Int64s, inlined, kernel, subroutine
from tokenmill.kernels.machine import get
from tokenmill.kernels.spans import Spans
from tokenmill.learning.counts import COUNT, TOKEN

MAX_BYTES = 700_000_000
"""The most bytes of pieces. Each byte may give three sightings, which are numbered in an int32."""
_NONE = -1
_NO_ROOM = -1
_BYTE_TOKENS = 256
_LEAST_ROOM_BITS = 18
# A pair's key is its left id above its right id.
_ID_BITS = 32
_RIGHT_ID = (1 << _ID_BITS) - 1

# The columns of `symbols`, `pairs`, `sightings` and `queue`, and the counters in `sizes`.
_SYMBOL, _BEFORE, _AFTER, _PIECE = range(4)
_KEY, _COUNT, _FIRST, _LAST = range(4)
_PLACE, _NEXT = range(2)
_PRIORITY, _QUEUED_KEY = range(2)
_PAIRS, _SIGHTINGS, _QUEUED = range(3)


class _State(NamedTuple):
    symbols: Int32s
    """By place: its token (or _NONE once merged away), the places before and after it, and its piece."""
    pairs: Int64s
    """By pair: its key, its count, and its first and last sighting."""
    slots: Int32s
    """A hash table from a key to its row in `pairs`."""
    sightings: Int32s
    """A place where a pair began, and the pair's next sighting."""
    queue: Int64s
    """A heap of (minus count, key). A count may have fallen since it was queued."""
    sizes: Int64s
    """How many rows of `pairs`, `sightings` and `queue` are in use."""


def train_merges(pieces: pa.Table, most: int, least_count: int) -> list[tuple[int, int]]:
    """Up to `most` merges of pairs seen `least_count` times. Ids below 256 are bytes, and merge i makes id 256 + i."""
    spans = Spans.of(pieces[TOKEN])
    weights = view(pieces[COUNT], np.int64)
    if spans.size > MAX_BYTES:
        raise DataError(f"the corpus has over {MAX_BYTES // 10**6} MB of distinct pieces. Train on a part of it.")
    merges = np.empty(most, np.int64)
    room = 1 << max(_LEAST_ROOM_BITS, (spans.size // 4).bit_length())
    while True:
        state = _State(
            symbols=np.empty((spans.size, 4), np.int32),
            pairs=np.empty((room, 4), np.int64),
            slots=np.full(2 * room, _NONE, np.int32),
            sightings=np.empty((3 * spans.size, 2), np.int32),
            queue=np.empty((room, 2), np.int64),
            sizes=np.zeros(3, np.int64),
        )
        count = _train(state, spans, weights, least_count, merges)
        if count != _NO_ROOM:
            return [(key >> _ID_BITS, key & _RIGHT_ID) for key in merges[:count].tolist()]
        room *= 2


@kernel
def _train(state: _State, spans: Spans, weights: Int64s, least_count: int, merges: Int64s) -> int:
    """Write the merges. Returns their number, or _NO_ROOM if there was no room for all pairs."""
    place = 0
    for piece in range(len(weights)):
        place = _lay_out(state, spans.data, spans.starts[piece], spans.ends[piece], piece, weights[piece], place)
    made = 0
    queued = 0
    while made < len(merges):
        # A pair's count only rises in the round that creates it, so it is queued once that round is over.
        for pair in range(queued, state.sizes[_PAIRS]):
            if state.pairs[pair, _COUNT] >= least_count:
                _push(state, -state.pairs[pair, _COUNT], state.pairs[pair, _KEY])
        queued = state.sizes[_PAIRS]
        if not state.sizes[_QUEUED]:
            break
        priority, key = _pop(state)
        pair = _find(state, key)
        if state.pairs[pair, _COUNT] == -priority:
            if not _merge(state, pair, _BYTE_TOKENS + made, weights):
                return _NO_ROOM
            merges[made] = key
            made += 1
        elif state.pairs[pair, _COUNT] >= least_count:
            _push(state, -state.pairs[pair, _COUNT], key)
    return made


@inlined
def _key(left: int, right: int) -> int:
    return (left << _ID_BITS) | right


@inlined
def _lay_out(state: _State, data: Bytes, start: int, end: int, piece: int, weight: int, place: int) -> int:
    """Put a piece's bytes in the list from `place` on, and count their pairs. Returns the next free place."""
    for at in range(start, end):
        is_last = at + 1 == end
        symbol = state.symbols[place]
        symbol[_SYMBOL] = data[at]
        symbol[_PIECE] = piece
        symbol[_BEFORE] = _NONE if at == start else place - 1
        symbol[_AFTER] = _NONE if is_last else place + 1
        if not is_last:
            _sight(state, _key(get(data, at), get(data, at + 1)), place, weight)
        place += 1
    return place


@inlined
def _merge(state: _State, pair: int, made: int, weights: Int64s) -> bool:
    """Replace the pair by the token `made` wherever it still stands. Returns whether the new pairs had room."""
    symbols = state.symbols
    left = state.pairs[pair, _KEY] >> _ID_BITS
    right = state.pairs[pair, _KEY] & _RIGHT_ID
    sighting = state.pairs[pair, _FIRST]
    while sighting != _NONE:
        place = get(state.sightings[sighting], _PLACE)
        sighting = get(state.sightings[sighting], _NEXT)
        second = symbols[place, _AFTER]
        if symbols[place, _SYMBOL] != left or second == _NONE or symbols[second, _SYMBOL] != right:
            continue
        if state.sizes[_PAIRS] + 2 > len(state.pairs):
            return False
        before = get(symbols[place], _BEFORE)
        after = get(symbols[second], _AFTER)
        weight = weights[symbols[place, _PIECE]]
        symbols[place, _SYMBOL] = made
        symbols[place, _AFTER] = after
        symbols[second, _SYMBOL] = _NONE
        if before != _NONE:
            neighbour = get(symbols[before], _SYMBOL)
            state.pairs[_find(state, _key(neighbour, left)), _COUNT] -= weight
            _sight(state, _key(neighbour, made), before, weight)
        if after != _NONE:
            symbols[after, _BEFORE] = place
            neighbour = get(symbols[after], _SYMBOL)
            state.pairs[_find(state, _key(right, neighbour)), _COUNT] -= weight
            _sight(state, _key(made, neighbour), place, weight)
    return True


@subroutine
def _find(state: _State, key: int) -> int:
    """The index of a pair, which is added if it is new."""
    mask = len(state.slots) - 1
    slot = mix(key) & mask
    while state.slots[slot] != _NONE and state.pairs[state.slots[slot], _KEY] != key:
        slot = (slot + 1) & mask
    if state.slots[slot] == _NONE:
        pair = state.pairs[state.sizes[_PAIRS]]
        pair[_KEY] = key
        pair[_COUNT] = 0
        pair[_FIRST] = _NONE
        pair[_LAST] = _NONE
        state.slots[slot] = state.sizes[_PAIRS]
        state.sizes[_PAIRS] += 1
    return get(state.slots, slot)


@subroutine
def _sight(state: _State, key: int, place: int, weight: int) -> None:
    """Count a pair, and note the place where it begins."""
    pair = state.pairs[_find(state, key)]
    sighting = state.sizes[_SIGHTINGS]
    state.sightings[sighting, _PLACE] = place
    state.sightings[sighting, _NEXT] = _NONE
    if pair[_LAST] == _NONE:
        pair[_FIRST] = sighting
    else:
        state.sightings[pair[_LAST], _NEXT] = sighting
    pair[_LAST] = sighting
    pair[_COUNT] += weight
    state.sizes[_SIGHTINGS] += 1


@inlined
def _entry(queue: Int64s, index: int) -> tuple[int, int]:
    return queue[index, _PRIORITY], queue[index, _QUEUED_KEY]


@inlined
def _set_entry(queue: Int64s, index: int, entry: tuple[int, int]) -> None:
    queue[index, _PRIORITY], queue[index, _QUEUED_KEY] = entry


@subroutine
def _push(state: _State, priority: int, key: int) -> None:
    queue = state.queue
    entry = (priority, key)
    index = state.sizes[_QUEUED]
    while index:
        parent = (index - 1) // 2
        if _entry(queue, parent) <= entry:
            break
        _set_entry(queue, index, _entry(queue, parent))
        index = parent
    _set_entry(queue, index, entry)
    state.sizes[_QUEUED] += 1


@inlined
def _pop(state: _State) -> tuple[int, int]:
    queue = state.queue
    state.sizes[_QUEUED] -= 1
    size = state.sizes[_QUEUED]
    top = _entry(queue, 0)
    last = _entry(queue, size)
    index = 0
    while 2 * index + 1 < size:
        child = 2 * index + 1
        sibling_is_less = child + 1 < size and _entry(queue, child + 1) < _entry(queue, child)
        child += int(sibling_is_less)  # A branch here would be mispredicted half of the time.
        if _entry(queue, child) >= last:
            break
        _set_entry(queue, index, _entry(queue, child))
        index = child
    _set_entry(queue, index, last)
    return top
