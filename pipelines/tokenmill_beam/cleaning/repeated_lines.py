"""`repeated_lines`: a line that is in too many records stays only in the first.

Lines are compared as text, and a hash only says where they meet:

1. Each part sends each of its distinct lines to a partition, with how many of its records have it, and the first.
2. Each partition adds those up, and tells the parts which lines they lose.
3. The next pass over a part takes those out.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from tokenmill.kernels.arrays import arrow, offsets_of, one_array, table_of, view
from tokenmill.kernels.jit import Int32s, Int64s, kernel
from tokenmill.kernels.spans import Spans, strings
from tokenmill_beam.cleaning.step import CorpusFacts, CorpusRewriter, Step, Verdicts, refuse_fixed_texts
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
from tokenmill_beam.store.manifest import Temporary
from tokenmill_beam.store.output import Output

_BYTES_IN_A_PARTITION = 16 << 20
_LEAST_BYTES_IN_A_PART = 1 << 20
_NO_RECORD = -1


class RepeatedLineKeys(Section):
    repeated_lines: Annotated[Number, Field(ge=1)] | None = None
    """A line that is in more records than this stays only in the first. Lines are compared without the white space
    around them, and those with no letter are left alone."""


class RepeatedLines(CorpusRewriter):
    keys = RepeatedLineKeys
    reasons = ("repeated_lines",)

    def check_shape(self, shape: Shape) -> None:
        refuse_fixed_texts("clean.repeated_lines", shape)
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


class _Lines(NamedTuple):
    whole: pa.Array
    trimmed: pa.Array
    records: Int64s
    """The place of each one's record."""

    @classmethod
    def of(cls, texts: pa.Array) -> "_Lines":
        lists = pc.split_pattern(texts, "\n")
        whole = lists.flatten()
        return cls(whole, pc.utf8_trim_whitespace(whole), view(pc.list_parent_indices(lists), np.int64))


@dataclass(frozen=True)
class _CountLines(NumberingStage):
    corpus: CorpusFacts
    most: int

    @property
    def most_passes(self) -> int:
        return passes_for(self.corpus.size / _LEAST_BYTES_IN_A_PART)

    def partitions(self) -> int:
        return max(1, math.ceil(self.corpus.size / _BYTES_IN_A_PARTITION))

    def lines(self) -> Exchange:
        writers = [self.numbering.part_at(place).name for place in range(len(self.numbering.parts))]
        return Exchange("lines", self.folder, self.partitions(), self.most_passes, writers)

    def losses(self) -> Exchange:
        return Exchange("losses", self.folder, len(self.numbering.parts), self.most_passes, range(self.partitions()))

    def work(self, part: Part, report: Report) -> Checkpoint:
        counters = Counters()
        trimmed, of_batches = [], []
        for batch in self.batches(part, report):
            lines = _Lines.of(batch.texts)
            trimmed.append(lines.trimmed)
            of_batches.append(lines.records + counters.good_records)
            counters.add(batch.counters)
            counters.good_records += len(batch)
        distinct = pa.concat_arrays(trimmed).dictionary_encode()
        del trimmed
        counts, firsts = np.zeros((2, len(distinct.dictionary)), np.int64)
        _count_records(
            view(distinct.indices, np.int32),
            np.concatenate(of_batches),
            counts,
            firsts,
            np.full_like(counts, _NO_RECORD),
        )
        table = table_of(
            {
                "line": distinct.dictionary,
                "records": arrow(counts.astype(np.uint32)),
                "first": arrow(firsts.astype(np.uint32)),
                "task": arrow(np.full(len(counts), part.id.task, np.int64)),
                "part": arrow(np.full(len(counts), part.id.part, np.uint32)),
            }
        )
        partitions = (Spans.of(distinct.dictionary).hashes() % self.partitions()).astype(np.int64)
        exchange = Exchange("lines", self.folder, self.partitions(), self.most_passes)
        return Checkpoint(
            part=part.id, counters=counters, temporaries=(exchange.write(part.id.name, rows_of(table), partitions),)
        )

    def judge(self, partition: int) -> Sequence[Temporary]:
        """Send each part the lines that it loses, with any record of its own that keeps one.

        A part is judged by the records that there were at the end of its append, so a later one changes no verdict.
        """
        table = self.lines().read(partition)
        distinct = one_array(table["line"]).dictionary_encode()
        lines = view(distinct.indices, np.int32)
        tasks = view(table["task"], np.int64)
        is_repeated = np.zeros(len(table), np.bool_)
        counts = np.zeros(len(distinct.dictionary))
        for own in np.split(np.arange(len(table)), np.searchsorted(tasks, self.corpus.first_tasks[1:])):
            counts += np.bincount(lines[own], view(table["records"], np.uint32)[own], len(counts))
            is_repeated[own] = counts[lines[own]] > self.most
        rows = np.flatnonzero(is_repeated)
        has_letter = pc.match_substring_regex(table["line"].take(arrow(rows)), r"\pL")
        rows = rows[view(has_letter.cast(pa.int8()), np.bool_)]
        # Lines are numbered as they first come, so a first one has a higher number than all before it.
        is_first = np.diff(np.maximum.accumulate(lines), prepend=-1)[rows] > 0
        keepers = np.where(is_first, view(table["first"], np.uint32)[rows].astype(np.int64), _NO_RECORD)
        places = np.searchsorted(self.numbering.parts["task"], tasks[rows]) + view(table["part"], np.uint32)[rows]
        losses = table_of({"line": one_array(table["line"]).take(arrow(rows)), "keeper": arrow(keepers)})
        return [self.losses().write(partition, rows_of(losses), places)]


