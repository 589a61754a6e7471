"""Input formats. Each is a module with the functions of `Format`, and a line in `job/formats.py`."""

import importlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple, Protocol, cast

import pyarrow as pa

from tokenmill.kernels.jit import Int64s
from tokenmill_beam.job.conditions import Condition
from tokenmill_beam.job.input import InputSettings
from tokenmill_beam.settings.fields import FormatString, names_in
from tokenmill_beam.settings.formats import INPUT_FORMATS
from tokenmill_beam.sources.finding.files import InputFile
from tokenmill_beam.store.counters import Counters

MAX_RECORD = 256 << 20
BLOCK_BYTES = 4 << 20
SAMPLE_RECORDS = 1000
_USUAL_FIELDS = 16

NO_CLASS = "\0"
"""In place of a class's name, for a record or a word that has none."""
CLASSES_OF = "\0classes of "
"""Among the fields that `peek` gives, this before a name stands for the class names that the file has for it."""

Columns = dict[str, pa.Array]


class Composing(Protocol):
    """Turns the fields that a shape reads into the text to encode. It is pickled into the graph."""

    @property
    def types(self) -> dict[str, pa.DataType]:
        """Those of the columns that it gives."""

    def compose(self, columns: Columns, bad: dict[int, str], counters: Counters, offload: Any) -> Columns:
        """It may add to the bad records, and what it gives for those is arbitrary."""


@dataclass(frozen=True)
class ReadSpec:
    """What to take from the files."""

    settings: InputSettings
    texts: dict[str, pa.DataType]
    """The fields that are encoded. Most are a string or a list of strings."""
    keep: dict[str, pa.DataType] = field(default_factory=dict)
    roles: dict[str, str | FormatString] = field(default_factory=dict)
    """For each of our own columns, what it is made of."""
    partitions: tuple[str, ...] = ()
    """The fields that the names of folders give, to the records that lack them."""
    unseen: tuple[str, ...] = ()
    """Kept fields that the first records lack."""
    loose: frozenset[str] = frozenset()
    """Those of `texts` that may be lists and objects. From JSON they come as written, and from columns as they are."""
    optional: frozenset[str] = frozenset()
    """Those of `texts` that a record may lack."""
    has_float_labels: bool = False
    has_text_labels: bool = False
    """Whether a format that has numbers too stores them as text."""
    stored_classes: tuple[str, ...] | None = None
    """The names that the files have for the labels or tags."""
    composing: Composing | None = None
    shard_size: int = BLOCK_BYTES
    shares: dict[str, float] = field(default_factory=dict)
    """The held-out splits."""
    split_by: str | None = None
    hashes_rows: bool = False
    """Whether the output that is added to picks splits as format version 2 did."""
    is_cleaned: bool = False
    """Whether documents need the columns of FOR_CLEANING."""
    writes_kept: bool = True
    """False where kept columns are only for the user's steps."""
    skips_all_bad: bool = False
    """For records that are in the output already, whatever an earlier release made of them."""
    unread: tuple[str, ...] = ()
    """For conversations: the other fields of the first records."""
    where: dict[str, Condition] = field(default_factory=dict)
    passed_on: dict[str, pa.DataType] | None = None
    """The kept columns of documents, if they are not `keep`: without the fields of `where`, or with other sources'."""
    source: str = ""
    """Its name, in a job that has sources."""

    @property
    def kept_columns(self) -> dict[str, pa.DataType]:
        return self.keep if self.passed_on is None else self.passed_on

    @property
    def fields(self) -> dict[str, pa.DataType]:
        """Those that are read from the files."""
        return self.keep | self.texts

    @property
    def required(self) -> list[str]:
        """Those that a file must have. Any other is null where it is missing."""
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
        """Every field takes room in every row, even where it is missing, so the batches of many fields are smaller."""
        return BLOCK_BYTES * _USUAL_FIELDS // max(_USUAL_FIELDS, len(self.fields), len(self.kept_columns))

    @property
    def may_reject(self) -> bool:
        return self.settings.on_bad_record == "skip" or self.skips_all_bad

    def states_text(self, name: str) -> bool:
        """Whether the job itself asks for a field as text, so that a number or a boolean will do as written."""
        if name in self.roles.values():
            return name == self.settings.label
        if name in self.keep:
            return self.keep[name] == pa.string() and bool(self.settings.keep[name])
        return any(name in names_in(role) for role in self.roles.values())


class FileRange(NamedTuple):
    """The records of a file that begin within a range of its bytes."""

    file: InputFile
    start: int
    end: int


class Block(NamedTuple):
    """Whole records, read but not yet parsed."""

    content: Any
    """An array of bytes that ends in slack, or a RecordBatch."""
    size: int
    """Bytes, once decompressed."""
    first: int
    """The number of its first line or record, counted from 1 at the start of the range."""
    lines: int = 0
    """For a format that is cut between lines: how many line breaks it holds."""
    stored: int | None = None
    """The bytes of the file that it stands for, where the reader's position would not tell."""
    unit: str | None = None
    """In place of the format's UNIT."""
    files: Any = None
    """If it joins whole files: an array with the start, the end and the first line of each."""


class Records(NamedTuple):
    columns: dict[str, pa.Array]
    """Every one of `ReadSpec.fields`, in its type. What a bad record holds is arbitrary."""
    numbers: Int64s
    """The line or number of each record."""
    bad: dict[int, str]
    """The reason for each bad record, by its index."""


class Format(Protocol):
    """Reading is sequential and should be cheap. Parsing can run on any core."""

    UNIT: str
    """What `Records.numbers` count, for messages."""

    HOLDS_GIL: bool
    """Whether parsing is slow Python, for which a local run needs processes."""

    def can_cut(self, settings: InputSettings) -> bool:
        """Whether a file that is not packed can be read from any offset."""

    def read(self, file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> Iterator[Block]:
        """`file` is decompressed. It can seek unless it was packed, or in any case if the unit is the row."""

    def parse(self, block: Block, spec: ReadSpec) -> Records: ...

    def peek(self, file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> dict[str, pa.DataType | list[Any]]:
        """The fields at the start of a file by their dotted names, each with its type or else its first values."""


class BrokenFile(Exception):
    """A file can't be read on, whatever `on_bad_record` says. The caller adds its name."""


def format_named(name: str) -> Format:
    return cast(Format, importlib.import_module(f"{__name__}.{INPUT_FORMATS[name].module}"))


def can_cut(file: InputFile, settings: InputSettings) -> bool:
    return not file.is_compressed and format_named(file.format).can_cut(settings)
