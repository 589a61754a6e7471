"""Parquet shards, with a row group for each batch."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill_beam.manifest import Shard
from tokenmill_beam.shards import skipping

EXTENSIONS = (".parquet",)


class _Writer:
    def __init__(self, path: str, schema: pa.Schema) -> None:
        ids = [f"{field.name}.list.element" for field in schema if field.type == pa.list_(pa.int32())]
        self._writer = pq.ParquetWriter(
            path,
            schema,
            compression="zstd",
            use_dictionary=False,
            write_statistics=False,
            write_batch_size=1 << 16,
            column_encoding=dict.fromkeys(ids, "BYTE_STREAM_SPLIT"),
        )

    def write(self, rows: pa.Table) -> None:
        self._writer.write_table(rows)

    def close(self) -> None:
        self._writer.close()


def create(paths: Sequence[str], schema: pa.Schema, vocabulary_size: int) -> _Writer:
    return _Writer(paths[0], schema)


def read(files: Sequence[IO[bytes]], first_row: int) -> Iterator[pa.RecordBatch]:
    parquet = pq.ParquetFile(files[0], pre_buffer=False)
    starts = [0, *accumulate(parquet.metadata.row_group(index).num_rows for index in range(parquet.num_row_groups))]
    groups = [index for index, end in enumerate(starts[1:]) if end > first_row]
    if groups:
        yield from skipping(parquet.iter_batches(64, groups, use_threads=False), first_row - starts[groups[0]])


def companions(splits: Mapping[str, Sequence[Shard]]) -> dict[str, bytes]:
    return {}
