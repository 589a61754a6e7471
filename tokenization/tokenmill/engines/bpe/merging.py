"""Merging the symbols of pieces into tokens, in place. A token takes its first symbol's place, and leaves holes.

Each merge has to wait for the ranks that the one before it looked up. So short pieces are put off until there are
many, and then merged in lock step, one merge of each in turn.
"""

import numpy as np

from tokenmill.engines.bpe.table import ABSENT, NO_RANK, NO_TOKEN, Merges, rank_of
from tokenmill.kernels.cache import HOLE, Scratch
from tokenmill.kernels.jit import Bytes, Int32s, Int64s, inlined, subroutine
from tokenmill.kernels.machine import copy_window, get, highest_bit, least_of_64, low_bits, lowest_bit, put

# A short piece is merged by scanning numbers that hold a rank above a place. Its tokens have the places from 1 on,
# with NO_TOKEN on either side, and each place has a bit in a word, below the sign.
_PLACE_BITS = 6
_PLACES = 1 << _PLACE_BITS
_LONGEST_SCANNED = _PLACES - 3
_NOT_WAITING = NO_RANK << _PLACE_BITS
_NONE_WAITING = np.full(16, _NOT_WAITING, np.int32)

_MOST_PUT_OFF = 96
# Each piece that is put off has a block of `Scratch.small_numbers`: its ranks, and then its tokens.
_TOKENS = _PLACES
_BLOCK = 2 * _PLACES + 16
# `Scratch.put_off` has the number of pieces, and then a word of each of these kinds for each.
_COUNT = 0
_AT, _SIZE, _REMAINING, _UNFINISHED, _BEST = range(1, 5 * _MOST_PUT_OFF, _MOST_PUT_OFF)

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
    while start < end and at >= 0:
        block = _next_block(scratch)
        size = 0
        previous = 0
        while start < end:
            byte = get(data, start)
            if get(merges.byte_ids, byte) != ABSENT:
                two_bytes = (previous << 8) | byte
                if size and not get(merges.joinable, two_bytes):
                    break
                if size < _LONGEST_SCANNED:
                    _put_symbol(work, block, size, get(merges.byte_ids, byte), get(merges.byte_ranks, two_bytes))
                put(out, at + size, get(merges.byte_ids, byte))
                size += 1
                previous = byte
            start += 1
        at = _merge(merges, out, at, size, scratch)
    return at


@inlined
def merge_ids(merges: Merges, ids: Int32s, at: int, size: int, scratch: Scratch) -> int:
    """Merge `ids[at:][:size]`, for a model that doesn't begin with bytes. Returns as `encode_chunk` does."""
    block = _next_block(scratch)
    previous = NO_TOKEN
    for index in range(min(size, _LONGEST_SCANNED)):
        id_ = get(ids, at + index)
        _put_symbol(scratch.small_numbers, block, index, id_, rank_of(merges, previous, id_))
        previous = id_
    return _merge(merges, ids, at, size, scratch)


@inlined
def _next_block(scratch: Scratch) -> int:
    """Where the next piece's block begins. Nothing waits in it yet."""
    block = _BLOCK * get(scratch.put_off, _COUNT)
    for place in range(0, _PLACES, len(_NONE_WAITING)):
        copy_window(scratch.small_numbers, block + place, _NONE_WAITING, 0)
    return block


@inlined
def _put_symbol(work: Int32s, block: int, index: int, id_: int, rank: int) -> None:
    """Put a symbol in its block, with the rank of the pair that it ends."""
    put(work, block + index, (rank << _PLACE_BITS) | index)
    put(work, block + _TOKENS + index + 1, id_)


