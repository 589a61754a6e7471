"""Values as the dictionary indices of a Parquet page. Padding and other long repeats take a few bytes each."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill.kernels.arrays import allocate
from tokenmill.kernels.jit import Bytes, inlined, kernel
from tokenmill.kernels.machine import get, put_bytes
from tokenmill_beam.store.shards.parquet.dictionary import Dictionary, Integers
from tokenmill_beam.store.shards.parquet.runs import GROUP, begin_groups, begin_repeat

_VALUES_AT_ONCE = 1 << 20
_SHORTEST_REPEAT = 32
"""The shortest run. A shorter repeat, such as an indent, is better left among its neighbours for zstd to match."""
_SPARE_BYTES = 64
"""Room for the last two headers and a filled-up last group. Each earlier repeat saves more than its headers."""


def indices_of(values: Integers, dictionary: Dictionary) -> Iterator[Bytes]:
    """What follows a data page's levels, in pieces. The dictionary must hold every value."""
    width = dictionary.indices.itemsize
    yield np.array([8 * width], np.uint8)
    done = 0
    while done < len(values):
        stop = min(done + _VALUES_AT_ONCE, len(values))
        room = allocate(width * (stop - done) + _SPARE_BYTES, np.uint8)
        size, done = _write_runs(room, values, done, stop, dictionary.indices, dictionary.least)
        yield room[:size]


@kernel
def _write_runs(
    page: Bytes, values: Integers, start: int, stop: int, indices: NDArray[Any], least: int
) -> tuple[int, int]:
    """Write the values from `start` to `stop`, or a little beyond. Returns their size, and the first value left."""
    at = 0
    while start < stop:
        end = _next_repeat(values, start, stop)
        if end > start:
            at = begin_groups(page, at, (end - start) // GROUP)
            at = _write_groups(page, at, values[start:end], indices, least)
        else:
            end = _end_of_repeat(values, start)
            at = begin_repeat(page, at, end - start)
            at = put_bytes(page, at, indices, get(values, start) - least)
        start = end
    return at, start


@inlined
def _write_groups(page: Bytes, at: int, values: Integers, indices: NDArray[Any], least: int) -> int:
    """Write values in groups, filling up the last group with the last value. Returns where they end."""
    whole = len(values) - len(values) % GROUP
    for start in range(0, whole, GROUP):
        for step in range(GROUP):
            at = put_bytes(page, at, indices, get(values, start + step) - least)
    if whole < len(values):
        for place in range(whole, whole + GROUP):
            at = put_bytes(page, at, indices, get(values, min(place, len(values) - 1)) - least)
    return at


@inlined
def _next_repeat(values: Integers, start: int, stop: int) -> int:
    """The first place, a whole number of groups from `start`, that begins a repeat or is not before `stop`."""
    while start < stop and not _begins_repeat(values, start):
        start += GROUP
    return start


@inlined
def _begins_repeat(values: Integers, start: int) -> bool:
    last = start + _SHORTEST_REPEAT - 1
    if last >= len(values):
        return False
    first = get(values, start)
    # One test of three values is seldom passed by chance, so the processor predicts it well.
    if (get(values, start + 1) ^ first) | (get(values, start + GROUP) ^ first) | (get(values, last) ^ first):
        return False
    return _are_all(values, start, first)


@inlined
def _end_of_repeat(values: Integers, start: int) -> int:
    first = get(values, start)
    end = start + _SHORTEST_REPEAT
    while end + _SHORTEST_REPEAT <= len(values) and _are_all(values, end, first):
        end += _SHORTEST_REPEAT
    while end < len(values) and get(values, end) == first:
        end += 1
    return end


@inlined
def _are_all(values: Integers, start: int, value: int) -> bool:
    """Whether the shortest repeat of a value begins at `start`. Without an early exit, the loop is vectorized."""
    differences = 0
    for step in range(_SHORTEST_REPEAT):
        differences |= get(values, start + step) ^ value
    return differences == 0
