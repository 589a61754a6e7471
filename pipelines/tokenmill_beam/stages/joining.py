"""The stage that joins the shards of consecutive parts, so that tasks stay small and an output has few files.

A group of parts becomes what one part would have been: a shard for each split and a file of origins, which take the
name of its first part.
"""

import contextlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill.kernels.arrays import arrow, one_array, view
from tokenmill_beam.sources.reading.parts import Part
from tokenmill_beam.sources.tasks import PartId
from tokenmill_beam.stages.encoding import EncodeStage
from tokenmill_beam.stages.grouping import Grouping, size_of
from tokenmill_beam.stages.stage import Report, Stage, Task
from tokenmill_beam.stages.writer import OpenShard, publish_origins
from tokenmill_beam.store.checkpoints import Checkpoint
from tokenmill_beam.store.counters import Counters
from tokenmill_beam.store.files import Shard
from tokenmill_beam.store.origins import SCHEMA, read_origins

_GROUPS = "groups.json"
_BYTES_WRITTEN_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class EncodePartsStage(EncodeStage):
    """Writes each part's shards among the temporary files, and at its end puts the parts into groups."""

    grouping: Grouping
    _: KW_ONLY
    name: str = "encoded"

    def conclude(self, checkpoints: Sequence[Checkpoint]) -> None:
        parts = [one for one in checkpoints if one.files]
        keys = self.grouping.keys(parts, self.encoder.shard_kind.most_bytes)
        groups = groupby(zip(keys, parts, strict=True), lambda pair: pair[0])
        sizes = [{one.part.name: size_of(one) for _, one in group} for _, group in groups]
        self.folder.write(_GROUPS, json.dumps(sizes).encode())


@dataclass(frozen=True)
class JoinStage(Stage):
    encoded: EncodePartsStage
    _: KW_ONLY
    name: str = EncodeStage.name
    title: str = "Joining"

    counts_bytes = True

    def tasks(self) -> Sequence[Task]:
        return [Task(number, sum(sizes.values())) for number, sizes in enumerate(self._groups)]

    def work(self, part: Part, report: Report) -> Checkpoint:
        parts = [self.encoded.checkpoints.fetch(PartId.named(name)).brief() for name in self._groups[part.id.task]]
        first = parts[0]
        counters = Counters(progress=sum(map(size_of, parts)))
        if len(parts) == 1:
            self.output.own_state()
            for file in first.files:
                self.folder.copy_from(self.encoded.folder, file.path)
            report(counters.progress)
            return Checkpoint(part=part.id, counters=counters, shards=first.shards, origins=first.origins)
        shards = [shard for one in parts for shard in one.shards]
        splits = dict.fromkeys(shard.split for shard in shards)
        joined = [self._joined([one for one in shards if one.split == split], first.part, report) for split in splits]
        origins = publish_origins(self.folder, first.part, self._origins(parts))
        origins = origins.model_copy(update={"parts": [one.part.name for one in parts]})
        report(sum(one.origins.bytes for one in parts if one.origins))
        return Checkpoint(part=part.id, counters=counters, shards=tuple(joined), origins=origins)

    def in_place_of(self, encoded: Iterable[Checkpoint], joined: Iterable[Checkpoint]) -> list[Checkpoint]:
        """The parts' checkpoints, with each group's files in that of its first part."""
        by_first = {next(iter(self._groups[one.part.task])): one for one in joined}
        nothing = Checkpoint(part=PartId(0), counters=Counters())
        pairs = ((one, by_first.get(one.part.name, nothing)) for one in encoded)
        return [one.model_copy(update={"shards": group.shards, "origins": group.origins}) for one, group in pairs]

    @cached_property
    def _groups(self) -> list[dict[str, int]]:
        """The bytes of each part, by its name."""
        groups: list[dict[str, int]] = json.loads(self.encoded.folder.fetch(_GROUPS))
        return groups

    def _joined(self, shards: Sequence[Shard], name: PartId, report: Report) -> Shard:
        joined = OpenShard(self.folder, self.encoded.encoder.shard_options, shards[0].split, name)
        for shard in shards:
            joined.count(shard.tokens, shard.lookalikes or ())
            for rows in _in_tables(self._batches(shard)):
                joined.write(rows)
            report(sum(file.bytes for file in shard.files))
        if joined.rows != sum(shard.rows for shard in shards):
            raise DataError(f"rows went missing from the parts in {self.encoded.folder.url}. Run again.")
        self.output.own_state()
        return joined.publish()

    def _batches(self, shard: Shard) -> Iterator[pa.RecordBatch]:
        options = self.encoded.encoder.shard_options
        with contextlib.ExitStack() as stack:
            urls = (f"{self.encoded.folder.url}/{file.path}" for file in shard.files)
            yield from options.format.read([stack.enter_context(storage.open_file(url)) for url in urls], 0, options)

    def _origins(self, parts: Sequence[Checkpoint]) -> Iterator[pa.Table]:
        """Each part's origins, with the rows and the documents numbered on from those before."""
        rows = Counter[str]()
        documents = 0
        for one in parts:
            assert one.origins is not None
            table = read_origins(f"{self.encoded.folder.url}/{one.origins.path}").cast(SCHEMA)
            splits = one_array(table["split"])
            before = arrow(np.array([rows[split] for split in splits.dictionary.to_pylist()], np.int64))
            numbers = view(table["document"], np.int64) + documents
            moved = {"row": pc.add(table["row"], before.take(splits.indices)), "document": arrow(numbers)}
            yield pa.Table.from_arrays([moved.get(name, table[name]) for name in SCHEMA.names], schema=SCHEMA)
            documents = int(numbers.max()) + 1
            rows.update({shard.split: shard.rows for shard in one.shards})


def _in_tables(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Batches, gathered so that they don't become tiny row groups."""
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        held.append(batch)
        size += batch.nbytes
        if size >= _BYTES_WRITTEN_AT_ONCE:
            yield pa.Table.from_batches(held)
            held, size = [], 0
    if held:
        yield pa.Table.from_batches(held)
