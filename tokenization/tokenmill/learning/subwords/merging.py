"""Learning BPE's merges from the counts of pieces.

Each round merges the most frequent pair. Among equals it is the one whose left token has the lower id, and then
whose right token has. A new token takes the next id.

All pieces lie end to end as a linked list of places, each of which knows the pair that begins there. Each pair lists
its places, so a round touches only those. The pairs beside them give way to new ones, one for one, so an old pair
knows its successor, and no pair is ever looked up.
"""

from typing import NamedTuple

import numpy as np

from tokenmill.kernels.arrays import Ragged
from tokenmill.kernels.hashing import GOLDEN, mix
from tokenmill.kernels.jit import Int32s, Int64s, inlined, kernel
from tokenmill.kernels.machine import get, prefetch, put, times
from tokenmill.kernels.spans import Spans
from tokenmill.learning.subwords.heap import ENTRY, pop, push

BARRIER = -1
"""In place of a token that is never merged."""
_NONE = -1
_NO_PAIR = 0
"""The pair at the end of a piece, and in place of those that are too rare to matter."""
_MOST_WEIGHT = 2**31 - 1
_AHEAD = 16

# The int32s of a place and of a pair. A pair's first two are its count, as an int64.
_PLACE_SIZE, _PAIR_SIZE = 4, 8
_PAIR, _WEIGHT, _BEFORE, _AFTER = range(_PLACE_SIZE)
_START, _SIZE, _LEFT, _RIGHT, _ON_THE_LEFT, _ON_THE_RIGHT = range(2, _PAIR_SIZE)
_PAIRS, _LISTED, _QUEUED, _TOKENS = range(4)
_HASH, _FACTOR = range(2)


class _State(NamedTuple):
    places: Int32s
    pairs: Int32s
    """Each has its count, its stretch of `lists`, its tokens, and its last successor on either side of a merge."""
    counts: Int64s
    """The same memory."""
    lists: Int32s
    """The places at which each pair began, in order. It may be gone from some."""
    noted: Int32s
    """The place and the pair of each that this round has made."""
    queue: Int64s
    """A heap of minus a count, the two tokens and the pair. The count may have fallen since."""
    spellings: Int64s
    """For each token: the hash of its bytes, and the factor by which it shifts the hash of those before it."""
    taken: Int64s
    """The sorted hashes of the bytes that no new token may have."""
    sizes: Int64s
    least: int


def learn_merges(
    pieces: Ragged, weights: Int64s, symbols: Int32s, known: Spans, most: int, least: int
) -> list[list[int]]:
    """Up to `most` merges of pairs that are seen `least` times.

    Args:
        symbols: The token, or BARRIER, for each value in the pieces.
        known: The bytes of each token so far. No merge makes one of these again.
    """
    # A merge completes at most one piece, so the `most` heaviest keep up a supply of pairs that are as frequent.
    # Rarer pairs then need no attention, unless barriers or known tokens were in the way.
    heaviest = np.sort(weights[pieces.lengths > 1])[::-1]
    enough = int(heaviest[most]) if most < len(heaviest) else 0
    merges = _merges(pieces, weights, symbols, known, most, max(least, enough))
    return merges if len(merges) == most or enough <= least else _merges(pieces, weights, symbols, known, most, least)


