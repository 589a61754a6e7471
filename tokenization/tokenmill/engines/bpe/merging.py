"""Merging one piece's bytes into tokens."""

import itertools
from typing import NamedTuple

import numpy as np

from tokenmill.kernels.cache import Scratch
from tokenmill.kernels.hashing import GOLDEN, MIX_1
from tokenmill.kernels.jit import Bytes, Int32s, Int64s, inlined, kernel, subroutine
from tokenmill.kernels.machine import get, least_of_16, put, shift_down, times

ABSENT = -1
_BITS = 21
MOST_IDS = _NO_RANK = (1 << _BITS) - 1
"""Two ids and a rank share a word, so there may be no more ids or merges than this."""

_LOW, _POSITIVE = (1 << 32) - 1, (1 << 63) - 1
_LONGEST_SCANNED, _PLACE_BITS = 256, 8
_NOT_WAITING = _NO_RANK << _PLACE_BITS
_MOST_EVICTIONS = 500
# Where a short piece's arrays lie in the scratch.
_WAITING, _BEFORE, _AFTER = (index * (_LONGEST_SCANNED + 32) for index in range(3))


class Merges(NamedTuple):
    byte_ids: Int32s
    """The id of each byte, or ABSENT for one that the vocabulary lacks and the reference drops."""
    table: Int64s
    """A cuckoo hash table of left id, right id and rank. A pair is in one of two slots, so no branch is needed."""
    hints: Bytes
    """By a pair's first slot: a low bit if it may be there, and a high one if it may be in its other.
    Most pairs have no merge, and this spares them the wait for the large table."""
    shift: int
    results: Int32s
    """By rank: the id that it makes."""
    byte_ranks: Int32s
    """For each two bytes: their rank, which saves hashing on the first round."""
    joinable: Bytes
    """For each two bytes: whether any merge joins a token that ends in the first to one that begins with the second."""


