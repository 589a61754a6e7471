"""The end of cleaning: which records stay, and the list of those that don't."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import chain
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill.kernels.arrays import arrow, one_array, table_of, view
from tokenmill.kernels.jit import Int64s
from tokenmill.kernels.spans import strings
from tokenmill.shapes.encoded import Flags
from tokenmill_beam.cleaning.passes.cleaner import (
    FIRST_INDEX,
    PARTS_SO_FAR,
    REASON,
    SIZE,
    Cleaner,
    CleanStage,
    Rewritten,
)
from tokenmill_beam.cleaning.passes.findings import Findings
from tokenmill_beam.cleaning.passes.places import Places
from tokenmill_beam.cleaning.passes.quoting import with_matches_quoted, with_records_quoted
from tokenmill_beam.cleaning.step import KEPT, CorpusVerdicts, Match
from tokenmill_beam.records.batch import ID, INDEX, NUMBER, ORIGIN, Batch
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.sources.formats import Columns
from tokenmill_beam.sources.origins import LineCounter, file_names
from tokenmill_beam.sources.reading.parts import Part
from tokenmill_beam.stages.documents import Derived, Documents
from tokenmill_beam.stages.numbering import Copies
from tokenmill_beam.stages.stage import Report, Stage, task_done
from tokenmill_beam.store.checkpoints import Checkpoint
from tokenmill_beam.store.manifest import Temporary
from tokenmill_beam.store.memory import SO_FAR
from tokenmill_beam.store.output import REMOVED, WorkFile
from tokenmill_beam.store.removals import DuplicatePair, EvaluationHit, Examples, Removals, StepExample
from tokenmill_beam.store.tables import write_tables

_COPIES = "kept"
_BY_PART = "removed.arrow"
_PLACES_SO_FAR = f"places{SO_FAR}"
_REMOVALS = "removals.json"
_EXAMPLES = "examples.json"
_SCHEMA = pa.schema(
    [
        ("source", pa.string()),
        ("file", pa.string()),
        ("line", pa.int64()),
        ("reason", pa.string()),
        ("matched_file", pa.string()),
        ("matched_line", pa.int64()),
        ("similarity", pa.float64()),
        ("id", pa.string()),
    ]
)
_ROWS_IN_A_GROUP = 1 << 18
_LEAST_ALIKE_SHOWN = 4
_HITS_SHOWN = 10
_log = logging.getLogger("tokenmill")


class EarlierRemovals(NamedTuple):
    """The removals of an output that is appended to. Its records keep their fates, whatever we would make of them."""

    first_task: int
    """The first task of the append."""
    removals: Removals
    prefix: str
    """What now comes before the names of its input files."""


@dataclass(frozen=True)
class RemovalStage(Stage):
    """The end of a round, in which one worker goes through all parts in order, and adds to the list of the one before.

    What it remembers of each record is on disk.
    """

    cleaned: CleanStage
    source_names: Sequence[str]
    root: str
    earlier: EarlierRemovals | None
    _: KW_ONLY
    previous: "RemovalStage | None" = None
    is_last: bool = True
    name: str = "removals"
    title: str = "Listing removals"

    @property
    def rounds(self) -> list["RemovalStage"]:
        return [*(self.previous.rounds if self.previous else ()), self]

    def work(self, part: Part, report: Report) -> Checkpoint:
        log = _RemovalLog(self)
        copies = self.folder.draft(_COPIES)
        listed = self.folder.draft(REMOVED if self.is_last else _BY_PART)
        with copies.writing() as copies_path, open(copies_path, "wb") as file, listed.writing() as listed_path:
            by_part = self._after_previous(log.by_part(file))
            if self.is_last:
                _write_in_groups(
                    chain(self._earlier_removals(), (one.select(_SCHEMA.names) for one in by_part)), listed_path
                )
            else:
                with pa.OSFile(listed_path, "wb") as sink:
                    write_tables(sink, by_part, compression="lz4")
        found = {_REMOVALS: log.removals(), _EXAMPLES: with_records_quoted(log.examples(), self.cleaned)}
        stored = (self.folder.store(name, model.model_dump_json().encode()) for name, model in found.items())
        return task_done(part, [self.folder.publish(listed), self.folder.publish(copies), *stored, *self._so_far(log)])

    def _so_far(self, log: "_RemovalLog") -> Iterator[Temporary]:
        """For the next append: the parts that were measured, and the places of their records."""
        if self.cleaned.measured.memory:
            yield self.folder.store_temporary(PARTS_SO_FAR, self.cleaned.numbering.parts.tobytes())
            draft = self.folder.draft(_PLACES_SO_FAR)
            with draft.writing() as path:
                log.places.save(path)
            yield self.folder.publish_temporary(draft)

    def conclude(self, checkpoints: Sequence[Checkpoint]) -> None:
        """Warn of a source that has lost all its records, and refuse a corpus that has."""
        if self.earlier or not self.is_last:
            return
        removals = self.removals()
        records = self.rounds[0].cleaned.numbering.by_source("records", len(self.source_names))
        for name, count, removed in zip(self.source_names, records, removals.by_source, strict=True):
            if name and count == removed > 0:
                _log.warning("Every record of the source %s was removed. %s will say why.", name, REMOVED)
        if sum(records) == sum(removals.by_source) > 0:
            reasons = ", ".join(f"{count:,} by {reason}" for reason, count in removals.by_reason.items())
            raise DataError(
                f"there are no rows: all {sum(records):,} records of train were removed ({reasons}). "
                "Loosen `clean`, and run with --overwrite."
            )

    def kept(self) -> Documents:
        return Kept(Rewritten(self.cleaned.documents, self.cleaned), self)

    def removals(self) -> Removals:
        return Removals.model_validate_json(self.folder.fetch(_REMOVALS))

    def examples(self) -> Examples:
        """The examples of all rounds."""
        own = Examples.model_validate_json(self.folder.fetch(_EXAMPLES))
        own = with_matches_quoted(own, self.cleaned.steps[0])
        before = self.previous.examples() if self.previous else Examples()
        return Examples(**{kind: [*examples, *getattr(own, kind)] for kind, examples in before})

    def listed(self) -> WorkFile:
        return self.work_file(REMOVED)

    def _after_previous(self, by_part: Iterator[pa.Table]) -> Iterator[pa.Table]:
        """Each part's removals, with those of the rounds before among them."""
        if self.previous is None:
            yield from by_part
            return
        with storage.open_file(f"{self.previous.folder.url}/{_BY_PART}") as file:
            for own, before in zip(by_part, pa.ipc.open_stream(file), strict=True):
                yield pa.concat_tables([pa.Table.from_batches([before]), own]).sort_by(FIRST_INDEX)

    def _earlier_removals(self) -> Iterator[pa.Table]:
        """The earlier rows, with input files named as they are now. A match that is no record is in no such file."""
        if self.earlier is None:
            return
        prefix = self.earlier.prefix
        deciders = filter(None, (one.cleaned.decider for one in self.rounds))
        of_records = pa.array([reason for step in deciders for reason in step.reasons], pa.string())
        with storage.open_file(f"{self.output.url}/{REMOVED}") as file:
            listed = pq.ParquetFile(file)
            for batch in listed.iter_batches() if listed.num_row_groups else ():
                columns = {"id": pa.nulls(len(batch))} | dict(zip(batch.column_names, batch.columns, strict=True))
                own = pc.binary_join_element_wise(prefix, batch["file"], "")
                matched = pc.binary_join_element_wise(prefix, batch["matched_file"], "")
                is_record = pc.is_in(batch["reason"], of_records)
                renamed = {"file": own, "matched_file": pc.if_else(is_record, matched, batch["matched_file"])}
                yield pa.table({name: columns[name] for name in _SCHEMA.names} | renamed, schema=_SCHEMA)


