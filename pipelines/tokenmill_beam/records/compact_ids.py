"""Columns of ids in about two bytes each, for the files in which they wait to be mixed or shuffled.

A row is 16-bit units: two for its number of ids, one for each id, and then one more for each large id. The first unit
of a large id marks it and has its high bits. Such a column is binary, whose rows Arrow moves much faster than a list's.
"""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.kernels.arrays import Ragged, allocate
from tokenmill.kernels.jit import Int32s, Int64s, inlined, kernel
from tokenmill.kernels.machine import get, lowest_bit, put

_Units = NDArray[np.uint16]
_UNIT_BYTES = 2
_UNIT_BITS = 16
_HEADER = 2
_LARGE = 0xF000
"""The first large id, and the first mark. The marks leave 28 bits for an id, more than any vocabulary has."""
_BLOCK = 32


def compacted(column: pa.ListArray) -> pa.Array:
    ids = Ragged.from_arrow(column)
    units = allocate(2 * (ids.offsets[-1] - ids.offsets[0]) + _HEADER * len(column), np.uint16)
    offsets = np.zeros_like(ids.offsets)
    _compact(ids, units, offsets)
    buffers = [None, pa.py_buffer(_UNIT_BYTES * offsets), pa.py_buffer(units[: offsets[-1]])]
    return pa.Array.from_buffers(pa.large_binary(), len(column), buffers)


def expanded(column: pa.Array) -> pa.ListArray:
    _, offset_buffer, content = column.buffers()
    starts = np.frombuffer(offset_buffer, np.int64, column.offset + len(column) + 1)[column.offset :] // _UNIT_BYTES
    ids = Ragged(allocate(starts[-1] - starts[0], np.int32), np.zeros_like(starts))
    _expand(np.frombuffer(content or b"", np.uint16, starts[-1]), starts, ids.values, ids.offsets)
    return ids._replace(values=ids.values[: ids.offsets[-1]]).to_arrow()


@kernel
def _compact(ids: Ragged, units: _Units, offsets: Int64s) -> None:
    for row in range(len(offsets) - 1):
        own = ids.values[ids.offsets[row] : ids.offsets[row + 1]]
        put(units, offsets[row], len(own))
        put(units, offsets[row] + 1, len(own) >> _UNIT_BITS)
        first = offsets[row] + _HEADER
        for place in range(len(own)):
            put(units, first + place, min(get(own, place), _LARGE + (get(own, place) >> _UNIT_BITS)))
        end = first + len(own)
        for block in range(0, len(own), _BLOCK):
            marks = _marks(units, first + block, len(own) - block)
            while marks:
                put(units, end, get(own, block + lowest_bit(marks)))
                end += 1
                marks &= marks - 1
        offsets[row + 1] = end


@kernel
def _expand(units: _Units, starts: Int64s, ids: Int32s, offsets: Int64s) -> None:
    for row in range(len(offsets) - 1):
        size = get(units, starts[row]) | (get(units, starts[row] + 1) << _UNIT_BITS)
        own = ids[offsets[row] : offsets[row] + size]
        first = starts[row] + _HEADER
        for place in range(size):
            put(own, place, get(units, first + place))
        end = first + size
        for block in range(0, size, _BLOCK):
            marks = _marks(units, first + block, size - block)
            while marks:
                place = block + lowest_bit(marks)
                put(own, place, ((get(own, place) - _LARGE) << _UNIT_BITS) | get(units, end))
                end += 1
                marks &= marks - 1
        offsets[row + 1] = offsets[row] + size


@inlined
def _marks(units: _Units, start: int, left: int) -> int:
    """A mask of the marks in a block, of which only so many units may be left. Its loop is vectorized."""
    marks = 0
    for step in range(min(left, _BLOCK)):
        marks |= int(get(units, start + step) >= _LARGE) << step
    return marks
