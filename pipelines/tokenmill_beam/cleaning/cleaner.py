"""Applying a source's steps to its records, and the pass that does so for a whole corpus."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.kernels.arrays import arrow
from tokenmill_beam.cleaning.step import KEPT, CorpusStep, Match, Measured, Step
from tokenmill_beam.records.batch import NUMBER, ORIGIN, Batch
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.shapes.shape import Shape
from tokenmill_beam.sources.reading.parts import Part
from tokenmill_beam.sources.tasks import PartId
from tokenmill_beam.stages.documents import Derived
from tokenmill_beam.stages.passes import NumberingStage, saved_batches, saved_name
from tokenmill_beam.stages.stage import Report
from tokenmill_beam.store.checkpoints import Checkpoint
from tokenmill_beam.store.counters import Counters
from tokenmill_beam.store.tables import batches_bytes, table_from

REASON = "reason"


class Cleaned(NamedTuple):
    left: Batch
    """The records that stay, as the steps have made them."""
    reasons: NDArray[np.int16]
    """For each record that came in: the place of its reason among `Cleaner.reasons`, or KEPT."""
    matches: dict[int, Match]
    """By the records' numbers."""
    is_rewritten: bool


@dataclass(frozen=True)
class Cleaner:
    """The steps of one source: its own, and then the job's."""

    steps: Sequence[Step]
    reasons: Sequence[str]

    def clean(self, batch: Batch, is_train: bool, first: int = 0) -> Cleaned:
        """Number the records from `first`, and apply the steps. Other given splits than `train` lose no record."""
        left = replace(batch, counters=Counters(), keeps_all=not is_train).numbered(first)
        reasons = np.full(len(batch), KEPT, np.int16)
        matches: dict[int, Match] = {}
        is_rewritten = False
        for step in (step for step in self.steps if is_train or step.rewrites):
            verdicts = step.apply(left)
            numbers = left.indices
            for place, reason in enumerate(step.reasons):
                reasons[numbers[verdicts.reasons == place] - first] = self.reasons.index(reason)
            matches |= {int(numbers[place]): match for place, match in verdicts.matches.items()}
            left = left.take(np.flatnonzero(verdicts.reasons == KEPT))
            if verdicts.rewritten is not None and not verdicts.rewritten.table.equals(left.table):
                left = verdicts.rewritten
                is_rewritten = True
        return Cleaned(replace(left, counters=batch.counters, keeps_all=False), reasons, matches, is_rewritten)


@dataclass(frozen=True)
class CleanStage(NumberingStage):
    """Judges each record, and has it measured by the steps that need the whole corpus."""

    cleaners: Sequence[Cleaner]
    """By source."""
    corpus_steps: Sequence[CorpusStep]

    name = "cleaned"
    title = "Cleaning"

    @property
    def measured(self) -> list[Measured]:
        """For each of `corpus_steps`."""
        return [Measured(self, place) for place in range(len(self.corpus_steps))]

    def work(self, part: Part, report: Report) -> Checkpoint:
        """If a step changed any record, all that stay are saved. So a step sees each record once."""
        cleaner = self.cleaners[part.source]
        counters = Counters()
        verdicts, left = [], []
        measures: list[list[NDArray[Any]]] = [[] for _ in self.corpus_steps]
        matches: dict[int, Match] = {}
        is_rewritten = False
        for batch in self.batches(part, report):
            cleaned = cleaner.clean(batch, part.split == TRAIN, counters.good_records)
            verdicts.append(batch.table.select([ORIGIN, NUMBER]).append_column(REASON, arrow(cleaned.reasons)))
            matches |= cleaned.matches
            is_rewritten = is_rewritten or cleaned.is_rewritten
            if any(step.rewrites for step in cleaner.steps):
                left.append(cleaned.left.table)
            for step, own in zip(self.corpus_steps, measures, strict=True):
                rows = step.measure(cleaned.left)
                own.append(np.zeros((len(batch), *rows.shape[1:]), rows.dtype))
                own[-1][cleaned.reasons == KEPT] = rows
            counters.add(batch.counters)
            counters.good_records += len(batch)
        files: dict[str, bytes | memoryview] = {_verdicts_name(part.id): batches_bytes(verdicts)}
        for measured, own in zip(self.measured, measures, strict=True):
            files[measured.name(part.id)] = np.concatenate(own).reshape(-1).view(np.uint8).data
        if matches:
            files[_matches_name(part.id)] = json.dumps(list(matches.items())).encode()
        if is_rewritten:
            files[saved_name(self, part.id)] = batches_bytes(left)
        return self.checkpoints.with_files(part.id, counters, files)

    def verdicts(self, checkpoint: Checkpoint) -> tuple[pa.Table, dict[int, Match]]:
        """For a part: a row for each good record, with its place and its reason, and what some of them matched."""
        name = _matches_name(checkpoint.part)
        matches = json.loads(self.folder.fetch(name)) if checkpoint.has_file(name) else []
        verdicts = table_from(self.folder.fetch(_verdicts_name(checkpoint.part))).combine_chunks()
        return verdicts, {place: Match(*match) for place, match in matches}


@dataclass(frozen=True)
class Rewritten(Derived):
    """The documents as the steps have made them, each with its place in its part. None is left out yet."""

    stage: CleanStage
    shape: Shape

    def batches(self, part: Part) -> Iterator[Batch]:
        if any(step.rewrites for step in self.stage.cleaners[part.source].steps):
            checkpoint = self.stage.checkpoints.fetch(part.id)
            if checkpoint.has_file(saved_name(self.stage, part.id)):
                return saved_batches(self.stage, checkpoint, self.shape)
        return self.stage.numbering.numbered(part.id, self.upstream.batches(part))


def _verdicts_name(part: PartId) -> str:
    return f"{part.name}.verdicts"


def _matches_name(part: PartId) -> str:
    return f"{part.name}.matches"
