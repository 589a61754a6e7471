"""Parquet data pages for lists of integers without nulls.

pyarrow works out two levels for every value, which took longer than tokenizing the text. Here the levels are
written as runs, two for each row, straight from the offsets.
"""

from collections.abc import Iterator
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokenmill.kernels.arrays import allocate, read_only, view
from tokenmill.kernels.jit import Bytes, Int32s, Int64s, inlined, kernel
from tokenmill.kernels.machine import put
from tokenmill_beam.store.shards import thrift
from tokenmill_beam.store.shards.thrift import I32, STRUCT

RLE, BYTE_STREAM_SPLIT = 3, 9
_DATA_PAGE = 0
_VALUES_PER_PAGE = 1 << 18
_MOST_LEVEL_BYTES_PER_ROW = 16
# Definition levels in a nullable list of nullable items.
_EMPTY_LIST, _PRESENT = 1, 3


class Page(NamedTuple):
    header: bytes
    body: pa.Buffer
    plain_size: int
    levels: int


def can_encode(column: pa.Array) -> bool:
    is_ours = column.type in (pa.list_(pa.int32()), pa.list_(pa.int8()))
    return is_ours and not column.null_count and not column.values.null_count


def pages(column: pa.ListArray) -> Iterator[Page]:
    """Pages of whole rows, small enough to stay in the processor's cache while they are compressed."""
    offsets = view(column.offsets, np.int32).astype(np.int64)
    values = view(column.values, np.int8 if column.type.value_type == pa.int8() else np.int32)
    cuts = np.searchsorted(offsets, np.arange(offsets[0], offsets[-1], _VALUES_PER_PAGE)).tolist()
    for first, last in pairwise(sorted({0, *cuts, len(column)})):
        part = read_only(values[offsets[first] : offsets[last]].astype(np.int32, copy=False))
        levels = np.empty(8 + _MOST_LEVEL_BYTES_PER_ROW * (last - first), np.uint8)
        size, count = _write_levels(levels, offsets[first : last + 1])
        body = (_compress if len(part) <= 4 * _VALUES_PER_PAGE else _compress_in_pieces)(levels[:size], part)
        size += 4 * len(part)
        details = {1: (I32, count), 2: (I32, BYTE_STREAM_SPLIT), 3: (I32, RLE), 4: (I32, RLE)}
        header = thrift.encode({1: (I32, _DATA_PAGE), 2: (I32, size), 3: (I32, len(body)), 5: (STRUCT, details)})
        yield Page(header, body, size, count)


def _compress(levels: Bytes, values: Int32s) -> pa.Buffer:
    """The levels, and then each of the values' four bytes in a plane of its own."""
    plain = allocate(len(levels) + 4 * len(values), np.uint8)
    plain[: len(levels)] = levels
    _take_bytes(plain[len(levels) :], values, 0, 4)
    return pa.compress(plain, "zstd")


def _compress_in_pieces(levels: Bytes, values: Int32s) -> pa.Buffer:
    """The same for a very long row: slower, but without a second copy of it."""
    sink, plane = pa.BufferOutputStream(), np.empty(_VALUES_PER_PAGE, np.uint8)
    with pa.CompressedOutputStream(sink, "zstd") as stream:
        stream.write(levels)
        for byte, start in product(range(4), range(0, len(values), len(plane))):
            stream.write(plane[: _take_bytes(plane, values[start : start + len(plane)], byte, byte + 1)])
    return sink.getvalue()


@kernel
def _take_bytes(planes: Bytes, values: Int32s, first: int, last: int) -> int:
    for byte in range(first, last):
        plane, shift = planes[(byte - first) * len(values) :], np.int32(8 * byte & 31)
        for index in range(len(values)):
            plane[index] = values[index] >> shift
    return (last - first) * len(values)


@kernel
def _write_levels(page: Bytes, offsets: Int64s) -> tuple[int, int]:
    """Repetition levels, then definition levels. Returns their size, and how many there are of each."""
    at = 4
    for row in range(len(offsets) - 1):
        at = _run(page, _run(page, at, 1, 0), offsets[row + 1] - offsets[row] - 1, 1)
    _length_prefix(page, 0, at)
    start, present, empty = at, 0, 0
    at += 4
    for row in range(len(offsets) - 1):
        present += offsets[row + 1] - offsets[row]
        if offsets[row + 1] == offsets[row]:
            at = _run(page, _run(page, at, present, _PRESENT), 1, _EMPTY_LIST)
            present, empty = 0, empty + 1
    at = _run(page, at, present, _PRESENT)
    _length_prefix(page, start, at)
    return at, offsets[-1] - offsets[0] + empty


@inlined
def _run(page: Bytes, at: int, count: int, level: int) -> int:
    if count <= 0:
        return at
    header = count << 1
    while header >= 0x80:
        put(page, at, header | 0x80)
        at, header = at + 1, header >> 7
    put(page, at, header)
    put(page, at + 1, level)
    return at + 2


@inlined
def _length_prefix(page: Bytes, start: int, end: int) -> None:
    for byte in range(4):
        put(page, start + byte, end - start - 4 >> 8 * byte)
