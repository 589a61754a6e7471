"""A shuffle of the whole corpus, done on the text so that every layout gets it.

Record n's key is the n-th number of the seed's SplitMix64 stream, and the output is the records in the order of
their keys. That takes n, so a survey first counts the records of every part. The range of keys is cut into
buckets, each of which becomes a part of the output.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenmill.kernels.arrays import arrow, offsets_of, view
from tokenmill.kernels.hashing import GOLDEN, mix
from tokenmill.kernels.jit import Int64s, kernel
from tokenmill.kernels.machine import times
from tokenmill_beam.sources.batch import ORDER, QUERY, TEXT, Batch, PartId, Tally
from tokenmill_beam.sources.formats import BLOCK_BYTES
from tokenmill_beam.store.receipts import Ledger, Receipt


class PartSurveyor:
    """Counts a part's records and their size. Its receipt also accounts for the rejected ones."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._tally = ledger, Tally()

    def add(self, batch: Batch) -> list[Receipt]:
        self._tally.add(
            batch.tally.plus(Counter({"survey/records": len(batch), "survey/size": _text_size(batch.table)}))
        )
        return [self._ledger.write(Receipt(batch.part, self._tally))] if batch.is_last else []


@dataclass(frozen=True)
class Shuffle:
    seed: int
    size: int
    buckets: int
    first_parts: Int64s
    """For each split, how many parts come before it."""
    first_records: Int64s
    """For each part, how many records come before it."""

    @classmethod
    def plan(cls, seed: int, survey: Sequence[Receipt], shard_size: int) -> "Shuffle":
        records, sizes = (
            [receipt.tally.counts[f"survey/{name}"] for receipt in survey] for name in ("records", "size")
        )
        buckets = max(1, min(round(sum(sizes) / shard_size), sum(records)))
        parts = np.bincount([receipt.part.split for receipt in survey])
        return cls(seed, sum(sizes), buckets, offsets_of(parts), offsets_of(records))

    def sort_part(self, part: PartId, tables: Sequence[pa.Table]) -> pa.Table:
        """A part's records with their keys, in the order of those."""
        table = pa.concat_tables(tables)
        keys = np.empty(len(table), np.int64)
        _stream(self.seed, int(self.first_records[self.first_parts[part.split] + part.part]), keys)
        return table.append_column(ORDER, arrow(keys.view(np.uint64))).take(arrow(np.argsort(keys.view(np.uint64))))

    def slice_of(self, ordered: pa.Table, bucket: int) -> pa.Table:
        keys = view(ordered[ORDER], np.uint64)
        start, end = (
            len(keys) if edge == self.buckets else int(np.searchsorted(keys, np.uint64((edge << 64) // self.buckets)))
            for edge in (bucket, bucket + 1)
        )
        return ordered[start:end]

    def batches(self, bucket: int, slices: Iterable[pa.Table]) -> Iterator[Batch]:
        """A bucket's records, from its slice of every part in any order, as the batches of one part."""
        table = pa.concat_tables(slices).combine_chunks()
        order = np.argsort(view(table[ORDER], np.uint64))
        count = max(1, min(-(-_text_size(table) // BLOCK_BYTES), len(table)))
        for index, (start, end) in enumerate(pairwise(len(table) * step // count for step in range(count + 1))):
            taken = table.take(arrow(order[start:end])).drop_columns(ORDER)
            yield Batch(PartId(bucket), index, index == count - 1, taken, Tally(Counter(bytes=_text_size(taken))))


class PartScatterer:
    """For a runner's own shuffle: gives a part's slice of each bucket that is still to do."""

    def __init__(self, shuffle: Shuffle, waiting: NDArray[np.int64]) -> None:
        self._shuffle, self._waiting = shuffle, waiting
        self._tables: list[pa.Table] = []

    def add(self, batch: Batch) -> Iterator[tuple[int, pa.Table]]:
        self._tables.append(batch.table)
        if batch.is_last:
            ordered = self._shuffle.sort_part(batch.part, self._tables)
            for bucket in self._waiting.tolist():
                rows = self._shuffle.slice_of(ordered, bucket)
                # The first part speaks for empty buckets, which need a receipt too. A copy pickles without its parent.
                if len(rows) or batch.part[:2] == (0, 0):
                    yield bucket, rows.take(arrow(np.arange(len(rows))))


def _text_size(table: pa.Table) -> int:
    """Counted from the texts, since buffer sizes depend on how a table was put together."""
    size = len(table)
    for name in {TEXT, QUERY}.intersection(table.column_names):
        for chunk in table[name].chunks:
            texts = chunk.flatten() if pa.types.is_list(chunk.type) else chunk
            size += pc.sum(pc.binary_length(texts), min_count=0).as_py()
    return size


@kernel
def _stream(seed: int, first: int, keys: Int64s) -> None:
    for index in range(len(keys)):
        keys[index] = mix(mix(seed) + times(first + index + 1, GOLDEN))