class _TakeOutLines(Step):
    """The step that applies the verdicts. A record that has nothing left goes."""

    rewrites = True
    reasons = RepeatedLines.reasons

    def __init__(self, counted: _CountLines, label: str) -> None:
        self._counted = counted
        self._losses: dict[PartId, pa.Table] = {}
        """Those of the parts that are at work."""
        self.label = label

    def apply(self, batch: Batch) -> Verdicts:
        losses = self._losses.pop(batch.part, None)
        if losses is None:
            losses = self._counted.losses().read(self._counted.numbering.place_of(batch.part))
        if not batch.is_last:
            self._losses[batch.part] = losses
        lines = _Lines.of(batch.texts)
        found = pc.index_in(lines.trimmed, one_array(losses["line"]))
        lost = np.flatnonzero(view(found.is_valid().cast(pa.int8()), np.bool_))
        keepers = view(losses["keeper"].take(found.drop_null()), np.int64)
        stays = np.ones(len(lines.whole), np.bool_)
        stays[lost] = keepers == batch.indices[lines.records[lost]]
        offsets = offsets_of(np.bincount(lines.records[stays], minlength=len(batch)))
        left = pa.LargeListArray.from_arrays(arrow(offsets), lines.whole.take(arrow(np.flatnonzero(stays))))
        is_filled = view(pc.binary_length(lines.trimmed), np.int64) > 0
        had_text, has_text = (
            np.bincount(lines.records[one], minlength=len(batch)) > 0 for one in (is_filled, is_filled & stays)
        )
        return Verdicts.of(had_text & ~has_text)._replace(
            rewritten=batch.with_texts(pc.binary_join(left, strings(["\n"])[0]))
        )


@kernel
def _count_records(lines: Int32s, records: Int64s, counts: Int64s, firsts: Int64s, latest: Int64s) -> None:
    """Count the records that have each distinct line, and note the first. The lines come in their records' order."""
    for place in range(len(lines)):
        line = lines[place]
        if latest[line] == _NO_RECORD:
            firsts[line] = records[place]
        counts[line] += latest[line] != records[place]
        latest[line] = records[place]
