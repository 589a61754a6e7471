"""The Beam transforms that count tokens and learn a tokenizer from the counts."""

import os
from collections.abc import Iterable
from functools import partial
from typing import Any

import apache_beam as beam
import pyarrow as pa

from tokenmill import storage
from tokenmill.errors import SettingError
from tokenmill.learning import ranking
from tokenmill.learning.ranking import Top
from tokenmill_beam.beam.do_fns import each, each_part
from tokenmill_beam.beam.vocabulary_folder import check_folder, save_learned
from tokenmill_beam.encoding.tokenizer_choice import recipe_of
from tokenmill_beam.job.file import settings
from tokenmill_beam.settings.tokenizer import TokenizerSettings
from tokenmill_beam.stages.vocabulary import PartCounter

_MOST_PARTITIONS = 1 << 16


class CountTokens(beam.PTransform):
    """Batches of documents in. Out come Arrow tables of `token` and `count`, and each token is in exactly one.

    Args:
        partitions: How many tables. One must fit in a worker's memory.
        **tokenizer_settings: `kind`, `pattern`, `normalize` and the other keys of `tokenizer`.
    """

    def __init__(
        self,
        *,
        partitions: int = 64,
        **tokenizer_settings: Any,
    ) -> None:
        super().__init__()
        if not 1 <= partitions <= _MOST_PARTITIONS:
            raise SettingError(f"partitions must be from 1 to {_MOST_PARTITIONS}, not {partitions}")
        self.recipe = recipe_of(settings(TokenizerSettings, "tokenizer", **({"kind": "words"} | tokenizer_settings)))
        if tokenizer_settings.get("weighted"):
            raise SettingError("weighted only applies in a job. Put a Mix before this transform")
        self._partition = partial(ranking.partition, count=partitions)

    def expand(self, documents: beam.PCollection) -> beam.PCollection:
        return (
            documents
            | "CountParts" >> each_part(partial(PartCounter, self.recipe))
            | "Partition" >> each(self._partition, output=tuple[int, pa.Table])
            | "MergePartitions" >> beam.CombinePerKey(_MergeCounts())
            | beam.Values()
        )


class BuildVocabulary(beam.PTransform):
    """The tables of a `CountTokens` in. Writes the tokenizer to a folder, whose path is the one element out.

    It replaces a vocabulary that was built into the folder before. Any other file that is in the way stops it.
    """

    def __init__(self, folder: str | os.PathLike[str], counted_by: CountTokens) -> None:
        super().__init__()
        self._recipe = counted_by.recipe
        self._folder = storage.absolute(folder)

    def expand(self, counts: beam.PCollection) -> beam.PCollection:
        check_folder(self._folder, self._recipe)
        best = self._recipe.best
        save = partial(save_learned, recipe=self._recipe, folder=self._folder)
        return (
            counts
            | "TopOfPartition" >> each(lambda table: [(0, ranking.top_of(table, best))], output=tuple[int, Top])
            # CombineGlobally would bring a side input, which Dask gets wrong.
            | "MergeTops" >> beam.CombinePerKey(partial(ranking.merge_tops, best=best))
            | "Save" >> beam.MapTuple(lambda _, top: save(top))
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
