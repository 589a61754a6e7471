"""The file formats that a job can name. A new one is a module, and a line here."""

from typing import NamedTuple


class FileFormat(NamedTuple):
    module: str
    extensions: tuple[str, ...]
    is_splittable: bool = False
    """Whether its reader can begin at any offset. See `can_cut` for what the file and the job must allow."""
    is_columnar: bool = False
    """Whether it has rows, numbered from the start of the file, and not lines, numbered from that of a range."""
    holds_gil: bool = False
    """Whether parsing is slow Python, for which a local run needs processes."""
    is_cut_between_members: bool = False
    """Whether each of its records may be a gzip member, at which its reader can begin."""
    has_html: bool = False
    packages: tuple[str, ...] = ()
    """What its reader needs of the extra `web`."""


class ShardKind(NamedTuple):
    module: str
    extensions: tuple[str, ...]
    companions: tuple[str, ...] = ()
    """The names of the other files that its readers need, with a star for a split."""
    is_stream_of_ids: bool = False
    """Whether it holds documents end to end, and no other column."""
    is_for_text: bool = False
    """Whether it takes only records."""


_FOR_WARC = ("fastwarc", "resiliparse")

INPUT_FORMATS = {
    "jsonl": FileFormat("json.lines", ("jsonl", "ndjson"), is_splittable=True),
    "json": FileFormat("json.array", ("json",)),
    "parquet": FileFormat("columns.parquet", ("parquet", "pq"), is_splittable=True, is_columnar=True),
    "arrow": FileFormat("columns.arrow", ("arrow", "feather"), is_columnar=True),
    "csv": FileFormat("csv.rows", ("csv",)),
    "tsv": FileFormat("csv.rows", ("tsv",)),
    "text": FileFormat("text", ("txt", "text"), is_splittable=True),
    "pgn": FileFormat("pgn", ("pgn",), holds_gil=True),
    "conll": FileFormat("conll", ("conll",), holds_gil=True),
    "warc": FileFormat("warc", ("warc",), is_cut_between_members=True, has_html=True, packages=_FOR_WARC),
    "wet": FileFormat("warc", ("wet",), is_cut_between_members=True, packages=_FOR_WARC),
    "html": FileFormat("html", ("html", "htm", "xhtml"), has_html=True, packages=("resiliparse",)),
}
"""The input formats, whose modules are in `sources/formats`. A file has one of the extensions."""

SHARD_FORMATS = {
    "parquet": ShardKind("parquet", ("parquet",)),
    "arrow": ShardKind("arrow", ("arrow",), companions=("dataset_dict.json", "*/state.json", "*/dataset_info.json")),
    "megatron": ShardKind("megatron", ("bin", "idx"), is_stream_of_ids=True),
    "jsonl": ShardKind("jsonl", ("jsonl",), is_for_text=True),
}
"""The shard formats, with modules in `store/shards`. A shard has a file for each extension: data, then any index."""
