"""Planning tasks. They depend on the input and the job alone, which makes output reproducible and resumable."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import NamedTuple

from tokenmill_beam.settings.files import ReadSettings
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.sources.finding.files import InputFile
from tokenmill_beam.sources.formats import FileRange, can_cut

_MB = 1 << 20
_MOST_FILES = 4096
_USUAL_COMPRESSION = 4


@dataclass(frozen=True, order=True)
class PartId:
    """A part of a task: the records that go into one shard of each split."""

    task: int
    part: int = 0
    is_final: bool = field(default=True, compare=False)

    @classmethod
    def named(cls, name: str) -> "PartId":
        task, part = map(int, name.split("-"))
        return cls(task, part)

    @property
    def name(self) -> str:
        return f"{self.task:06}-{self.part:05}"


class InputTask(NamedTuple):
    """A range of one file, or several small files. It has one part, or more if it decompresses to more."""

    number: int
    ranges: tuple[FileRange, ...]
    limit: int | None = None
    """The number of records after which it ends."""
    part_size: int | None = None
    """The bytes after which a part of it ends, in place of `ReadSpec.shard_size`."""

    @property
    def split(self) -> str:
        """The given split that all its files are of."""
        return self.ranges[0].file.split

    @property
    def source(self) -> int:
        return self.ranges[0].file.source

    @property
    def size(self) -> int:
        return sum(one.end - one.start for one in self.ranges)


class Append(NamedTuple):
    """The files that one run added to an output. The first run is append 0."""

    first_task: int
    shard_size: int


def default_shard_size(files: Sequence[InputFile]) -> int:
    """A size that gives enough shards to keep a laptop's cores even, and few enough to list a cluster's with ease."""
    total = unpacked_size(files)
    for_a_laptop = min(max(total // 16, 4 * _MB), 64 * _MB)
    for_a_cluster = min(total // 16384, 1024 * _MB)
    size = max(for_a_laptop, for_a_cluster)
    # A power of two stays the same when the corpus changes a little.
    return 1 << (size.bit_length() - 1)


def unpacked_size(files: Iterable[InputFile]) -> int:
    """A guess at the files' size once they are decompressed."""
    return sum(map(_unpacked_size, files))


def _unpacked_size(file: InputFile) -> int:
    is_compressed = file.is_compressed or file.format == "parquet"
    return file.size * _USUAL_COMPRESSION if is_compressed else file.size


def plan_tasks(
    files: Sequence[InputFile], by_source: Sequence[ReadSettings], append: Append, is_shuffled: bool
) -> list[InputTask]:
    tasks: list[InputTask] = []
    for (split, source), group in groupby(files, key=lambda file: (file.split, file.source)):
        own = list(group)
        settings = by_source[source]
        size = append.shard_size
        if is_shuffled and split == TRAIN:
            # These parts don't become shards, so tiny shards need not make them tiny.
            size = max(size, min(unpacked_size(own) // 64, 4 * _MB))
        # Where the first records end is only found by reading them in order.
        groups = [[FileRange.whole(file) for file in own]] if settings.limit else _groups(own, settings, size)
        for ranges in groups:
            tasks.append(InputTask(append.first_task + len(tasks), tuple(ranges), limit=settings.limit, part_size=size))
    return tasks


def _groups(files: Iterable[InputFile], settings: ReadSettings, shard_size: int) -> Iterator[list[FileRange]]:
    group: list[FileRange] = []
    held = 0
    for file in files:
        if group and (held + file.size > shard_size or len(group) == _MOST_FILES):
            yield group
            group = []
            held = 0
        pieces = round(file.size / shard_size)
        if pieces > 1 and can_cut(file, settings):
            edges = (file.size * index // pieces for index in range(pieces + 1))
            yield from ([FileRange(file, start, end)] for start, end in pairwise(edges))
        else:
            group.append(FileRange.whole(file))
            held += file.size
    if group:
        yield group
