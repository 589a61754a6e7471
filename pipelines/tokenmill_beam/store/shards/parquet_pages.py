"""Parquet data pages for lists of integers without nulls.

A page holds a repetition level and a definition level for every value, and then the values. pyarrow works the
levels out one value at a time, which takes longer than tokenizing the text. Here they are written as runs, straight
from the offsets.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokenmill.kernels.arrays import allocate, read_only, view
from tokenmill.kernels.jit import Bytes, Int32s, Int64s, inlined, kernel
from tokenmill.kernels.machine import put
from tokenmill_beam.sources.formats.columns import thrift
from tokenmill_beam.sources.formats.columns.parquet_numbers import DataPageHeader, Encoding, PageHeader, PageType
from tokenmill_beam.sources.formats.columns.thrift import I32, STRUCT, Field

_VALUES_PER_PAGE = 1 << 18
_MOST_VALUES_COPIED = 4 * _VALUES_PER_PAGE
_VALUE_BYTES = 4
"""Parquet stores every integer of up to 32 bits as an int32."""
_PREFIX_BYTES = 4
"""Each of the two lists of levels begins with its size in bytes."""
_MOST_LEVEL_BYTES_PER_ROW = 16

# Repetition levels.
_STARTS_ROW = 0
_CONTINUES_ROW = 1
# Definition levels in a nullable list of nullable items.
_EMPTY_LIST = 1
_PRESENT = 3

# A varint holds seven bits in each byte, lowest first. The eighth says that more follow.
_VARINT_BITS = 7
_MORE = 0x80


class Page(NamedTuple):
    header: bytes
    body: pa.Buffer
    plain_size: int
    """Of the body, before compression."""
    levels: int
    """One for each value and each empty row."""


def can_encode(column: pa.Array) -> bool:
    is_ours = column.type in (pa.list_(pa.int32()), pa.list_(pa.int8()))
    return is_ours and not column.null_count and not column.values.null_count


def pages(column: pa.ListArray) -> Iterator[Page]:
    """Pages of whole rows, small enough to stay in the processor's cache while they are compressed."""
    offsets = view(column.offsets, np.int32).astype(np.int64)
    dtype = np.int8 if column.type.value_type == pa.int8() else np.int32
    values = view(column.values, dtype)
    ideal_cuts = np.arange(offsets[0], offsets[-1], _VALUES_PER_PAGE)
    cut_rows = np.searchsorted(offsets, ideal_cuts).tolist()
    for first_row, end_row in pairwise(sorted({0, *cut_rows, len(column)})):
        page_values = values[offsets[first_row] : offsets[end_row]].astype(np.int32, copy=False)
        yield _page(read_only(page_values), offsets[first_row : end_row + 1])


def _page(values: Int32s, offsets: Int64s) -> Page:
    rows = len(offsets) - 1
    room = np.empty(2 * _PREFIX_BYTES + _MOST_LEVEL_BYTES_PER_ROW * rows, np.uint8)
    levels_size, level_count = _write_levels(room, offsets)
    compress = _compress if len(values) <= _MOST_VALUES_COPIED else _compress_in_pieces
    body = compress(room[:levels_size], values)
    plain_size = levels_size + _VALUE_BYTES * len(values)
    return Page(_header(level_count, plain_size, len(body)), body, plain_size, level_count)


def _header(level_count: int, plain_size: int, stored_size: int) -> bytes:
    details = {
        DataPageHeader.NUM_VALUES: Field(I32, level_count),
        DataPageHeader.ENCODING: Field(I32, Encoding.BYTE_STREAM_SPLIT),
        DataPageHeader.DEFINITION_LEVEL_ENCODING: Field(I32, Encoding.RLE),
        DataPageHeader.REPETITION_LEVEL_ENCODING: Field(I32, Encoding.RLE),
    }
    header = {
        PageHeader.TYPE: Field(I32, PageType.DATA_PAGE),
        PageHeader.UNCOMPRESSED_PAGE_SIZE: Field(I32, plain_size),
        PageHeader.COMPRESSED_PAGE_SIZE: Field(I32, stored_size),
        PageHeader.DATA_PAGE_HEADER: Field(STRUCT, details),
    }
    return thrift.encode(header)


def _compress(levels: Bytes, values: Int32s) -> pa.Buffer:
    """The levels, and then each of the values' four bytes in a plane of its own."""
    plain = allocate(len(levels) + _VALUE_BYTES * len(values), np.uint8)
    plain[: len(levels)] = levels
    _write_planes(plain[len(levels) :], values, 0, _VALUE_BYTES)
    return pa.compress(plain, "zstd")


def _compress_in_pieces(levels: Bytes, values: Int32s) -> pa.Buffer:
    """The same for a very long row: slower, but without a second copy of it."""
    sink = pa.BufferOutputStream()
    plane = np.empty(_VALUES_PER_PAGE, np.uint8)
    with pa.CompressedOutputStream(sink, "zstd") as stream:
        stream.write(levels)
        for byte in range(_VALUE_BYTES):
            for start in range(0, len(values), len(plane)):
                piece = values[start : start + len(plane)]
                _write_planes(plane, piece, byte, byte + 1)
                stream.write(plane[: len(piece)])
    return sink.getvalue()


@kernel
def _write_planes(planes: Bytes, values: Int32s, first_byte: int, end_byte: int) -> None:
    """Byte `first_byte` of every value, then the next byte of every value, and so on up to `end_byte`."""
    for byte in range(first_byte, end_byte):
        plane = planes[(byte - first_byte) * len(values) :]
        # The mask changes no shift. It shows the compiler that each is below 32, so the loop can work in 32 bits.
        shift = np.int32((8 * byte) & 31)
        for index in range(len(values)):
            plane[index] = values[index] >> shift


@kernel
def _write_levels(page: Bytes, offsets: Int64s) -> tuple[int, int]:
    """Repetition levels, then definition levels. Returns their size, and how many there are of each."""
    middle = _write_repetition_levels(page, 0, offsets)
    end, empty_rows = _write_definition_levels(page, middle, offsets)
    return end, offsets[-1] - offsets[0] + empty_rows


@inlined
def _write_repetition_levels(page: Bytes, start: int, offsets: Int64s) -> int:
    """Two runs for each row: its first value, and the others. Returns where they end."""
    at = start + _PREFIX_BYTES
    for row in range(len(offsets) - 1):
        length = offsets[row + 1] - offsets[row]
        at = _write_run(page, at, 1, _STARTS_ROW)
        at = _write_run(page, at, length - 1, _CONTINUES_ROW)
    _write_prefix(page, start, at)
    return at


@inlined
def _write_definition_levels(page: Bytes, start: int, offsets: Int64s) -> tuple[int, int]:
    """One run of values, broken only by empty rows. Returns where they end, and the number of empty rows."""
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
    """`count` times the same level, as a varint and then the level. Returns where it ends."""
    if count <= 0:
        return at
    header = count << 1  # A lowest bit of 0 marks a run, and 1 would mark bit-packed levels.
    while header >= _MORE:
        put(page, at, header | _MORE)
        at += 1
        header >>= _VARINT_BITS
    put(page, at, header)
    put(page, at + 1, level)
    return at + 2


@inlined
def _write_prefix(page: Bytes, start: int, end: int) -> None:
    """At `start`, the size of the levels that follow it up to `end`, lowest byte first."""
    size = end - start - _PREFIX_BYTES
    for byte in range(_PREFIX_BYTES):
        put(page, start + byte, size >> (8 * byte))
