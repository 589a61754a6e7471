"""Planning tasks. They depend on the input and the job alone, which makes output reproducible and resumable."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from tokenmill_beam.job.schema import InputSettings
from tokenmill_beam.sources.finding.files import InputFile
from tokenmill_beam.sources.formats import FileRange, format_named

_MB = 1 << 20
_MOST_FILES = 4096
_USUAL_COMPRESSION = 4


class Task(NamedTuple):
    """A range of one file, or several small files. It has one part, or more if it decompresses to more."""

    number: int
    ranges: tuple[FileRange, ...] = ()
    done: frozenset[int] = frozenset()
    """The parts that an earlier run finished."""
    only: frozenset[int] | None = None
    """For a repair: the parts to make again."""
    unpacked: str | None = None
    """In place of ranges: the file that holds one of its parts."""

    @property
    def size(self) -> int:
        return sum(one.end - one.start for one in self.ranges)

    def needs(self, part: int) -> bool:
        return part not in self.done and (self.only is None or part in self.only)


def default_shard_size(files: Sequence[InputFile]) -> int:
    """Enough shards to keep a laptop's cores even, and few enough that a cluster's output stays easy to list."""
    total = sum(map(_unpacked_size, files))
    for_a_laptop = min(max(total // 16, 4 * _MB), 64 * _MB)
    for_a_cluster = min(total // 16384, 1024 * _MB)
    size = max(for_a_laptop, for_a_cluster)
    # A power of two stays the same when the corpus changes a little.
    return 1 << (size.bit_length() - 1)


def _unpacked_size(file: InputFile) -> int:
    is_compressed = file.compression or file.format == "parquet"
    return file.size * _USUAL_COMPRESSION if is_compressed else file.size


def plan_tasks(files: Sequence[InputFile], settings: InputSettings, shard_size: int) -> list[Task]:
    return [Task(number, tuple(group)) for number, group in enumerate(_groups(files, settings, shard_size))]


def _groups(files: Sequence[InputFile], settings: InputSettings, shard_size: int) -> Iterator[list[FileRange]]:
    cuttable = {name: format_named(name).can_cut(settings) for name in {file.format for file in files}}
    group: list[FileRange] = []
    held = 0
    for file in files:
        if group and (held + file.size > shard_size or len(group) == _MOST_FILES):
            yield group
            group = []
            held = 0
        pieces = round(file.size / shard_size) if cuttable[file.format] and not file.compression else 1
        if pieces > 1:
            edges = (file.size * index // pieces for index in range(pieces + 1))
            yield from ([FileRange(file, start, end)] for start, end in pairwise(edges))
        else:
            group.append(FileRange(file, 0, file.size))
            held += file.size
    if group:
        yield group
