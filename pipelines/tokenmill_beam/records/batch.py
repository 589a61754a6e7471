"""The element that flows through every stage and transform."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.errors import DataError, RecordError, SettingError
from tokenmill.kernels.arrays import arrow, one_array, view
from tokenmill.kernels.jit import Int64s
from tokenmill_beam.records.kept_copies import with_copies_rewritten
from tokenmill_beam.settings.fields import OURS
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.shapes.shape import IDS, OF_SHAPE, Shape, columns_of, flat, list_lengths
from tokenmill_beam.sources.formats import Columns, values
from tokenmill_beam.sources.origins import Origin
from tokenmill_beam.sources.tasks import PartId
from tokenmill_beam.store.counters import Counters

# The columns that every shape's documents may have. Any column whose name is not OURS is a kept one.
ORIGIN = f"{OURS}origin"
NUMBER = f"{OURS}number"
ID = f"{OURS}id"
"""The value of the field that `input.id` names."""
CONTENT = f"{OURS}content"
"""A hash of the content that cleaning has left."""
SOURCE = f"{OURS}source"
SPLIT = f"{OURS}split"
INDEX = f"{OURS}index"
"""A record's place, for a step that has to know it again after another has had the table."""
FIELD = f"{OURS}field:"
"""The prefix for the name of a field that a step goes by, whose values are as they were read."""
IS_HTML = f"{OURS}is_html"
"""For a job that extracts: whether a record's format says that its text is HTML, or that it is not."""
TEXT_SIZE = f"{OURS}text_size"
"""For documents that are stored as ids: the size that their text had."""
SPLIT_KEY = f"{OURS}split_key"
"""The value of the field that `output.split_by` names."""


class FieldTypeError(SettingError):
    """Values that a field can't hold. That is a fault of the job, and none of the records."""


