"""Merging one piece's bytes into tokens."""

from typing import NamedTuple

import numpy as np

from tokenmill.kernels.cache import Scratch
from tokenmill.kernels.hashing import GOLDEN, MIX_1
from tokenmill.kernels.jit import Bytes, Int32s, Int64s, inlined, kernel, subroutine
from tokenmill.kernels.machine import get, least_of_16, put, shift_down, times
from tokenmill.kernels.spans import Spans

ABSENT = -1

# A pair is its left id above its right id. An entry of the table is a pair above its rank.
_BITS = 21
MOST_IDS = (1 << _BITS) - 1
"""Two ids and a rank share a word, so there may be no more ids or merges than this."""
_NO_RANK = MOST_IDS
_ALL_BUT_SIGN = (1 << 63) - 1
_MOST_EVICTIONS = 500
"""An entry that finds no slot after displacing so many calls for a larger table."""
_HINT_BITS = 4
"""The hints for first slots are the low half of a byte, and those for second slots the high half."""
_HINT_SHIFT = 36
"""Which bit a pair gets comes from this far up in its hash, below the bits that choose its slot."""
_BYTE_PAIRS = 1 << 16

# A piece of up to _LONGEST_SCANNED bytes is merged by scanning numbers that hold a rank above a place.
_PLACE_BITS = 8
_LONGEST_SCANNED = 1 << _PLACE_BITS
_PLACE = _LONGEST_SCANNED - 1
_NOT_WAITING = _NO_RANK << _PLACE_BITS
_LANES = 16
"""The numbers that `least_of_16` takes at once."""
# Where its three arrays lie in the scratch, with room to run over.
_WAITING, _BEFORE, _AFTER = (index * (_LONGEST_SCANNED + 2 * _LANES) for index in range(3))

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
    """A cuckoo hash table of left id, right id and rank. A pair is in one of two slots, so no branch is needed."""
    hints: Bytes
    """By a pair's first slot: a low bit if it may be there, and a high one if it may be in its other.
    Most pairs have no merge, and this spares them the wait for the large table."""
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
    # A cuckoo table works while it is under half full.
    bits = max(len(merges) * 9 // 4, 2).bit_length()
    while True:
        built = Merges(
            byte_ids=byte_ids,
            table=np.full(1 << bits, ABSENT, np.int64),
            hints=np.zeros(1 << bits, np.uint8),
            shift=64 - bits,
            results=merges[:, _RESULT].astype(np.int32),
            byte_ranks=np.empty(_BYTE_PAIRS, np.int32),
            joinable=joinable,
        )
        if _fill(built, np.ascontiguousarray(merges)):
            return built
        bits += 1


@kernel
def _fill(built: Merges, merges: Int64s) -> bool:
    """Fill in the table, the hints and the ranks of bytes. Returns whether the table had room."""
    table = built.table
    for rank in range(len(merges)):
        if not _insert(built, (merges[rank, _LEFT] << _BITS) | merges[rank, _RIGHT], rank):
            return False
    for slot in range(len(table)):
        if table[slot] != ABSENT:
            pair = table[slot] >> _BITS
            first, _ = _slots(built, pair)
            half = 0 if slot == first else _HINT_BITS
            built.hints[first] |= 1 << (half + _hint_bit(pair))
    for two_bytes in range(_BYTE_PAIRS):
        left = get(built.byte_ids, two_bytes >> 8)
        right = get(built.byte_ids, two_bytes & 0xFF)
        built.byte_ranks[two_bytes] = _NO_RANK if min(left, right) == ABSENT else _rank_of(built, left, right)
    return True


@inlined
def _insert(built: Merges, pair: int, rank: int) -> bool:
    """Returns whether there was room. Of a pair that is listed twice, the later rank counts."""
    table = built.table
    entry = (pair << _BITS) | rank
    first, second = _slots(built, pair)
    slot = second if table[second] >> _BITS == pair else first
    for _ in range(_MOST_EVICTIONS):
        evicted = table[slot]
        table[slot] = entry
        if evicted == ABSENT or evicted >> _BITS == entry >> _BITS:
            return True
        entry = evicted
        first, second = _slots(built, entry >> _BITS)
        slot = second if slot == first else first
    return False


@inlined
def _slots(merges: Merges, pair: int) -> tuple[int, int]:
    return shift_down(times(pair, GOLDEN), merges.shift), shift_down(times(pair, MIX_1), merges.shift)


@inlined
def _hint_bit(pair: int) -> int:
    return (times(pair, GOLDEN) >> _HINT_SHIFT) & (_HINT_BITS - 1)


@inlined
def _rank_of(merges: Merges, left: int, right: int) -> int:
    """The rank of a pair's merge, or _NO_RANK. It has no branch, as the processor could predict none."""
    pair = (left << _BITS) | right
    first, second = _slots(merges, pair)
    hints = get(merges.hints, first) >> _hint_bit(pair)
    # Minus a bit is a mask of all or nothing. Without its hint, a slot becomes slot 0, which is always at hand.
    first &= -(hints & 1)
    second &= -((hints >> _HINT_BITS) & 1)
    # The pair's own entry leaves just its rank. Any other leaves high bits set, and so is no less than _NO_RANK.
    one = get(merges.table, first) ^ (pair << _BITS)
    other = get(merges.table, second) ^ (pair << _BITS)
    return min(one & _ALL_BUT_SIGN, other & _ALL_BUT_SIGN, _NO_RANK)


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
                if 0 < size < _LONGEST_SCANNED:
                    place = size - 1
                    put(work, _WAITING + place, (get(merges.byte_ranks, two_bytes) << _PLACE_BITS) | place)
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
        for place in range(size - 1):
            rank = _rank_of(merges, get(ids, at + place), get(ids, at + place + 1))
            put(scratch.small_numbers, _WAITING + place, (rank << _PLACE_BITS) | place)
        return at + _merge_by_scanning(merges, ids, at, size, scratch.small_numbers)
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
def _merge_by_scanning(merges: Merges, ids: Int32s, at: int, size: int, work: Int32s) -> int:
    """Quadratic, but quickest for a word. Returns how many ids are left.

    Tokens stay in their places, as a linked list. Each waits with the rank of its pair with the next, above its
    place, so that the least number says what to merge and where.
    """
    last = size - 1
    for place in range(_LANES):
        put(work, _WAITING + last + place, _NOT_WAITING)
    for first in range(0, size, _LANES):
        for place in range(first, first + _LANES):
            put(work, _BEFORE + place, place - 1)
            put(work, _AFTER + place, place + 1)
    best = _least_waiting(work, size)
    while best < _NOT_WAITING:
        place = best & _PLACE
        made = get(merges.results, best >> _PLACE_BITS)
        before = get(work, _BEFORE + place)
        gone = get(work, _AFTER + place)
        after = get(work, _AFTER + gone)
        # At either end, a token is paired with itself and the result thrown away, which is cheaper than a branch.
        left = max(before, 0)
        right = min(after, last)
        on_left = (_rank_of(merges, get(ids, at + left), made) << _PLACE_BITS) | left
        on_right = (_rank_of(merges, made, get(ids, at + right)) << _PLACE_BITS) | place
        # A negative number shifted down by 63 is a mask of all bits.
        on_left |= _NOT_WAITING & (before >> 63)
        on_right |= _NOT_WAITING & ((last - after) >> 63)
        # The pairs that stay as they are can be searched while the two new ones are still being fetched.
        put(work, _WAITING + left, _NOT_WAITING)
        put(work, _WAITING + place, _NOT_WAITING)
        put(work, _WAITING + gone, _NOT_WAITING)
        best = min(_least_waiting(work, size), on_left, on_right)
        put(work, _WAITING + left, on_left)
        put(work, _WAITING + place, on_right)
        put(work, _AFTER + place, after)
        put(work, _BEFORE + after, place)
        put(ids, at + place, made)
    kept = 0
    place = 0
    while place < size:
        put(ids, at + kept, get(ids, at + place))
        kept += 1
        place = get(work, _AFTER + place)
    return kept


@inlined
def _least_waiting(work: Int32s, size: int) -> int:
    least = least_of_16(work, _WAITING)
    for first in range(_LANES, size, _LANES):
        least = min(least, least_of_16(work, _WAITING + first))
    return least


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
