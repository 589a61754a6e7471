"""From batches of documents to a learned tokenizer's files."""

from collections.abc import Iterator

import pyarrow as pa

from tokenmill import storage
from tokenmill.kernels.arrays import one_array
from tokenmill.learning import ranking
from tokenmill.learning.counts import Counts
from tokenmill.learning.recipe import Recipe
from tokenmill.learning.vocabulary import RESERVED
from tokenmill.loading.files import RECIPE
from tokenmill_beam.beam.crew import offloaded
from tokenmill_beam.job.schema import TRAIN, TokenizerSettings
from tokenmill_beam.sources.batch import TEXT, Batch, Tally
from tokenmill_beam.sources.held_out import by_split
from tokenmill_beam.sources.places import naming_records
from tokenmill_beam.store.receipts import Ledger, Receipt

_BYTES_PER_PARTITION = 256 << 20


def recipe_of(settings: TokenizerSettings) -> Recipe:
    settings = settings.resolved()
    return Recipe(
        settings.kind,
        settings.pattern,
        settings.normalize,
        max_size=settings.max_size,
        min_freq=settings.min_freq or 1,
        special_tokens=settings.special_tokens or RESERVED,
        special_text=settings.special_text or "literal",
    )


def partitions_for(corpus_size: int) -> int:
    return min(max(corpus_size // _BYTES_PER_PARTITION, 8), 1024)


class PartCounter:
    """Counts one part, and gives its counts as a table for each partition."""

    def __init__(self, recipe: Recipe, partitions: int, ledger: Ledger | None = None) -> None:
        self._recipe, self._partitions, self._ledger = recipe, partitions, ledger
        self._counter, self._counts, self._tally = recipe.counter, Counts(), Tally()

    def add(self, batch: Batch) -> Iterator[tuple[int, pa.Table]]:
        self._tally.counts.update(bytes=batch.tally.counts["bytes"])
        for split, table in by_split(batch.table):
            if split == TRAIN:
                with naming_records(table):
                    self._count(one_array(table[TEXT]))
        if batch.is_last:
            counts = self._counts if self._recipe.holds_gil else self._counter.settle(self._counts)
            yield from ranking.partition(counts.to_table(), self._partitions)
            if self._ledger:
                self._ledger.write(Receipt(batch.part, self._tally))

    def _count(self, texts: pa.Array) -> None:
        if self._recipe.holds_gil:
            self._counts.add_table(offloaded(texts.nbytes, self._recipe.count, texts))
        else:
            self._counter.count(self._recipe.prepare(texts), self._counts)


def save_learned(top: ranking.Top, recipe: Recipe, folder: str) -> str:
    """Write the tokenizer. Its recipe goes last, so a folder that has one is whole."""
    files = recipe.learn(top)
    for name in sorted(files, key=RECIPE.__eq__):
        storage.write(f"{folder}/{name}", files[name], folder)
    return folder
