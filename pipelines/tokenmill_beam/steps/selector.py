"""Applying a decision about a whole corpus, which says how many copies each record gets."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill import storage
from tokenmill.kernels.arrays import arrow, view
from tokenmill_beam.records.batch import COPIES, FOR_CLEANING, INDEX, OURS, Batch, content_of
from tokenmill_beam.stages.numbering import Numbering, changed_input
from tokenmill_beam.store.counters import Counters, Excerpt
from tokenmill_beam.store.output import Folder
from tokenmill_beam.store.tables import table_from

Copies = np.uint16
_MOST_CHARS_SHOWN = 20_000


@dataclass(frozen=True)
class Selection:
    numbering: Numbering
    folder: Folder
    name: str
    """Of the file that holds one of `Copies` for each record."""
    repeats: bool = False
    """Whether that may be more than 1. The shuffle then makes the copies."""
    rewritten: Mapping[int, str] = field(default_factory=dict)
    """By a part's place: the file of the records that are to be given in place of its own."""
    shown: tuple[int, ...] = ()
    """The records whose text is wanted for the report."""
    drops_kept: bool = False
    """Whether kept columns were only for the user's steps."""


def after_cleaning(table: pa.Table, drops_kept: bool) -> pa.Table:
    names = (name for name in table.column_names if name.startswith(OURS) or not drops_kept)
    return table.select([name for name in names if name not in (*FOR_CLEANING, INDEX)])


class PartSelector:
    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._done = 0

    def add(self, batch: Batch) -> list[Batch]:
        place = self._selection.numbering.place_of(batch)
        if batch.index == 0:
            self._load(place)
        start = self._done
        self._done += len(batch)
        if self._done > len(self._copies):
            raise changed_input(batch)
        table, indices = self._records(batch.table, start)
        counters = batch.counters.plus(Counters(excerpts=self._excerpts(table, self._first + indices)))
        table = after_cleaning(table, self._selection.drops_kept)
        copies = self._copies[indices]
        if self._selection.repeats:
            table = table.append_column(COPIES, arrow(copies))
        if not copies.all():
            table = table.take(arrow(np.flatnonzero(copies)))
        return [replace(batch, table=table, counters=counters)]

    def _load(self, place: int) -> None:
        selection = self._selection
        records = selection.numbering.records_at(place)
        size = np.dtype(Copies).itemsize
        url = f"{selection.folder.url}/{selection.name}"
        self._first = records.start
        self._copies = np.frombuffer(storage.read_range(url, size * records.start, size * records.stop), Copies)
        name = selection.rewritten.get(place)
        self._rewritten = table_from(selection.folder.fetch(name)) if name else None

    def _records(self, read: pa.Table, start: int) -> tuple[pa.Table, NDArray[np.int64]]:
        """A batch's records, and the place of each in its part."""
        if self._rewritten is None:
            return read, np.arange(start, self._done)
        indices = view(self._rewritten[INDEX], np.int64)
        rows = slice(*np.searchsorted(indices, (start, self._done)).tolist())
        return self._rewritten[rows].select(read.column_names).combine_chunks(), indices[rows]

    def _excerpts(self, table: pa.Table, numbers: NDArray[np.int64]) -> list[Excerpt]:
        rows = np.flatnonzero(np.isin(numbers, self._selection.shown)).tolist()
        texts = (content_of(table[row : row + 1])[0].as_py() for row in rows)
        return [Excerpt(int(numbers[row]), text[:_MOST_CHARS_SHOWN]) for row, text in zip(rows, texts, strict=True)]
