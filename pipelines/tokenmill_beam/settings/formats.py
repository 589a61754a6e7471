"""The file formats that a job can name. A new one is a module, and a line here."""

from itertools import chain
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
    """A shard format, with what a job's options make of it."""

    name: str
    """That of its module in `store/shards` too."""
    extensions: tuple[str, ...]
    """A shard has a file for each: its data, then any index, and then any others."""
    companions: tuple[str, ...] = ()
    """The names of the other files that its readers need, with a star for a split."""
    holds_only_ids: bool = False
    """Whether it has no columns, and its readers tell documents apart by their special tokens."""
    takes_packed: bool = True
    takes_kept: bool = True
    """Whether a row may have a document's own columns."""
    is_for_text: bool = False
    """Whether it takes only records."""
    dtypes: tuple[str, ...] = ("int32",)
    """The types that ids may have, the narrowest first."""
    has_header: bool = False
    most_files: int = 9000
    """In one folder, by default. The Hub takes under 10,000."""
    most_shards: int | None = None
    """In the splits that a trainer opens together, by default."""
    most_bytes: int = 48 * 10**9
    """Of a shard that is joined from several parts."""

    @property
    def has_mask(self) -> bool:
        return MASK in self.extensions


MASK = "mask"
SUFFIXES = {
    "bin": ("bin", "bin.index"),
    "npy": ("npy", "csv.gz"),
    "ds": ("ds", "ds.index", "ds.metadata"),
}
"""The extensions of bare ids, by the suffix that a job names."""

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

_IDS = ShardKind("", (), holds_only_ids=True, takes_packed=False, takes_kept=False, dtypes=("uint16", "int32"))
_STREAMED = _IDS._replace(companions=("*/index.json",), most_bytes=1 << 29)  # A writer holds the whole shard.
_KINDS = (
    ShardKind("parquet", ("parquet",)),
    ShardKind("arrow", ("arrow",), companions=("dataset_dict.json", "*/state.json", "*/dataset_info.json")),
    # Megatron holds six descriptors for each shard, and a process may usually have 1,024.
    _IDS._replace(
        name="megatron", extensions=("bin", "idx"), companions=("data-args.txt", "data-args.json"), most_shards=96
    ),
    _IDS._replace(name="tokens", extensions=SUFFIXES["bin"], dtypes=("uint16", "uint32")),
    _STREAMED._replace(name="mds", extensions=("mds",), takes_packed=True),
    _STREAMED._replace(name="litdata", extensions=("bin",)),
    ShardKind("jsonl", ("jsonl",), is_for_text=True),
)
SHARD_FORMATS = {kind.name: kind for kind in _KINDS}
SHARD_EXTENSIONS = tuple(dict.fromkeys(chain(*(kind.extensions for kind in _KINDS), *SUFFIXES.values(), [MASK])))
