"""Parquet. A stretch holds the row groups whose middle lies in it, so planning needs to read no footers."""

from collections.abc import Iterator
from typing import IO, Any

import pyarrow.parquet as pq

from tokenmill_beam.job.schema import InputSettings
from tokenmill_beam.sources.formats import MAX_RECORD, Block, BrokenFile, FileRange, ReadSpec, columnar
from tokenmill_beam.sources.formats.streams import TOO_LARGE

UNIT = "row"
HOLDS_GIL = False
_MOST_ROWS = 1 << 13

parse = columnar.parse


def can_cut(settings: InputSettings) -> bool:
    return True


def read(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> Iterator[Block]:
    parquet = _open(file, file_range)
    columnar.check_fields(parquet.schema_arrow, spec)
    groups = [parquet.metadata.row_group(index) for index in range(parquet.num_row_groups)]
    sizes = [sum(group.column(index).total_compressed_size for index in range(group.num_columns)) for group in groups]
    first, before, total = 1, 0, max(1, sum(sizes))
    for index, (group, size) in enumerate(zip(groups, sizes, strict=True)):
        middle = min(max(0, (before + size // 2) * file_range.file.size // total), file_range.file.size - 1)
        if group.num_rows and file_range.start <= middle < file_range.end:
            if _bytes_of(group, spec) > (MAX_RECORD + 1024) * group.num_rows:
                raise BrokenFile(TOO_LARGE)
            rows = min(max(1, spec.block_size * group.num_rows // max(1, group.total_byte_size)), _MOST_ROWS)
            number = first
            for batch in parquet.iter_batches(rows, [index], list(spec.fields), use_threads=False):
                yield from columnar.slices(batch, number, size * len(batch) // group.num_rows, spec.block_size)
                number += len(batch)
            if number - first != group.num_rows:
                raise BrokenFile("a row group has fewer rows than the footer says, so it is corrupt")
        first, before = first + group.num_rows, before + size


def peek(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> dict[str, Any]:
    return columnar.fields_of(_open(file, file_range).schema_arrow)


def _bytes_of(group: pq.RowGroupMetaData, spec: ReadSpec) -> int:
    columns = map(group.column, range(group.num_columns))
    return sum(column.total_uncompressed_size for column in columns if column.path_in_schema in spec.fields)


def _open(file: IO[bytes], file_range: FileRange) -> pq.ParquetFile:
    if file_range.file.compression:
        raise BrokenFile("Parquet can't be read through outer compression. Decompress the file first")
    return pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
