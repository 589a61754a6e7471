"""The files in `origins/`, which say for each segment of a part's rows which record it came from.

They are Parquet under another extension, so that no pattern for shards takes them.
"""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill_beam.sources.tasks import PartId
from tokenmill_beam.store.output import ORIGINS

_NAMES = pa.dictionary(pa.int32(), pa.string())
SCHEMA = pa.schema(
    [
        ("source", _NAMES),
        ("file", _NAMES),
        ("offset", pa.int64()),  # The byte of the file from which `line` counts.
        ("line", pa.int64()),
        ("id", pa.string()),
        ("content", pa.int64()),  # Its hash.
        ("document", pa.int64()),  # Its place in the part. Its segments are in order.
        ("split", _NAMES),
        ("row", pa.int64()),  # Within the split's shard, or null for a record that has none.
        ("start", pa.int64()),
        ("length", pa.int64()),
    ]
)
_COUNTING = ("offset", "line", "document", "row", "start", "length")


def origins_name(part: PartId) -> str:
    return f"{ORIGINS}/data-{part.name}.{ORIGINS}"


def open_writer(path: str) -> pq.ParquetWriter:
    """A writer for which a number that counts up takes next to no room."""
    return pq.ParquetWriter(
        path,
        SCHEMA,
        compression={field.name: "none" if field.name == "content" else "zstd" for field in SCHEMA},
        use_dictionary=[field.name for field in SCHEMA if field.type == _NAMES],
        column_encoding=dict.fromkeys(_COUNTING, "DELTA_BINARY_PACKED"),
        write_statistics=False,
        write_batch_size=1 << 16,
        store_schema=False,
    )


def read_origins(url: str, columns: Sequence[str] | None = None) -> pa.Table:
    try:
        with storage.open_file(url) as file:
            parquet = pq.ParquetFile(file)
            return parquet.read(columns, use_threads=False) if parquet.num_row_groups else SCHEMA.empty_table()
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"{url} can't be read: {error}\nRun `tokenmill verify`.") from error
