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
from tokenmill.kernels.arrays import read_only, view
from tokenmill.kernels.hashing import mix
from tokenmill.kernels.jit import Bytes, Int32s, Int64s, inlined, kernel, subroutine
from tokenmill.kernels.machine import get
from tokenmill.kernels.spans import Spans
from tokenmill.learning.counts import COUNT, TOKEN

MAX_BYTES = 700_000_000
_NONE = -1
_SYMBOL, _BEFORE, _AFTER, _PIECE = range(4)
_KEY, _COUNT, _FIRST, _LAST = range(4)
_PLACE, _NEXT = range(2)
_PAIRS, _SIGHTINGS, _QUEUED = range(3)


class _State(NamedTuple):
    symbols: Int32s
    """By place: its token (or _NONE once merged away), the places before and after it, and its piece."""
    pairs: Int64s
    """By pair: `left << 32 | right`, its count, and its first and last sighting."""
    slots: Int32s
    sightings: Int32s
    """A place where a pair began, and the pair's next sighting."""
    queue: Int64s
    """A heap of (minus count, key). A count may have fallen since it was queued."""
    sizes: Int64s


def train_merges(pieces: pa.Table, most: int, least_count: int) -> list[tuple[int, int]]:
    """Up to `most` merges of pairs seen `least_count` times. Ids below 256 are bytes, and merge i makes id 256 + i."""
    spans, weights = Spans.of(pieces[TOKEN]), read_only(view(pieces[COUNT], np.int64))
    if spans.size > MAX_BYTES:
        raise DataError(f"the corpus has over {MAX_BYTES // 10**6} MB of distinct pieces. Train on a part of it.")
    merges, room = np.empty(most, np.int64), 1 << max(18, (spans.size // 4).bit_length())
    while True:
        state = _State(
            np.empty((spans.size, 4), np.int32),
            np.empty((room, 4), np.int64),
            np.full(2 * room, _NONE, np.int32),
            np.empty((3 * spans.size, 2), np.int32),
            np.empty((room, 2), np.int64),
            np.zeros(3, np.int64),
        )
        if (count := _train(state, spans, weights, least_count, merges)) >= 0:
            return [divmod(key, 1 << 32) for key in merges[:count].tolist()]
        room *= 2


@kernel
def _train(state: _State, spans: Spans, weights: Int64s, least_count: int, merges: Int64s) -> int:
    """Returns the number of merges, or -1 if there was no room for all pairs."""
    place = 0
    for piece in range(len(weights)):
        place = _lay_out(state, spans.data, spans.starts[piece], spans.ends[piece], piece, weights[piece], place)
    made = queued = 0
    while made < len(merges):
        # A pair's count only rises in the round that creates it, so it is queued once that round is over.
        for pair in range(queued, state.sizes[_PAIRS]):
            if state.pairs[pair, _COUNT] >= least_count:
                _push(state, -state.pairs[pair, _COUNT], state.pairs[pair, _KEY])
        queued = state.sizes[_PAIRS]
        if not state.sizes[_QUEUED]:
            break
        queued_count, key = _pop(state)
        pair = _find(state, key)
        if state.pairs[pair, _COUNT] == -queued_count:
            if not _merge(state, pair, 256 + made, weights):
                return -1
            merges[made] = key
            made += 1
        elif state.pairs[pair, _COUNT] >= least_count:
            _push(state, -state.pairs[pair, _COUNT], key)
    return made


@inlined
def _lay_out(state: _State, data: Bytes, start: int, end: int, piece: int, weight: int, place: int) -> int:
    for at in range(start, end):
        symbol = state.symbols[place]
        symbol[_SYMBOL], symbol[_PIECE] = data[at], piece
        symbol[_BEFORE], symbol[_AFTER] = place - 1 if at > start else _NONE, place + 1 if at + 1 < end else _NONE
        if at + 1 < end:
            _sight(state, get(data, at) << 32 | get(data, at + 1), place, weight)
        place += 1
    return place


@inlined
def _merge(state: _State, pair: int, made: int, weights: Int64s) -> bool:
    symbols, left, right = state.symbols, state.pairs[pair, _KEY] >> 32, state.pairs[pair, _KEY] & 0xFFFFFFFF
    sighting = state.pairs[pair, _FIRST]
    while sighting != _NONE:
        place, sighting = get(state.sightings[sighting], _PLACE), get(state.sightings[sighting], _NEXT)
        second = symbols[place, _AFTER]
        if symbols[place, _SYMBOL] != left or second == _NONE or symbols[second, _SYMBOL] != right:
            continue
        if state.sizes[_PAIRS] + 2 > len(state.pairs):
            return False
        before, after, weight = get(symbols[place], _BEFORE), symbols[second, _AFTER], weights[symbols[place, _PIECE]]
        symbols[place, _SYMBOL], symbols[place, _AFTER], symbols[second, _SYMBOL] = made, after, _NONE
        if before != _NONE:
            neighbour = get(symbols[before], _SYMBOL) << 32
            state.pairs[_find(state, neighbour | left), _COUNT] -= weight
            _sight(state, neighbour | made, before, weight)
        if after != _NONE:
            symbols[after, _BEFORE] = place
            state.pairs[_find(state, right << 32 | symbols[after, _SYMBOL]), _COUNT] -= weight
            _sight(state, made << 32 | symbols[after, _SYMBOL], place, weight)
    return True


@subroutine
def _find(state: _State, key: int) -> int:
    """The index of a pair, which is added if it is new."""
    slot = mix(key) & len(state.slots) - 1
    while state.slots[slot] != _NONE and state.pairs[state.slots[slot], _KEY] != key:
        slot = slot + 1 & len(state.slots) - 1
    if state.slots[slot] == _NONE:
        pair = state.pairs[state.sizes[_PAIRS]]
        pair[_KEY], pair[_COUNT], pair[_FIRST], pair[_LAST] = key, 0, _NONE, _NONE
        state.slots[slot] = state.sizes[_PAIRS]
        state.sizes[_PAIRS] += 1
    return get(state.slots, slot)


@subroutine
def _sight(state: _State, key: int, place: int, weight: int) -> None:
    pair, sighting = state.pairs[_find(state, key)], state.sizes[_SIGHTINGS]
    state.sightings[sighting, _PLACE], state.sightings[sighting, _NEXT] = place, _NONE
    if pair[_LAST] == _NONE:
        pair[_FIRST] = sighting
    else:
        state.sightings[pair[_LAST], _NEXT] = sighting
    pair[_LAST] = sighting
    pair[_COUNT] += weight
    state.sizes[_SIGHTINGS] += 1


@inlined
def _entry(queue: Int64s, index: int) -> tuple[int, int]:
    return queue[index, 0], queue[index, 1]


@subroutine
def _push(state: _State, count: int, key: int) -> None:
    queue, index = state.queue, state.sizes[_QUEUED]
    while index and _entry(queue, (index - 1) // 2) > (count, key):
        queue[index, 0], queue[index, 1] = _entry(queue, (index - 1) // 2)
        index = (index - 1) // 2
    queue[index, 0], queue[index, 1] = count, key
    state.sizes[_QUEUED] += 1


@inlined
def _pop(state: _State) -> tuple[int, int]:
    state.sizes[_QUEUED] -= 1
    queue, size, index = state.queue, state.sizes[_QUEUED], 0
    top, last = _entry(queue, 0), _entry(queue, size)
    while 2 * index + 1 < size:
        child = 2 * index + 1
        child += child + 1 < size and _entry(queue, child + 1) < _entry(queue, child)
        if _entry(queue, child) >= last:
            break
        queue[index, 0], queue[index, 1] = _entry(queue, child)
        index = child
    queue[index, 0], queue[index, 1] = last
    return top