def build_merges(byte_ids: Int32s, merges: Int64s, first_bytes: Int64s, last_bytes: Int64s) -> Merges:
    """`merges` has a row of left, right and result for each rank. The other arrays are indexed by id."""
    joinable = np.zeros(1 << 16, np.uint8)
    joinable[last_bytes[merges[:, 0]] << 8 | first_bytes[merges[:, 1]]] = 1
    for bits in itertools.count(max(len(merges) * 9 // 4, 2).bit_length()):
        table, results = np.full(1 << bits, ABSENT, np.int64), merges[:, 2].astype(np.int32)
        built = Merges(
            byte_ids, table, np.zeros(len(table), np.uint8), 64 - bits, results, np.empty(1 << 16, np.int32), joinable
        )
        if _insert(built, np.ascontiguousarray(merges)):
            break
    return built


@kernel
def _insert(built: Merges, merges: Int64s) -> bool:
    """Returns whether the table had room. Of a pair that is listed twice, the later rank counts."""
    table = built.table
    for rank in range(len(merges)):
        pair = merges[rank, 0] << _BITS | merges[rank, 1]
        entry, (slot, other) = pair << _BITS | rank, _slots(built, pair)
        slot = other if table[other] >> _BITS == pair else slot
        for _ in range(_MOST_EVICTIONS):
            entry, table[slot] = table[slot], entry
            if entry == ABSENT or entry >> _BITS == table[slot] >> _BITS:
                break
            first, second = _slots(built, entry >> _BITS)
            slot = first + second - slot
        else:
            return False
    for slot in range(len(table)):
        if table[slot] != ABSENT:
            first = _slots(built, table[slot] >> _BITS)[0]
            built.hints[first] |= 1 << _hint_bit(table[slot] >> _BITS) + 4 * (slot != first)
    for pair in range(1 << 16):
        left, right = get(built.byte_ids, pair >> 8), get(built.byte_ids, pair & 0xFF)
        built.byte_ranks[pair] = _NO_RANK if min(left, right) < 0 else _rank_of(built, left, right)
    return True


@inlined
def _slots(merges: Merges, pair: int) -> tuple[int, int]:
    return shift_down(times(pair, GOLDEN), merges.shift), shift_down(times(pair, MIX_1), merges.shift)


@inlined
def _hint_bit(pair: int) -> int:
    return times(pair, GOLDEN) >> 36 & 3


@inlined
def _rank_of(merges: Merges, left: int, right: int) -> int:
    """An entry of another pair leaves high bits set, which makes it no less than _NO_RANK."""
    pair = left << _BITS | right
    first, second = _slots(merges, pair)
    hints = get(merges.hints, first) >> _hint_bit(pair)
    first, second = first & -(hints & 1), second & -(hints >> 4 & 1)
    one, other = get(merges.table, first) ^ pair << _BITS, get(merges.table, second) ^ pair << _BITS
    return min(one & _POSITIVE, other & _POSITIVE, _NO_RANK)


@inlined
def merge_piece(merges: Merges, data: Bytes, start: int, end: int, out: Int32s, at: int, scratch: Scratch) -> int:
    """Write the piece's ids to `out[at:]`, which must have room for one per byte. Returns as `encode_chunk` does.

    No token spans two bytes that aren't joinable, so the stretches between such places are merged apart.
    """
    work = scratch.small_numbers
    while start < end:
        size, previous = 0, 0
        while start < end:
            byte = get(data, start)
            if get(merges.byte_ids, byte) != ABSENT:
                if size and not get(merges.joinable, previous << 8 | byte):
                    break
                if 0 < size < _LONGEST_SCANNED:
                    put(
                        work,
                        _WAITING + size - 1,
                        get(merges.byte_ranks, previous << 8 | byte) << _PLACE_BITS | size - 1,
                    )
                put(out, at + size, get(merges.byte_ids, byte))
                size, previous = size + 1, byte
            start += 1
        if size <= 1:
            at += size
        elif size <= _LONGEST_SCANNED:
            at += _merge_by_scanning(merges, out, at, size, work)
        elif 3 * size > len(scratch.numbers):
            return -3 * size
        else:
            at += _merge_by_heap(merges, out[at : at + size], scratch.numbers[:size], scratch.numbers[size:])
    return at


@inlined
def _merge_by_scanning(merges: Merges, ids: Int32s, at: int, size: int, work: Int32s) -> int:
    """Quadratic, but quickest for a word. Returns how many ids are left.

    Tokens stay in their places, as a linked list. Each waits with the rank of its pair with the next, above its
    place, so that the least number says what to merge and where.
    """
    for place in range(16):
        put(work, _WAITING + size - 1 + place, _NOT_WAITING)
    for first in range(0, size, 16):
        for place in range(first, first + 16):
            put(work, _BEFORE + place, place - 1)
            put(work, _AFTER + place, place + 1)
    while True:
        best = least_of_16(work, _WAITING)
        for first in range(16, size, 16):
            best = min(best, least_of_16(work, _WAITING + first))
        if best >= _NOT_WAITING:
            break
        place, made = best & _LONGEST_SCANNED - 1, get(merges.results, best >> _PLACE_BITS)
        before, gone = get(work, _BEFORE + place), get(work, _AFTER + place)
        after = get(work, _AFTER + gone)
        # At either end, a token is paired with itself and the result thrown away, which is cheaper than a branch.
        left, right = max(before, 0), min(after, size - 1)
        on_left = _rank_of(merges, get(ids, at + left), made) << _PLACE_BITS | left
        on_right = _rank_of(merges, made, get(ids, at + right)) << _PLACE_BITS | place
        put(work, _WAITING + left, on_left)
        put(work, _WAITING + place, on_right | _NOT_WAITING & size - 1 - after >> 63)
        put(work, _WAITING + gone, _NOT_WAITING)
        put(work, _AFTER + place, after)
        put(work, _BEFORE + after, place)
        put(ids, at + place, made)
    kept = place = 0
    while place < size:
        put(ids, at + kept, get(ids, at + place))
        kept, place = kept + 1, get(work, _AFTER + place)
    return kept


@subroutine
def _merge_by_heap(merges: Merges, ids: Int32s, links: Int64s, heap: Int64s) -> int:
    """O(n log n) for a piece of any length. Returns how many ids are left.

    The heap holds `rank << 32 | position`, at most two for each id. A token's first and last position both
    link to its other end, which finds its neighbours. Entries that a merge has outdated are skipped.
    """
    count, size = len(ids), 0
    for index in range(count):
        links[index] = index
    for index in range(count - 1):
        size = _offer(merges, ids, index, index + 1, heap, size)
    while size:
        top, size = heap[0], size - 1
        _sift_down(heap, size)
        left = top & _LOW
        right = links[left] + 1
        if ids[left] == ABSENT or right >= count:
            continue
        if _rank_of(merges, get(ids, left), get(ids, right)) != top >> 32:
            continue
        last = links[right]
        ids[left], ids[right], links[left], links[last] = merges.results[top >> 32], ABSENT, last, left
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
    rank = _rank_of(merges, get(ids, left), get(ids, right))
    if rank == _NO_RANK:
        return size
    entry, place = rank << 32 | left, size
    while place and get(heap, (place - 1) >> 1) > entry:
        put(heap, place, get(heap, (place - 1) >> 1))
        place = (place - 1) >> 1
    put(heap, place, entry)
    return size + 1


@inlined
def _sift_down(heap: Int64s, size: int) -> None:
    """Move `heap[size]` into the place of the top."""
    entry, place = get(heap, size), 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += child + 1 < size and get(heap, child + 1) < get(heap, child)
        if get(heap, child) >= entry:
            break
        put(heap, place, get(heap, child))
        place = child
    put(heap, place, entry)
