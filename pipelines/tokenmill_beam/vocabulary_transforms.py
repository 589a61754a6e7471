"""The Beam transforms that count tokens and learn a tokenizer from the counts."""

from collections.abc import Iterable
from functools import partial

import apache_beam as beam
import pyarrow as pa

from tokenmill.learning import ranking
from tokenmill.learning.ranking import Top
from tokenmill.learning.recipe import Recipe
from tokenmill_beam.counting import PartCounter, save_learned
from tokenmill_beam.receipts import Ledger
from tokenmill_beam.wiring import each, each_part


class Count(beam.PTransform):
    """Batches of documents in. Out come tables of `token` and `count`, and each token is in exactly one."""

    def __init__(self, recipe: Recipe, partitions: int, ledger: Ledger | None = None) -> None:
        super().__init__()
        self._start = partial(PartCounter, recipe, partitions, ledger)

    def expand(self, documents: beam.PCollection) -> beam.PCollection:
        return (
            documents
            | "CountParts" >> each_part(self._start, tuple[int, pa.Table])
            | "MergePartitions" >> beam.CombinePerKey(_MergeCounts())
            | beam.Values()
        )


class Learn(beam.PTransform):
    """Tables of counts in. The tokenizer is written to a folder, whose path is the one element out."""

    def __init__(self, recipe: Recipe, folder: str) -> None:
        super().__init__()
        self._recipe, self._folder = recipe, folder

    def expand(self, counts: beam.PCollection) -> beam.PCollection:
        recipe, folder, (least, most) = self._recipe, self._folder, self._recipe.cut_off
        return (
            counts
            | "TopOfPartition" >> each(lambda table: [(0, ranking.top_of(table, least, most))], tuple[int, Top])
            # CombineGlobally would bring a side input, which Dask gets wrong.
            | "MergeTops" >> beam.CombinePerKey(partial(ranking.merge_tops, most=most))
            | "Save" >> each(lambda merged: [save_learned(merged[1], recipe, folder)])
        )


class _MergeCounts(beam.CombineFn):
    """Holds tables until the newer ones outweigh the first, then merges them, which keeps the work linear."""

    def create_accumulator(self) -> list[pa.Table]:
        return []

    def add_input(self, held: list[pa.Table], table: pa.Table) -> list[pa.Table]:
        return self.merge_accumulators([held, [table]])

    def merge_accumulators(self, accumulators: Iterable[list[pa.Table]]) -> list[pa.Table]:
        held: list[pa.Table] = []
        for tables in accumulators:
            held += tables
            if len(held) > 1 and sum(map(len, held[1:])) > len(held[0]):
                held = [ranking.merge(held)]
        return held

    def extract_output(self, held: list[pa.Table]) -> pa.Table:
        return held[0] if len(held) == 1 else ranking.merge(held)
