"""Two columns that are nearly the same, as `labels` and `input_ids` are, coded so that they can share their pages.

Where they differ, each pair of values gets a code of its own. The pages hold the codes' indices, and each column has a
dictionary that gives its side of them. So what is most of the work, and half of a packed shard, is compressed once.
"""

from typing import NamedTuple

import numpy as np

from tokenmill.kernels.arrays import allocate
from tokenmill.kernels.jit import Int32s, Int64s, inlined, kernel
from tokenmill.kernels.machine import get, put

_VALUES_FOR_A_DIFFERENCE = 16
"""With more differences than one in so many values, both columns would compress worse."""
_BLOCK = 64


class Twins(NamedTuple):
    codes: Int32s
    """The value that both have, or else -1 for the first of `pairs`, -2 for the second, and so on."""
    pairs: Int32s

    def values_of(self, codes: Int32s, side: int) -> Int32s:
        values = codes.copy()
        values[codes < 0] = self.pairs[~codes[codes < 0], side]
        return values


def twins_of(first: Int32s, second: Int32s) -> Twins | None:
    """The codes for two equally long arrays, unless they differ too often."""
    codes = allocate(len(first), np.int32)
    places = allocate(len(first) // _VALUES_FOR_A_DIFFERENCE + _BLOCK, np.int64)
    count = _copy_and_compare(first, second, codes, places)
    if count < 0:
        return None
    places = places[:count]
    pairs = np.column_stack((first[places], second[places]))
    distinct, numbers = np.unique(pairs.view(np.int64).ravel(), return_inverse=True)
    codes[places] = ~numbers
    return Twins(codes, distinct.view(np.int32).reshape(-1, 2))


@kernel
def _copy_and_compare(first: Int32s, second: Int32s, copy: Int32s, places: Int64s) -> int:
    """Copy the first, and list where the second differs or it is negative. Returns how often, or -1 for too often."""
    count = 0
    for start in range(0, len(first), _BLOCK):
        stop = min(start + _BLOCK, len(first))
        needs_code = False
        for place in range(start, stop):  # Without a branch, this loop is vectorized.
            put(copy, place, get(first, place))
            needs_code |= _needs_code(first, second, place)
        if needs_code:
            if count + _BLOCK > len(places):
                return -1
            for place in range(start, stop):
                put(places, count, place)
                count += int(_needs_code(first, second, place))
    return count


@inlined
def _needs_code(first: Int32s, second: Int32s, place: int) -> bool:
    return (get(first, place) != get(second, place)) | (get(first, place) < 0)
