"""A shuffle of all of `train` and what is held out of it, done on the text so that every layout gets it.

Record n's key is the n-th number of the seed's SplitMix64 stream, and the output is the records in the order of
their keys. That takes n, so a survey first counts the records of every part. The range of keys is cut into
buckets, each of which becomes a part of the output. They travel through an exchange, small ones in piles of several.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.kernels.arrays import arrow, view
from tokenmill.kernels.hashing import GOLDEN, mix
from tokenmill.kernels.jit import Int64s, kernel
from tokenmill.kernels.machine import times
from tokenmill_beam.records.batch import COPIES, ORDER, Batch, text_sizes
from tokenmill_beam.sources.formats import BLOCK_BYTES
from tokenmill_beam.sources.tasks import PartId, Task
from tokenmill_beam.stages.exchange import Exchange
from tokenmill_beam.stages.numbering import Numbering
from tokenmill_beam.steps.selector import Copies
from tokenmill_beam.store.checkpoints import Checkpoint, CheckpointStore
from tokenmill_beam.store.counters import Counters
from tokenmill_beam.store.manifest import StoredFile

_LEAST_BYTES_IN_A_PILE = 1 << 22


class Bucket(NamedTuple):
    number: int
    pile: pa.Table
    rows: Int64s
    """Its own among the pile's, in the order of their keys."""
    size: int

    def batches(self) -> Iterator[Batch]:
        count = max(1, min(math.ceil(self.size / BLOCK_BYTES), len(self.rows)))
        edges = (len(self.rows) * step // count for step in range(count + 1))
        for index, (start, end) in enumerate(pairwise(edges)):
            table = self.pile.take(arrow(self.rows[start:end]))
            yield Batch(PartId(self.number), index, index == count - 1, table, Counters(progress=self.size // count))


@dataclass(frozen=True)
class Shuffle:
    seed: int
    numbering: Numbering
    size: int
    buckets: range
    """Their numbers as tasks. They begin with that of the first task that is shuffled."""
    buckets_in_a_pile: int
    exchange: Exchange

    @classmethod
    def plan(cls, seed: int, numbering: Numbering, size: int, shard_size: int, book: CheckpointStore) -> "Shuffle":
        count = max(1, min(round(size / shard_size), numbering.record_count))
        first = numbering.part_at(0).task
        in_a_pile = max(1, _LEAST_BYTES_IN_A_PILE * count // max(1, size))
        exchange = Exchange.plan(book.stage, book.products, math.ceil(count / in_a_pile)).written_by(numbering)
        return cls(seed, numbering, size, range(first, first + count), in_a_pile, exchange)

    def spool(self, place: int, table: pa.Table) -> StoredFile:
        """Send a part's records, each as often as it has copies, to their piles."""
        records = np.arange(len(table))
        if COPIES in table.column_names:
            records = np.repeat(records, view(table[COPIES], Copies))
            table = table.drop_columns(COPIES)
        keys = np.empty(len(records), np.uint64)
        _stream(self.seed, self.numbering.records_at(place).start, keys.view(np.int64))

        def rows(places: Int64s) -> pa.Table:
            return table.take(arrow(records[places])).append_column(ORDER, arrow(keys[places]))

        lowest = self._lowest_keys(range(0, len(self.buckets), self.buckets_in_a_pile))
        return self.exchange.write(place, rows, np.searchsorted(lowest, keys, side="right") - 1)

    def piles(self, buckets: Sequence[Task]) -> list[Task]:
        """A task for each pile that holds some of these. Its parts are the buckets' places in the whole."""
        wanted = defaultdict(set)
        for place in (self.buckets.index(bucket.number) for bucket in buckets):
            wanted[place // self.buckets_in_a_pile].add(place)
        return [Task(pile, only=frozenset(places)) for pile, places in wanted.items()]

    def cut(self, pile: Task) -> Iterator[Bucket]:
        table = self.exchange.read(pile.number)
        keys = view(table[ORDER], np.uint64)
        order = np.argsort(keys)
        ordered = keys[order]
        sizes = text_sizes(table)
        for place in sorted(pile.only or ()):
            rows = order[self._count_before(place, ordered) : self._count_before(place + 1, ordered)]
            yield Bucket(self.buckets[place], table.drop_columns(ORDER), rows, int(sizes[rows].sum()))

    def _count_before(self, place: int, ordered: NDArray[np.uint64]) -> int:
        """How many of the keys are those of earlier buckets."""
        if place == len(self.buckets):
            return len(ordered)
        [lowest] = self._lowest_keys(range(place, place + 1))
        return int(np.searchsorted(ordered, lowest))

    def _lowest_keys(self, places: range) -> NDArray[np.uint64]:
        return np.array([place * 2**64 // len(self.buckets) for place in places], np.uint64)


class PartSpooler:
    def __init__(self, shuffle: Shuffle, checkpoints: CheckpointStore) -> None:
        self._shuffle = shuffle
        self._checkpoints = checkpoints
        self._counters = Counters()
        self._tables: list[pa.Table] = []

    def add(self, batch: Batch) -> list[Checkpoint]:
        place = self._shuffle.numbering.place_of(batch)
        self._tables.append(batch.table)
        self._counters.progress += batch.counters.progress
        if not batch.is_last:
            return []
        table = pa.concat_tables(self._tables).combine_chunks()
        self._tables.clear()
        spooled = self._shuffle.spool(place, table)
        return [self._checkpoints.write(Checkpoint(part=batch.part, counters=self._counters, temporaries=(spooled,)))]


@kernel
def _stream(seed: int, first: int, keys: Int64s) -> None:
    for index in range(len(keys)):
        keys[index] = mix(mix(seed) + times(first + index + 1, GOLDEN))
