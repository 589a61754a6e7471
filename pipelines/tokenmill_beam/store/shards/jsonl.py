"""JSON Lines shards, for records."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import IO

import pyarrow as pa

from tokenmill_beam.sources.formats.loose import as_objects, json_field, json_text
from tokenmill_beam.store.manifest import Manifest
from tokenmill_beam.store.shards import WHOLE_RECORD, ShardOptions

_ROWS_READ = 256


class _JsonWriter:
    def __init__(self, path: str) -> None:
        self._file = pa.OSFile(path, "wb")

    def write(self, rows: pa.Table) -> None:
        if WHOLE_RECORD in rows.column_names:
            lines = rows[WHOLE_RECORD].to_pylist()
        else:
            lines = [f"{json_text(_finite(row))}\n" for row in as_objects(rows)]
        self._file.write("".join(lines).encode())

    def close(self) -> None:
        self._file.close()


def _finite(value: object) -> object:
    """A value with null for any number that JSON has no word for."""
    if isinstance(value, dict):
        return {key: _finite(one) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def create(paths: Sequence[str], schema: pa.Schema, options: ShardOptions) -> _JsonWriter:
    return _JsonWriter(paths[0])


def read(files: Sequence[IO[bytes]], first_row: int, options: ShardOptions) -> Iterator[pa.RecordBatch]:
    schema = pa.schema([json_field(WHOLE_RECORD)])
    lines = islice(files[0], first_row, None)
    while some := list(islice(lines, _ROWS_READ)):
        yield pa.record_batch([pa.array(some, pa.string())], schema=schema)


def companions(manifest: Manifest) -> dict[str, bytes]:
    return {}
