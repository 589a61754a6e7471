"""Applying a source's steps to its records, and the pass that does so for a whole corpus."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import TypeAdapter

from tokenmill.kernels.arrays import arrow, view
from tokenmill_beam.cleaning.passes.findings import Findings, Quote
from tokenmill_beam.cleaning.step import BAD, KEPT, CorpusStep, Match, Measured, Step, Verdicts
from tokenmill_beam.records.batch import ID, NUMBER, ORIGIN, Batch
from tokenmill_beam.settings.fields import OURS
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.shapes.shape import Shape
from tokenmill_beam.sources.origins import Origin
from tokenmill_beam.sources.reading.parts import Part
from tokenmill_beam.sources.tasks import PartId
from tokenmill_beam.stages.documents import Derived
from tokenmill_beam.stages.numbering import Numbering
from tokenmill_beam.stages.passes import NumberingStage
from tokenmill_beam.stages.saved import saved_batches
from tokenmill_beam.stages.stage import Report, Task
from tokenmill_beam.store.checkpoints import Checkpoint
from tokenmill_beam.store.counters import Counters, Rejected
from tokenmill_beam.store.memory import SO_FAR
from tokenmill_beam.store.tables import table_from, tables_bytes

REASON = "reason"
SIZE = "size"
FIRST_INDEX = f"{OURS}first_index"
"""A record's place in its part before any was taken out, by which the removals of all rounds are put in order."""
PARTS_SO_FAR = f"parts{SO_FAR}"
_FINDINGS = TypeAdapter(dict[str, Findings], config={"defer_build": True})


class Cleaned(NamedTuple):
    left: Batch
    """The records that stay, as the steps have made them."""
    reasons: NDArray[np.int16]
    """For each record that came in: the place of its reason among `Cleaner.reasons`, KEPT or BAD."""
    matches: dict[int, Match]
    """What records were taken out for, by their numbers."""
    is_rewritten: bool


@dataclass(frozen=True)
class Cleaner:
    """Some steps of one source, and what they have found in the batches so far."""

    steps: Sequence[Step]
    may_reject: bool = False
    findings: dict[str, Findings] = field(default_factory=lambda: defaultdict(Findings))

    @property
    def reasons(self) -> list[str]:
        return list(dict.fromkeys(reason for step in self.steps for reason in step.reasons))

    def clean(self, batch: Batch, is_train: bool, first: int = 0) -> Cleaned:
        """Number the records from `first`, and apply the steps. Other given splits than `train` lose no record."""
        left = replace(batch, counters=Counters(), keeps_all=not is_train).numbered(first)
        counters = batch.counters
        reasons = np.full(len(batch), KEPT, np.int16)
        matches: dict[int, Match] = {}
        is_rewritten = False
        for step in (step for step in self.steps if is_train or step.rewrites):
            verdicts = step.apply(replace(left, may_reject=self.may_reject))
            assert step.rewrites or verdicts.rewritten is None, f"{type(step).__name__} must set `rewrites`"
            numbers = left.indices
            stays = verdicts.reasons == KEPT if is_train else np.ones(len(left), np.bool_)
            if is_train:
                for place, reason in enumerate(step.reasons):
                    reasons[numbers[verdicts.reasons == place] - first] = self.reasons.index(reason)
                matches |= {int(numbers[place]): match for place, match in verdicts.matches.items()}
                self._note_verdicts(step, left, verdicts)
            if verdicts.bad:
                counters = counters.plus(self._rejected(left, verdicts))
                stays[list(verdicts.bad)] = False
                reasons[numbers[list(verdicts.bad)] - first] = BAD
                is_rewritten = True  # So that the part is saved, with its counters.
            left = left.take(np.flatnonzero(stays))
            if verdicts.rewritten is not None:
                rewritten = verdicts.rewritten.take(np.flatnonzero(np.isin(verdicts.rewritten.indices, left.indices)))
                if not rewritten.table.equals(left.table):
                    is_rewritten = True
                    self._note_rewrites(step, left, rewritten)
                left = rewritten
        return Cleaned(
            replace(left, counters=counters, keeps_all=False, may_reject=False), reasons, matches, is_rewritten
        )

    def _rejected(self, batch: Batch, verdicts: Verdicts) -> Counters:
        counters = Counters(rejected=len(verdicts.bad))
        for place, reason in sorted(verdicts.bad.items()):
            [record] = batch.places[place : place + 1].to_pylist()
            counters.rejections.append(
                Rejected.of(Origin.parse(record[ORIGIN]), [(record[NUMBER], reason, record.get(ID))])
            )
        return counters

    def _note_verdicts(self, step: Step, batch: Batch, verdicts: Verdicts) -> None:
        findings = self.findings[step.label]
        goes = verdicts.reasons > KEPT
        findings.note_removals(batch.indices, goes, batch.text_sizes() - 1, _quote(batch))
        if verdicts.scores is not None:
            findings.note_scores(batch.indices, goes, verdicts.scores, step.limits, _quote(batch))

    def _note_rewrites(self, step: Step, before: Batch, after: Batch) -> None:
        differs = view(pc.not_equal(before.contents, after.contents).cast(pa.int8()), np.bool_)
        cut = int(before.text_sizes().sum() - after.text_sizes().sum())
        self.findings[step.label].note_rewrites(before.indices, differs, cut, _quote(before), _quote(after))


def _quote(batch: Batch) -> Quote:
    return lambda place: str(replace(batch, table=batch.table[place : place + 1]).contents[0].as_py())


