"""Sharing one large stream among the machines of a cluster.

Threads can take turns at a stream, but machines can't. So one worker first cuts it into its parts and stores
them, unparsed, for any worker to take. The parts are those of a local run, and so are the shards.

A stored part is compressed. It holds a line of JSON that describes its blocks, and then their contents.
"""

import io
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, cast

import pyarrow as pa

from tokenmill import storage
from tokenmill.kernels.spans import with_slack
from tokenmill_beam.sources.digests import RangeRead
from tokenmill_beam.sources.formats import can_cut
from tokenmill_beam.sources.planning.corpus import Corpus
from tokenmill_beam.sources.reading.blocks import FileBlock
from tokenmill_beam.sources.reading.parts import Part
from tokenmill_beam.sources.tasks import InputTask, PartId
from tokenmill_beam.stages.documents import Derived
from tokenmill_beam.stages.passes import NumberingStage
from tokenmill_beam.stages.stage import Report, Task
from tokenmill_beam.store.checkpoints import Checkpoint
from tokenmill_beam.store.counters import Counters
from tokenmill_beam.store.files import Model
from tokenmill_beam.store.tables import tables_bytes


class _StoredBlock(Model):
    read: FileBlock
    """Without its content."""
    is_table: bool
    size: int


class _PartHeader(Model):
    part: PartId
    split: str
    source: int
    reads: list[RangeRead]
    blocks: list[_StoredBlock]


def large_streams(corpus: Corpus) -> frozenset[int]:
    """The numbers of the tasks that are worth unpacking."""

    def is_one(task: InputTask) -> bool:
        is_stream = not can_cut(task.ranges[0].file, corpus.sources[task.source].spec.settings)
        return is_stream and task.limit is None and task.size > 2 * (task.part_size or 0)

    return frozenset(task.number for task in corpus.tasks if is_one(task))


@dataclass(frozen=True)
class UnpackStage(NumberingStage):
    streams: frozenset[int]
    _: KW_ONLY
    name: str = "unpacked"
    title: str = "Unpacking"

    def tasks(self) -> Sequence[Task]:
        return [task._replace(only=None) for task in super().tasks() if task.number in self.streams]

    def work(self, part: Part, report: Report) -> Checkpoint:
        blocks = cast(list[FileBlock], list(part.blocks))  # A large stream is no small file.
        draft = self.folder.draft(part.id.name)
        with draft.writing() as path:
            _store(part, blocks, path)
        counters = Counters(progress=sum(read.progress for read in blocks), reads=list(part.reads))
        return Checkpoint(part=part.id, counters=counters, temporaries=(self.folder.publish(draft),))


@dataclass(frozen=True)
class Unpacked(Derived):
    """The same documents, with a task for each part of a large stream."""

    stage: UnpackStage

    def tasks(self) -> Sequence[Task]:
        others = [task for task in self.upstream.tasks() if task.number not in self.stage.streams]
        return [*others, *self.stage.numbering.tasks()]

    def parts(self, task: Task) -> Iterator[Part]:
        if task.number not in self.stage.streams:
            return self.upstream.parts(task)
        return (_load(f"{self.stage.folder.url}/{PartId(task.number, part).name}") for part in task.only or ())


def _store(part: Part, blocks: Sequence[FileBlock], path: str) -> None:
    stored = []
    contents = []
    for read in blocks:
        block = read.block
        is_table = isinstance(block.content, pa.RecordBatch)
        contents.append(
            tables_bytes(pa.Table.from_batches([block.content])) if is_table else block.content[: block.size]
        )
        empty = read._replace(block=block._replace(content=None))
        stored.append(_StoredBlock(read=empty, is_table=is_table, size=len(contents[-1])))
    header = _PartHeader(part=part.id, split=part.split, source=part.source, reads=list(part.reads), blocks=stored)
    with pa.output_stream(path, compression="zstd") as stream:
        stream.write(header.model_dump_json().encode() + b"\n")
        for content in contents:
            stream.write(content)


def _load(url: str) -> Part:
    blocks = []
    with storage.open_file(url) as file:
        stream = io.BufferedReader(cast(Any, pa.CompressedInputStream(file, "zstd")))
        header = _PartHeader.model_validate_json(stream.readline())
        for stored in header.blocks:
            data = stream.read(stored.size)
            content = pa.ipc.open_stream(data).read_next_batch() if stored.is_table else with_slack(data)
            blocks.append(stored.read._replace(block=stored.read.block._replace(content=content)))
    return Part(header.part, blocks, header.reads, header.split, header.source)
