"""From batches of rows to shards and their checkpoint."""

import contextlib
import random
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokenmill.errors import DataError
from tokenmill.kernels.arrays import Ragged
from tokenmill.kernels.jit import Int32s
from tokenmill.layouts.rows import ids_in
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.records.rows import tokens_in
from tokenmill_beam.settings.formats import SHARD_FORMATS
from tokenmill_beam.sources.tasks import PartId
from tokenmill_beam.store.checkpoints import Checkpoint
from tokenmill_beam.store.counters import Counters
from tokenmill_beam.store.manifest import Shard, StoredFile
from tokenmill_beam.store.origins import open_writer, origins_name
from tokenmill_beam.store.output import Folder
from tokenmill_beam.store.shards import ShardOptions, shard_format

_MOST_IDS_READ_BACK = 1 << 19


class PartWriter:
    """Writes the rows of one part: a shard for each split that has any, and their origins."""

    def __init__(self, folder: Folder, format_: str, options: ShardOptions) -> None:
        self._begin_shard = partial(_OpenShard, folder, format_, options)
        self._open: dict[str, _OpenShard] = {}
        self._counters = Counters()
        self._folder = folder
        self._origins: pa.Table | None = None

    def add(self, batch: Batch) -> None:
        self._origins = batch.origins
        self._counters.add(batch.counters)
        if len(batch):
            if batch.split not in self._open:
                self._open[batch.split] = self._begin_shard(batch)
            self._open[batch.split].write(batch)

    def finish(self, part: PartId) -> Checkpoint:
        """Publish the shards. The checkpoint that names them is yet to be written."""
        self._check_balance(part)
        shards = tuple(shard.publish() for shard in self._open.values())
        return Checkpoint(part=part, counters=self._counters, shards=shards, origins=self._publish_origins(part))

    def _publish_origins(self, part: PartId) -> StoredFile | None:
        if not self._origins:
            return None
        draft = self._folder.draft(origins_name(part))
        with draft.writing() as path, open_writer(path) as writer:
            writer.write_table(self._origins)
        return self._folder.publish(draft)

    def _check_balance(self, part: PartId) -> None:
        counters = self._counters
        expected = counters.encoded - counters.filtered_ids + counters.added - counters.cut
        written = sum(shard.tokens for shard in self._open.values())
        if written != expected:
            raise DataError(
                f"tokens went missing in part {part.name}: its rows should hold {expected:,}, but hold {written:,}. "
                "A step of your own should leave records out with Batch.filter. If you have none, please report this."
            )


class _WrittenRow(NamedTuple):
    row: int
    ids: Int32s


class _OpenShard:
    def __init__(self, folder: Folder, format_: str, options: ShardOptions, first: Batch) -> None:
        self._folder = folder
        self._format = shard_format(format_)
        self._split = first.split
        self._has_ids = bool(options.vocabulary_size)
        self._rng = random.Random(first.part.name)
        self._sample: _WrittenRow | None = None
        self._batches = 0
        self._rows = 0
        self._ambiguous_padding: list[int] = []
        self.tokens = 0
        extensions = SHARD_FORMATS[format_].extensions
        self._drafts = [self._folder.draft(f"{first.split}/data-{first.part.name}.{one}") for one in extensions]
        with self._drafts[0].writing():
            paths = [draft.path for draft in self._drafts]
            self._writer = self._format.create(paths, first.table.schema, options)

    def write(self, batch: Batch) -> None:
        with self._drafts[0].writing():
            self._writer.write(batch.table)
        if self._has_ids:
            self._draw_sample(ids_in(batch.table))
            self.tokens += tokens_in(batch)
        self._ambiguous_padding += (self._rows + row for row in batch.ambiguous_padding)
        self._rows += len(batch)

    def publish(self) -> Shard:
        with self._drafts[0].writing():
            self._writer.close()
        if self._sample:
            self._read_back(self._sample)
        data, *others = [self._folder.publish(draft) for draft in self._drafts]
        return Shard(
            **data.model_dump(),
            split=self._split,
            rows=self._rows,
            tokens=self.tokens,
            index=others[0] if others else None,
            lookalikes=self._ambiguous_padding or None,
        )

    def _draw_sample(self, ids: Ragged) -> None:
        """Pick a row to read back, from any batch. Reading one decodes all before it, so it is an early one."""
        self._batches += 1
        early_rows = int(np.searchsorted(ids.offsets[1:], ids.offsets[0] + _MOST_IDS_READ_BACK, side="right"))
        if early_rows and (self._sample is None or self._rng.randrange(self._batches) == 0):
            index = self._rng.randrange(early_rows)
            self._sample = _WrittenRow(self._rows + index, ids.row(index).copy())

    def _read_back(self, sample: _WrittenRow) -> None:
        """Check that the file holds a row's ids. The spot check only vouches for those that reach this step."""
        with contextlib.ExitStack() as stack:
            files = [stack.enter_context(pa.memory_map(draft.path)) for draft in self._drafts]
            rows = next(self._format.read(files, sample.row), None)
            is_same = rows is not None and np.array_equal(ids_in(rows).row(0), sample.ids)
        if not is_same:
            url = self._drafts[0].url
            raise DataError(f"row {sample.row} of {url} does not read back as it was written. Please report this.")
