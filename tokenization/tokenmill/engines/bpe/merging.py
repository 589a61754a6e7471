"""Merging one piece's bytes into tokens."""

from typing import NamedTuple

import numpy as np

from tokenmill.kernels.cache import Scratch
from tokenmill.kernels.hashing import GOLDEN
from tokenmill.kernels.jit import Bytes, Int32s, Int64s, inlined, kernel, subroutine
from tokenmill.kernels.machine import (
    get,
    highest_bit,
    least_of_16,
    least_of_64,
    least_unsigned,
    low_bits,
    lowest_bit,
    put,
    shift_down,
    times,
)
from tokenmill.kernels.spans import Spans

ABSENT = -1

# A pair is its left id above its right id. An entry of the table is a pair above its rank.
_BITS = 21
MOST_IDS = (1 << _BITS) - 1
"""Two ids and a rank share a word, so there may be no more ids or merges than this."""
_NO_RANK = MOST_IDS
_NO_TOKEN = MOST_IDS
_SEEDS = 256
_BUCKET_SHIFT = 40
"""A pair's bucket comes from this far up in its hash."""
_BYTE_PAIRS = 1 << 16

# A piece of up to _LONGEST_SCANNED bytes is merged by scanning numbers that hold a rank above a place. Its tokens
# have the places from 1 on, with _NO_TOKEN on either side, and each place has a bit in a word, below the sign.
_PLACE_BITS = 6
_PLACE = (1 << _PLACE_BITS) - 1
_LONGEST_SCANNED = 61
_NOT_WAITING = _NO_RANK << _PLACE_BITS
_FEW_LANES = 16
_MANY_LANES = 64
# Where its two arrays lie in the scratch, with room to run over. Place 1 of the first is aligned for vectors.
_WAITING = _FEW_LANES - 1
_TOKENS = 3 * _MANY_LANES

# A longer piece is merged with a heap of numbers that hold a rank above a position.
_POSITION_BITS = 32
_POSITION = (1 << _POSITION_BITS) - 1
HEAP_WORDS = 3
"""The scratch that it takes for each byte: one link, and two entries of the heap."""

_LEFT, _RIGHT, _RESULT = range(3)


class Merges(NamedTuple):
    byte_ids: Int32s
    """The id of each byte, or ABSENT for one that the vocabulary lacks and the reference drops."""
    table: Int64s
    """A perfect hash table of left id, right id and rank. A pair has only one slot, so no branch is needed."""
    seeds: Bytes
    """Pairs fall into small buckets. For each, this is a number that sends all its pairs to slots of their own."""
    shift: int
    """How far down to shift a hash for it to be a slot."""
    results: Int32s
    """By rank: the id that it makes."""
    byte_ranks: Int32s
    """For each two bytes: their rank, which saves hashing on the first round."""
    joinable: Bytes
    """For each two bytes: whether any merge joins a token that ends in the first to one that begins with the second."""


