"""The dictionary of a Parquet column chunk of integers.

It holds only the values that occur, so even a large vocabulary mostly needs two bytes for an index. Indices fill
whole bytes: packed tighter, a phrase would be other bytes each time it occurs, and zstd would not find it again.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.kernels.jit import Bytes, Int32s, Int64s, kernel
from tokenmill.kernels.machine import get, put

Integers = NDArray[np.signedinteger[Any]]

_FEWEST_VALUES = 1 << 11
_WIDEST_RANGE = 1 << 22
_FEWEST_USES = 6
"""How often the average entry must be used for a dictionary to save more than it costs."""
_SAMPLE_STEP = 13
"""The step between counted values, a prime to be out of step with rows. Counting all is slower and gains little."""
_MOST_COUNTED = 255
_BYTE_VALUES = 256


class Dictionary(NamedTuple):
    entries: Int32s
    least: int
    indices: NDArray[np.unsignedinteger[Any]]
    """The index of each value, at `value - least`. Its type is as wide as an index is in a page."""

    @property
    def is_wide(self) -> bool:
        """Whether an index takes more than two bytes, which compresses much worse."""
        return self.indices.itemsize > 2


def dictionary_of(values: Integers, is_ranked: bool = True) -> Dictionary | None:
    """The values' dictionary, or None where they are too few, too varied or too far apart for one to pay."""
    if len(values) < _FEWEST_VALUES:
        return None
    least, greatest = _extremes(values)
    span = greatest - least + 1
    if span <= _BYTE_VALUES or (not is_ranked and span <= min(len(values) // _FEWEST_USES, _BYTE_VALUES**2)):
        indices = np.arange(span, dtype=np.min_scalar_type(span - 1))
        return Dictionary(np.arange(least, greatest + 1, dtype=np.int32), least, indices)
    return _ranked(values, least, span) if span <= _WIDEST_RANGE else None


def _ranked(values: Integers, least: int, span: int) -> Dictionary | None:
    """A dictionary in which the commonest values get the indices that compress best, if one pays."""
    counts = np.zeros(span, np.uint8)
    _count_roughly(counts, values, least)
    if np.count_nonzero(counts) * _FEWEST_USES > len(values):
        return None
    present = np.flatnonzero(counts != 0)
    commonest_first = present[np.argsort(_MOST_COUNTED - counts[present], kind="stable")]
    places = _cheapest_first(len(present))
    entries = np.empty(len(present), np.int32)
    entries[places] = commonest_first + least
    indices = np.zeros(span, np.min_scalar_type(len(present) - 1))
    indices[commonest_first] = places
    return Dictionary(entries, least, indices)


def _cheapest_first(count: int) -> Int64s:
    """The indices below `count`, in the order in which to give them out."""
    pairs = _byte_pairs()
    return np.concatenate([pairs.compress(pairs < count), np.arange(len(pairs), count)])


@functools.cache
def _byte_pairs() -> Int64s:
    """All two-byte indices, cheapest first. zstd has one code for a page's bytes, so two small bytes are cheap."""
    factors = np.arange(1, _BYTE_VALUES + 1)
    return np.argsort(np.outer(factors, factors), axis=None, kind="stable")


@kernel
def _extremes(values: Integers) -> tuple[int, int]:
    """The least and the greatest, in one pass."""
    least = np.int32(2**31 - 1)
    greatest = np.int32(-(2**31))
    for index in range(len(values)):
        least = min(least, values[index])
        greatest = max(greatest, values[index])
    return int(least), int(greatest)


@kernel
def _count_roughly(counts: Bytes, values: Integers, least: int) -> None:
    """Count one for each value that occurs, and one more for each time that it is in a sample."""
    for place in range(len(values)):
        put(counts, get(values, place) - least, 1)
    for place in range(0, len(values), _SAMPLE_STEP):
        slot = get(values, place) - least
        put(counts, slot, min(get(counts, slot) + 1, _MOST_COUNTED))
