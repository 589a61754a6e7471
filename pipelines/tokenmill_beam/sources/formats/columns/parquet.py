"""Parquet. A file range holds the row groups whose middle lies in it, so planning needs to read no footers."""

import os
import struct
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill.remote.files import expect
from tokenmill_beam.sources.formats import MAX_RECORD, Block, BrokenFile, FileRange, ReadSpec
from tokenmill_beam.sources.formats.columns import columnar
from tokenmill_beam.sources.formats.columns.parquet_repeats import could_swell, span_of
from tokenmill_beam.sources.formats.streams import TOO_LARGE

_MAGIC = b"PAR1"
_TAIL = struct.Struct("<I4s")
"""What ends a file: the length of its footer, and the magic."""
_MOST_ROWS = 1 << 13
_BUFFER_BYTES = 1 << 20
_ROW_OVERHEAD = 1024
"""A generous allowance for the page header and the levels that are stored with a row."""

parse = columnar.parse


class _RowGroup(NamedTuple):
    number: int
    metadata: pq.RowGroupMetaData
    first_row: int
    """The number of its first row, counted from 1 at the start of the file."""
    stored: int
    """The compressed bytes of its column chunks."""


def read(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> Iterator[Block]:
    parquet = _open(file)
    if _is_empty(parquet):
        return
    columnar.check_fields(parquet.schema_arrow, spec)
    groups = [(group, _wanted_chunks(group.metadata, spec)) for group in _groups_in(file_range, parquet.metadata)]
    columns = max((len(chunks) for _, chunks in groups), default=1)
    expect(file, [span_of(chunk) for _, chunks in groups for chunk in chunks], streams=columns)
    for group, chunks in groups:
        _refuse_huge_rows(group.metadata, spec)
        repetitive = [chunk.path_in_schema for chunk in chunks if could_swell(file, chunk, _batch_size(group, spec))]
        yield from _read_group(_open(file, parquet.metadata, repetitive) if repetitive else parquet, group, spec)


def peek(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> dict[str, Any]:
    parquet = _open(file)
    return {} if _is_empty(parquet) else columnar.peek_at(parquet.schema_arrow)


def _open(file: IO[bytes], footer: pq.FileMetaData = None, as_dictionaries: list[str] | None = None) -> pq.ParquetFile:
    # Pre-buffering would read from several threads, in no fixed order.
    return pq.ParquetFile(
        file,
        metadata=footer or _footer_of(file),
        read_dictionary=as_dictionaries,
        buffer_size=_BUFFER_BYTES,
        pre_buffer=False,
        page_checksum_verification=True,
    )


def _footer_of(file: IO[bytes]) -> pq.FileMetaData | None:
    """The footer, for which Arrow would read the last 64 kB. None leaves a fault for Arrow to name."""
    size = file.seek(0, os.SEEK_END)
    file.seek(max(0, size - _TAIL.size))
    tail = file.read(_TAIL.size)
    length, magic = _TAIL.unpack(tail.rjust(_TAIL.size))
    if magic != _MAGIC or length + _TAIL.size > size:
        return None
    file.seek(size - _TAIL.size - length)
    return pq.read_metadata(pa.BufferReader(_MAGIC + file.read(length) + tail))


def _is_empty(parquet: pq.ParquetFile) -> bool:
    """Whether it lacks rows or columns. Writers leave such files for empty partitions, often without the columns."""
    return not parquet.metadata.num_rows or not parquet.metadata.num_columns


def _groups_in(file_range: FileRange, footer: pq.FileMetaData) -> Iterator[_RowGroup]:
    """Yield the groups whose middle is in the range. That is reckoned from their sizes, scaled to fill the file."""
    groups = list(_all_groups(footer))
    total = max(1, sum(group.stored for group in groups))
    file_size = file_range.file.size
    before = 0
    for group in groups:
        middle = (before + group.stored // 2) * file_size // total
        middle = min(max(0, middle), file_size - 1)
        if group.metadata.num_rows and file_range.start <= middle < file_range.end:
            yield group
        before += group.stored


def _all_groups(footer: pq.FileMetaData) -> Iterator[_RowGroup]:
    first_row = 1
    for number in range(footer.num_row_groups):
        metadata = footer.row_group(number)
        stored = sum(chunk.total_compressed_size for chunk in _column_chunks(metadata))
        yield _RowGroup(number, metadata, first_row, stored)
        first_row += metadata.num_rows


def _batch_size(group: _RowGroup, spec: ReadSpec) -> int:
    rows_in_a_block: int = spec.block_size * group.metadata.num_rows // max(1, group.metadata.total_byte_size)
    return min(max(1, rows_in_a_block), _MOST_ROWS)


def _read_group(parquet: pq.ParquetFile, group: _RowGroup, spec: ReadSpec) -> Iterator[Block]:
    rows = group.metadata.num_rows
    rows_read = 0
    for batch in parquet.iter_batches(_batch_size(group, spec), [group.number], list(spec.fields), use_threads=False):
        stored = group.stored * len(batch) // rows
        yield from columnar.slices(batch, group.first_row + rows_read, stored, spec.block_size)
        rows_read += len(batch)
    if rows_read != rows:
        raise BrokenFile("a row group has fewer rows than the footer says, so it is corrupt")


def _refuse_huge_rows(group: pq.RowGroupMetaData, spec: ReadSpec) -> None:
    """Refuse a group whose average row is too large, which the footer tells before any is decompressed."""
    size = sum(chunk.total_uncompressed_size for chunk in _wanted_chunks(group, spec))
    if size > (MAX_RECORD + _ROW_OVERHEAD) * group.num_rows:
        raise BrokenFile(TOO_LARGE)


def _wanted_chunks(group: pq.RowGroupMetaData, spec: ReadSpec) -> list[pq.ColumnChunkMetaData]:
    """The chunks of the fields that are read. A list or a struct has a chunk for each of its leaves."""
    prefixes = tuple(f"{name}." for name in spec.fields)
    return [chunk for chunk in _column_chunks(group) if f"{chunk.path_in_schema}.".startswith(prefixes)]


def _column_chunks(group: pq.RowGroupMetaData) -> Iterator[pq.ColumnChunkMetaData]:
    return map(group.column, range(group.num_columns))
