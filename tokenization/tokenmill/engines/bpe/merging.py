"""Merging one piece's bytes into tokens."""

from typing import NamedTuple

import numpy as np

from tokenmill.kernels.cache import Scratch
from tokenmill.kernels.hashing import GOLDEN
from tokenmill.kernels.jit import Bytes, Int32s, Int64s, inlined, kernel, subroutine
from tokenmill.kernels.machine import get, put, shift_down, times

ABSENT = -1
_NO_MERGE = (1 << 63) - 1
_LOW = (1 << 32) - 1
_LONGEST_SCANNED = 64


class Merges(NamedTuple):
    """A pair is `left << 32 | right`, and its merge `rank << 32 | id`, so the lowest merge is the one to do first."""

    byte_ids: Int32s
    """The id of each byte, or ABSENT for one that the vocabulary lacks and the reference drops."""
    table: Int64s
    """A hash table in which each pair is followed by its merge."""
    shift: int
    byte_pairs: Int64s
    """The merge of each two bytes, which saves hashing on the first round."""
    joinable: Bytes
    """For each two bytes, whether any merge joins a token that ends in the first to one that begins with the second."""


def build_merges(byte_ids: Int32s, merges: Int64s, first_bytes: Int64s, last_bytes: Int64s) -> Merges:
    """`merges` has a row of left, right and result for each rank. The other arrays are indexed by id."""
    bits = max(3 * len(merges), 2).bit_length()
    joinable = np.zeros(1 << 16, np.uint8)
    joinable[last_bytes[merges[:, 0]] << 8 | first_bytes[merges[:, 1]]] = 1
    built = Merges(byte_ids, np.full(2 << bits, ABSENT, np.int64), 64 - bits, np.empty(1 << 16, np.int64), joinable)
    _insert(built, np.ascontiguousarray(merges))
    return built


@kernel
def _insert(built: Merges, merges: Int64s) -> None:
    for rank in range(len(merges)):
        pair = merges[rank, 0] << 32 | merges[rank, 1]
        slot = _slot(built, pair)
        built.table[slot], built.table[slot + 1] = pair, rank << 32 | merges[rank, 2]
    for pair in range(1 << 16):
        built.byte_pairs[pair] = _merge_of(built, get(built.byte_ids, pair >> 8), get(built.byte_ids, pair & 0xFF))


@inlined
def _slot(merges: Merges, pair: int) -> int:
    slot = 2 * shift_down(times(pair, GOLDEN), merges.shift)
    while get(merges.table, slot) != pair and get(merges.table, slot) != ABSENT:
        slot = (slot + 2) & len(merges.table) - 1
    return slot


@inlined
def _merge_of(merges: Merges, left: int, right: int) -> int:
    return get(merges.table, _slot(merges, left << 32 | right) + 1) & _NO_MERGE


@inlined
def merge_piece(merges: Merges, data: Bytes, start: int, end: int, out: Int32s, at: int, scratch: Scratch) -> int:
    """Write the piece's ids to `out[at:]`, which must have room for one per byte. Returns as `encode_chunk` does.

    No token spans two bytes that aren't joinable, so the stretches between such places are merged apart.
    """
    waiting = scratch.numbers
    while start < end:
        count, previous = 0, 0
        while start < end:
            byte = get(data, start)
            if get(merges.byte_ids, byte) != ABSENT:
                if count and not get(merges.joinable, previous << 8 | byte):
                    break
                if 0 < count <= _LONGEST_SCANNED:
                    put(waiting, count - 1, get(merges.byte_pairs, previous << 8 | byte))
                put(out, at + count, get(merges.byte_ids, byte))
                count, previous = count + 1, byte
            start += 1
        if count <= _LONGEST_SCANNED:
            at += _merge_by_scanning(merges, out, at, count, waiting)
        elif 3 * count > len(waiting):
            return -3 * count
        else:
            at += _merge_by_heap(merges, out[at : at + count], waiting[:count], waiting[count:])
    return at


@inlined
def _merge_by_scanning(merges: Merges, ids: Int32s, at: int, count: int, waiting: Int64s) -> int:
    """Quadratic, but quickest for a word. `waiting[i]` is the merge of ids i and i + 1. Returns how many are left."""
    while count > 1:
        best, place = _NO_MERGE, 0
        for index in range(count - 1):
            merge = get(waiting, index)
            place = index if merge < best else place
            best = min(merge, best)
        if best == _NO_MERGE:
            break
        count -= 1
        for index in range(place + 1, count):
            put(ids, at + index, get(ids, at + index + 1))
            put(waiting, index, get(waiting, index + 1))
        put(ids, at + place, best & _LOW)
        if place > 0:
            put(waiting, place - 1, _merge_of(merges, get(ids, at + place - 1), best & _LOW))
        if place + 1 < count:
            put(waiting, place, _merge_of(merges, best & _LOW, get(ids, at + place + 1)))
    return count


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
        merge = _merge_of(merges, get(ids, left), get(ids, right))
        if merge >> 32 != top >> 32:
            continue
        last = links[right]
        ids[left], ids[right], links[left], links[last] = merge & _LOW, ABSENT, last, left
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
    merge = _merge_of(merges, get(ids, left), get(ids, right))
    if merge == _NO_MERGE:
        return size
    entry, place = merge & ~_LOW | left, size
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
