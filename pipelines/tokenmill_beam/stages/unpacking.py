"""Sharing one large stream among the machines of a cluster.

Threads can take turns at a stream, but machines can't. So one worker first cuts it into its parts and stores
them, unparsed, for any worker to take. The parts are those of a local run, and so are the shards.

A stored part is compressed. It holds a line of JSON that describes its blocks, and then their contents.
"""

import io
from collections.abc import Iterator, Sequence
from typing import Any, cast

import pyarrow as pa

from tokenmill import storage
from tokenmill.kernels.spans import with_slack
from tokenmill_beam.sources.digests import RangeRead
from tokenmill_beam.sources.formats import ReadSpec, can_cut
from tokenmill_beam.sources.reading.blocks import FileBlock
from tokenmill_beam.sources.reading.parts import Part, cut_parts
from tokenmill_beam.sources.tasks import PartId, Task
from tokenmill_beam.store.checkpoints import Checkpoint, CheckpointStore
from tokenmill_beam.store.counters import Counters
from tokenmill_beam.store.manifest import Model


class _StoredBlock(Model):
    loaded: FileBlock
    """Without its content."""
    is_table: bool
    size: int


class _Header(Model):
    part: PartId
    split: str
    source: int
    reads: list[RangeRead]
    blocks: list[_StoredBlock]


def is_large_stream(task: Task, specs: Sequence[ReadSpec]) -> bool:
    spec = specs[task.source]
    is_stream = not can_cut(task.ranges[0].file, spec.settings)
    return is_stream and task.limit is None and task.size > 2 * (task.part_size or spec.shard_size)


def unpack(task: Task, specs: Sequence[ReadSpec], checkpoints: CheckpointStore) -> Iterator[Checkpoint]:
    for part in cut_parts(task, specs[task.source]):
        blocks = cast(list[FileBlock], list(part.blocks))  # A large stream is no small file.
        draft = checkpoints.products.draft(part.id.name)
        with draft.writing() as path:
            _store(part, blocks, path)
        counters = Counters(progress=sum(loaded.progress for loaded in blocks), reads=part.reads)
        yield checkpoints.write(
            Checkpoint(part=part.id, counters=counters, temporaries=(checkpoints.products.publish(draft),))
        )


def with_parts_apart(tasks: Sequence[Task], unpacked: Sequence[Checkpoint], folder: str) -> list[Task]:
    """Each task that was unpacked is replaced by one for each of its parts that is still to do."""
    streams = {checkpoint.part.task for checkpoint in unpacked}
    by_number = {task.number: task for task in tasks}
    parts = [checkpoint.part for checkpoint in unpacked if checkpoint.part.task in by_number]
    needed = [part for part in parts if by_number[part.task].needs(part.part)]
    return [
        *(task for task in tasks if task.number not in streams),
        *(Task(part.task, unpacked=f"{folder}/{part.name}") for part in needed),
    ]


def parts_of(task: Task, specs: Sequence[ReadSpec]) -> Iterator[Part]:
    """Like `cut_parts`, for a task that may be an unpacked part."""
    return iter([_load(task.unpacked)]) if task.unpacked else cut_parts(task, specs[task.source])


def _store(part: Part, blocks: Sequence[FileBlock], path: str) -> None:
    stored = []
    contents = []
    for loaded in blocks:
        block = loaded.block
        is_table = isinstance(block.content, pa.RecordBatch)
        contents.append(_serialized(block.content) if is_table else block.content[: block.size])
        empty = loaded._replace(block=block._replace(content=None))
        stored.append(_StoredBlock(loaded=empty, is_table=is_table, size=len(contents[-1])))
    header = _Header(part=part.id, split=part.split, source=part.source, reads=part.reads, blocks=stored)
    with pa.output_stream(path, compression="zstd") as stream:
        stream.write(header.model_dump_json().encode() + b"\n")
        for content in contents:
            stream.write(content)


def _load(url: str) -> Part:
    blocks = []
    with storage.open_file(url) as file:
        stream = io.BufferedReader(cast(Any, pa.CompressedInputStream(file, "zstd")))
        header = _Header.model_validate_json(stream.readline())
        for stored in header.blocks:
            data = stream.read(stored.size)
            content = pa.ipc.open_stream(data).read_next_batch() if stored.is_table else with_slack(data)
            blocks.append(stored.loaded._replace(block=stored.loaded.block._replace(content=content)))
    return Part(header.part, blocks, header.reads, header.split, header.source)


def _serialized(batch: pa.RecordBatch) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()
