"""Parquet shards, with a row group for each batch, or several if it has too many distinct ids for one dictionary.

Lists of ids are nearly all of a shard, and we encode their pages ourselves. pyarrow encodes the schema and every
other column, in memory, and we splice its work into the file.
"""

import io
from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill.kernels.arrays import one_array
from tokenmill_beam.sources.formats.columns import parquet_numbers, thrift
from tokenmill_beam.sources.formats.columns.parquet_numbers import ColumnChunk, ColumnMetaData, FileMetaData, RowGroup
from tokenmill_beam.sources.formats.columns.thrift import BINARY, I32, I64, STRUCT, Field, Struct, list_field
from tokenmill_beam.store.manifest import Manifest
from tokenmill_beam.store.shards import ShardOptions, skipping
from tokenmill_beam.store.shards.parquet import pages

# A file is the magic, the pages, the footer, the footer's length, and the magic again.
_MAGIC = b"PAR1"
_LENGTH_BYTES = 4

_ID_BYTES = 4
_READ_BYTES = 1 << 20
_MOST_ROWS_READ = 1 << 12


class _Encoded(NamedTuple):
    pages: pa.Buffer
    footer: Struct


class _ParquetWriter:
    def __init__(self, path: str, schema: pa.Schema, as_in_format_2: bool) -> None:
        self._as_in_format_2 = as_in_format_2
        self._file = pa.OSFile(path, "wb")
        self._file.write(_MAGIC)
        self._empty_footer = _by_pyarrow(pa.Table.from_batches([], schema)).footer
        self._groups: list[Struct] = []

    def write(self, rows: pa.Table) -> None:
        plans = pages.plan({name: one_array(rows[name]) for name in rows.column_names}, self._as_in_format_2)
        if len(rows) > 1 and any(plan.dictionary and plan.dictionary.is_wide for plan in plans):
            self.write(rows[: len(rows) // 2])
            self.write(rows[len(rows) // 2 :])
            return
        encoded = {name: chunk for plan in plans for name, chunk in pages.encode(plan).items()}
        chunks = []
        for name in rows.column_names:
            if name in encoded:
                chunks.append(self._write_ids(name, encoded[name]))
            else:
                chunks.extend(self._write_other(rows.select([name])))
        self._groups.append(_row_group(chunks, len(rows)))

    def close(self) -> None:
        rows = sum(group[RowGroup.NUM_ROWS].value for group in self._groups)
        contents = {
            FileMetaData.NUM_ROWS: Field(I64, rows),
            FileMetaData.ROW_GROUPS: list_field(STRUCT, self._groups),
        }
        footer = thrift.encode(self._empty_footer | contents)
        self._file.write(footer + len(footer).to_bytes(_LENGTH_BYTES, "little") + _MAGIC)
        self._file.close()

    def _write_ids(self, name: str, chunk: pages.Chunk) -> Struct:
        """Write the pages of a column of ids, and return the metadata of its column chunk."""
        start = self._file.tell()
        for page in chunk.pages:
            self._file.write(page.header)
            self._file.write(page.body.content)
        metadata = {
            ColumnMetaData.TYPE: Field(I32, parquet_numbers.Type.INT32),
            ColumnMetaData.ENCODINGS: list_field(I32, chunk.encodings),
            ColumnMetaData.PATH_IN_SCHEMA: list_field(BINARY, [name.encode(), b"list", b"element"]),
            ColumnMetaData.CODEC: Field(I32, parquet_numbers.CompressionCodec.ZSTD),
            ColumnMetaData.NUM_VALUES: Field(I64, sum(page.levels for page in chunk.pages)),
            ColumnMetaData.TOTAL_UNCOMPRESSED_SIZE: Field(I64, sum(page.plain_size for page in chunk.pages)),
            ColumnMetaData.TOTAL_COMPRESSED_SIZE: Field(I64, chunk.size),
            ColumnMetaData.DATA_PAGE_OFFSET: Field(I64, start),
        }
        if chunk.dictionary:
            metadata[ColumnMetaData.DICTIONARY_PAGE_OFFSET] = Field(I64, start)
            metadata[ColumnMetaData.DATA_PAGE_OFFSET] = Field(I64, start + chunk.dictionary.size)
        return metadata

    def _write_other(self, column: pa.Table) -> list[Struct]:
        """Write a column as pyarrow encodes it, and return the metadata of a column chunk for each of its leaves."""
        encoded = _by_pyarrow(column)
        shift = self._file.tell() - len(_MAGIC)  # In pyarrow's file, the pages come right after the magic.
        self._file.write(encoded.pages)
        [group] = encoded.footer[FileMetaData.ROW_GROUPS].value.items
        chunks = []
        for chunk in group[RowGroup.COLUMNS].value.items:
            metadata = chunk[ColumnChunk.META_DATA].value
            offset = metadata[ColumnMetaData.DATA_PAGE_OFFSET].value
            metadata[ColumnMetaData.DATA_PAGE_OFFSET] = Field(I64, offset + shift)
            chunks.append(metadata)
        return chunks


def _row_group(chunks: list[Struct], rows: int) -> Struct:
    """A row group's entry in the footer, from the metadata of its column chunks."""
    columns = [
        {ColumnChunk.FILE_OFFSET: Field(I64, 0), ColumnChunk.META_DATA: Field(STRUCT, chunk)} for chunk in chunks
    ]
    plain_size = sum(chunk[ColumnMetaData.TOTAL_UNCOMPRESSED_SIZE].value for chunk in chunks)
    return {
        RowGroup.COLUMNS: list_field(STRUCT, columns),
        RowGroup.TOTAL_BYTE_SIZE: Field(I64, plain_size),
        RowGroup.NUM_ROWS: Field(I64, rows),
    }


def _by_pyarrow(table: pa.Table) -> _Encoded:
    """A file with one row group. Without dictionaries, a column chunk's metadata holds only one offset."""
    sink = pa.BufferOutputStream()
    group_rows = max(1, len(table))
    pq.write_table(table, sink, group_rows, compression="zstd", use_dictionary=False, write_statistics=False)
    content = sink.getvalue()
    footer_end = len(content) - len(_MAGIC) - _LENGTH_BYTES
    footer_size = int.from_bytes(content[footer_end : footer_end + _LENGTH_BYTES], "little")
    footer_start = footer_end - footer_size
    footer = thrift.decode(io.BytesIO(content[footer_start:footer_end]))
    return _Encoded(content[len(_MAGIC) : footer_start], footer)


def create(paths: Sequence[str], schema: pa.Schema, options: ShardOptions) -> _ParquetWriter:
    return _ParquetWriter(paths[0], schema, options.as_in_format_2)


def read(files: Sequence[IO[bytes]], first_row: int, options: ShardOptions) -> Iterator[pa.RecordBatch]:
    """The rows from `first_row` on. Earlier row groups are not read, but earlier rows of its own group are decoded."""
    parquet = pq.ParquetFile(files[0], buffer_size=_READ_BYTES, pre_buffer=False)
    to_skip = first_row
    for index in range(parquet.num_row_groups):
        group = parquet.metadata.row_group(index)
        if to_skip >= group.num_rows:
            to_skip -= group.num_rows
            continue
        yield from skipping(parquet.iter_batches(_rows_at_once(group), [index], use_threads=False), to_skip)
        to_skip = 0


def _rows_at_once(group: pq.RowGroupMetaData) -> int:
    """The number of a group's average rows that fill `_READ_BYTES`: thousands of short ones, or one very long one."""
    # Dictionary indices, and runs of them, are much smaller in the file than the values that they stand for.
    values = sum(group.column(index).num_values for index in range(group.num_columns))
    decoded_size = max(1, group.total_byte_size, _ID_BYTES * values)
    rows: int = _READ_BYTES * group.num_rows // decoded_size
    return min(max(1, rows), _MOST_ROWS_READ)


def companions(manifest: Manifest) -> dict[str, bytes]:
    return {}
