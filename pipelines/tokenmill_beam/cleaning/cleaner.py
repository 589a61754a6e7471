"""Applying a source's steps to its records, and the pass that does so for a whole corpus."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.kernels.arrays import arrow
from tokenmill_beam.cleaning.step import KEPT, CorpusStep, Match, Measured, Step
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.shapes.shape import Shape
from tokenmill_beam.sources.reading.parts import Part
from tokenmill_beam.stages.documents import Derived
from tokenmill_beam.stages.passes import NumberingStage
from tokenmill_beam.stages.saved import saved_batches
from tokenmill_beam.stages.stage import Report
from tokenmill_beam.store.checkpoints import Checkpoint
from tokenmill_beam.store.counters import Counters
from tokenmill_beam.store.tables import table_from, tables_bytes

REASON = "reason"


class Cleaned(NamedTuple):
    left: Batch
    """The records that stay, as the steps have made them."""
    reasons: NDArray[np.int16]
    """For each record that came in: the place of its reason among `Cleaner.reasons`, or KEPT."""
    matches: dict[int, Match]
    """What records were taken out for, by their numbers."""
    is_rewritten: bool


@dataclass(frozen=True)
class Cleaner:
    """The steps of one source: its own, and then the job's."""

    steps: Sequence[Step]
    reasons: Sequence[str]

    @classmethod
    def of(cls, kinds: Sequence[type[Step]], steps: Sequence[Step]) -> Self:
        """The cleaner with some steps, whose reasons are in the order of their kinds."""
        reasons = (reason for kind in kinds for step in steps if isinstance(step, kind) for reason in step.reasons)
        return cls(steps, list(dict.fromkeys(reasons)))

    def clean(self, batch: Batch, is_train: bool, first: int = 0) -> Cleaned:
        """Number the records from `first`, and apply the steps. Other given splits than `train` lose no record."""
        left = replace(batch, counters=Counters(), keeps_all=not is_train).numbered(first)
        reasons = np.full(len(batch), KEPT, np.int16)
        matches: dict[int, Match] = {}
        is_rewritten = False
        for step in (step for step in self.steps if is_train or step.rewrites):
            verdicts = step.apply(left)
            assert step.rewrites or verdicts.rewritten is None, f"{type(step).__name__} must set `rewrites`"
            if is_train:
                numbers = left.indices
                for place, reason in enumerate(step.reasons):
                    reasons[numbers[verdicts.reasons == place] - first] = self.reasons.index(reason)
                matches |= {int(numbers[place]): match for place, match in verdicts.matches.items()}
                left = left.take(np.flatnonzero(verdicts.reasons == KEPT))
            if verdicts.rewritten is not None:
                rewritten = verdicts.rewritten.take(np.flatnonzero(np.isin(verdicts.rewritten.indices, left.indices)))
                is_rewritten = is_rewritten or not rewritten.table.equals(left.table)
                left = rewritten
        return Cleaned(replace(left, counters=batch.counters, keeps_all=False), reasons, matches, is_rewritten)


@dataclass(frozen=True)
class CleanStage(NumberingStage):
    """The pass that judges each record, and has it measured by the steps that need the whole corpus.

    It saves a part's documents if a step changed any, or if they are slow to make. So each is made only once.
    """

    cleaners: Sequence[Cleaner]
    """The cleaner of each source."""
    corpus_steps: Sequence[CorpusStep]
    shape: Shape
    _: KW_ONLY
    name: str = "cleaned"
    title: str = "Cleaning"

    def may_save(self, source: int) -> bool:
        return self.shape.is_rendered or any(step.rewrites for step in self.cleaners[source].steps)

    @property
    def measured(self) -> list[Measured]:
        """The measurements of each of `corpus_steps`."""
        return [Measured(self, place) for place in range(len(self.corpus_steps))]

    def work(self, part: Part, report: Report) -> Checkpoint:
        cleaner = self.cleaners[part.source]
        counters = Counters()
        verdicts, left = [], []
        measures: list[list[NDArray[Any]]] = [[] for _ in self.corpus_steps]
        matches: dict[int, Match] = {}
        is_saved = self.shape.is_rendered
        for batch in self.batches(part, report):
            cleaned = cleaner.clean(batch, part.split == TRAIN, counters.good_records)
            verdicts.append(batch.places.append_column(REASON, arrow(cleaned.reasons)))
            matches |= cleaned.matches
            is_saved = is_saved or cleaned.is_rewritten
            if self.may_save(part.source):
                left.append(cleaned.left.table)
            for step, own in zip(self.corpus_steps, measures, strict=True):
                rows = step.measure(cleaned.left)
                own.append(np.zeros((len(batch), *rows.shape[1:]), rows.dtype))
                own[-1][cleaned.reasons == KEPT] = rows
            counters.add(batch.counters)
            counters.good_records += len(batch)
        files: dict[str, bytes | memoryview] = {f"{part.id.name}.verdicts": tables_bytes(*verdicts, compression="lz4")}
        for measured, own in zip(self.measured, measures, strict=True):
            files[measured.name(part.id)] = np.concatenate(own).reshape(-1).view(np.uint8).data
        if matches:
            files[f"{part.id.name}.matches"] = json.dumps(list(matches.items())).encode()
        if is_saved:
            files[f"{part.id.name}.saved"] = tables_bytes(*left, compression="lz4")
        return self.checkpoints.with_files(part.id, counters, files)

    def verdicts(self, checkpoint: Checkpoint) -> tuple[pa.Table, dict[int, Match]]:
        """For a part: a row for each good record, with its place and its reason, and what some of them matched."""
        name = f"{checkpoint.part.name}.matches"
        matches = json.loads(self.folder.fetch(name)) if checkpoint.has_file(name) else []
        verdicts = table_from(self.folder.fetch(f"{checkpoint.part.name}.verdicts")).combine_chunks()
        return verdicts, {place: Match(*match) for place, match in matches}


@dataclass(frozen=True)
class Rewritten(Derived):
    """The documents as the steps have made them, each with its place in its part. None is left out yet."""

    stage: CleanStage

    def batches(self, part: Part) -> Iterator[Batch]:
        """A part's documents, saved or made anew."""
        name = f"{part.id.name}.saved"
        checkpoint = self.stage.checkpoints.fetch(part.id) if self.stage.may_save(part.source) else None
        if not (checkpoint and checkpoint.has_file(name)):
            yield from self.stage.numbering.numbered(part.id, self.upstream.batches(part))
            return
        counters = replace(checkpoint.counters, good_records=0)
        yield from saved_batches(self.stage.folder.fetch(name), part.id, counters, self.stage.shape)