@inlined
def _merge(merges: Merges, ids: Int32s, at: int, size: int, scratch: Scratch) -> int:
    """Merge a piece, now or later. A short one has its symbols in the next block."""
    if size > _LONGEST_SCANNED:
        if HEAP_WORDS * size > len(scratch.numbers):
            return -HEAP_WORDS * size
        _merge_by_heap(merges, ids[at : at + size], scratch.numbers[:size], scratch.numbers[size:])
    elif size > 1:
        work, put_off = scratch.small_numbers, scratch.put_off
        piece = get(put_off, _COUNT)
        put(work, _BLOCK * piece, _NOT_WAITING)  # The first symbol ends no pair.
        put(work, _BLOCK * piece + _TOKENS, NO_TOKEN)
        put(work, _BLOCK * piece + _TOKENS + size + 1, NO_TOKEN)
        put(put_off, _AT + piece, at)
        put(put_off, _SIZE + piece, size)
        put(put_off, _REMAINING + piece, low_bits(size + 2))
        put(put_off, _UNFINISHED + piece, piece)
        put(put_off, _COUNT, piece + 1)
        if piece + 1 == _MOST_PUT_OFF:
            finish_merging(merges, ids, scratch)
    return at + size


@subroutine
def finish_merging(merges: Merges, ids: Int32s, scratch: Scratch) -> None:
    """Merge the pieces that were put off. It is quadratic, but quickest for words.

    Tokens stay in their places, and a mask says which are left. Each waits with the rank of its pair with the next,
    above its place, so that the least number says what to merge and where.
    """
    work, put_off = scratch.small_numbers, scratch.put_off
    unfinished = get(put_off, _COUNT)
    while unfinished:
        going_on = 0
        for turn in range(unfinished):
            piece = get(put_off, _UNFINISHED + turn)
            best = least_of_64(work, _BLOCK * piece)
            put(put_off, _UNFINISHED + going_on, piece)
            put(put_off, _BEST + going_on, best)
            going_on += int(best < _NOT_WAITING)
        unfinished = going_on
        for turn in range(unfinished):
            _merge_once(merges, work, put_off, get(put_off, _UNFINISHED + turn), get(put_off, _BEST + turn))
    for piece in range(get(put_off, _COUNT)):
        before = get(put_off, _AT + piece) - 1
        for place in range(1, get(put_off, _SIZE + piece) + 1):
            put(ids, before + place, get(work, _BLOCK * piece + _TOKENS + place))
    put(put_off, _COUNT, 0)


@inlined
def _merge_once(merges: Merges, work: Int32s, put_off: Int64s, piece: int, best: int) -> None:
    block = _BLOCK * piece
    tokens = block + _TOKENS
    remaining = get(put_off, _REMAINING + piece)
    place = best & (_PLACES - 1)
    made = get(merges.results, best >> _PLACE_BITS)
    left = highest_bit(remaining & low_bits(place))
    later = remaining & ~low_bits(place + 1)
    gone = lowest_bit(later)
    right = lowest_bit(later & (later - 1))  # The second lowest bit.
    put(put_off, _REMAINING + piece, remaining ^ (1 << gone))
    put(work, tokens + place, made)
    put(work, tokens + gone, HOLE)
    put(work, block + gone, _NOT_WAITING)
    put(work, block + left, (rank_of(merges, get(work, tokens + left), made) << _PLACE_BITS) | left)
    put(work, block + place, (rank_of(merges, made, get(work, tokens + right)) << _PLACE_BITS) | place)


@subroutine
def _merge_by_heap(merges: Merges, ids: Int32s, links: Int64s, heap: Int64s) -> None:
    """Merge a piece of any length in O(n log n).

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
        if ids[left] == HOLE or right >= count:
            continue
        if rank_of(merges, get(ids, left), get(ids, right)) != rank:
            continue
        last = links[right]
        ids[left] = merges.results[rank]
        ids[right] = HOLE
        links[left] = last
        links[last] = left
        if left > 0:
            size = _offer(merges, ids, links[left - 1], left, heap, size)
        if last + 1 < count:
            size = _offer(merges, ids, left, last + 1, heap, size)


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
