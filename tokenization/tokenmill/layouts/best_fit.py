"""Best-fit bin packing, longest first."""

import numpy as np

from tokenmill.kernels.jit import Int64s, inlined, kernel
from tokenmill.kernels.machine import lowest_bit

_WORD_BITS = 64
_NONE = -1


def best_fit(sizes: Int64s, capacity: int) -> Int64s:
    """The bin of each item, where each goes into the fullest bin that takes it. No size is above the capacity.

    Bins are numbered in the order of their last items.
    """
    bins = np.empty(len(sizes), np.int64)
    count = _fill_bins(
        sizes,
        np.argsort(-sizes, kind="stable"),
        bins,
        np.full(capacity + 1, _NONE, np.int64),
        np.empty(len(sizes), np.int64),
        np.zeros(capacity // _WORD_BITS + 1, np.int64),
    )
    last_items = np.zeros(count, np.int64)
    np.maximum.at(last_items, bins, np.arange(len(bins)))
    ranks = np.argsort(np.argsort(last_items))
    return ranks[bins]


@kernel
def _fill_bins(sizes: Int64s, order: Int64s, bins: Int64s, tops: Int64s, beneath: Int64s, nonempty: Int64s) -> int:
    """Put each item in a bin, and return the number of bins.

    Bins with the same room left form a stack. `tops` has the top bin for each room, `beneath` the next bin under each
    bin, and `nonempty` a bit for each room whose stack has any.
    """
    count = 0
    for item in order:
        room = _least_room(nonempty, sizes[item])
        if room == _NONE:
            chosen = count
            room = len(tops) - 1
            count += 1
        else:
            chosen = tops[room]
            tops[room] = beneath[chosen]
            if tops[room] == _NONE:
                nonempty[room // _WORD_BITS] &= ~(1 << room % _WORD_BITS)
        bins[item] = chosen
        room -= sizes[item]
        beneath[chosen] = tops[room]
        tops[room] = chosen
        nonempty[room // _WORD_BITS] |= 1 << room % _WORD_BITS
    return count


@inlined
def _least_room(nonempty: Int64s, size: int) -> int:
    """The first set bit from `size` on."""
    word = size // _WORD_BITS
    from_size_on = -1 << size % _WORD_BITS
    bits = nonempty[word] & from_size_on
    while not bits:
        word += 1
        if word == len(nonempty):
            return _NONE
        bits = nonempty[word]
    return word * _WORD_BITS + lowest_bit(bits)
