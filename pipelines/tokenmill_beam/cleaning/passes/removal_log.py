"""The verdicts of a round, gone through in order: which records stay, and the list of those that don't."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.errors import DataError
from tokenmill.kernels.arrays import arrow, one_array, table_of, view
from tokenmill.kernels.jit import Int64s
from tokenmill.kernels.spans import strings
from tokenmill.shapes.encoded import Flags
from tokenmill_beam.cleaning.passes.cleaner import (
    FIRST_INDEX,
    REASON,
    SIZE,
    Cleaner,
    CleanStage,
)
from tokenmill_beam.cleaning.passes.findings import Findings
from tokenmill_beam.cleaning.passes.places import Places
from tokenmill_beam.cleaning.step import KEPT, CorpusVerdicts, Match
from tokenmill_beam.records.batch import ID, NUMBER, ORIGIN
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.sources.formats import Columns
from tokenmill_beam.sources.origins import LineCounter, file_names
from tokenmill_beam.stages.numbering import Copies
from tokenmill_beam.store.checkpoints import Checkpoint
from tokenmill_beam.store.memory import SO_FAR
from tokenmill_beam.store.removals import DuplicatePair, EvaluationHit, Examples, Removals, StepExample

PLACES_SO_FAR = f"places{SO_FAR}"
SCHEMA = pa.schema(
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
_LEAST_ALIKE_SHOWN = 4
_HITS_SHOWN = 10


class EarlierRemovals(NamedTuple):
    """The removals of an output that is appended to. Its records keep their fates, whatever we would make of them."""

    first_task: int
    """The first task of the append."""
    removals: Removals
    prefix: str
    """What now comes before the names of its input files."""


class RemovalLog:
    """The removals of the last of some rounds, added to those `before` it."""

    def __init__(
        self,
        rounds: Sequence[CleanStage],
        source_names: Sequence[str],
        root: str,
        earlier: EarlierRemovals | None,
        before: Removals,
    ) -> None:
        self._rounds = rounds
        self._source_names = source_names
        self._root = root
        self._first_new_task = earlier.first_task if earlier else 0
        self._cleaned = cleaned = rounds[-1]
        first_new = cleaned.numbering.records_before(earlier.first_task) if earlier else 0
        self._decision = cleaned.decider.decide(cleaned.measured, first_new) if cleaned.decider else None
        self._corpus_reasons = list(cleaned.decider.reasons) if cleaned.decider else []
        self.places = Places(cleaned.numbering.record_count)
        if (memory := cleaned.measured.memory) and memory.end and earlier:
            self.places.load(memory.url_of(cleaned.group + PLACES_SO_FAR), earlier.prefix)
        self._line_counter = LineCounter()
        self._by_reason = Counter(before.by_reason)
        self._by_source = list(before.by_source)
        self._findings = {label: Findings.of(figures) for label, figures in before.steps.items()}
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
        steps = [step for one in self._rounds for own in one.steps for step in own]
        statistics = {name: count for step in steps for name, count in step.statistics.items()}
        in_order = (step for one in self._rounds for step in [*chain(*one.steps), one.decider] if step)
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
        return checkpoint.part.task >= self._first_new_task

    def _part(self, checkpoint: Checkpoint, copies: BinaryIO) -> pa.Table:
        verdicts, matches = self._cleaned.verdicts(checkpoint)
        first = self._cleaned.numbering.records_at(self._cleaned.numbering.place_of(checkpoint.part)).start
        records = slice(first, first + len(verdicts))
        lines = view(verdicts[NUMBER], np.int64) + self._line_counter.lines_before(checkpoint.counters.reads)
        self.places.add(file_names(verdicts[ORIGIN], self._root).dictionary_encode(), lines)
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
            "source": pa.repeat(pa.scalar(self._source_names[checkpoint.source] or None, pa.string()), len(gone)),
            "file": self._names_of(first + gone),
            "line": arrow(self.places.lines[first + gone]),
            "reason": strings(names).take(arrow(reasons[gone])),
            **self._matched(originals[gone], [matches.get(index) for index in gone.tolist()] if matches else []),
            "similarity": pa.array(similarities[gone], from_pandas=True),
            "id": one_array(verdicts[ID]).take(arrow(gone)) if ID in verdicts.column_names else pa.nulls(len(gone)),
        }
        return table_of(columns).cast(SCHEMA).append_column(FIRST_INDEX, verdicts[FIRST_INDEX].take(arrow(gone)))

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
