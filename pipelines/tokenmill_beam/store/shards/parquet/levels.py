"""The levels that begin a Parquet page of lists without nulls.

There is a repetition level and a definition level for every value. pyarrow works them out one value at a time, which
takes longer than tokenizing the text. Here they are written as runs, straight from the offsets.
"""

from typing import NamedTuple

import numpy as np

from tokenmill.kernels.jit import Bytes, Int64s, inlined, kernel
from tokenmill.kernels.machine import put
from tokenmill_beam.store.shards.parquet.runs import begin_repeat

_PREFIX_BYTES = 4
"""The width of the size in bytes with which each of the two lists of levels begins."""
_MOST_LEVEL_BYTES_PER_ROW = 16

# Repetition levels.
_STARTS_ROW = 0
_CONTINUES_ROW = 1
# Definition levels in a nullable list of nullable items.
_EMPTY_LIST = 1
_PRESENT = 3


class Levels(NamedTuple):
    encoded: Bytes
    entries: int
    """The number of levels: one for each value and each empty row."""


def levels_of(offsets: Int64s) -> Levels:
    rows = len(offsets) - 1
    room = np.empty(2 * _PREFIX_BYTES + _MOST_LEVEL_BYTES_PER_ROW * rows, np.uint8)
    size, entries = _write_levels(room, offsets)
    return Levels(room[:size], entries)


@kernel
def _write_levels(page: Bytes, offsets: Int64s) -> tuple[int, int]:
    """Write repetition levels, then definition levels. Returns their size, and how many there are of each."""
    middle = _write_repetition_levels(page, 0, offsets)
    end, empty_rows = _write_definition_levels(page, middle, offsets)
    return end, offsets[-1] - offsets[0] + empty_rows


@inlined
def _write_repetition_levels(page: Bytes, start: int, offsets: Int64s) -> int:
    """Write two runs for each row: its first value, and the others. Returns where they end."""
    at = start + _PREFIX_BYTES
    for row in range(len(offsets) - 1):
        length = offsets[row + 1] - offsets[row]
        at = _write_run(page, at, 1, _STARTS_ROW)
        at = _write_run(page, at, length - 1, _CONTINUES_ROW)
    _write_prefix(page, start, at)
    return at


@inlined
def _write_definition_levels(page: Bytes, start: int, offsets: Int64s) -> tuple[int, int]:
    """Write one run of values, broken only by empty rows. Returns where it ends, and the number of empty rows."""
    at = start + _PREFIX_BYTES
    present = 0
    empty_rows = 0
    for row in range(len(offsets) - 1):
        length = offsets[row + 1] - offsets[row]
        present += length
        if length == 0:
            at = _write_run(page, at, present, _PRESENT)
            at = _write_run(page, at, 1, _EMPTY_LIST)
            present = 0
            empty_rows += 1
    at = _write_run(page, at, present, _PRESENT)
    _write_prefix(page, start, at)
    return at, empty_rows


@inlined
def _write_run(page: Bytes, at: int, count: int, level: int) -> int:
    """Write the same level `count` times. Returns where the run ends."""
    if count <= 0:
        return at
    at = begin_repeat(page, at, count)
    put(page, at, level)
    return at + 1


@inlined
def _write_prefix(page: Bytes, start: int, end: int) -> None:
    """Write at `start` the size of the levels that follow it up to `end`, lowest byte first."""
    size = end - start - _PREFIX_BYTES
    for byte in range(_PREFIX_BYTES):
        put(page, start + byte, size >> (8 * byte))