def build_merges(byte_ids: Int32s, merges: Int64s, first_bytes: Int64s, last_bytes: Int64s) -> Merges:
    """`merges` has a row of left, right and result for each rank. The other arrays are indexed by id."""
    joinable = np.zeros(_BYTE_PAIRS, np.uint8)
    joinable[(last_bytes[merges[:, _LEFT]] << 8) | first_bytes[merges[:, _RIGHT]]] = 1
    # Of a pair that is listed twice, the later rank counts.
    listed = (merges[:, _LEFT] << _BITS) | merges[:, _RIGHT]
    pairs, from_end = np.unique(listed[::-1], return_index=True)
    entries = (pairs << _BITS) | (len(listed) - 1 - from_end)
    # Seeds are quick to find while the table is under two thirds full.
    bits = max(len(entries) * 3 // 2, 4).bit_length()
    while True:
        built = Merges(
            byte_ids=byte_ids,
            table=np.full(1 << bits, ABSENT, np.int64),
            seeds=np.zeros(1 << (bits - 2), np.uint8),
            shift=64 - bits,
            results=merges[:, _RESULT].astype(np.int32),
            byte_ranks=np.empty(_BYTE_PAIRS, np.int32),
            joinable=joinable,
        )
        buckets = ((pairs * GOLDEN) >> _BUCKET_SHIFT) & (len(built.seeds) - 1)
        sizes = np.bincount(buckets)[buckets]
        largest_first = np.argsort(buckets - sizes * len(built.seeds))
        if _fill(built, entries[largest_first], sizes[largest_first]):
            return built
        bits += 1


@kernel
def _fill(built: Merges, entries: Int64s, sizes: Int64s) -> bool:
    """Fill in the table, the seeds and the ranks of bytes. Returns whether the table had room.

    Entries come a bucket at a time, each with its bucket's size.
    """
    first = 0
    while first < len(entries):
        if not _place_bucket(built, entries[first : first + sizes[first]]):
            return False
        first += sizes[first]
    for two_bytes in range(_BYTE_PAIRS):
        left = get(built.byte_ids, two_bytes >> 8)
        right = get(built.byte_ids, two_bytes & 0xFF)
        built.byte_ranks[two_bytes] = _NO_RANK if min(left, right) == ABSENT else _rank_of(built, left, right)
    return True


@inlined
def _place_bucket(built: Merges, entries: Int64s) -> bool:
    """Try seeds until one gives each entry a free slot. Returns whether any did."""
    for seed in range(_SEEDS):
        built.seeds[_bucket(built, entries[0] >> _BITS)] = seed
        placed = 0
        while placed < len(entries) and built.table[_slot(built, entries[placed] >> _BITS)] == ABSENT:
            built.table[_slot(built, entries[placed] >> _BITS)] = entries[placed]
            placed += 1
        if placed == len(entries):
            return True
        for index in range(placed):
            built.table[_slot(built, entries[index] >> _BITS)] = ABSENT
    return False


@inlined
def _bucket(merges: Merges, pair: int) -> int:
    return (times(pair, GOLDEN) >> _BUCKET_SHIFT) & (len(merges.seeds) - 1)


@inlined
def _slot(merges: Merges, pair: int) -> int:
    seed = get(merges.seeds, _bucket(merges, pair))
    return shift_down(times(times(pair, GOLDEN) ^ seed, GOLDEN), merges.shift)


@inlined
def _rank_of(merges: Merges, left: int, right: int) -> int:
    """The rank of a pair's merge, or _NO_RANK. It has no branch, as the processor could predict none."""
    pair = (left << _BITS) | right
    # The pair's own entry leaves just its rank. Any other leaves high bits set, and so is no less than _NO_RANK.
    return least_unsigned(get(merges.table, _slot(merges, pair)) ^ (pair << _BITS), _NO_RANK)


@inlined
def merge_piece(merges: Merges, data: Bytes, start: int, end: int, out: Int32s, at: int, scratch: Scratch) -> int:
    """Write the piece's ids to `out[at:]`, which must have room for one per byte. Returns as `encode_chunk` does.

    No token spans two bytes that aren't joinable, so the stretches between such places are merged apart.
    """
    work = scratch.small_numbers
    while start < end:
        size = 0
        previous = 0
        while start < end:
            byte = get(data, start)
            if get(merges.byte_ids, byte) != ABSENT:
                two_bytes = (previous << 8) | byte
                if size and not get(merges.joinable, two_bytes):
                    break
                if size < _LONGEST_SCANNED:
                    put(work, _WAITING + size, (get(merges.byte_ranks, two_bytes) << _PLACE_BITS) | size)
                    put(work, _TOKENS + size + 1, get(merges.byte_ids, byte))
                put(out, at + size, get(merges.byte_ids, byte))
                size += 1
                previous = byte
            start += 1
        if size <= 1:
            at += size
        elif size <= _LONGEST_SCANNED:
            at += _merge_by_scanning(merges, out, at, size, work)
        elif HEAP_WORDS * size > len(scratch.numbers):
            return -HEAP_WORDS * size
        else:
            at += _merge_by_heap(merges, out[at : at + size], scratch.numbers[:size], scratch.numbers[size:])
    return at


@inlined
def merge_ids(merges: Merges, ids: Int32s, at: int, size: int, scratch: Scratch) -> int:
    """Merge `ids[at:][:size]` in place, for a model that doesn't begin with bytes. Returns as `encode_chunk` does."""
    if size <= 1:
        return at + size
    if size <= _LONGEST_SCANNED:
        work = scratch.small_numbers
        put(work, _TOKENS + 1, get(ids, at))
        for place in range(1, size):
            rank = _rank_of(merges, get(ids, at + place - 1), get(ids, at + place))
            put(work, _WAITING + place, (rank << _PLACE_BITS) | place)
            put(work, _TOKENS + place + 1, get(ids, at + place))
        return at + _merge_by_scanning(merges, ids, at, size, work)
    if HEAP_WORDS * size > len(scratch.numbers):
        return -HEAP_WORDS * size
    return at + _merge_by_heap(merges, ids[at : at + size], scratch.numbers[:size], scratch.numbers[size:])


def final_ranks(merges: Merges, tokens: Spans) -> Int32s:
    """For each token, the rank of the merge that completes it when its bytes are merged alone. Else it is ABSENT.

    Among other text, a token's bytes merge in the same order as alone, so no other merge ever makes that token.
    """
    found = np.full(len(tokens.starts), ABSENT, np.int32)
    longest = int((tokens.ends - tokens.starts).max(initial=0))
    _find_final_ranks(merges, tokens, np.empty(longest, np.int64), np.empty(longest, np.int64), found)
    return found


@kernel
def _find_final_ranks(merges: Merges, tokens: Spans, ids: Int64s, ranks: Int64s, found: Int32s) -> None:
    """Quadratic in a token's length. `ranks[i]` is that of the pair that ends with `ids[i]`."""
    for token in range(len(found)):
        size = tokens.ends[token] - tokens.starts[token]
        for place in range(size):
            ids[place] = merges.byte_ids[tokens.data[tokens.starts[token] + place]]
            ranks[place] = _rank_before(merges, ids, place)
        while size > 1:
            best = 1
            for place in range(2, size):
                if ranks[place] < ranks[best]:
                    best = place
            if ranks[best] == _NO_RANK:
                break
            size -= 1
            if size == 1:
                found[token] = ranks[best]
            ids[best - 1] = merges.results[ranks[best]]
            for place in range(best, size):
                ids[place] = ids[place + 1]
                ranks[place] = ranks[place + 1]
            for place in range(best - 1, min(best + 1, size)):
                ranks[place] = _rank_before(merges, ids, place)


@subroutine
def _rank_before(merges: Merges, ids: Int64s, place: int) -> int:
    if place == 0 or min(ids[place - 1], ids[place]) == ABSENT:
        return _NO_RANK
    return _rank_of(merges, ids[place - 1], ids[place])


@inlined
def _merge_by_scanning(merges: Merges, out: Int32s, at: int, size: int, work: Int32s) -> int:
    """Quadratic, but quickest for a word. It merges the tokens in `work` into `out[at:]`, and returns how many.

    Tokens stay in their places, and a mask says which are left. Each waits with the rank of its pair with the next,
    above its place, so that the least number says what to merge and where.
    """
    put(work, _TOKENS, _NO_TOKEN)
    put(work, _TOKENS + size + 1, _NO_TOKEN)
    for lane in range(_FEW_LANES):
        put(work, _WAITING + size + lane, _NOT_WAITING)
    if size > _FEW_LANES:
        for lane in range(_FEW_LANES, _MANY_LANES - _FEW_LANES):
            put(work, _WAITING + size + lane, _NOT_WAITING)
    remaining = low_bits(size + 2)
    best = _least_waiting(work, size)
    while best < _NOT_WAITING:
        place = best & _PLACE
        made = get(merges.results, best >> _PLACE_BITS)
        left = highest_bit(remaining & low_bits(place))
        later = remaining & ~low_bits(place + 1)
        gone = lowest_bit(later)
        right = lowest_bit(later & (later - 1))  # The second lowest bit.
        remaining ^= 1 << gone
        # The pairs that stay as they are get searched first, which overlaps with fetching the two new ones.
        put(work, _WAITING + left, _NOT_WAITING)
        put(work, _WAITING + place, _NOT_WAITING)
        put(work, _WAITING + gone, _NOT_WAITING)
        best = _least_waiting(work, size)
        on_left = (_rank_of(merges, get(work, _TOKENS + left), made) << _PLACE_BITS) | left
        on_right = (_rank_of(merges, made, get(work, _TOKENS + right)) << _PLACE_BITS) | place
        put(work, _WAITING + left, on_left)
        put(work, _WAITING + place, on_right)
        put(work, _TOKENS + place, made)
        best = min(best, on_left, on_right)
    remaining &= low_bits(size + 1) - 1  # Without the two ends.
    kept = 0
    while remaining:
        put(out, at + kept, get(work, _TOKENS + lowest_bit(remaining)))
        kept += 1
        remaining &= remaining - 1
    return kept


@inlined
def _least_waiting(work: Int32s, size: int) -> int:
    return least_of_16(work, _WAITING + 1) if size <= _FEW_LANES else least_of_64(work, _WAITING + 1)


@subroutine
def _merge_by_heap(merges: Merges, ids: Int32s, links: Int64s, heap: Int64s) -> int:
    """O(n log n) for a piece of any length. Returns how many ids are left.

    The heap holds at most two entries for each id. A token's first and last position both link
    to its other end, which finds its neighbours. Entries that a merge has outdated are skipped.
    """
    count = len(ids)
    size = 0
    for index in range(count):
        links[index] = index
    for index in range(count - 1):
        size = _offer(merges, ids, index, index + 1, heap, size)
    while size:
        rank = heap[0] >> _POSITION_BITS
        left = heap[0] & _POSITION
        size -= 1
        _sift_down(heap, size)
        right = links[left] + 1
        if ids[left] == ABSENT or right >= count:
            continue
        if _rank_of(merges, get(ids, left), get(ids, right)) != rank:
            continue
        last = links[right]
        ids[left] = merges.results[rank]
        ids[right] = ABSENT
        links[left] = last
        links[last] = left
        if left > 0:
            size = _offer(merges, ids, links[left - 1], left, heap, size)
        if last + 1 < count:
            size = _offer(merges, ids, left, last + 1, heap, size)
    kept = 0
    for index in range(count):
        if ids[index] != ABSENT:
            ids[kept] = ids[index]
            kept += 1
    return kept


@inlined
def _offer(merges: Merges, ids: Int32s, left: int, right: int, heap: Int64s, size: int) -> int:
    """Push the pair of the tokens at two positions, if it has a merge. Returns the heap's new size."""
    rank = _rank_of(merges, get(ids, left), get(ids, right))
    if rank == _NO_RANK:
        return size
    entry = (rank << _POSITION_BITS) | left
    place = size
    while place:
        parent = (place - 1) >> 1
        if get(heap, parent) <= entry:
            break
        put(heap, place, get(heap, parent))
        place = parent
    put(heap, place, entry)
    return size + 1


@inlined
def _sift_down(heap: Int64s, size: int) -> None:
    """Move `heap[size]` into the place of the top."""
    entry = get(heap, size)
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        sibling_is_less = child + 1 < size and get(heap, child + 1) < get(heap, child)
        child += int(sibling_is_less)  # A branch here would be mispredicted half of the time.
        if get(heap, child) >= entry:
            break
        put(heap, place, get(heap, child))
        place = child
    put(heap, place, entry)
