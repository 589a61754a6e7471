"""The table from a pair of tokens to the rank of their merge."""

from typing import NamedTuple

import numpy as np

from tokenmill.kernels.hashing import GOLDEN
from tokenmill.kernels.jit import Bytes, Int32s, Int64s, inlined, kernel, subroutine
from tokenmill.kernels.machine import get, least_unsigned, shift_down, times
from tokenmill.kernels.spans import Spans

ABSENT = -1

# A pair is its left id above its right id. An entry of the table is a pair above its rank.
_BITS = 21
MOST_IDS = (1 << _BITS) - 1
"""The limit on ids and on merges, as two ids and a rank share a word."""
NO_RANK = MOST_IDS
NO_TOKEN = MOST_IDS
_SEEDS = 256
_BUCKET_SHIFT = 40
"""How far up in a pair's hash its bucket comes from."""
_BYTE_PAIRS = 1 << 16

_LEFT, _RIGHT, _RESULT = range(3)


class Merges(NamedTuple):
    byte_ids: Int32s
    """The id of each byte, or ABSENT for one that the vocabulary lacks and the reference drops."""
    table: Int64s
    """A perfect hash table of left id, right id and rank. A pair has only one slot, so no branch is needed."""
    seeds: Bytes
    """A number for each small bucket of pairs, which sends all its pairs to slots of their own."""
    shift: int
    """How far down to shift a hash for it to be a slot."""
    results: Int32s
    """The id that each rank makes."""
    byte_ranks: Int32s
    """The rank of each two bytes, which saves hashing on the first round."""
    joinable: Bytes
    """Whether a merge joins a token that ends in one byte to a token that begins with another, for each two bytes."""


def build_merges(byte_ids: Int32s, merges: Int64s, first_bytes: Int64s, last_bytes: Int64s) -> Merges:
    """Build the tables from a row of left, right and result for each rank. The other arrays are indexed by id."""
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
        built.byte_ranks[two_bytes] = NO_RANK if min(left, right) == ABSENT else rank_of(built, left, right)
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
def rank_of(merges: Merges, left: int, right: int) -> int:
    """The rank of a pair's merge, or NO_RANK. It has no branch, as the processor could predict none."""
    pair = (left << _BITS) | right
    # The pair's own entry leaves just its rank. Any other leaves high bits set, and so is no less than NO_RANK.
    return least_unsigned(get(merges.table, _slot(merges, pair)) ^ (pair << _BITS), NO_RANK)


def final_ranks(merges: Merges, tokens: Spans) -> Int32s:
    """The rank of the merge that completes each token when its bytes are merged alone, or else ABSENT.

    Among other text, a token's bytes merge in the same order as alone, so no other merge ever makes that token.
    """
    found = np.full(len(tokens.starts), ABSENT, np.int32)
    longest = int((tokens.ends - tokens.starts).max(initial=0))
    _find_final_ranks(merges, tokens, np.empty(longest, np.int64), np.empty(longest, np.int64), found)
    return found


@kernel
def _find_final_ranks(merges: Merges, tokens: Spans, ids: Int64s, ranks: Int64s, found: Int32s) -> None:
    """Merge each token alone, in time quadratic in its length. `ranks[i]` is that of the pair ending with `ids[i]`."""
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
            if ranks[best] == NO_RANK:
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
        return NO_RANK
    return rank_of(merges, ids[place - 1], ids[place])
