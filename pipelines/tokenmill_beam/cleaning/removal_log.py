"""The end of cleaning: which records stay, and the list of those that don't."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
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
from tokenmill_beam.cleaning.cleaner import REASON, CleanStage, Rewritten
from tokenmill_beam.cleaning.disk_arrays import on_disk
from tokenmill_beam.cleaning.quoting import with_matches_quoted, with_records_quoted
from tokenmill_beam.cleaning.step import KEPT, Match
from tokenmill_beam.records.batch import ID, NUMBER, ORIGIN, Batch
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.sources.formats import Columns
from tokenmill_beam.sources.origins import LineCounter, file_names
from tokenmill_beam.sources.reading.parts import Part
from tokenmill_beam.stages.documents import Derived, Documents
from tokenmill_beam.stages.numbering import Copies
from tokenmill_beam.stages.stage import Report, Stage, task_done
from tokenmill_beam.store.checkpoints import Checkpoint
from tokenmill_beam.store.output import REMOVED, WorkFile
from tokenmill_beam.store.removals import DuplicatePair, EvaluationHit, Examples, Removals, ShownRecord

_COPIES = "kept"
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
    """The stage in which one worker goes through all parts in order. What it remembers of each record is on disk."""

    cleaned: CleanStage
    source_names: Sequence[str]
    root: str
    earlier: EarlierRemovals | None
    _: KW_ONLY
    name: str = "removals"
    title: str = "Listing removals"

    def work(self, part: Part, report: Report) -> Checkpoint:
        log = _RemovalLog(self)
        copies = self.folder.draft(_COPIES)
        listed = self.folder.draft(REMOVED)
        with (
            copies.writing() as copies_path,
            open(copies_path, "wb") as file,
            listed.writing() as listed_path,
            pq.ParquetWriter(listed_path, _SCHEMA, compression="zstd") as writer,
        ):
            log.write(file, writer)
        found = {_REMOVALS: log.removals(), _EXAMPLES: with_records_quoted(log.examples(), self.cleaned)}
        stored = (self.folder.store(name, model.model_dump_json().encode()) for name, model in found.items())
        return task_done(part, [self.folder.publish(listed), self.folder.publish(copies), *stored])

    def conclude(self, checkpoints: Sequence[Checkpoint]) -> None:
        """Warn of a source that has lost all its records, and refuse a corpus that has."""
        removals = self.removals()
        records = self.cleaned.numbering.by_source("records", len(self.source_names))
        for name, count, removed in zip(self.source_names, records, removals.by_source, strict=True):
            if name and count == removed > 0:
                _log.warning("Every record of the source %s was removed. %s will say why.", name, REMOVED)
        if sum(records) == sum(removals.by_source) > 0:
            reasons = ", ".join(f"{count:,} by {reason}" for reason, count in removals.by_reason.items())
            raise DataError(
                f"there are no rows: all {sum(records):,} records of train were removed ({reasons}). "
                "Loosen `clean`, and run with --overwrite."
            )

    def with_earlier_stages(self) -> list[Stage]:
        """All stages of cleaning, in order."""
        steps = zip(self.cleaned.corpus_steps, self.cleaned.measured, strict=True)
        return [self.cleaned, *(stage for step, measured in steps for stage in step.stages(measured)), self]

    def kept(self) -> Documents:
        return Kept(Rewritten(self.cleaned.documents, self.cleaned), self)

    def removals(self) -> Removals:
        return Removals.model_validate_json(self.folder.fetch(_REMOVALS))

    def examples(self) -> Examples:
        examples = Examples.model_validate_json(self.folder.fetch(_EXAMPLES))
        return with_matches_quoted(examples, self.cleaned.cleaners[0].steps)

    def listed(self) -> WorkFile:
        return self.work_file(REMOVED)


@dataclass(frozen=True)
class Kept(Derived):
    """The documents that cleaning leaves, from those that `Rewritten` gives."""

    stage: RemovalStage

    def batches(self, part: Part) -> Iterator[Batch]:
        copies = self.stage.cleaned.numbering.copies_in(f"{self.stage.folder.url}/{_COPIES}", part.id)
        return (batch.take(np.flatnonzero(copies[batch.indices])) for batch in self.upstream.batches(part))


class _RemovalLog:
    def __init__(self, stage: RemovalStage) -> None:
        self._stage = stage
        self._cleaned = cleaned = stage.cleaned
        first_new = cleaned.numbering.records_before(stage.earlier.first_task) if stage.earlier else 0
        steps = zip(cleaned.corpus_steps, cleaned.measured, strict=True)
        self._decisions = [step.decide(measured, first_new) for step, measured in steps]
        self._corpus_reasons = [reason for step in cleaned.corpus_steps for reason in step.reasons]
        # Where each record stands, for those that name it later.
        self._file_names: list[str] = []
        self._files = on_disk(cleaned.numbering.record_count, np.int32)
        self._lines = on_disk(cleaned.numbering.record_count, np.int64)
        self._line_counter = LineCounter()
        earlier = stage.earlier.removals if stage.earlier else None
        self._by_reason = Counter(earlier.by_reason if earlier else {})
        self._by_source = list(earlier.by_source) if earlier else [0] * len(stage.source_names)
        self._hits = Counter[Match]()
        self._pairs: dict[int, DuplicatePair] = {}
        """For each score, the first."""

    def write(self, copies: BinaryIO, writer: pq.ParquetWriter) -> None:
        new = (self._part(place, one, copies) for place, one in enumerate(self._cleaned.finished()))
        held: list[pa.Table] = []
        for removed in filter(len, chain(self._earlier_removals(), new)):
            held.append(removed)
            if sum(map(len, held)) >= _ROWS_IN_A_GROUP:
                writer.write_table(pa.concat_tables(held).combine_chunks())
                held = []
        if held:
            writer.write_table(pa.concat_tables(held).combine_chunks())
        for conflict in filter(None, (decision.conflict for decision in self._decisions)):
            new_one, old = (f"{one.file}, line {one.line}" for one in map(self._shown, conflict))
            raise DataError(
                f"{new_one} is a copy of {old} or has its split key. That is in a shard of train already, and an "
                "append changes no shard. Run with --overwrite to take it out of train."
            )

    def removals(self) -> Removals:
        cleaners = self._cleaned.cleaners
        reasons = [*(reason for cleaner in cleaners for reason in cleaner.reasons), *self._corpus_reasons]
        statistics = {name: count for one in cleaners for step in one.steps for name, count in step.statistics.items()}
        by_reason = {reason: self._by_reason[reason] for reason in reasons if self._by_reason[reason]}
        return Removals(by_reason=by_reason, by_source=self._by_source, **statistics)

    def examples(self) -> Examples:
        scores = sorted(self._pairs)
        shown = sorted({*scores[:_LEAST_ALIKE_SHOWN], *scores[len(scores) // 2 :][:1], *scores[-2:]})
        most_hit = sorted(self._hits, key=lambda match: (-self._hits[match], match))[:_HITS_SHOWN]
        hits = [EvaluationHit(**match._asdict(), removed=self._hits[match]) for match in most_hit]
        return Examples(pairs=[self._pairs[score] for score in shown], evaluation_hits=hits)

    def _earlier_removals(self) -> Iterator[pa.Table]:
        """The earlier rows, with input files named as they are now. A match that is no record is in no such file."""
        if self._stage.earlier is None:
            return
        prefix = self._stage.earlier.prefix
        with storage.open_file(f"{self._stage.output.url}/{REMOVED}") as file:
            listed = pq.ParquetFile(file)
            for batch in listed.iter_batches() if listed.num_row_groups else ():
                columns = {"id": pa.nulls(len(batch))} | dict(zip(batch.column_names, batch.columns, strict=True))
                own = pc.binary_join_element_wise(prefix, batch["file"], "")
                matched = pc.binary_join_element_wise(prefix, batch["matched_file"], "")
                is_record = pc.is_in(batch["reason"], pa.array(self._corpus_reasons, pa.string()))
                renamed = {"file": own, "matched_file": pc.if_else(is_record, matched, batch["matched_file"])}
                yield pa.table({name: columns[name] for name in _SCHEMA.names} | renamed, schema=_SCHEMA)

    def _part(self, place: int, checkpoint: Checkpoint, copies: BinaryIO) -> pa.Table:
        """Write the copies of a part's records, and give the rows of those that go."""
        verdicts, matches = self._cleaned.verdicts(checkpoint)
        first = self._cleaned.numbering.records_at(place).start
        records = slice(first, first + len(verdicts))
        self._note_places(records, verdicts, self._line_counter.lines_before(checkpoint.counters.reads))
        is_new = not self._stage.earlier or checkpoint.part.task >= self._stage.earlier.first_task
        names = [*self._cleaned.cleaners[checkpoint.source].reasons, *self._corpus_reasons]
        reasons = view(verdicts[REASON], np.int16).copy()
        originals = np.full(len(verdicts), -1)
        similarities = np.full(len(verdicts), np.nan)
        for decision in self._decisions if checkpoint.split == TRAIN else ():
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
                    kept, removed = self._shown(int(originals[own[0]])), self._shown(first + int(own[0]))
                    self._pairs[score] = DuplicatePair(kept=kept, removed=removed, reason=reason, similarity=similarity)
        copies.write((reasons == KEPT).astype(Copies).tobytes())
        gone = np.flatnonzero((reasons != KEPT) & is_new)
        self._by_source[checkpoint.source] += len(gone)
        self._by_reason.update({names[number]: int(count) for number, count in enumerate(np.bincount(reasons[gone]))})
        self._hits.update(matches.values() if is_new else ())
        columns = {
            "source": pa.repeat(pa.scalar(self._stage.source_names[checkpoint.source] or None, pa.string()), len(gone)),
            "file": self._names_of(first + gone),
            "line": arrow(self._lines[first + gone]),
            "reason": strings(names).take(arrow(reasons[gone])),
            **self._matched(originals[gone], [matches.get(index) for index in gone.tolist()] if matches else []),
            "similarity": pa.array(similarities[gone], from_pandas=True),
            "id": one_array(verdicts[ID]).take(arrow(gone)) if ID in verdicts.column_names else pa.nulls(len(gone)),
        }
        return table_of(columns).cast(_SCHEMA)

    def _matched(self, originals: Int64s, others: Sequence[Match | None]) -> Columns:
        """The file and the line of the record that each goes for, or else of what it matched."""
        records = pa.array(np.arange(len(originals)), mask=originals < 0)
        originals = np.maximum(originals, 0)
        files, lines = self._names_of(originals).take(records), arrow(self._lines[originals]).take(records)
        if others:
            files = pc.coalesce(files, pa.array([one and one.file for one in others], files.type))
            lines = pc.coalesce(lines, pa.array([one and one.line for one in others], lines.type))
        return {"matched_file": files, "matched_line": lines}

    def _shown(self, record: int) -> ShownRecord:
        return ShownRecord(number=record, file=self._file_names[self._files[record]], line=int(self._lines[record]))

    def _note_places(self, records: slice, verdicts: pa.Table, lines_before: int) -> None:
        names = file_names(verdicts[ORIGIN], self._stage.root).dictionary_encode()
        self._files[records] = view(names.indices, np.int32) + len(self._file_names)
        self._file_names += names.dictionary.to_pylist()
        self._lines[records] = view(verdicts[NUMBER], np.int64) + lines_before

    def _names_of(self, records: Int64s) -> pa.Array:
        files, places = np.unique(self._files[records], return_inverse=True)
        return strings(self._file_names[file] for file in files).take(arrow(places))
