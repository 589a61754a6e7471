"""From a task to its parts, and from a part to its records."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tokenmill.kernels.arrays import discard
from tokenmill_beam.settings.formats import INPUT_FORMATS
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.sources.digests import RangeRead
from tokenmill_beam.sources.formats import FileRange, ReadSpec, can_cut
from tokenmill_beam.sources.reading.blocks import BlockReader, FileBlock, streamed
from tokenmill_beam.sources.reading.records import RecordBlock, parse_block
from tokenmill_beam.sources.reading.small_files import SmallFiles, has_small_files, read_small_files
from tokenmill_beam.sources.tasks import InputTask, PartId


class Part(NamedTuple):
    """The records that go into one shard of each split. Where they come straight from files, it has their blocks."""

    id: PartId
    blocks: Iterable[FileBlock | SmallFiles] = ()
    reads: Sequence[RangeRead] = ()
    """All that its task had read when it ended. The list is complete once the blocks have been taken."""
    split: str = TRAIN
    """The given split."""
    source: int = 0


def cut_parts(task: InputTask, spec: ReadSpec) -> Iterator[Part]:
    """The parts of a task. Only this has to run in order: parts can be read on any core."""
    spec = replace(spec, shard_size=task.part_size or spec.shard_size)
    reads: list[RangeRead] = []
    if has_small_files(task, spec):
        yield Part(PartId(task.number), read_small_files(task, spec, reads), reads, task.split, task.source)
        return
    if task.limit is None and all(_is_lines(file_range, spec) for file_range in task.ranges):
        yield Part(PartId(task.number), streamed(task.ranges, spec, reads), reads, task.split, task.source)
        return
    yield from _held_parts(task, spec)


def read_part(part: Part, spec: ReadSpec) -> Iterator[RecordBlock]:
    for read in part.blocks:
        if isinstance(read, SmallFiles):
            yield from read.parse(spec)
        else:
            records = parse_block(read, spec)
            discard(read.block.content)  # The readers still refer to it while its batch is encoded.
            yield records


def _is_lines(file_range: FileRange, spec: ReadSpec) -> bool:
    """Whether a range is plain lines. They hold as much as it is long, so they make one part and can be streamed."""
    file = file_range.file
    return can_cut(file, spec.settings) and not (file.is_compressed or INPUT_FORMATS[file.format].is_columnar)


def _held_parts(task: InputTask, spec: ReadSpec) -> Iterator[Part]:
    """Yield parts that are held in memory. Each ends once it has `shard_size` bytes and another block follows."""
    reader = BlockReader(task.ranges, spec, task.limit)
    number = 0
    held: list[FileBlock] = []
    size = 0
    for read in reader:
        if size >= spec.shard_size:
            part_id = PartId(task.number, number, is_final=False)
            yield Part(part_id, _draining(held), reader.reads(), task.split, task.source)
            number += 1
            held = []
            size = 0
        held.append(read)
        size += read.block.size
    yield Part(PartId(task.number, number), _draining(held), reader.reads(), task.split, task.source)


def _draining(blocks: list[FileBlock]) -> Iterator[FileBlock]:
    """Yield the blocks, and let go of each as it is taken."""
    blocks.reverse()
    while blocks:
        yield blocks.pop()
