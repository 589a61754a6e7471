"""Input formats. Each is a module with the functions of `Format`, and a line in `settings/formats.py`."""

import functools
import importlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from json import dumps  # The name `json` is taken here by the folder of that format.
from typing import IO, Any, NamedTuple, Protocol, cast

import pyarrow as pa

from tokenmill.kernels.jit import Int64s
from tokenmill_beam.settings.fields import FormatString, names_in
from tokenmill_beam.settings.files import ReadSettings
from tokenmill_beam.settings.formats import INPUT_FORMATS
from tokenmill_beam.sources.finding.files import InputFile
from tokenmill_beam.sources.finding.names import suffixes
from tokenmill_beam.sources.user_code import UserFunction
from tokenmill_beam.web.extra import require

MAX_RECORD = 256 << 20
BLOCK_BYTES = 4 << 20
SAMPLE_RECORDS = 1000
_USUAL_FIELDS = 16

NO_CLASS = "\0"
"""What stands in place of a class's name, for a record or a word that has none."""
CLASSES_OF = "\0classes of "
"""A prefix among the fields that `peek` gives. Before a name, it stands for the file's class names for that field."""

Columns = dict[str, pa.Array]


class Kind(Enum):
    """What a field holds. Where it may hold either of two things, the first records decide."""

    TEXT = auto()
    LIST = auto()
    """A list of texts."""
    TEXT_OR_LIST = auto()
    LIST_OR_TEXT = auto()
    """A text or a list, but taken for a list where there are no records to look at."""
    JSON = auto()
    """Lists and objects. From JSON they come as written, and from columns as they are."""
    TEXT_OR_JSON = auto()
    LABEL = auto()
    """A name, a number or a boolean, as it is written."""
    LABELS = auto()


class Role(NamedTuple):
    """What a key of the job reads: a field, or a format string of several."""

    field: str | FormatString
    kind: Kind = Kind.TEXT
    is_optional: bool = False
    """Whether a record may lack it."""
    is_implied: bool = False
    """Whether it is read without the job's saying so, and so may be in no record at all."""


@dataclass(frozen=True)
class ReadSpec:
    """What to take from the files of a source."""

    settings: ReadSettings
    texts: dict[str, pa.DataType]
    """The fields that roles read. Most are a string or a list of strings."""
    keep: dict[str, pa.DataType] = field(default_factory=dict)
    """The other fields that are read: the kept ones, and the hidden ones."""
    hidden: frozenset[str] = frozenset()
    """The fields that are read for a step or for the splits, and go into no row."""
    roles: Mapping[str, Role] = field(default_factory=dict)
    """The roles, by the job's key."""
    partitions: tuple[str, ...] = ()
    """The fields that the names of folders give, to the records that lack them."""
    loose: frozenset[str] = frozenset()
    """The fields of `texts` that hold JSON."""
    optional: frozenset[str] = frozenset()
    """The fields of `texts` that a record may lack."""
    shard_size: int = BLOCK_BYTES
    width: int = 0
    """How many columns all sources together keep."""
    map: "tuple[UserFunction, ReadSpec] | None" = None
    """The function of `input.map`, and what to take from the files for it."""

    @property
    def as_stored(self) -> "ReadSpec":
        """The spec for the files' own format."""
        return replace(self.map[1], shard_size=self.shard_size) if self.map else self

    @property
    def kept_columns(self) -> dict[str, pa.DataType]:
        return {name: type_ for name, type_ in self.keep.items() if name not in self.hidden}

    @property
    def fields(self) -> dict[str, pa.DataType]:
        """The fields that are read from the files."""
        return self.keep | self.texts

    @property
    def required(self) -> list[str]:
        """The fields that a file must have. Any other is null where it is missing."""
        return [name for name in self.texts if name not in self.partitions and name not in self.optional]

    @property
    def body(self) -> str:
        """The name of the text, in a format whose records don't name it."""
        return self.settings.text if isinstance(self.settings.text, str) else "text"

    @property
    def block_size(self) -> int:
        return min(self.batch_size, self.shard_size)

    @property
    def batch_size(self) -> int:
        """The bytes of a batch. It is smaller for many fields, as each takes room in every row, even where missing."""
        return BLOCK_BYTES * _USUAL_FIELDS // max(_USUAL_FIELDS, len(self.fields), self.width)

    @property
    def formatted(self) -> list[str]:
        """The fields in format strings."""
        format_strings = [role.field for role in self.roles.values() if not isinstance(role.field, str)]
        return [name for one in format_strings for name in names_in(one)]

    def kind_of(self, name: str) -> Kind | None:
        """The kind of a field that is a role by itself."""
        return next((role.kind for role in self.roles.values() if role.field == name), None)

    def states_text(self, name: str) -> bool:
        """Whether the job itself asks for a field as text, so that a number or a boolean will do as written."""
        if kind := self.kind_of(name):
            return kind == Kind.LABEL
        if name in self.keep:
            return self.keep[name] == pa.string() and bool(self.settings.keep[name])
        return name in self.formatted

    def keep_with(self, name: str, type_name: str) -> str:
        """The job's `keep`, as it is written with a type for one of its fields."""
        entries = []
        for kept, stated in (self.settings.keep | {name: type_name}).items():
            key = kept if kept.isidentifier() else dumps(kept, ensure_ascii=False)
            type_ = "~" if stated is None else stated
            if kept not in self.hidden:
                entries.append(f"{key}: {dumps(type_) if '[' in type_ else type_}")
        return f"keep: {{{', '.join(entries)}}}"