def _merges(pieces: Ragged, weights: Int64s, symbols: Int32s, known: Spans, most: int, least: int) -> list[list[int]]:
    size = int(pieces.lengths @ (1 + weights // _MOST_WEIGHT))
    tokens = len(known.starts)
    first_pairs = min(size, len(symbols) ** 2) + 1
    room = first_pairs + size // 8 + 4 * (tokens + most)
    spellings = _hashed(known)
    state = _State(
        np.empty(_PLACE_SIZE * size, np.int32),
        *_room_for_pairs(room),
        lists=np.zeros(3 * size + _AHEAD, np.int32),
        noted=np.empty(2 * size, np.int32),
        queue=np.empty(ENTRY * room, np.int64),
        spellings=np.concatenate((spellings, np.zeros((most, 2), np.int64))),
        taken=np.sort(spellings[:, _HASH]),
        sizes=np.array([_NO_PAIR + 1, 0, 0, tokens]),
        least=least,
    )
    state.pairs[:_PAIR_SIZE] = 0
    _lay_out(state, pieces, weights, symbols, np.zeros(2 << first_pairs.bit_length(), np.int32))
    merges = np.empty((most, 2), np.int64)
    while not _train(state, merges):
        state = _grown(state)
    return list(merges[: state.sizes[_TOKENS] - tokens].tolist())


def _room_for_pairs(count: int) -> tuple[Int32s, Int64s]:
    pairs = np.empty(_PAIR_SIZE * count, np.int32)
    return pairs, pairs.view(np.int64)


def _grown(state: _State) -> _State:
    pairs, counts = _room_for_pairs(2 * len(state.pairs) // _PAIR_SIZE)
    pairs[: len(state.pairs)] = state.pairs
    queue = np.empty(2 * len(state.queue), np.int64)
    queued = ENTRY * state.sizes[_QUEUED]
    queue[:queued] = state.queue[:queued]
    return state._replace(pairs=pairs, counts=counts, queue=queue)


def _hashed(spans: Spans) -> Int64s:
    spellings = np.empty((len(spans.starts), 2), np.int64)
    _hash(spans, spellings)
    return spellings


@kernel
def _hash(spans: Spans, spellings: Int64s) -> None:
    for span in range(len(spellings)):
        hashed, factor = 0, 1
        for at in range(spans.starts[span], spans.ends[span]):
            hashed = times(hashed, GOLDEN) + mix(get(spans.data, at) + 1)
            factor = times(factor, GOLDEN)
        spellings[span, _HASH], spellings[span, _FACTOR] = hashed, factor


@kernel
def _lay_out(state: _State, pieces: Ragged, weights: Int64s, symbols: Int32s, slots: Int32s) -> None:
    """Fill in the places and their pairs. A piece that weighs more than an int32 holds is there several times."""
    place = 0
    for piece in range(len(weights)):
        for done in range(0, get(weights, piece), _MOST_WEIGHT):
            weight = min(get(weights, piece) - done, _MOST_WEIGHT)
            previous = BARRIER
            for at in range(get(pieces.offsets, piece), get(pieces.offsets, piece + 1)):
                token = get(symbols, get(pieces.values, at))
                is_joined = min(previous, token) != BARRIER
                _set(state, place, _PAIR, _NO_PAIR)
                _set(state, place, _WEIGHT, weight)
                _set(state, place, _BEFORE, place - 1 if is_joined else _NONE)
                _set(state, place, _AFTER, _NONE)
                if is_joined:
                    _set(state, place - 1, _AFTER, place)
                    _begin(state, place - 1, _first_pair(state, slots, previous, token), weight)
                previous = token
                place += 1
    _queue_from(state, _NO_PAIR + 1)
    for earlier in range(place):
        _list(state, earlier, _of(state, earlier, _PAIR))


@inlined
def _first_pair(state: _State, slots: Int32s, left: int, right: int) -> int:
    slot = (times((left << 32) | right, GOLDEN) >> 32) & (len(slots) - 1)
    while get(slots, slot) and _key(state, get(slots, slot)) != (left << 32) | right:
        slot = (slot + 1) & (len(slots) - 1)
    if not get(slots, slot):
        put(slots, slot, _new_pair(state, left, right))
    return get(slots, slot)


@kernel
def _train(state: _State, merges: Int64s) -> bool:
    """Go on merging. Returns whether it is done, and not out of room for pairs."""
    sizes = state.sizes
    first_new = len(state.spellings) - len(merges)
    while sizes[_TOKENS] < len(state.spellings) and sizes[_QUEUED]:
        if _PAIR_SIZE * (sizes[_PAIRS] + 2 * sizes[_TOKENS] + 2) > len(state.pairs):
            return False
        priority, _, pair = pop(state.queue, sizes[_QUEUED])
        sizes[_QUEUED] -= 1
        left, right = _field(state, pair, _LEFT), _field(state, pair, _RIGHT)
        if _count(state, pair) != -priority:
            _queue(state, pair)
        elif _spell(state, left, right):
            merges[sizes[_TOKENS] - first_new, 0], merges[sizes[_TOKENS] - first_new, 1] = left, right
            _merge(state, pair)
            sizes[_TOKENS] += 1
    return True


@inlined
def _spell(state: _State, left: int, right: int) -> bool:
    """Note the next token's spelling. Returns whether that is free."""
    spellings = state.spellings
    hashed = times(spellings[left, _HASH], spellings[right, _FACTOR]) + spellings[right, _HASH]
    spellings[state.sizes[_TOKENS], _HASH] = hashed
    spellings[state.sizes[_TOKENS], _FACTOR] = times(spellings[left, _FACTOR], spellings[right, _FACTOR])
    low, high = 0, len(state.taken)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if state.taken[middle] < hashed else (low, middle)
    return low == len(state.taken) or bool(state.taken[low] != hashed)


@inlined
def _merge(state: _State, pair: int) -> None:
    """Put the next token wherever a pair still stands, from left to right."""
    first_new = get(state.sizes, _PAIRS)
    start = _field(state, pair, _START)
    noted = 0
    for index in range(start, start + _field(state, pair, _SIZE)):
        prefetch(state.places, _PLACE_SIZE * get(state.lists, index + _AHEAD))
        place = get(state.lists, index)
        if _of(state, place, _PAIR) != pair:
            continue
        before, second, weight = _of(state, place, _BEFORE), _of(state, place, _AFTER), _of(state, place, _WEIGHT)
        after = _of(state, second, _AFTER)
        _set(state, place, _PAIR, _NO_PAIR)
        _set(state, place, _AFTER, after)
        if before != _NONE:
            noted = _succeed(state, before, _of(state, before, _PAIR), _ON_THE_LEFT, weight, first_new, noted)
        if after != _NONE:
            _set(state, after, _BEFORE, place)
            noted = _succeed(state, place, _of(state, second, _PAIR), _ON_THE_RIGHT, weight, first_new, noted)
            _set(state, second, _PAIR, _NO_PAIR)
    _queue_from(state, first_new)
    for index in range(0, noted, 2):
        _list(state, get(state.noted, index), get(state.noted, index + 1))


@inlined
def _succeed(state: _State, place: int, old: int, side: int, weight: int, first_new: int, noted: int) -> int:
    """Replace a pair beside a merge by the one with the new token. That is no more frequent than the old one was."""
    new = _field(state, old, side)
    if new < first_new:
        new = _NO_PAIR
        if old >= first_new or _count(state, old) >= state.least:
            made = get(state.sizes, _TOKENS)
            left = _field(state, old, _LEFT) if side == _ON_THE_LEFT else made
            new = _new_pair(state, left, made if side == _ON_THE_LEFT else _field(state, old, _RIGHT))
            _set_field(state, old, side, new)
    put(state.counts, old * _PAIR_SIZE // 2, _count(state, old) - weight)
    if new == _NO_PAIR:
        _set(state, place, _PAIR, _NO_PAIR)
        return noted
    _begin(state, place, new, weight)
    put(state.noted, noted, place)
    put(state.noted, noted + 1, new)
    return noted + 2


@inlined
def _new_pair(state: _State, left: int, right: int) -> int:
    pair = get(state.sizes, _PAIRS)
    put(state.sizes, _PAIRS, pair + 1)
    for field in range(_PAIR_SIZE):
        _set_field(state, pair, field, 0)
    _set_field(state, pair, _LEFT, left)
    _set_field(state, pair, _RIGHT, right)
    return pair


@inlined
def _begin(state: _State, place: int, pair: int, weight: int) -> None:
    _set(state, place, _PAIR, pair)
    put(state.counts, pair * _PAIR_SIZE // 2, _count(state, pair) + weight)
    _set_field(state, pair, _SIZE, _field(state, pair, _SIZE) + 1)


@inlined
def _queue_from(state: _State, first: int) -> None:
    """Queue the new pairs, whose counts can only fall from now on, and give each room for its list."""
    for pair in range(first, get(state.sizes, _PAIRS)):
        if _queue(state, pair):
            _set_field(state, pair, _START, get(state.sizes, _LISTED))
            put(state.sizes, _LISTED, get(state.sizes, _LISTED) + _field(state, pair, _SIZE))
            _set_field(state, pair, _SIZE, 0)


@inlined
def _queue(state: _State, pair: int) -> bool:
    """Queue a pair, and return True, if it is frequent enough."""
    if _count(state, pair) < state.least:
        return False
    push(state.queue, get(state.sizes, _QUEUED), -_count(state, pair), _key(state, pair), pair)
    put(state.sizes, _QUEUED, get(state.sizes, _QUEUED) + 1)
    return True


@inlined
def _list(state: _State, place: int, pair: int) -> None:
    if _count(state, pair) >= state.least:
        put(state.lists, _field(state, pair, _START) + _field(state, pair, _SIZE), place)
        _set_field(state, pair, _SIZE, _field(state, pair, _SIZE) + 1)


@inlined
def _of(state: _State, place: int, field: int) -> int:
    return get(state.places, _PLACE_SIZE * place + field)


@inlined
def _set(state: _State, place: int, field: int, value: int) -> None:
    put(state.places, _PLACE_SIZE * place + field, value)


@inlined
def _field(state: _State, pair: int, field: int) -> int:
    return get(state.pairs, _PAIR_SIZE * pair + field)


@inlined
def _set_field(state: _State, pair: int, field: int, value: int) -> None:
    put(state.pairs, _PAIR_SIZE * pair + field, value)


@inlined
def _count(state: _State, pair: int) -> int:
    return get(state.counts, pair * _PAIR_SIZE // 2)


@inlined
def _key(state: _State, pair: int) -> int:
    return (_field(state, pair, _LEFT) << 32) | _field(state, pair, _RIGHT)
