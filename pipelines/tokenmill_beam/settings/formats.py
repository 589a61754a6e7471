"""The file formats that a job can name. A new one is a module, and a line here."""

from typing import NamedTuple


class FileFormat(NamedTuple):
    module: str
    extensions: tuple[str, ...]


class ShardKind(NamedTuple):
    module: str
    extensions: tuple[str, ...]
    companions: tuple[str, ...] = ()
    """The names of the other files that its readers need, with a star for a split."""
    is_stream_of_ids: bool = False
    """Whether it holds documents end to end, and no other column."""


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
    "parquet": ShardKind("parquet", ("parquet",)),
    "arrow": ShardKind("arrow", ("arrow",), companions=("dataset_dict.json", "*/state.json", "*/dataset_info.json")),
    "megatron": ShardKind("megatron", ("bin", "idx"), is_stream_of_ids=True),
}
"""The modules are in `store/shards`. A shard has a file with each of the extensions: the data, then any index."""