@dataclass(frozen=True)
class CleanStage(NumberingStage):
    """The pass that judges each record, and has it measured by any step that needs the whole corpus.

    It saves a part's documents if a step changed any, or if they are slow to make. So each is made only once.
    """

    steps: Sequence[Sequence[Step]]
    """By source."""
    shapes: Sequence[Shape]
    """By source."""
    _: KW_ONLY
    may_reject: Sequence[bool] = (False,)
    """By source."""
    decider: CorpusStep | None = None
    judged: frozenset[int] = frozenset()
    """The sources whose records it measures."""
    name: str = "cleaned"
    title: str = "Cleaning"

    @property
    def saves_all(self) -> bool:
        """Whether the documents are slow to make. After the first round they come from its files."""
        return self.shapes[0].is_rendered and not self.group

    @property
    def measured(self) -> Measured:
        return Measured(self, self.decider.corpus.memory if self.decider else None)

    def remembered_parts(self) -> Numbering:
        memory = self.measured.memory
        return Numbering.from_bytes(memory.fetch(self.group + PARTS_SO_FAR) if memory and memory.end else b"")

    def may_save(self, source: int) -> bool:
        return self.saves_all or any(step.rewrites for step in self.steps[source])

    def work(self, part: Part, report: Report) -> Checkpoint:
        cleaner = Cleaner(self.steps[part.source], self.may_reject[part.source])
        counters = Counters()
        verdicts, left, measures = [], [], []
        matches: dict[int, Match] = {}
        is_saved = self.saves_all
        for batch in self.batches(part, report):
            cleaned = cleaner.clean(batch, part.split == TRAIN, counters.good_records)
            verdicts.append(_verdicts(batch, cleaned, counters.good_records))
            matches |= cleaned.matches
            is_saved = is_saved or cleaned.is_rewritten
            if self.may_save(part.source):
                left.append(cleaned.left.table)
            if self.decider:
                measures.append(self._measures(self.decider, cleaned, is_judged=part.source in self.judged))
            counters.add(cleaned.left.counters)
            counters.good_records += len(batch)
        files: dict[str, bytes | memoryview] = {
            f"{part.id.name}.verdicts": tables_bytes(*verdicts, compression="lz4"),
            f"{part.id.name}.findings": _FINDINGS.dump_json(cleaner.findings),
        }
        if measures:
            files[self.measured.name(part.id)] = np.concatenate(measures).reshape(-1).view(np.uint8).data
        if matches:
            files[f"{part.id.name}.matches"] = json.dumps(list(matches.items())).encode()
        if is_saved:
            files[_saved_name(part.id)] = tables_bytes(*left, compression="lz4")
        return self.checkpoints.with_files(part.id, counters, files)

    def verdicts(self, checkpoint: Checkpoint) -> tuple[pa.Table, dict[int, Match]]:
        """For a part: a row for each good record, with its place and its reason, and what some of them matched."""
        name = f"{checkpoint.part.name}.matches"
        matches = json.loads(self.folder.fetch(name)) if checkpoint.has_file(name) else []
        verdicts = table_from(self.folder.fetch(f"{checkpoint.part.name}.verdicts")).combine_chunks()
        return verdicts, {place: Match(*match) for place, match in matches}

    def findings(self, part: PartId) -> dict[str, Findings]:
        return _FINDINGS.validate_json(self.folder.fetch(f"{part.name}.findings"))

    @staticmethod
    def _measures(step: CorpusStep, cleaned: Cleaned, is_judged: bool) -> NDArray[Any]:
        rows = step.measure(cleaned.left if is_judged else cleaned.left.take(np.empty(0, np.int64)))
        measures = np.zeros((len(cleaned.reasons), *rows.shape[1:]), rows.dtype)
        measures[(cleaned.reasons == KEPT) & is_judged] = rows
        return measures


def _saved_name(part: PartId) -> str:
    return f"{part.name}.saved"


def _verdicts(batch: Batch, cleaned: Cleaned, first: int) -> pa.Table:
    sizes = np.zeros(len(batch), np.int64)
    sizes[cleaned.left.indices - first] = cleaned.left.text_sizes() - 1
    is_later = FIRST_INDEX in batch.table.column_names
    indices = batch.table[FIRST_INDEX] if is_later else arrow(np.arange(first, first + len(batch)))
    table = batch.places.append_column(FIRST_INDEX, indices)
    return table.append_column(REASON, arrow(cleaned.reasons)).append_column(SIZE, arrow(sizes))


@dataclass(frozen=True)
class Rewritten(Derived):
    """The documents as the steps have made them, each with its place in its part. None is left out yet."""

    stage: CleanStage

    def parts(self, task: Task) -> Iterator[Part]:
        """A task's parts. If all were saved, its files aren't decompressed again to find where they end."""
        saved: list[Part] = []
        while any(map(self.stage.may_save, range(len(self.stage.steps)))):
            checkpoint = self.stage.checkpoints.find(PartId(task.number, len(saved)))
            if not (checkpoint and checkpoint.has_file(_saved_name(checkpoint.part))):
                break
            saved.append(Part(checkpoint.part, split=checkpoint.split, source=checkpoint.source))
            if checkpoint.part.is_final:
                return iter(saved)
        return self.upstream.parts(task)

    def batches(self, part: Part) -> Iterator[Batch]:
        """A part's documents, saved or made anew."""
        name = _saved_name(part.id)
        checkpoint = self.stage.checkpoints.fetch(part.id) if self.stage.may_save(part.source) else None
        if not (checkpoint and checkpoint.has_file(name)):
            yield from self.stage.numbering.numbered(part.id, self.upstream.batches(part))
            return
        counters = replace(checkpoint.counters, good_records=0)
        yield from saved_batches(self.stage.folder.fetch(name), part.id, counters, self.stage.shapes[part.source])
