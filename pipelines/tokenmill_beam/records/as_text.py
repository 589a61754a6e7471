"""From batches of documents to rows of text, for `layout: records`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from tokenmill.kernels.jit import Int64s
from tokenmill.layouts.rows import Segments
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.records.part_rows import Made, PartRows, count_by_source, kept_columns
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.shapes.shape import Shape


@dataclass(frozen=True)
class RecordFormat:
    shape: Shape
    count_tokens: Callable[[Batch], Int64s] | None
    """Under a budget: gives the tokens that each of some documents counts for."""
    names_classes: bool
    """Whether classes are written as their names, for a format that has no other place for those."""

    def start(self) -> "PartRecords":
        return PartRecords(self)


class PartRecords(PartRows):
    def __init__(self, format_: RecordFormat) -> None:
        super().__init__()
        self._format = format_

    def _rows(self, batch: Batch, blank: Batch) -> Iterator[Made]:
        shape = self._format.shape
        table = shape.as_records(batch.columns)
        for name, column in kept_columns(batch).items():
            table = table.append_column(name, column)
        if shape.labels and shape.label_key:
            numbered = shape.labels.in_rows(table, blank.split, self._counters, shape.label_key)
            table = table if self._format.names_classes and shape.labels.classes else numbered
        self._count(batch, blank.split)
        zeros = np.zeros(len(batch), np.int64)
        yield replace(blank, table=table), Segments(np.arange(len(batch)), zeros, zeros, batch.indices, zeros)

    def _count(self, batch: Batch, split: str) -> None:
        self._counters.written += len(batch)
        if split != TRAIN:
            self._counters.held_out[split] += len(batch)
        elif self._format.count_tokens:
            count_by_source(batch, self._format.count_tokens(batch), self._counters)
