"""From batches of documents to the counts of their tokens."""

from collections.abc import Iterator

import pyarrow as pa

from tokenmill.learning import ranking
from tokenmill.learning.counts import Counts
from tokenmill.learning.recipe import Recipe
from tokenmill_beam.job.paths import TRAIN
from tokenmill_beam.sources.batch import Batch, texts_in
from tokenmill_beam.sources.documents import Offload, in_place
from tokenmill_beam.sources.places import naming_records
from tokenmill_beam.sources.splits import by_split
from tokenmill_beam.sources.tally import Tally
from tokenmill_beam.store.receipts import Receipt, ReceiptBook

_BYTES_PER_PARTITION = 256 << 20


def partitions_for(corpus_size: int) -> int:
    return min(max(corpus_size // _BYTES_PER_PARTITION, 8), 1024)


class PartCounter:
    """Counts one part, and gives its counts as a table for each partition."""

    def __init__(
        self, recipe: Recipe, partitions: int, receipts: ReceiptBook | None = None, offload: Offload = in_place
    ) -> None:
        self._recipe = recipe
        self._partitions = partitions
        self._receipts = receipts
        self._offload = offload
        self._counter = recipe.counter
        self._counts = Counts()
        self._tally = Tally()

    def add(self, batch: Batch) -> Iterator[tuple[int, pa.Table]]:
        self._tally.add(Tally(progress=batch.tally.progress, reads=batch.tally.reads))
        for split, table in by_split(batch.table):
            if split == TRAIN:
                with naming_records(table):
                    for texts in texts_in(table):
                        self._count(texts)
        if batch.is_last:
            counts = self._counts if self._recipe.holds_gil else self._counter.settle(self._counts)
            yield from ranking.partition(counts.to_table(), self._partitions)
            if self._receipts:
                self._receipts.write(Receipt(part=batch.part, tally=self._tally))

    def _count(self, texts: pa.Array) -> None:
        if self._recipe.holds_gil:
            self._counts.add_table(self._offload(texts.nbytes, self._recipe.count, texts))
        else:
            self._counter.count(self._recipe.prepare(texts), self._counts)
