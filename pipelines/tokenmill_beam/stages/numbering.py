"""Numbering the records of a corpus from the counts of its parts, so that a later pass can tell which is which."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tokenmill.errors import DataError
from tokenmill.kernels.arrays import offsets_of
from tokenmill.kernels.jit import Int64s
from tokenmill.wording import some_of
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.sources.digests import digest_of
from tokenmill_beam.sources.tasks import PartId
from tokenmill_beam.store.checkpoints import Checkpoint


@dataclass(frozen=True)
class Numbering:
    """A part's place is how many parts come before it."""

    first_parts: Int64s
    """For each task, the place of its first part."""
    first_records: Int64s
    """For each part, how many records come before it. The last entry is the number of all."""
    digests: Int64s
    """For each part, of what was read for the count."""

    @classmethod
    def of(cls, checkpoints: Sequence[Checkpoint]) -> Self:
        return cls(
            offsets_of(np.bincount([checkpoint.part.task for checkpoint in checkpoints])),
            offsets_of([checkpoint.counters.good_records for checkpoint in checkpoints]),
            np.array([checkpoint.input_digest for checkpoint in checkpoints], np.int64),
        )

    @property
    def part_count(self) -> int:
        return len(self.digests)

    @property
    def record_count(self) -> int:
        return int(self.first_records[-1])

    def with_counts(self, counts: Sequence[int]) -> Self:
        return replace(self, first_records=offsets_of(counts))

    def place_of(self, batch: Batch) -> int:
        """With its last batch, this checks that the part is still the one that was counted."""
        place = int(self.first_parts[batch.part.task]) + batch.part.part
        is_known = place < self.first_parts[batch.part.task + 1]
        if not is_known or (batch.is_last and self.digests[place] != digest_of(batch.counters.reads)):
            raise changed_input(batch)
        return place

    def part_at(self, place: int) -> PartId:
        task = int(np.searchsorted(self.first_parts, place, side="right")) - 1
        return PartId(task, place - int(self.first_parts[task]))

    def records_at(self, place: int) -> range:
        return range(int(self.first_records[place]), int(self.first_records[place + 1]))

    def records_before(self, task: int) -> int:
        """How many records the tasks with lower numbers have."""
        return int(self.first_records[self.first_parts[min(task, len(self.first_parts) - 1)]])

    def within_parts(self, records: range) -> Iterator[tuple[PartId, range]]:
        """The parts that hold some records, each with which of its own those are."""
        first = int(np.searchsorted(self.first_records, records.start, side="right")) - 1
        for place in range(first, int(np.searchsorted(self.first_records, records.stop))):
            own = self.records_at(place)
            if own:
                start = max(records.start, own.start) - own.start
                yield self.part_at(place), range(start, min(records.stop, own.stop) - own.start)


def changed_input(batch: Batch) -> DataError:
    names = some_of(sorted({read.file for read in batch.counters.reads})) or f"part {batch.part.name}"
    return DataError(f"the input changed during the run ({names}). When it is final, run again.")
