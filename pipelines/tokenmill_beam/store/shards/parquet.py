"""Parquet shards, with a row group for each batch.

Lists of ids are nearly all of a shard, and we encode their pages ourselves. pyarrow encodes the schema and every
other column, in memory, and we splice its work into the file.
"""

import io
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill.kernels.arrays import one_array
from tokenmill_beam.store.manifest import Shard
from tokenmill_beam.store.shards import parquet_pages, skipping, thrift
from tokenmill_beam.store.shards.thrift import BINARY, I32, I64, LIST, STRUCT, Struct

EXTENSIONS = (".parquet",)

_MAGIC = b"PAR1"
_INT32, _ZSTD = 1, 6
# Field numbers from parquet.thrift: of the file, of a row group, of a column chunk, and of the chunk's metadata.
_FILE_ROWS, _ROW_GROUPS = 3, 4
_COLUMNS, _GROUP_BYTES, _GROUP_ROWS = 1, 2, 3
_OBSOLETE_OFFSET, _METADATA = 2, 3
_TYPE, _ENCODINGS, _PATH, _CODEC, _LEVELS, _PLAIN_BYTES, _STORED_BYTES, _FIRST_PAGE = 1, 2, 3, 4, 5, 6, 7, 9


class _Writer:
    def __init__(self, path: str, schema: pa.Schema) -> None:
        self._file = pa.OSFile(path, "wb")
        self._file.write(_MAGIC)
        self._footer = _by_pyarrow(pa.Table.from_batches([], schema))[1]
        self._groups: list[Struct] = []

    def write(self, rows: pa.Table) -> None:
        chunks = []
        for name in rows.column_names:
            is_ours = parquet_pages.can_encode(column := one_array(rows[name]))
            chunks += [self._write_ids(name, column)] if is_ours else self._write_other(rows.select([name]))
        columns = [{_OBSOLETE_OFFSET: (I64, 0), _METADATA: (STRUCT, chunk)} for chunk in chunks]
        size = sum(chunk[_PLAIN_BYTES][1] for chunk in chunks)
        self._groups.append(
            {_COLUMNS: (LIST, (STRUCT, columns)), _GROUP_BYTES: (I64, size), _GROUP_ROWS: (I64, len(rows))}
        )

    def close(self) -> None:
        rows = sum(group[_GROUP_ROWS][1] for group in self._groups)
        footer = thrift.encode(self._footer | {_FILE_ROWS: (I64, rows), _ROW_GROUPS: (LIST, (STRUCT, self._groups))})
        self._file.write(footer + len(footer).to_bytes(4, "little") + _MAGIC)
        self._file.close()

    def _write_ids(self, name: str, column: pa.ListArray) -> Struct:
        start, plain_size, levels = self._file.tell(), 0, 0
        for page in parquet_pages.pages(column):
            self._file.write(page.header)
            self._file.write(page.body)
            plain_size, levels = plain_size + len(page.header) + page.plain_size, levels + page.levels
        return {
            _TYPE: (I32, _INT32),
            _ENCODINGS: (LIST, (I32, [parquet_pages.RLE, parquet_pages.BYTE_STREAM_SPLIT])),
            _PATH: (LIST, (BINARY, [name.encode(), b"list", b"element"])),
            _CODEC: (I32, _ZSTD),
            _LEVELS: (I64, levels),
            _PLAIN_BYTES: (I64, plain_size),
            _STORED_BYTES: (I64, self._file.tell() - start),
            _FIRST_PAGE: (I64, start),
        }

    def _write_other(self, column: pa.Table) -> list[Struct]:
        """A column has a chunk for each of its leaves."""
        pages, footer = _by_pyarrow(column)
        shift = self._file.tell() - len(_MAGIC)
        self._file.write(pages)
        [group] = footer[_ROW_GROUPS][1][1]
        chunks = [chunk[_METADATA][1] for chunk in group[_COLUMNS][1][1]]
        return [chunk | {_FIRST_PAGE: (I64, chunk[_FIRST_PAGE][1] + shift)} for chunk in chunks]


def _by_pyarrow(table: pa.Table) -> tuple[pa.Buffer, Struct]:
    """The pages and the footer of a file with one row group. Without dictionaries, a chunk holds only one offset."""
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, max(1, len(table)), compression="zstd", use_dictionary=False, write_statistics=False)
    content = sink.getvalue()
    footer_start = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    return content[len(_MAGIC) : footer_start], thrift.decode(io.BytesIO(content[footer_start:]))


def create(paths: Sequence[str], schema: pa.Schema, vocabulary_size: int) -> _Writer:
    return _Writer(paths[0], schema)


def read(files: Sequence[IO[bytes]], first_row: int) -> Iterator[pa.RecordBatch]:
    parquet = pq.ParquetFile(files[0], pre_buffer=False)
    starts = [0, *accumulate(parquet.metadata.row_group(index).num_rows for index in range(parquet.num_row_groups))]
    groups = [index for index, end in enumerate(starts[1:]) if end > first_row]
    if groups:
        yield from skipping(parquet.iter_batches(4, groups, use_threads=False), first_row - starts[groups[0]])


def companions(splits: Mapping[str, Sequence[Shard]]) -> dict[str, bytes]:
    return {}
