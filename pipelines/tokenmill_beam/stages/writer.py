"""From batches of rows to shards and their checkpoint."""

import contextlib
import random
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokenmill.errors import DataError
from tokenmill.kernels.arrays import Ragged
from tokenmill.kernels.jit import Int32s
from tokenmill.layouts.rows import ids_in
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.records.rows import tokens_in
from tokenmill_beam.sources.tasks import PartId
from tokenmill_beam.store.checkpoints import Checkpoint
from tokenmill_beam.store.counters import Counters
from tokenmill_beam.store.files import Origins, Shard
from tokenmill_beam.store.origins import open_writer, origins_name
from tokenmill_beam.store.output import Folder
from tokenmill_beam.store.shards import ShardOptions, Writer

_MOST_IDS_READ_BACK = 1 << 19


class PartWriter:
    """Writes the rows of one part: a shard for each split that has any, and their origins."""

    def __init__(self, folder: Folder, options: ShardOptions) -> None:
        self._folder = folder
        self._options = options
        self._open: dict[str, OpenShard] = {}
        self._counters = Counters()
        self._origins: pa.Table | None = None

    def add(self, batch: Batch) -> None:
        self._origins = batch.origins
        self._counters.add(batch.counters)
        if len(batch):
            if batch.split not in self._open:
                self._open[batch.split] = OpenShard(self._folder, self._options, batch.split, batch.part)
            shard = self._open[batch.split]
            shard.count(tokens_in(batch) if self._options.vocabulary_size else 0, batch.ambiguous_padding)
            shard.write(batch.table)

    def finish(self, part: PartId) -> Checkpoint:
        """Publish the shards. The checkpoint that names them is yet to be written."""
        self._check_balance(part)
        shards = tuple(shard.publish() for shard in self._open.values())
        origins = publish_origins(self._folder, part, [self._origins]) if self._origins else None
        return Checkpoint(part=part, counters=self._counters, shards=shards, origins=origins)

    def _check_balance(self, part: PartId) -> None:
        counters = self._counters
        expected = counters.encoded - counters.filtered_ids + counters.added - counters.cut
        written = sum(shard.tokens for shard in self._open.values())
        if written != expected:
            raise DataError(
                f"tokens went missing in part {part.name}: its rows should hold {expected:,}, but hold {written:,}. "
                "A step of your own should leave records out with Batch.filter. If you have none, please report this."
            )


def publish_origins(folder: Folder, part: PartId, tables: Iterable[pa.Table]) -> Origins:
    draft = folder.draft(origins_name(part))
    with draft.writing() as path, open_writer(path) as writer:
        for table in tables:
            writer.write_table(table)
    return Origins(**folder.publish(draft).model_dump())


class _WrittenRow(NamedTuple):
    row: int
    ids: Int32s


class OpenShard:
    def __init__(self, folder: Folder, options: ShardOptions, split: str, part: PartId) -> None:
        self._folder = folder
        self._options = options
        self._split = split
        self._rng = random.Random(part.name)
        self._sample: _WrittenRow | None = None
        self._batches = 0
        self._ambiguous_padding: list[int] = []
        self._drafts = [folder.draft(f"{split}/data-{part.name}.{one}") for one in options.kind.extensions]
        self._writer: Writer | None = None
        self.rows = 0
        self.tokens = 0

    def count(self, tokens: int, ambiguous_padding: Iterable[int]) -> None:
        """Take in what only the maker of the next rows knows of them."""
        self.tokens += tokens
        self._ambiguous_padding += (self.rows + row for row in ambiguous_padding)

    def write(self, rows: pa.Table) -> None:
        with self._drafts[0].writing():
            if self._writer is None:
                paths = [draft.path for draft in self._drafts]
                self._writer = self._options.format.create(paths, rows.schema, self._options)
            self._writer.write(rows)
        if self._options.vocabulary_size:
            self._draw_sample(ids_in(rows))
        self.rows += len(rows)

    def publish(self) -> Shard:
        assert self._writer is not None
        with self._drafts[0].writing():
            self._writer.close()
        if self._sample:
            self._read_back(self._sample)
        data, *others = [self._folder.publish(draft) for draft in self._drafts]
        return Shard(
            **data.model_dump(),
            split=self._split,
            rows=self.rows,
            tokens=self.tokens,
            index=others[0] if others else None,
            others=others[1:] or None,
            lookalikes=self._ambiguous_padding or None,
        )

    def _draw_sample(self, ids: Ragged) -> None:
        """Pick a row to read back, from any batch. Reading one decodes all before it, so it is an early one."""
        self._batches += 1
        early_rows = int(np.searchsorted(ids.offsets[1:], ids.offsets[0] + _MOST_IDS_READ_BACK, side="right"))
        if early_rows and (self._sample is None or self._rng.randrange(self._batches) == 0):
            index = self._rng.randrange(early_rows)
            self._sample = _WrittenRow(self.rows + index, ids.row(index).copy())

    def _read_back(self, sample: _WrittenRow) -> None:
        """Check that the file holds a row's ids. The spot check only vouches for those that reach this step."""
        with contextlib.ExitStack() as stack:
            files = [stack.enter_context(pa.memory_map(draft.path)) for draft in self._drafts]
            rows = next(self._options.format.read(files, sample.row, self._options), None)
            is_same = rows is not None and np.array_equal(ids_in(rows).row(0), sample.ids)
        if not is_same:
            url = self._drafts[0].url
            raise DataError(f"row {sample.row} of {url} does not read back as it was written. Please report this.")
