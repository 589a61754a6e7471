"""The file formats that a job can name. A new one is a module, and a line here."""

from typing import NamedTuple


class FileFormat(NamedTuple):
    module: str
    extensions: tuple[str, ...]


INPUT_FORMATS = {
    "jsonl": FileFormat("json.lines", ("jsonl", "ndjson")),
    "json": FileFormat("json.array", ("json",)),
    "parquet": FileFormat("columns.parquet", ("parquet", "pq")),
    "arrow": FileFormat("columns.arrow", ("arrow", "feather")),
    "csv": FileFormat("csv.rows", ("csv",)),
    "tsv": FileFormat("csv.rows", ("tsv",)),
    "text": FileFormat("text", ("txt", "text")),
    "pgn": FileFormat("pgn", ("pgn",)),
}
"""The modules are in `sources/formats`. A file has one of the extensions."""

SHARD_FORMATS = {
    "parquet": FileFormat("parquet", ("parquet",)),
    "arrow": FileFormat("arrow", ("arrow",)),
    "megatron": FileFormat("megatron", ("bin", "idx")),
}
"""The modules are in `store/shards`. A shard has a file with each of the extensions: the data, then any index."""
