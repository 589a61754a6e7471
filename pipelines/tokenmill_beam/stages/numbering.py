"""Numbering the records of a corpus from the counts of its parts, so that a later pass can tell which is which."""

import bisect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill.kernels.arrays import offsets_of
from tokenmill.kernels.jit import Int64s
from tokenmill.wording import some_of
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.sources.digests import digest_of
from tokenmill_beam.sources.reading.parts import Part
from tokenmill_beam.sources.tasks import PartId
from tokenmill_beam.stages.stage import Task
from tokenmill_beam.store.checkpoints import Checkpoint

_FACTS = ("task", "part", "source", "is_train", "digest", "records", "size", "text_size", "tokens")
_PART = np.dtype([(name, np.int64) for name in _FACTS])
"""`size` is the part's share of a stage's progress, and `digest` is of what was read for the count."""
Copies = np.uint16
"""How often a record is to be in the output."""


@dataclass(frozen=True)
class Numbering:
    """The parts that a pass went through, in order. A part's place is how many come before it."""

    parts: NDArray[np.void]

    @classmethod
    def of(cls, checkpoints: Sequence[Checkpoint]) -> Self:
        def row(one: Checkpoint) -> tuple[int, ...]:
            place = (one.part.task, one.part.part, one.source, one.split == TRAIN)
            counts = one.counters
            return *place, one.input_digest, counts.good_records, counts.progress, counts.text_size, counts.available

        return cls(np.array(list(map(row, checkpoints)), _PART))

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(np.frombuffer(content, _PART))

    @cached_property
    def first_records(self) -> Int64s:
        """How many records come before each part. The last entry is the number of all."""
        return offsets_of(self.parts["records"])

    @property
    def record_count(self) -> int:
        return int(self.first_records[-1])

    def tasks(self) -> list[Task]:
        """A task for each part."""
        return [
            Task(task, size, only=frozenset([part]))
            for task, part, size in self.parts[["task", "part", "size"]].tolist()
        ]

    def parts_of(self, task: int) -> Iterator[Part]:
        """The parts of a task of `train`, without their blocks."""
        own = self.of_tasks(range(task, task + 1)).parts
        for part, source in own[["part", "source"]].tolist():
            yield Part(PartId(task, part, is_final=part == len(own) - 1), source=source)

    def of_tasks(self, numbers: range) -> Self:
        """Some of the parts, whose records are numbered anew."""
        return replace(self, parts=self.parts[self._parts_before(numbers.start) : self._parts_before(numbers.stop)])

    def by_source(self, fact: str, sources: int) -> list[int]:
        """The sum of a fact over each source's parts of `train`."""
        train = self.parts[self.parts["is_train"] == 1]
        return [int(train[fact][train["source"] == source].sum()) for source in range(sources)]

    def with_records(self, counts: Sequence[int]) -> Self:
        parts = self.parts.copy()
        parts["records"] = counts
        return replace(self, parts=parts)

    def place_of(self, part: PartId) -> int:
        return self._parts_before(part.task) + part.part

    def part_at(self, place: int) -> PartId:
        return PartId(int(self.parts["task"][place]), int(self.parts["part"][place]))

    def records_at(self, place: int) -> range:
        return range(int(self.first_records[place]), int(self.first_records[place + 1]))

    def records_before(self, task: int) -> int:
        """How many records the tasks with lower numbers have."""
        return int(self.first_records[self._parts_before(task)])

    def within_parts(self, records: range) -> Iterator[tuple[PartId, range]]:
        """The parts that hold some records, each with which of its own those are."""
        first = int(np.searchsorted(self.first_records, records.start, side="right")) - 1
        for place in range(first, int(np.searchsorted(self.first_records, records.stop))):
            own = self.records_at(place)
            if own:
                start = max(records.start, own.start) - own.start
                yield self.part_at(place), range(start, min(records.stop, own.stop) - own.start)

    def numbered(self, part: PartId, batches: Iterable[Batch]) -> Iterator[Batch]:
        """A part's documents, each with its place in the part. It has to be still the one that was counted."""
        place = self.place_of(part)
        is_known = place < self._parts_before(part.task + 1)
        done = 0
        for batch in batches:
            yield self.checked(batch, is_known and done + len(batch) <= self.parts["records"][place]).numbered(done)
            done += len(batch)

    def checked(self, batch: Batch, is_known: bool = True) -> Batch:
        """The same batch. With a part's last, this checks that what was read for it has not changed."""
        reads = batch.counters.reads
        if not is_known or (batch.is_last and self.parts["digest"][self.place_of(batch.part)] != digest_of(reads)):
            names = some_of(sorted({read.file for read in reads})) or f"part {batch.part.name}"
            raise DataError(f"the input changed during the run ({names}). When it is final, run again.")
        return batch

    def copies_in(self, url: str, part: PartId) -> NDArray[Copies]:
        """The copies of a part's records, from a file that has them for all."""
        place = min(self.place_of(part), len(self.parts) - 1)
        records = self.records_at(place)
        size = np.dtype(Copies).itemsize
        return np.frombuffer(storage.read_range(url, size * records.start, size * records.stop), Copies)

    def _parts_before(self, task: int) -> int:
        return bisect.bisect_left(self.parts["task"], task)
