"""Planning splits. They depend on the input and the job alone, which makes output reproducible and resumable."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from tokenmill_beam.job.schema import InputSettings
from tokenmill_beam.sources.batch import PartId
from tokenmill_beam.sources.files import InputFile
from tokenmill_beam.sources.formats import FileRange, format_named

_MB = 1 << 20
_MOST_FILES = 4096
_USUAL_COMPRESSION = 4


class Split(NamedTuple):
    """A range of one file, or several small files. It gives one shard, or more if it decompresses to more."""

    number: int
    stretches: tuple[FileRange, ...]
    done: frozenset[int] = frozenset()
    """The parts that an earlier run finished."""
    stored: tuple[PartId, str] | None = None
    """In place of stretches: one part that was unpacked, and where it lies."""

    @property
    def size(self) -> int:
        return sum(stretch.end - stretch.start for stretch in self.stretches)


def default_shard_size(files: Sequence[InputFile]) -> int:
    """Enough shards to keep a laptop's cores even, and few enough that a cluster's output stays easy to list."""
    total = sum(
        file.size * (_USUAL_COMPRESSION if file.compression or file.format == "parquet" else 1) for file in files
    )
    size = max(min(max(total // 16, 4 * _MB), 64 * _MB), min(total // 16384, 1024 * _MB))
    return 1 << size.bit_length() - 1


def plan_splits(files: Sequence[InputFile], settings: InputSettings, shard_size: int) -> list[Split]:
    return [Split(number, tuple(group)) for number, group in enumerate(_groups(files, settings, shard_size))]


def _groups(files: Sequence[InputFile], settings: InputSettings, shard_size: int) -> Iterator[list[FileRange]]:
    cuttable = {name: format_named(name).can_cut(settings) for name in {file.format for file in files}}
    group: list[FileRange] = []
    held = 0
    for file in files:
        if group and (held + file.size > shard_size or len(group) == _MOST_FILES):
            yield group
            group, held = [], 0
        pieces = round(file.size / shard_size) if cuttable[file.format] and not file.compression else 1
        if pieces > 1:
            edges = (file.size * index // pieces for index in range(pieces + 1))
            yield from ([FileRange(file, start, end)] for start, end in pairwise(edges))
        else:
            group.append(FileRange(file, 0, file.size))
            held += file.size
    if group:
        yield group
