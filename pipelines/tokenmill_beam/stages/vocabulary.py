"""From batches of documents to the counts of their tokens."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from tokenmill.learning import ranking
from tokenmill.learning.counts import Counts
from tokenmill.learning.recipe import Recipe
from tokenmill_beam.records.batch import Batch, texts_in
from tokenmill_beam.records.splits import by_split
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.sources.origins import naming_records
from tokenmill_beam.sources.reading.documents import Offload, in_place
from tokenmill_beam.stages.exchange import Exchange, rows_of
from tokenmill_beam.store.checkpoints import Checkpoint, CheckpointStore
from tokenmill_beam.store.counters import Counters
from tokenmill_beam.store.manifest import StoredFile
from tokenmill_beam.store.output import Folder
from tokenmill_beam.store.tables import table_bytes, table_from

_BYTES_PER_PARTITION = 8 << 20
"""Of the corpus. So a partition's tokens fit in memory even if no word comes twice."""
_TOPS_AT_ONCE = 16
LEARNED = "learned-"
"""Before the name of each of the tokenizer's files."""


class PartCounter:
    """Counts one part, and gives a table of its tokens with their counts."""

    def __init__(self, recipe: Recipe, offload: Offload = in_place) -> None:
        self._recipe = recipe
        self._offload = offload
        self._counter = recipe.counter
        self._counts = Counts()

    def add(self, batch: Batch) -> Iterator[pa.Table]:
        for split, table in by_split(batch.table):
            if split == TRAIN:
                with naming_records(table):
                    for texts in texts_in(table):
                        self._count(texts)
        if batch.is_last:
            counts = self._counts if self._recipe.holds_gil else self._counter.settle(self._counts)
            yield counts.to_table()

    def _count(self, texts: pa.Array) -> None:
        if self._recipe.holds_gil:
            self._counts.add_table(self._offload(texts.nbytes, self._recipe.count, texts))
        else:
            self._counter.count(self._recipe.prepare(texts), self._counts)


@dataclass(frozen=True)
class Counting:
    """A job's count. Parts send their counts to partitions, each of which adds them up and keeps its best tokens."""

    recipe: Recipe
    exchange: Exchange

    @classmethod
    def plan(cls, recipe: Recipe, corpus_size: int, folder: Folder) -> "Counting":
        return cls(recipe, Exchange.plan("counts", folder, max(2, math.ceil(corpus_size / _BYTES_PER_PARTITION))))

    def rank(self, partition: int) -> StoredFile:
        top = ranking.top_of(ranking.merge([self.exchange.read(partition)]), *self.recipe.cut_off)
        table = top.table.replace_schema_metadata({"distinct": str(top.distinct), "total": str(top.total)})
        return self.exchange.folder.store(f"top-{partition}", table_bytes(table))

    def learn(self) -> list[StoredFile]:
        tops: list[ranking.Top] = []
        most = self.recipe.cut_off[1]
        for partition in range(self.exchange.partitions):
            table = table_from(self.exchange.folder.fetch(f"top-{partition}"))
            figures = table.schema.metadata
            tops.append(ranking.Top(table.replace_schema_metadata(), int(figures[b"distinct"]), int(figures[b"total"])))
            if len(tops) == _TOPS_AT_ONCE:
                tops = [ranking.merge_tops(tops, most)]
        files = self.recipe.learn(ranking.merge_tops(tops, most))
        return [self.exchange.folder.store(LEARNED + name, content) for name, content in files.items()]


class PartCountSender:
    def __init__(self, counting: Counting, checkpoints: CheckpointStore, offload: Offload) -> None:
        self._counter = PartCounter(counting.recipe, offload)
        self._exchange = counting.exchange
        self._checkpoints = checkpoints
        self._counters = Counters()

    def add(self, batch: Batch) -> Iterator[Checkpoint]:
        self._counters.add(
            Counters(progress=batch.counters.progress, rejected=batch.counters.rejected, reads=batch.counters.reads)
        )
        for counts in self._counter.add(batch):
            partitions = ranking.partition_numbers(counts, self._exchange.partitions)
            sent = self._exchange.write(batch.part, rows_of(counts), partitions)
            yield self._checkpoints.write(Checkpoint(part=batch.part, counters=self._counters, temporaries=(sent,)))