class FileRange(NamedTuple):
    """The records of a file that begin within a range of its bytes."""

    file: InputFile
    start: int
    end: int

    @classmethod
    def whole(cls, file: InputFile) -> "FileRange":
        return cls(file, 0, file.size)


class Block(NamedTuple):
    """Whole records, read but not yet parsed."""

    content: Any
    """An array of bytes that ends in slack, or a RecordBatch."""
    size: int
    """The bytes, once decompressed."""
    first: int
    """The number of its first line or record, counted from 1 at the start of the range."""
    lines: int = 0
    """The number of its line breaks, for a format that is cut between lines."""
    stored: int | None = None
    """The bytes of the file that it stands for, where the reader's position would not tell."""
    unit: str | None = None
    """What its records are called, if not lines or rows."""
    files: Any = None
    """An array with the start, the end and the first line of each file, if it joins whole files."""
    is_html: bool | None = None
    """Whether its texts are HTML, in a format that tells."""
    passed_over: Mapping[str, int] = {}
    """The number of the records among its own that are no data, by their kind."""


class Records(NamedTuple):
    columns: dict[str, pa.Array]
    """Every one of `ReadSpec.fields`, in its type. What a bad record holds is arbitrary."""
    numbers: Int64s
    """The line or number of each record."""
    bad: dict[int, str]
    """The reason for each bad record, by its index."""


class Format(Protocol):
    """A reader of one input format. Reading is sequential and should be cheap. Parsing can run on any core."""

    def read(self, file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> Iterator[Block]:
        """Yield the blocks of a range. `file` is decompressed, and can seek if it is stored plain or is columnar."""

    def parse(self, block: Block, spec: ReadSpec) -> Records: ...

    def peek(self, file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> dict[str, pa.DataType | list[Any]]:
        """The fields at the start of a file by their dotted names, each with its type or else its first values."""


class BrokenFile(Exception):
    """The error for a file that can't be read on, whatever `on_bad_record` says. The caller adds its name."""


@functools.cache
def format_named(name: str) -> Format:
    require("input.format", INPUT_FORMATS[name].packages)
    return cast(Format, importlib.import_module(f"{__name__}.{INPUT_FORMATS[name].module}"))


def can_cut(file: InputFile, settings: ReadSettings) -> bool:
    """Whether a file can be read from any offset. A text file needs records of one line each, in UTF-8."""
    if file.is_compressed or not INPUT_FORMATS[file.format].is_splittable:
        return can_cut_between_members(file)
    has_line_records = file.format != "text" or settings.text_unit == "line"
    return INPUT_FORMATS[file.format].is_columnar or (has_line_records and settings.encoding == "utf-8")


def can_cut_between_members(file: InputFile) -> bool:
    """Whether a file is plain gzip, by its name, and of a format that is read from any member on."""
    is_gzip = file.url.lower().endswith(".gz") and not (file.is_member or suffixes(file.url).is_archive)
    return is_gzip and INPUT_FORMATS[file.format].is_cut_between_members


def holds_any(name: str, fields: Iterable[str]) -> bool:
    """Whether a name is that of one of these dotted fields, or of an object around one."""
    return any(f"{one}.".startswith(f"{name}.") for one in fields)
