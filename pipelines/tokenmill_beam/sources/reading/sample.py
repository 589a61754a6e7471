"""A few megabytes from evenly spaced places in some tasks of one source."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise

from tokenmill_beam.settings.formats import INPUT_FORMATS
from tokenmill_beam.sources.finding.names import ARCHIVE
from tokenmill_beam.sources.formats import FileRange, ReadSpec
from tokenmill_beam.sources.reading.blocks import BlockReader, FileBlock
from tokenmill_beam.sources.tasks import InputTask

_PLACES = 16
_SAMPLE_BYTES = 4 << 20
_SLOW_SAMPLE_BYTES = 1 << 18
_MOST_FILES = 64
_BYTES_FOR_A_RATIO = 4 << 20


class Sample:
    """The first blocks from each place. Once they have been taken, it knows what they stand for."""

    def __init__(self, tasks: Sequence[InputTask], spec: ReadSpec) -> None:
        self._places = _places(tasks)
        formats = {one.file.format for task in tasks for one in task.ranges} - {ARCHIVE}
        is_slow = any(INPUT_FORMATS[name].holds_gil for name in formats)
        self._budget = (_SLOW_SAMPLE_BYTES if is_slow else _SAMPLE_BYTES) // len(self._places)
        self._spec = replace(spec, shard_size=self._budget // 2)
        self.is_whole = True
        self.stored_bytes = 0

    def __iter__(self) -> Iterator[FileBlock]:
        for tasks in self._places:
            ranges = _joined(tasks)
            if len(ranges) > _MOST_FILES and tasks[0].limit is None:
                self.is_whole = False
                ranges = ranges[:_MOST_FILES]
            yield from self._first_blocks(ranges, tasks[0].limit)

    def _first_blocks(self, ranges: list[FileRange], limit: int | None) -> Iterator[FileBlock]:
        taken = 0
        size = 0
        stored = 0
        for read in BlockReader(ranges, self._spec, limit):
            size += read.block.size
            stored += read.progress
            if taken < self._budget:
                taken += read.block.size
                yield read
                continue
            self.is_whole = False
            # A decompressor reads ahead, so its ratio only shows over a longer way.
            if size >= _BYTES_FOR_A_RATIO:
                break
        self.stored_bytes += stored * taken // max(1, size)


def _places(tasks: Sequence[InputTask]) -> list[Sequence[InputTask]]:
    """The runs of tasks to sample from. A task with a limit is a whole split, and a place of its own."""
    count = _PLACES if tasks[0].limit is None else len(tasks)
    edges = sorted({len(tasks) * step // count for step in range(count + 1)})
    return [tasks[start:end] for start, end in pairwise(edges)]


def _joined(tasks: Sequence[InputTask]) -> list[FileRange]:
    """A range for each file. A task alone may hold no record, if a row group or a line is longer than it."""
    joined = []
    for file, group in groupby((one for task in tasks for one in task.ranges), key=lambda one: one.file):
        ranges = list(group)
        joined.append(FileRange(file, ranges[0].start, ranges[-1].end))
    return joined
