"""A shuffle of all of `train` and what is held out of it, done on the text so that every layout gets it.

Record n's key is the n-th number of the seed's SplitMix64 stream, and the output is the records in the order of
their keys. That takes n, so a survey first counts the records of every part. The range of keys is cut into
buckets, each of which becomes a part of the output.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from tokenmill.errors import DataError
from tokenmill.kernels.arrays import arrow, offsets_of, view
from tokenmill.kernels.hashing import GOLDEN, mix
from tokenmill.kernels.jit import Int64s, kernel
from tokenmill.kernels.machine import times
from tokenmill.wording import some_of
from tokenmill_beam.sources.batch import ORDER, TEXTS, Batch, PartId
from tokenmill_beam.sources.classes import names_in_batch
from tokenmill_beam.sources.digests import RangeRead
from tokenmill_beam.sources.formats import BLOCK_BYTES
from tokenmill_beam.sources.tally import Tally
from tokenmill_beam.store.receipts import Receipt, ReceiptBook


class PartSurveyor:
    """Counts a part's records and their size. Its receipt also accounts for the rejected ones."""

    def __init__(self, receipts: ReceiptBook, finds_classes: bool = False) -> None:
        self._finds_classes = finds_classes
        self._receipts = receipts
        self._tally = Tally()

    def add(self, batch: Batch) -> list[Receipt]:
        self._tally.add(batch.tally)
        self._tally.good_records += len(batch)
        self._tally.text_size += _text_size(batch.table)
        if self._finds_classes:
            self._tally.names.update(names_in_batch(batch.table))
        if not batch.is_last:
            return []
        return [self._receipts.write(Receipt(part=batch.part, tally=self._tally))]


@dataclass(frozen=True)
class Shuffle:
    seed: int
    size: int
    buckets: range
    """Their numbers as tasks. They begin with that of the first task that is shuffled."""
    first_parts: Int64s
    """For each task, how many parts come before it."""
    first_records: Int64s
    """For each part, how many records come before it."""
    digests: Int64s
    """For each part, of what the survey read."""

    @classmethod
    def plan(cls, seed: int, survey: Sequence[Receipt], shard_size: int) -> "Shuffle":
        records = [receipt.tally.good_records for receipt in survey]
        size = sum(receipt.tally.text_size for receipt in survey)
        count = max(1, min(round(size / shard_size), sum(records)))
        parts = np.bincount([receipt.part.task for receipt in survey])
        digests = np.array([_digest(receipt.tally.reads) for receipt in survey], np.int64)
        first = survey[0].part.task
        return cls(seed, size, range(first, first + count), offsets_of(parts), offsets_of(records), digests)

    def sort_part(self, last: Batch, tables: Sequence[pa.Table]) -> pa.Table:
        """A part's records with their keys, in the order of those. They must be the records that the survey read."""
        index = self.first_parts[last.part.task] + last.part.part
        if index >= self.first_parts[last.part.task + 1] or self.digests[index] != _digest(last.tally.reads):
            names = some_of(sorted({read.file for read in last.tally.reads}))
            raise DataError(f"the input changed during the run ({names}). When it is final, run again.")
        table = pa.concat_tables(tables)
        first_record = int(self.first_records[index])
        keys = np.empty(len(table), np.uint64)
        _stream(self.seed, first_record, keys.view(np.int64))
        return table.append_column(ORDER, arrow(keys)).take(arrow(np.argsort(keys)))

    def slice_of(self, ordered: pa.Table, bucket: int) -> pa.Table:
        return ordered[self._rows_before(ordered, bucket) : self._rows_before(ordered, bucket + 1)]

    def batches(self, bucket: int, slices: Iterable[pa.Table]) -> Iterator[Batch]:
        """A bucket's records, from its slice of every part in any order, as the batches of one part."""
        table = pa.concat_tables(slices).combine_chunks()
        order = np.argsort(view(table[ORDER], np.uint64))
        count = max(1, min(math.ceil(_text_size(table) / BLOCK_BYTES), len(table)))
        edges = (len(table) * step // count for step in range(count + 1))
        for index, (start, end) in enumerate(pairwise(edges)):
            taken = table.take(arrow(order[start:end])).drop_columns(ORDER)
            yield Batch(PartId(bucket), index, index == count - 1, taken, Tally(progress=_text_size(taken)))

    def _rows_before(self, ordered: pa.Table, bucket: int) -> int:
        if bucket == self.buckets.stop:
            return len(ordered)
        lowest_key = np.uint64(self.buckets.index(bucket) * 2**64 // len(self.buckets))
        return int(np.searchsorted(view(ordered[ORDER], np.uint64), lowest_key))


class PartScatterer:
    """For a runner's own shuffle: gives a part's slice of each bucket that is still to do."""

    def __init__(self, shuffle: Shuffle, waiting: Int64s) -> None:
        self._shuffle = shuffle
        self._waiting = waiting
        self._tables: list[pa.Table] = []

    def add(self, batch: Batch) -> Iterator[tuple[int, pa.Table]]:
        self._tables.append(batch.table)
        if not batch.is_last:
            return
        ordered = self._shuffle.sort_part(batch, self._tables)
        # An empty bucket needs a receipt too, so the first part gives every bucket a slice.
        is_first = (batch.part.task, batch.part.part) == (self._shuffle.buckets.start, 0)
        for bucket in self._waiting.tolist():
            rows = self._shuffle.slice_of(ordered, bucket)
            if len(rows) or is_first:
                # A copy pickles without the rest of the part.
                yield bucket, rows.take(arrow(np.arange(len(rows))))


def _digest(reads: Sequence[RangeRead]) -> int:
    return xxhash.xxh3_64_intdigest("".join(read.digest for read in reads).encode()) >> 1


def _text_size(table: pa.Table) -> int:
    """Counted from the texts, since buffer sizes depend on how a table was put together."""
    size = len(table)
    for name in set(TEXTS).intersection(table.column_names):
        for chunk in table[name].chunks:
            texts = chunk.flatten() if pa.types.is_list(chunk.type) else chunk
            size += pc.sum(pc.binary_length(texts), min_count=0).as_py()
    return size


@kernel
def _stream(seed: int, first: int, keys: Int64s) -> None:
    for index in range(len(keys)):
        keys[index] = mix(mix(seed) + times(first + index + 1, GOLDEN))
