"""Merging one piece's bytes into tokens."""

from tokenmill.engines.bpe.table import ABSENT, NO_RANK, NO_TOKEN, Merges, rank_of
from tokenmill.kernels.cache import Scratch
from tokenmill.kernels.jit import Bytes, Int32s, Int64s, inlined, subroutine
from tokenmill.kernels.machine import get, highest_bit, least_of_16, least_of_64, low_bits, lowest_bit, put

# A piece of up to _LONGEST_SCANNED bytes is merged by scanning numbers that hold a rank above a place. Its tokens
# have the places from 1 on, with NO_TOKEN on either side, and each place has a bit in a word, below the sign.
_PLACE_BITS = 6
_PLACE = (1 << _PLACE_BITS) - 1
_LONGEST_SCANNED = 61
_NOT_WAITING = NO_RANK << _PLACE_BITS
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
            rank = rank_of(merges, get(ids, at + place - 1), get(ids, at + place))
            put(work, _WAITING + place, (rank << _PLACE_BITS) | place)
            put(work, _TOKENS + place + 1, get(ids, at + place))
        return at + _merge_by_scanning(merges, ids, at, size, work)
    if HEAP_WORDS * size > len(scratch.numbers):
        return -HEAP_WORDS * size
    return at + _merge_by_heap(merges, ids[at : at + size], scratch.numbers[:size], scratch.numbers[size:])


@inlined
def _merge_by_scanning(merges: Merges, out: Int32s, at: int, size: int, work: Int32s) -> int:
    """Merge the tokens in `work` into `out[at:]`, and return how many. It is quadratic, but quickest for a word.

    Tokens stay in their places, and a mask says which are left. Each waits with the rank of its pair with the next,
    above its place, so that the least number says what to merge and where.
    """
    put(work, _TOKENS, NO_TOKEN)
    put(work, _TOKENS + size + 1, NO_TOKEN)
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
        on_left = (rank_of(merges, get(work, _TOKENS + left), made) << _PLACE_BITS) | left
        on_right = (rank_of(merges, made, get(work, _TOKENS + right)) << _PLACE_BITS) | place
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
    """Merge a piece of any length in O(n log n), and return how many ids are left.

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
        if rank_of(merges, get(ids, left), get(ids, right)) != rank:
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
    rank = rank_of(merges, get(ids, left), get(ids, right))
    if rank == NO_RANK:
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
