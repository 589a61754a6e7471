"""`repeated_lines`: a line that is in too many records stays only in the first.

Lines are compared as text, and a hash only says where they meet:

1. Each part sends each of its distinct lines to a partition, with how many of its records have it, and the first.
2. Each partition adds those up, and tells the parts which lines they lose.
3. The next pass over a part takes those out.

An append remembers how many records have each line. It must store no text, so there a digest stands for the line.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import Field

from tokenmill.kernels.arrays import arrow, one_array, table_of, view
from tokenmill.kernels.jit import Int64s, kernel
from tokenmill.kernels.spans import Spans, with_slack
from tokenmill_beam.cleaning.lines import ABSENT, Index, Lines, texts_of
from tokenmill_beam.cleaning.step import CorpusFacts, CorpusRewriter, Step, Verdicts, require_plain_text
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.settings import Section
from tokenmill_beam.settings.values import JobError, Number
from tokenmill_beam.shapes.shape import Shape
from tokenmill_beam.sources.reading.parts import Part
from tokenmill_beam.sources.tasks import PartId
from tokenmill_beam.stages.documents import Documents
from tokenmill_beam.stages.exchange import Exchange, further_passes, passes_for, rows_of
from tokenmill_beam.stages.passes import NumberingStage
from tokenmill_beam.stages.stage import ComputeStage, Report, Stage
from tokenmill_beam.store.checkpoints import Checkpoint
from tokenmill_beam.store.counters import Counters
from tokenmill_beam.store.files import Temporary
from tokenmill_beam.store.memory import SO_FAR, Memory
from tokenmill_beam.store.output import Output

_BYTES_IN_A_PARTITION = 16 << 20
_LEAST_BYTES_IN_A_PART = 1 << 20
_NO_RECORD = -1
_HASH_BITS = 32
_DIGEST_BYTES = 16
_COUNTED = np.dtype([("digest", f"V{_DIGEST_BYTES}"), ("hash", np.uint32), ("records", np.uint32)])


class RepeatedLineKeys(Section):
    repeated_lines: Annotated[Number, Field(ge=1)] | None = None
    """A line that is in more records than this stays only in the first. Lines are compared without the white space
    around them, and those with no letter are left alone."""


class RepeatedLines(CorpusRewriter):
    keys = RepeatedLineKeys
    reasons = ("repeated_lines",)

    def check_shape(self, shape: Shape) -> None:
        require_plain_text("clean.repeated_lines", shape)
        if shape.may_expand:
            raise JobError("clean.repeated_lines", "does not apply to queries, whose documents may rightly repeat")

    def prepare(
        self, documents: Documents, output: Output, group: str, corpus: CorpusFacts
    ) -> tuple[list[Stage], Step]:
        counted = _CountLines(
            output, documents, corpus, self.settings.repeated_lines, name=f"{group}lines", title="Counting lines"
        )
        judged = ComputeStage(
            output, counted.judge, counted.partitions, name=f"{group}repeats", title="Finding repeated lines"
        )
        stages = [
            counted,
            *further_passes(counted, counted.lines, counted.most_passes),
            judged,
            *further_passes(judged, counted.losses, counted.most_passes),
        ]
        return stages, _TakeOutLines(counted, self.label)


@dataclass(frozen=True)
class _CountLines(NumberingStage):
    corpus: CorpusFacts
    most: int

    @property
    def most_passes(self) -> int:
        return passes_for(self.corpus.size / _LEAST_BYTES_IN_A_PART)

    def partitions(self) -> int:
        return _partition_count(self.corpus.size)

    def lines(self) -> Exchange:
        writers = [self.numbering.part_at(place).name for place in range(len(self.numbering.parts))]
        return Exchange("lines", self.folder, self.partitions(), self.most_passes, writers)

    def losses(self) -> Exchange:
        return Exchange("losses", self.folder, len(self.numbering.parts), self.most_passes, range(self.partitions()))

    def work(self, part: Part, report: Report) -> Checkpoint:
        counters = Counters()
        texts = []
        for batch in self.batches(part, report):
            texts.append(batch.texts)
            counters.add(batch.counters)
            counters.good_records += len(batch)
        _, lines, records = Lines.of(pa.chunked_array(texts))
        del texts
        index = Index(lines)
        counts = np.zeros(len(records), np.int64)
        _count_records(index.firsts, records, counts, np.full_like(counts, _NO_RECORD))
        distinct = np.flatnonzero(counts)

        def rows(places: Int64s) -> pa.Table:
            own = distinct[places]
            columns = {
                "line": texts_of(lines, own),
                "records": arrow(counts[own].astype(np.uint32)),
                "first": arrow(records[own].astype(np.uint32)),
                "task": arrow(np.full(len(own), part.id.task, np.int64)),
                "part": arrow(np.full(len(own), part.id.part, np.uint32)),
            }
            return table_of(columns)

        partitions = _partitions_of(_high_bits(index.hashes[distinct]), self.partitions())
        exchange = Exchange("lines", self.folder, self.partitions(), self.most_passes)
        return Checkpoint(
            part=part.id, counters=counters, temporaries=(exchange.write(part.id.name, rows, partitions),)
        )

    def judge(self, partition: int) -> Sequence[Temporary]:
        """Send each part the lines that it loses, with any record of its own that keeps one.

        A part is judged by the records that there were at the end of its append, so a later one changes no verdict.
        """
        table = self.lines().read(partition)
        index = Index(Spans.of(table["line"]))
        lines = index.firsts
        tasks = view(table["task"], np.int64)
        is_repeated = np.zeros(len(table), np.bool_)
        memory = self.corpus.memory
        history = _History(self, memory, partition, table["line"], index) if memory else None
        before = history.counts if history else np.zeros(len(table))
        counts = before.copy()
        for own in np.split(np.arange(len(table)), np.searchsorted(tasks, self.corpus.first_tasks[1:])):
            counts += np.bincount(lines[own], view(table["records"], np.uint32)[own], len(counts))
            is_repeated[own] = counts[lines[own]] > self.most
        rows = np.flatnonzero(is_repeated)
        has_letter = pc.match_substring_regex(table["line"].take(arrow(rows)), r"\pL")
        rows = rows[view(has_letter.cast(pa.int8()), np.bool_)]
        is_first = (lines[rows] == rows) & (before[rows] == 0)
        keepers = np.where(is_first, view(table["first"], np.uint32)[rows].astype(np.int64), _NO_RECORD)
        places = np.searchsorted(self.numbering.parts["task"], tasks[rows]) + view(table["part"], np.uint32)[rows]
        losses = table_of({"line": one_array(table["line"]).take(arrow(rows)), "keeper": arrow(keepers)})
        return [self.losses().write(partition, rows_of(losses), places), *([history.store(counts)] if history else ())]


class _History:
    """What appends have counted of one partition's lines."""

    def __init__(self, stage: _CountLines, memory: Memory, partition: int, lines: pa.Array, index: Index) -> None:
        self._stage = stage
        self._partition = partition
        self._distinct = np.flatnonzero(index.firsts == np.arange(len(lines)))
        self._own = np.empty(len(self._distinct), _COUNTED)
        self._own["hash"] = _high_bits(index.hashes[self._distinct])
        texts = lines.take(arrow(self._distinct)).cast(pa.large_binary()).to_pylist()
        digests = b"".join(hashlib.blake2b(text, digest_size=_DIGEST_BYTES).digest() for text in texts)
        self._own["digest"] = np.frombuffer(digests, _COUNTED["digest"])
        earlier = self._recalled(memory)
        found = Index(_digests(self._own)).places_of(_digests(earlier))
        self._others = earlier[found == ABSENT]
        self.counts = np.zeros(len(lines))
        """How many remembered records have each line, at its first place."""
        self.counts[self._distinct[found[found != ABSENT]]] = earlier["records"][found != ABSENT]

    def store(self, counts: NDArray[np.float64]) -> Temporary:
        self._own["records"] = np.minimum(counts[self._distinct], np.iinfo(np.uint32).max)
        counted = np.concatenate((self._others, self._own))
        first_halves = np.frombuffer(counted["digest"].tobytes(), np.uint64)[::2]
        order = np.argsort(first_halves)  # So that the file is the same after any history.
        content = counted.take(order).tobytes()
        return self._stage.folder.store_temporary(f"lines-{self._partition}{SO_FAR}", content)

    def _recalled(self, memory: Memory) -> NDArray[np.void]:
        """The partition's lines, from those partitions of a smaller corpus that overlap it."""
        now, then = self._stage.partitions(), _partition_count(memory.corpus_size)
        overlapping = range(self._partition * then // now, math.ceil((self._partition + 1) * then / now))
        names = (f"{self._stage.group}lines-{one}{SO_FAR}" for one in overlapping if memory.end)
        counted = np.frombuffer(b"".join(map(memory.fetch, names)), _COUNTED)
        return counted.compress(_partitions_of(counted["hash"], now) == self._partition)


def _digests(counted: NDArray[np.void]) -> Spans:
    return Spans.whole(with_slack(counted["digest"].tobytes()), np.arange(len(counted) + 1) * _DIGEST_BYTES)


def _partition_count(corpus_size: int) -> int:
    return max(1, math.ceil(corpus_size / _BYTES_IN_A_PARTITION))


def _high_bits(hashes: NDArray[np.uint64]) -> NDArray[np.uint32]:
    """The bits that pick a partition. The low ones pick a slot, so a partition's lines must differ in those."""
    return (hashes >> np.uint64(_HASH_BITS)).astype(np.uint32)


def _partitions_of(high_bits: NDArray[np.uint32], count: int) -> Int64s:
    return high_bits.astype(np.int64) * count >> _HASH_BITS


class _TakeOutLines(Step):
    """The step that applies the verdicts. A record that has nothing left goes."""

    rewrites = True
    reasons = RepeatedLines.reasons

    def __init__(self, counted: _CountLines, label: str) -> None:
        self._counted = counted
        self._losses: dict[PartId, tuple[Index, Int64s]] = {}
        """The lines that each part which is at work loses, and the record that keeps each."""
        self.label = label

    def apply(self, batch: Batch) -> Verdicts:
        held = self._losses.pop(batch.part, None)
        losses, keepers = held or self._read_losses(batch.part)
        if not batch.is_last:
            self._losses[batch.part] = losses, keepers
        lines = Lines.of(batch.texts)
        found = losses.places_of(lines.trimmed)
        stays = found == ABSENT
        lost = np.flatnonzero(~stays)
        stays[lost] = keepers[found[lost]] == batch.indices[lines.records[lost]]
        is_filled = lines.trimmed.ends > lines.trimmed.starts
        has_text = np.zeros(len(batch), np.bool_)
        has_text[lines.records[is_filled & stays]] = True
        has_lost = np.zeros(len(batch), np.bool_)
        has_lost[lines.records[~stays]] = True
        is_emptied = has_lost & ~has_text
        if batch.keeps_all:
            stays |= is_emptied[lines.records]
        return Verdicts.of(is_emptied)._replace(rewritten=batch.with_texts(lines.joined(stays, len(batch))))

    def _read_losses(self, part: PartId) -> tuple[Index, Int64s]:
        losses = self._counted.losses().read(self._counted.numbering.place_of(part))
        return Index(Spans.of(losses["line"])), view(losses["keeper"], np.int64)


@kernel
def _count_records(firsts: Int64s, records: Int64s, counts: Int64s, latest: Int64s) -> None:
    """Count the records that have each line, at its first place. The lines come in their records' order."""
    for place in range(len(firsts)):
        counts[firsts[place]] += latest[firsts[place]] != records[place]
        latest[firsts[place]] = records[place]
