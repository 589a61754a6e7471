"""JSON Lines shards, for records."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.kernels.spans import Spans, strings
from tokenmill_beam.sources.formats.json.quoting import quoted
from tokenmill_beam.sources.formats.loose import as_objects, holds_json, json_field, json_text
from tokenmill_beam.store.manifest import Manifest
from tokenmill_beam.store.shards import WHOLE_RECORD, ShardOptions

_ROWS_READ = 256


class _JsonWriter:
    def __init__(self, path: str) -> None:
        self._file = pa.OSFile(path, "wb")

    def write(self, rows: pa.Table) -> None:
        for batch in rows.to_batches():
            lines = Spans.of(batch[WHOLE_RECORD] if WHOLE_RECORD in batch.column_names else _lines(batch))
            if len(batch):
                self._file.write(lines.data[lines.starts[0] : lines.ends[-1]])

    def close(self) -> None:
        self._file.close()


def _lines(rows: pa.RecordBatch) -> pa.Array:
    """Each row as a line of JSON."""
    pieces = []
    for place, name in enumerate(rows.column_names):
        pieces += [f"{', ' if place else '{'}{json_text(name)}: ", _as_json(rows.select([place]))]
    parts = [pa.scalar(one, pa.large_string()) if isinstance(one, str) else one for one in (*pieces, "}\n", "")]
    return pc.binary_join_element_wise(*parts)


def _as_json(column: pa.RecordBatch) -> pa.Array:
    """The JSON of each value of a single column."""
    [field], [values] = column.schema, column.columns
    if field.type in (pa.string(), pa.large_string()) and not values.null_count and not holds_json(field):
        return quoted(Spans.of(values))
    return strings(json_text(_finite(row[field.name])) for row in as_objects(column))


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