@dataclass(frozen=True)
class Batch:
    """A few megabytes of documents or rows, as an Arrow table.

    The batches of a part come in order, and the last one says so. Any of them may be empty.
    """

    part: PartId
    index: int
    is_last: bool
    table: pa.Table
    counters: Counters
    shape: Shape
    split: str = TRAIN
    """The split that all rows belong to, or the given split of documents."""
    ambiguous_padding: tuple[int, ...] = ()
    """For packed rows: those whose last segment only looks like padding."""
    keeps_all: bool = False
    """For documents of a split that is rewritten, but loses no record: `filter` then does nothing."""
    may_reject: bool = False
    """For documents in a step: whether one that it fails on is skipped, and doesn't stop the job."""
    origins: pa.Table | None = None
    """For documents: those of the records that gave none. For a part's last batch of rows: all of the part's."""

    def __len__(self) -> int:
        return len(self.table)

    @property
    def columns(self) -> Columns:
        """The shape's own columns."""
        return columns_of(self.table)

    @property
    def texts(self) -> pa.Array:
        """The main text of each document."""
        return self.shape.main_texts(self.columns)

    @property
    def contents(self) -> pa.Array:
        """All the texts of each document, with line breaks between them."""
        return self.shape.contents(self.columns)

    @property
    def field_types(self) -> dict[str, pa.DataType]:
        """The types of the fields that steps go by, and of those that they have written."""
        return {one.name.removeprefix(FIELD): one.type for one in self.table.schema if one.name.startswith(FIELD)}

    @property
    def places(self) -> pa.Table:
        """The columns that say where each record came from, and which it is."""
        names = (SOURCE, ORIGIN, NUMBER, ID, CONTENT)
        return self.table.select([name for name in names if name in self.table.column_names])

    @property
    def kept(self) -> pa.Table:
        """The columns of `input.keep`."""
        return self.table.select([name for name in self.table.column_names if not name.startswith(OURS)])

    def filter(self, keep: Iterable[Any] | pa.Array) -> "Batch":
        """The documents for which `keep` is true. The others are counted as dropped."""
        if self.keeps_all:
            return self
        mask = keep if isinstance(keep, pa.Array | pa.ChunkedArray) else pa.array(np.fromiter(keep, bool))
        left = replace(self, table=self.table.filter(mask))
        ids_before, ids_after = (int(batch.id_counts(self.shape.input_ids).sum()) for batch in (self, left))
        left_out = Counters(dropped=len(self) - len(left), filtered_ids=ids_before - ids_after)
        return replace(left, counters=self.counters.plus(left_out))

    def with_texts(self, texts: Iterable[str] | pa.Array) -> "Batch":
        """The same documents with other text."""
        if not self.shape.has_plain_text:
            advice = "are rewritten with map_texts" if self.shape.can_be_rewritten else "can only be filtered"
            raise SettingError(f"the records of input.{self.shape.chosen_by[0]} {advice}")
        column = texts if isinstance(texts, pa.Array | pa.ChunkedArray) else pa.array(texts, pa.string())
        return self._rewritten({self.shape.texts[0]: column.cast(pa.large_string())})

    def map_texts(self, function: Callable[[str], str]) -> "Batch":
        """The same documents with every one of their texts rewritten."""
        return replace(self, may_reject=False).rewrite(function)[0]

    def rewrite(self, function: Callable[[str], str]) -> tuple["Batch", dict[int, str]]:
        """The same, with the records that this has made bad. Unless it `may_reject` them, they are an error."""
        if not self.shape.can_be_rewritten:
            raise SettingError(f"the records of input.{self.shape.chosen_by[0]} can only be filtered")
        bad: dict[int, str] = {}
        texts = self.shape.rewritten(self.columns, function, bad)
        bad = {place: f"once it is rewritten, {reason}" for place, reason in bad.items()}
        if bad and not self.may_reject:
            raise DataError(
                f"{self.place_of(min(bad))}: {bad[min(bad)]}. With input.on_bad_record: skip, it is skipped"
            )
        with self.naming_records():
            return self._rewritten(texts, function), bad

    def with_field(self, name: str, values: Iterable[Any] | pa.Array) -> "Batch":
        """The same documents with a value each in a field, for later steps, `input.keep` and a template."""
        column = one_array(values) if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(list(values))
        if len(column) != len(self):
            raise ValueError(f"the field {name!r} got {len(column)} values for {len(self)} records")
        table = self.table
        if FIELD + name not in table.column_names:
            table = table.append_column(FIELD + name, column)
        for place, field in enumerate(table.schema):
            if field.name in (name, FIELD + name):
                try:
                    table = table.set_column(place, field, column.cast(field.type))
                except pa.ArrowException:
                    advice = "Write another field, or state this one's type in input.keep"
                    raise FieldTypeError(
                        f"a step writes {column.type} into {name!r}, which is {field.type}. {advice}"
                    ) from None
        return replace(self, table=table)

    def with_wanted_field(self, name: str, values: pa.Array) -> "Batch":
        """The same, but the values are left out if nothing goes by the field or keeps it."""
        return self.with_field(name, values).without([] if name in self.field_types else [FIELD + name])

    def field(self, name: str) -> pa.Array:
        """A field that a step goes by."""
        return one_array(self.table[FIELD + name])

    def take(self, places: Int64s) -> "Batch":
        """Some of the documents, in order. Whoever calls this accounts for the others."""
        return self if len(places) == len(self) else replace(self, table=self.table.take(arrow(places)))

    def with_column(self, name: str, column: pa.Array) -> "Batch":
        return replace(self, table=self.table.append_column(name, column))

    def without(self, names: Iterable[str]) -> "Batch":
        """The same documents without those of some columns that they have."""
        unwanted = set(names)
        return replace(self, table=self.table.select([one for one in self.table.column_names if one not in unwanted]))

    def after_cleaning(self, writes_kept: bool, in_template: Collection[str] = ()) -> "Batch":
        """The documents without what only cleaning and the splits go by, which kept columns may be too."""
        fields = (FIELD + name for name in self.field_types if name not in in_template)
        compared = (OF_SHAPE + name for name in self.shape.compared)
        return self.without(
            [INDEX, SPLIT_KEY, IS_HTML, *fields, *compared, *([] if writes_kept else self.kept.column_names)]
        )

    def numbered(self, first: int = 0) -> "Batch":
        return self.with_column(INDEX, arrow(np.arange(first, first + len(self))))

    @property
    def indices(self) -> Int64s:
        """The numbers that `numbered` gave the documents."""
        return view(self.table[INDEX], np.int64)

    def text_sizes(self) -> Int64s:
        """The bytes of each record's texts, and one more."""
        if TEXT_SIZE in self.table.column_names:
            return view(self.table[TEXT_SIZE], np.int64)
        sizes = np.ones(len(self), np.int64)
        for column in map(self.columns.__getitem__, self.shape.texts):
            own = view(pc.binary_length(flat(column)), np.int64)
            if values.is_list(column.type):
                own = np.bincount(view(pc.list_parent_indices(column), np.int64), own, len(self)).astype(np.int64)
            sizes += own
        return sizes

    def id_counts(self, names: Iterable[str] = IDS) -> Int64s:
        """How many ids each document has in some columns, once it is encoded."""
        columns = self.columns
        return sum((list_lengths(columns[name]) for name in names if name in columns), np.zeros(len(self), np.int64))

    @contextlib.contextmanager
    def naming_records(self) -> Iterator[None]:
        """Turn an error about the n-th document into one about its file and line."""
        try:
            yield
        except RecordError as error:
            raise DataError(f"{self.place_of(error.index)}: {error.reason}") from None

    def place_of(self, index: int) -> str:
        """A document's file and line, for a message."""
        return Origin.parse(self.table[ORIGIN][index].as_py()).place(self.table[NUMBER][index].as_py())

    def _rewritten(self, texts: Columns, function: Callable[[str], str] | None = None) -> "Batch":
        table = self.table
        for name, column in texts.items():
            table = table.set_column(table.column_names.index(OF_SHAPE + name), OF_SHAPE + name, column)
        return replace(self, table=with_copies_rewritten(self.table, table, function))
