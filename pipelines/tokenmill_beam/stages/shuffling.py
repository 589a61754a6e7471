"""A shuffle of all of `train` and what is held out of it, done on documents so that every layout gets it.

Record n's key is the n-th number of the seed's SplitMix64 stream, and the output is the records in the order of
their keys. That takes n, so an earlier stage counts the records of every part. The range of keys is cut into
buckets, each of which becomes a part of the output. They travel through an exchange, small ones in piles of several.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.kernels.arrays import arrow, view
from tokenmill.kernels.hashing import GOLDEN, mix
from tokenmill.kernels.jit import Int64s, kernel
from tokenmill.kernels.machine import times
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.settings.fields import OURS
from tokenmill_beam.shapes.shape import Shape
from tokenmill_beam.sources.formats import BLOCK_BYTES
from tokenmill_beam.sources.reading.parts import Part
from tokenmill_beam.sources.tasks import PartId
from tokenmill_beam.stages.counting import CountRecordsStage
from tokenmill_beam.stages.documents import Derived
from tokenmill_beam.stages.exchange import Exchange, further_passes, passes_for
from tokenmill_beam.stages.mixing import COPIES, MixStage
from tokenmill_beam.stages.numbering import Copies, Numbering
from tokenmill_beam.stages.passes import PassStage
from tokenmill_beam.stages.stage import Report, Stage, Task
from tokenmill_beam.store.checkpoints import Checkpoint
from tokenmill_beam.store.counters import Counters

_ORDER = f"{OURS}order"
_LEAST_BYTES_IN_A_PILE = 1 << 22


@dataclass(frozen=True)
class ShuffleStage(PassStage):
    """Sends the records of one run's `train` to their piles, each as often as it has copies."""

    train: range
    """The numbers of the tasks that are shuffled. The buckets take the first of them."""
    seed: int
    shard_size: int
    counted: CountRecordsStage
    mixed: MixStage | None
    likely_size: int
    """Bytes of text, by a generous guess."""
    _: KW_ONLY
    title: str = "Shuffling"

    @property
    def most_passes(self) -> int:
        return passes_for(self.likely_size / max(self.shard_size, _LEAST_BYTES_IN_A_PILE))

    @cached_property
    def buckets(self) -> "_Buckets":
        numbering = self.counted.numbering.of_tasks(self.train)
        size = int(numbering.parts["text_size"].sum())
        if self.mixed:
            mixture = self.mixed.mixture()
            numbering = numbering.with_records(mixture.records)
            size = mixture.text_size
        count = max(1, min(round(size / self.shard_size), numbering.record_count))
        return _Buckets(numbering, size, count, in_a_pile=max(1, _LEAST_BYTES_IN_A_PILE * count // max(1, size)))

    def with_further_passes(self) -> list[Stage]:
        return [self, *further_passes(self, self.exchange, self.most_passes)]

    def exchange(self) -> Exchange:
        piles = math.ceil(self.buckets.count / self.buckets.in_a_pile)
        return Exchange(self.name, self.folder, piles, self.most_passes, range(len(self.buckets.numbering.parts)))

    def work(self, part: Part, report: Report) -> Checkpoint:
        buckets = self.buckets
        batches = list(map(buckets.numbering.checked, self.batches(part, report)))
        counters = Counters(progress=sum(batch.counters.progress for batch in batches))
        table = pa.concat_tables([batch.table for batch in batches]).combine_chunks()
        del batches
        records = np.arange(len(table))
        if COPIES in table.column_names:
            records = np.repeat(records, view(table[COPIES], Copies))
            table = table.drop_columns(COPIES)
        place = buckets.numbering.place_of(part.id)
        keys = np.empty(len(records), np.uint64)
        _stream(self.seed, buckets.numbering.records_at(place).start, keys.view(np.int64))

        def rows(places: Int64s) -> pa.Table:
            return table.take(arrow(records[places])).append_column(_ORDER, arrow(keys[places]))

        piles = np.searchsorted(buckets.lowest_keys(range(0, buckets.count, buckets.in_a_pile)), keys, side="right") - 1
        return Checkpoint(part=part.id, counters=counters, temporaries=(self.exchange().write(place, rows, piles),))


@dataclass(frozen=True)
class _Buckets:
    numbering: Numbering
    """The records with their copies."""
    size: int
    count: int
    in_a_pile: int

    def lowest_keys(self, places: range) -> NDArray[np.uint64]:
        return np.array([place * 2**64 // self.count for place in places], np.uint64)

    def rows_of(self, place: int, keys: NDArray[np.uint64]) -> Int64s:
        """The places of a bucket's keys among some, in order."""
        lowest, *above = self.lowest_keys(range(place, min(place + 2, self.count)))
        rows = np.flatnonzero((keys >= lowest) & (keys < above[0] if above else True))
        return rows[np.argsort(keys[rows])]


@dataclass(frozen=True)
class Shuffled(Derived):
    """The documents with a task for each bucket, in place of those that were shuffled."""

    stage: ShuffleStage
    shape: Shape
    latest: dict[int, pa.Table] = field(default_factory=dict)
    """The last pile that was read, if it has more buckets."""

    def tasks(self) -> Sequence[Task]:
        buckets = self.stage.buckets
        own = [Task(number, buckets.size // buckets.count) for number in self.stage.train[: buckets.count]]
        return [*(task for task in self.upstream.tasks() if task.number not in self.stage.train), *own]

    def parts(self, task: Task) -> Iterator[Part]:
        return iter([Part(PartId(task.number))]) if task.number in self.stage.train else self.upstream.parts(task)

    def batches(self, part: Part) -> Iterator[Batch]:
        if part.id.task not in self.stage.train:
            yield from self.upstream.batches(part)
            return
        place = self.stage.train.index(part.id.task)
        table = self._pile(place // self.stage.buckets.in_a_pile)
        rows = self.stage.buckets.rows_of(place, view(table[_ORDER], np.uint64))
        pile = Batch(part.id, 0, True, table.drop_columns(_ORDER), Counters(), self.shape)
        size = int(pile.text_sizes()[rows].sum())
        count = max(1, min(math.ceil(size / BLOCK_BYTES), len(rows)))
        for index, (start, end) in enumerate(pairwise(len(rows) * step // count for step in range(count + 1))):
            own = pile.table.take(arrow(rows[start:end]))
            yield Batch(part.id, index, index == count - 1, own, Counters(progress=size // count), self.shape)

    def _pile(self, number: int) -> pa.Table:
        table = self.latest.get(number)
        if table is None:
            table = self.stage.exchange().read(number)
            if self.stage.buckets.in_a_pile > 1:
                self.latest.clear()
                self.latest[number] = table
        return table


@kernel
def _stream(seed: int, first: int, keys: Int64s) -> None:
    for index in range(len(keys)):
        keys[index] = mix(mix(seed) + times(first + index + 1, GOLDEN))
