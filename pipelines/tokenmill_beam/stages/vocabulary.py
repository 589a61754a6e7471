"""The stages that count the training data's tokens, and learn a tokenizer from the counts."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.kernels.arrays import arrow, view
from tokenmill.learning import ranking
from tokenmill.learning.counts import COUNT, TOKEN, Counts
from tokenmill.learning.learner import Learner
from tokenmill.tokenizer_files import learned_figures
from tokenmill_beam.offload import offload
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.records.splits import by_split
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.sources.reading.parts import Part
from tokenmill_beam.stages.documents import Documents
from tokenmill_beam.stages.exchange import Exchange, further_passes, passes_for, rows_of
from tokenmill_beam.stages.passes import NumberingStage
from tokenmill_beam.stages.stage import ComputeStage, Report, Stage, task_done
from tokenmill_beam.store.checkpoints import Checkpoint
from tokenmill_beam.store.counters import Counters
from tokenmill_beam.store.files import StoredFile
from tokenmill_beam.store.output import Output
from tokenmill_beam.store.tables import table_from, tables_bytes

_BYTES_PER_PARTITION = 16 << 20
"""Of the corpus. So a partition's tokens fit in memory even if no word comes twice."""
_SOURCE = "source"
_BLANK = "blank-"
_LEARNED = "learned-"
"""Before the name of each of the tokenizer's files."""


class PartCounter:
    """Counts one part, and gives a table of its tokens with their counts."""

    def __init__(self, recipe: Learner) -> None:
        self._recipe = recipe
        self._counter = recipe.counter
        self._counts = Counts()

    def add(self, batch: Batch) -> Iterator[pa.Table]:
        for split, own in by_split(batch):
            if split == TRAIN:
                with own.naming_records():
                    for texts in own.shape.plain_texts(own.columns):
                        self._count(texts)
        if batch.is_last:
            counts = self._counts if self._recipe.holds_gil else self._counter.token_counts(self._counts)
            yield counts.to_table()

    def _count(self, texts: pa.Array) -> None:
        if self._recipe.holds_gil:
            self._counts.add_table(offload(texts.nbytes, self._recipe.count, texts))
        else:
            self._counter.count(self._recipe.prepare(texts), self._counts)


def vocabulary_stages(
    output: Output,
    documents: Documents,
    size: int,
    recipe: Learner,
    weights: Sequence[float],
    keep: Callable[[Mapping[str, bytes]], None],
) -> list[Stage]:
    """The stages for about `size` bytes of text. `keep` is given the files of the tokenizer.

    With `weights`, each source counts by its own. A blank tokenizer may be too large for a graph, so it is stored.
    """
    for name, content in recipe.blank.items():
        output.work.write(_BLANK + name, content)
    partitions = max(2, math.ceil(size / _BYTES_PER_PARTITION))
    count = _CountStage(output, documents, replace(recipe, blank={}), partitions, weights)
    return [
        count,
        *further_passes(count, count.exchange, passes_for(partitions)),
        ComputeStage(output, count.rank, count.partition_count, name="ranked", title="Ranking"),
        LearnStage(output, count, list(recipe.blank), keep),
    ]


@dataclass(frozen=True)
class _CountStage(NumberingStage):
    """Sends each part's counts to partitions, each of which then adds them up and keeps its best tokens."""

    recipe: Learner
    partitions: int
    weights: Sequence[float]
    _: KW_ONLY
    name: str = "counts"
    title: str = "Counting"

    def partition_count(self) -> int:
        return self.partitions

    def exchange(self) -> Exchange:
        return replace(self._sending, writers=self._part_names)

    def work(self, part: Part, report: Report) -> Checkpoint:
        counter = PartCounter(self.recipe)
        read = Counters()
        for batch in self.batches(part, report):
            own = batch.counters
            read.add(Counters(progress=own.progress, rejected=own.rejected, reads=own.reads))
            tables = list(counter.add(batch))
        [counts] = tables
        if self.weights:
            read.text_size = int(view(counts[COUNT], np.int64) @ view(pc.binary_length(counts[TOKEN]), np.int64))
            counts = counts.append_column(_SOURCE, arrow(np.full(len(counts), part.source, np.int16)))
        sent = self._sending.write(part.id.name, rows_of(counts), ranking.partition_numbers(counts, self.partitions))
        return Checkpoint(part=part.id, counters=read, temporaries=(sent,))

    def rank(self, partition: int) -> list[StoredFile]:
        top = ranking.top_of(ranking.merge(self._weighted(self.exchange().read(partition))), self.recipe.best)
        table = top.table.replace_schema_metadata({"distinct": str(top.distinct), "total": str(top.total)})
        return [self.folder.store(f"top-{partition}", tables_bytes(table))]

    def _weighted(self, counts: pa.Table) -> list[pa.Table]:
        """Tables to add up. The source that has the most text for its weight counts once, and the others more often."""
        if not self.weights:
            return [counts]
        sizes = self.numbering.by_source("text_size", len(self.weights))
        factors = {source: self.weights[source] / size for source, size in enumerate(sizes) if size}
        sources = view(counts[_SOURCE], np.int16)
        own = {source: ranking.merge([counts.take(arrow(np.flatnonzero(sources == source)))]) for source in factors}
        return [ranking.scaled(own[source], factor / min(factors.values())) for source, factor in factors.items()]

    @property
    def _sending(self) -> Exchange:
        return Exchange(self.name, self.folder, self.partitions, passes_for(self.partitions))

    @cached_property
    def _part_names(self) -> list[str]:
        return [self.numbering.part_at(place).name for place in range(len(self.numbering.parts))]


@dataclass(frozen=True)
class LearnStage(Stage):
    counted: _CountStage
    blank: Sequence[str]
    """The names of the files of the tokenizer that it adds to."""
    keep: Callable[[Mapping[str, bytes]], None]
    _: KW_ONLY
    name: str = "learned"
    title: str = "Learning"

    def work(self, part: Part, report: Report) -> Checkpoint:
        recipe = replace(
            self.counted.recipe, blank={name: self.output.work.fetch(_BLANK + name) for name in self.blank}
        )
        files = recipe.learn(ranking.merge_tops(map(self._top, range(self.counted.partitions)), recipe.best))
        return task_done(part, (self.folder.store(_LEARNED + name, content) for name, content in files.items()))

    def conclude(self, checkpoints: Sequence[Checkpoint]) -> None:
        files = {file.path.removeprefix(_LEARNED): self.folder.fetch(file.path) for file in checkpoints[0].files}
        self.counted.recipe.check(learned_figures(files))
        self.keep(files)

    def _top(self, partition: int) -> ranking.Top:
        table = table_from(self.folder.fetch(f"top-{partition}"))
        figures = table.schema.metadata
        return ranking.Top(table.replace_schema_metadata(), int(figures[b"distinct"]), int(figures[b"total"]))
