"""From a task to its parts, and from a part to batches of documents."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from tokenmill.kernels.arrays import discard
from tokenmill_beam.records.batch import FOR_CLEANING, Batch
from tokenmill_beam.records.splits import with_splits
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.sources.digests import RangeRead
from tokenmill_beam.sources.formats import FileRange, ReadSpec, can_cut, format_named
from tokenmill_beam.sources.reading.blocks import FileBlock, TaskReader
from tokenmill_beam.sources.reading.documents import Offload, document_schema, in_place, parse_block
from tokenmill_beam.sources.reading.small_files import SmallFiles, has_small_files, read_small_files
from tokenmill_beam.sources.tasks import PartId, Task
from tokenmill_beam.store.counters import Counters


class Part(NamedTuple):
    id: PartId
    blocks: Iterable[FileBlock | SmallFiles]
    reads: list[RangeRead]
    """All that its task had read when it ended. The list is complete once the blocks have been taken."""
    split: str = TRAIN
    """The given one."""
    source: int = 0


def cut_parts(task: Task, spec: ReadSpec) -> Iterator[Part]:
    """The parts of a task that are still to do. Only this has to run in order: parts can be read on any core."""
    spec = replace(spec, shard_size=task.part_size or spec.shard_size)
    reads: list[RangeRead] = []
    if has_small_files(task, spec):
        yield Part(PartId(task.number), read_small_files(task, spec, reads), reads, task.split, task.source)
        return
    if task.limit is None and all(_is_lines(file_range, spec) for file_range in task.ranges):
        yield Part(PartId(task.number), _streamed(task, spec, reads), reads, task.split, task.source)
        return
    for part in _held_parts(task, spec):
        if task.needs(part.id.part):
            yield part
        if task.only is not None and part.id.part >= max(task.only):
            return


def read_part(part: Part, spec: ReadSpec, offload: Offload = in_place) -> Iterator[Batch]:
    """Parse a part into batches of a few megabytes. The blocks of small files are joined."""
    index = 0
    tables: list[pa.Table] = []
    counters = Counters()
    size = 0
    for loaded in part.blocks:
        if isinstance(loaded, SmallFiles):
            tables += loaded.parse(spec, counters, offload)
        else:
            tables.append(parse_block(loaded, spec, counters, offload))
            discard(loaded.block.content)  # The readers still refer to it while its batch is encoded.
        size += loaded.size
        if size >= spec.batch_size // 2:
            yield Batch(part.id, index, False, joined(tables, spec, part.split), counters)
            index += 1
            tables = []
            counters = Counters()
            size = 0
    counters.reads += part.reads
    yield Batch(part.id, index, True, joined(tables, spec, part.split), counters)


def joined(tables: list[pa.Table], spec: ReadSpec, split: str = TRAIN) -> pa.Table:
    if not tables:
        schema = document_schema(spec)
        tables = [pa.Table.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)]
    table = with_splits(pa.concat_tables(tables).combine_chunks(), split, spec.shares, spec.hashes_rows)
    return (
        table if spec.is_cleaned else table.drop_columns([name for name in table.column_names if name in FOR_CLEANING])
    )


def _is_lines(file_range: FileRange, spec: ReadSpec) -> bool:
    """Plain lines hold as much as their range is long, so they make one part and need not be held in memory."""
    file = file_range.file
    return can_cut(file, spec.settings) and format_named(file.format).UNIT == "line"


def _streamed(task: Task, spec: ReadSpec, reads: list[RangeRead]) -> Iterator[FileBlock]:
    reader = TaskReader(task, spec)
    yield from reader
    reads += reader.reads()


def _held_parts(task: Task, spec: ReadSpec) -> Iterator[Part]:
    """A part ends once it holds `shard_size` bytes and another block follows."""
    reader = TaskReader(task, spec)
    number = 0
    held: list[FileBlock] = []
    size = 0
    for loaded in reader:
        if size >= spec.shard_size:
            yield Part(
                PartId(task.number, number, is_final=False), _draining(held), reader.reads(), task.split, task.source
            )
            number += 1
            held = []
            size = 0
        held.append(loaded)
        size += loaded.block.size
    yield Part(PartId(task.number, number), _draining(held), reader.reads(), task.split, task.source)


def _draining(blocks: list[FileBlock]) -> Iterator[FileBlock]:
    """Lets go of each block as it is taken."""
    blocks.reverse()
    while blocks:
        yield blocks.pop()
