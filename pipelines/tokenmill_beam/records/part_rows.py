"""What making a part's rows takes, whether they hold ids or text: splits, counters and origins."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tokenmill.kernels.arrays import arrow, table_of, view
from tokenmill.kernels.jit import Int64s
from tokenmill.layouts.rows import Segments
from tokenmill_beam.records.batch import INDEX, SOURCE, Batch
from tokenmill_beam.records.origins import PartOrigins
from tokenmill_beam.records.splits import by_split
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.sources.formats import Columns
from tokenmill_beam.store.counters import Counters

_SOURCE_COLUMN = "source"

Made = tuple[Batch, Segments]
"""Some rows, and where the documents lie in them."""


class PartRows(ABC):
    """The maker of one part's rows. Its last batch has none, but all the counters and origins."""

    def __init__(self) -> None:
        self._counters = Counters()
        self._indices = itertools.count()
        self._origins = PartOrigins()

    def add(self, batch: Batch) -> Iterator[Batch]:
        self._counters.add(batch.counters)
        if batch.origins is not None:
            self._origins.number(batch.origins)
        numbers = self._origins.number(batch.places)
        blank = Batch(batch.part, 0, False, table_of({}), Counters(), batch.shape)
        for split, own in by_split(batch.without([INDEX]).with_column(INDEX, arrow(numbers))):
            with own.naming_records():
                yield from map(self._noted, self._rows(own, replace(blank, split=split)))
        if batch.is_last:
            yield from map(self._noted, self._held_back(blank))
            origins = self._origins.table()
            yield replace(blank, index=next(self._indices), is_last=True, counters=self._counters, origins=origins)

    @abstractmethod
    def _rows(self, batch: Batch, blank: Batch) -> Iterable[Made]:
        """The rows of some numbered documents, in copies of an empty batch of their split."""

    def _held_back(self, blank: Batch) -> Iterable[Made]:
        return ()

    def _noted(self, made: Made) -> Batch:
        rows, segments = made
        self._origins.add(rows.split, len(rows), segments)
        return replace(rows, index=next(self._indices))


def kept_columns(batch: Batch) -> Columns:
    """The columns of `input.keep`, and the name of each document's source."""
    kept = dict(zip(batch.kept.column_names, batch.kept.columns, strict=True))
    has_sources = SOURCE in batch.table.column_names
    return kept | ({_SOURCE_COLUMN: batch.table[SOURCE].cast(pa.string())} if has_sources else {})


def refuse_taken_names(kept: Sequence[str], ours: Iterable[str], has_sources: bool) -> None:
    if has_sources and _SOURCE_COLUMN in kept:
        raise JobError("input.keep", "'source' can't be kept, as that column has the name of each row's source")
    if taken := [name for name in ours if name in kept]:
        raise JobError("input.keep", f"{taken[0]!r} is the name of a column that the layout writes")


def count_by_source(batch: Batch, tokens: Int64s, counters: Counters) -> None:
    """Count each document's tokens for its source, whose name is empty in a job with one input."""
    if SOURCE not in batch.table.column_names:
        counters.source_tokens[""] += int(tokens.sum())
        return
    sources = batch.table[SOURCE].combine_chunks()
    sums = np.bincount(view(sources.indices, np.int32), tokens)
    counters.source_tokens.update(dict(zip(sources.dictionary.to_pylist(), map(int, sums), strict=False)))
