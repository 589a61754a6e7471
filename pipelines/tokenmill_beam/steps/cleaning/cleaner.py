"""The pass over a corpus that judges each record, and keeps what the search for copies needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tokenmill.kernels.arrays import arrow, view
from tokenmill_beam.cleaning.duplicates.signatures import MinHashSettings, Signatures
from tokenmill_beam.records.batch import INDEX, NUMBER, ORIGIN, Batch
from tokenmill_beam.records.splits import with_splits_anew
from tokenmill_beam.sources.reading.documents import Offload
from tokenmill_beam.sources.tasks import PartId, TaskTable
from tokenmill_beam.steps.cleaning.filters import Filters, Judged
from tokenmill_beam.store.checkpoints import Checkpoint, CheckpointStore
from tokenmill_beam.store.counters import Counters
from tokenmill_beam.store.tables import table_bytes

REASON = "reason"
EVALUATION_TEXT = "evaluation_text"


def verdicts_name(part: PartId) -> str:
    """A row for each good record: its place, and what the filters made of it."""
    return f"{part.name}.verdicts"


def prints_name(part: PartId) -> str:
    """The fingerprint of each good record, end to end."""
    return f"{part.name}.prints"


def rewritten_name(part: PartId) -> str:
    """The records that passed, if a user's step changed any. So a step sees each record once."""
    return f"{part.name}.rewritten"


@dataclass(frozen=True)
class Cleaning:
    filters: Sequence[Filters]
    """By source."""
    likeness: MinHashSettings | None
    """None if copies stay."""
    tasks: TaskTable
    shares: Mapping[str, float]


class PartCleaner:
    def __init__(self, cleaning: Cleaning, checkpoints: CheckpointStore, offload: Offload) -> None:
        self._cleaning = cleaning
        self._checkpoints = checkpoints
        self._offload = offload
        self._counters = Counters()
        self._verdicts: list[pa.Table] = []
        self._prints: list[Signatures] = []
        self._passed: list[pa.Table] = []
        self._is_rewritten = False

    def add(self, batch: Batch) -> list[Checkpoint]:
        judged = self._judge(batch)
        columns = [batch.table[ORIGIN], batch.table[NUMBER], arrow(judged.reasons), arrow(judged.evaluation_texts)]
        self._verdicts.append(pa.Table.from_arrays(columns, [ORIGIN, NUMBER, REASON, EVALUATION_TEXT]))
        if likeness := self._cleaning.likeness:
            prints = np.zeros((len(batch), likeness.cells), np.uint16)
            prints[view(judged.passed[INDEX], np.int64)] = likeness.prints(judged.passed)
            self._prints.append(prints)
        self._counters.add(batch.counters)
        self._counters.good_records += len(batch)
        return [self._write(batch.part)] if batch.is_last else []

    def _judge(self, batch: Batch) -> Judged:
        tasks = self._cleaning.tasks
        is_train = tasks.is_train(batch.part.task)
        filters = self._cleaning.filters[tasks.source(batch.part.task)]
        judged = filters.judge(batch, is_train, self._offload)
        if filters.steps:
            self._hold(judged, is_train)
        return judged

    def _hold(self, judged: Judged, is_train: bool) -> None:
        """Texts that a step has made equal must be held out together."""
        table = judged.passed
        if is_train and judged.is_rewritten:
            table = with_splits_anew(table, self._cleaning.shares)
        in_part = view(table[INDEX], np.int64) + self._counters.good_records
        self._passed.append(table.drop_columns(INDEX).append_column(INDEX, arrow(in_part)))
        self._is_rewritten = self._is_rewritten or judged.is_rewritten

    def _write(self, part: PartId) -> Checkpoint:
        files = {verdicts_name(part): table_bytes(pa.concat_tables(self._verdicts), compression="lz4")}
        if self._prints:
            files[prints_name(part)] = np.concatenate(self._prints).reshape(-1).view(np.uint8).data
        if self._is_rewritten:
            files[rewritten_name(part)] = table_bytes(pa.concat_tables(self._passed), compression="lz4")
        return self._checkpoints.write_with(part, self._counters, files)