def _write_in_groups(tables: Iterable[pa.Table], path: str) -> None:
    with pq.ParquetWriter(path, _SCHEMA, compression="zstd") as writer:
        held: list[pa.Table] = []
        for removed in filter(len, tables):
            held.append(removed)
            if sum(map(len, held)) >= _ROWS_IN_A_GROUP:
                writer.write_table(pa.concat_tables(held).combine_chunks())
                held = []
        if held:
            writer.write_table(pa.concat_tables(held).combine_chunks())


@dataclass(frozen=True)
class Kept(Derived):
    """The documents that a round leaves, from those that `Rewritten` gives."""

    stage: RemovalStage

    def batches(self, part: Part) -> Iterator[Batch]:
        copies = self.stage.cleaned.numbering.copies_in(f"{self.stage.folder.url}/{_COPIES}", part.id)
        for batch in self.upstream.batches(part):
            left = batch.take(np.flatnonzero(copies[batch.indices]))
            if self.stage.previous is None:
                left = left.with_column(FIRST_INDEX, arrow(left.indices))
            yield left.without([INDEX, FIRST_INDEX] if self.stage.is_last else [INDEX])


class _RemovalLog:
    def __init__(self, stage: RemovalStage) -> None:
        self._stage = stage
        self._cleaned = cleaned = stage.cleaned
        first_new = cleaned.numbering.records_before(stage.earlier.first_task) if stage.earlier else 0
        self._decision = cleaned.decider.decide(cleaned.measured, first_new) if cleaned.decider else None
        self._corpus_reasons = list(cleaned.decider.reasons) if cleaned.decider else []
        self.places = Places(cleaned.numbering.record_count)
        if (memory := cleaned.measured.memory) and memory.end and stage.earlier:
            self.places.load(memory.url_of(cleaned.group + _PLACES_SO_FAR), stage.earlier.prefix)
        self._line_counter = LineCounter()
        nothing = Removals(by_reason={}, by_source=[0] * len(stage.source_names))
        self._before = (
            stage.previous.removals() if stage.previous else stage.earlier.removals if stage.earlier else nothing
        )
        self._by_reason = Counter(self._before.by_reason)
        self._by_source = list(self._before.by_source)
        self._findings = {label: Findings.of(figures) for label, figures in self._before.steps.items()}
        for step in filter(None, [*chain.from_iterable(cleaned.steps), cleaned.decider]):
            self._findings.setdefault(step.label, Findings())
        self._hits = Counter[Match]()
        self._pairs: dict[int, DuplicatePair] = {}
        """For each score, the first."""

    def by_part(self, copies: BinaryIO) -> Iterator[pa.Table]:
        """Write the copies of each part's records, and for each new part give the rows of those that go."""
        for checkpoint in self._cleaned.finished():
            removed = self._part(checkpoint, copies)
            if self._is_new(checkpoint):
                yield removed
        if self._decision and self._decision.conflict:
            new_one, old = (f"{one.file}, line {one.line}" for one in map(self.places.shown, self._decision.conflict))
            raise DataError(
                f"{new_one} is a copy of {old} or has its split key. That is in a shard of train already, and an "
                "append changes no shard. Run with --overwrite to take it out of train."
            )

    def removals(self) -> Removals:
        steps = [step for one in self._stage.rounds for own in one.cleaned.steps for step in own]
        statistics = {name: count for step in steps for name, count in step.statistics.items()}
        in_order = (
            step for one in self._stage.rounds for step in [*chain(*one.cleaned.steps), one.cleaned.decider] if step
        )
        reasons = [*(reason for step in in_order for reason in step.reasons), *self._by_reason]
        by_reason = {reason: self._by_reason[reason] for reason in reasons if self._by_reason[reason]}
        figures = {label: findings.figures() for label, findings in self._findings.items()}
        return Removals(by_reason=by_reason, by_source=self._by_source, steps=figures, **statistics)

    def examples(self) -> Examples:
        scores = sorted(self._pairs)
        shown = sorted({*scores[:_LEAST_ALIKE_SHOWN], *scores[len(scores) // 2 :][:1], *scores[-2:]})
        most_hit = sorted(self._hits, key=lambda match: (-self._hits[match], match))[:_HITS_SHOWN]
        hits = [EvaluationHit(**match._asdict(), removed=self._hits[match]) for match in most_hit]
        of_steps = [
            StepExample(
                **self.places.shown(one.number).model_dump(exclude={"text"}),
                text=one.text,
                step=label,
                kind=kind,
                rewritten=one.rewritten,
                score=one.score,
            )
            for label, findings in self._findings.items()
            for kind, examples in findings.examples.items()
            for one in examples
        ]
        return Examples(pairs=[self._pairs[score] for score in shown], evaluation_hits=hits, of_steps=of_steps)

    def _is_new(self, checkpoint: Checkpoint) -> bool:
        return not self._stage.earlier or checkpoint.part.task >= self._stage.earlier.first_task

    def _part(self, checkpoint: Checkpoint, copies: BinaryIO) -> pa.Table:
        verdicts, matches = self._cleaned.verdicts(checkpoint)
        first = self._cleaned.numbering.records_at(self._cleaned.numbering.place_of(checkpoint.part)).start
        records = slice(first, first + len(verdicts))
        lines = view(verdicts[NUMBER], np.int64) + self._line_counter.lines_before(checkpoint.counters.reads)
        self.places.add(file_names(verdicts[ORIGIN], self._stage.root).dictionary_encode(), lines)
        is_new = self._is_new(checkpoint)
        for label, findings in self._cleaned.findings(checkpoint.part).items() if is_new else ():
            self._findings[label].add(findings, first)
        names = [*Cleaner(self._cleaned.steps[checkpoint.source]).reasons, *self._corpus_reasons]
        reasons = view(verdicts[REASON], np.int16).copy()
        originals = np.full(len(verdicts), -1)
        similarities = np.full(len(verdicts), np.nan)
        if (decision := self._decision) and checkpoint.split == TRAIN:
            scores = np.where(reasons == KEPT, decision.scores[records], 0)
            for score in sorted(set(scores[scores > 0].tolist())):
                own = np.flatnonzero(scores == score)
                reason, similarity = decision.outcomes[score]
                reasons[own] = names.index(reason)
                if decision.matches is None:
                    continue
                originals[own] = decision.matches[records][own]
                similarities[own] = similarity or np.nan
                if is_new and score not in self._pairs:
                    kept, removed = self.places.shown(int(originals[own[0]])), self.places.shown(first + int(own[0]))
                    self._pairs[score] = DuplicatePair(kept=kept, removed=removed, reason=reason, similarity=similarity)
            if is_new:
                self._note_decision(decision, records, scores > 0, view(verdicts[SIZE], np.int64))
        copies.seek(first * np.dtype(Copies).itemsize)
        copies.write((reasons == KEPT).astype(Copies).tobytes())
        gone = np.flatnonzero((reasons > KEPT) & is_new)
        self._by_source[checkpoint.source] += len(gone)
        for number, count in enumerate(np.bincount(reasons[gone]).tolist()):
            self._by_reason[names[number]] += count
        self._hits.update(matches.values() if is_new else ())
        columns = {
            "source": pa.repeat(pa.scalar(self._stage.source_names[checkpoint.source] or None, pa.string()), len(gone)),
            "file": self._names_of(first + gone),
            "line": arrow(self.places.lines[first + gone]),
            "reason": strings(names).take(arrow(reasons[gone])),
            **self._matched(originals[gone], [matches.get(index) for index in gone.tolist()] if matches else []),
            "similarity": pa.array(similarities[gone], from_pandas=True),
            "id": one_array(verdicts[ID]).take(arrow(gone)) if ID in verdicts.column_names else pa.nulls(len(gone)),
        }
        return table_of(columns).cast(_SCHEMA).append_column(FIRST_INDEX, verdicts[FIRST_INDEX].take(arrow(gone)))

    def _note_decision(self, decision: CorpusVerdicts, records: slice, goes: Flags, sizes: Int64s) -> None:
        """Note what the step for the whole corpus did to a part. The examples get their texts at the end."""
        assert self._cleaned.decider is not None
        findings = self._findings[self._cleaned.decider.label]
        numbers = np.arange(records.start, records.stop)
        findings.note_removals(numbers, goes, sizes, lambda place: "")
        if decision.values and decision.limits:
            findings.note_scores(numbers, goes, decision.values(records), decision.limits, lambda place: "")

    def _matched(self, originals: Int64s, others: Sequence[Match | None]) -> Columns:
        """The file and the line of the record that each goes for, or else of what it matched."""
        records = pa.array(np.arange(len(originals)), mask=originals < 0)
        originals = np.maximum(originals, 0)
        files, lines = self._names_of(originals).take(records), arrow(self.places.lines[originals]).take(records)
        if others:
            files = pc.coalesce(files, pa.array([one and one.file for one in others], files.type))
            lines = pc.coalesce(lines, pa.array([one and one.line for one in others], lines.type))
        return {"matched_file": files, "matched_line": lines}

    def _names_of(self, records: Int64s) -> pa.Array:
        return self.places.files_of(records).dictionary_decode()
