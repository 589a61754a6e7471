"""Some batches of documents, taken all the way to a shard that is then thrown away."""

import os
import tempfile
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.job.schema import Job
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.records.rows import PartLayout, RowFormat, encode_batch, tokens_in
from tokenmill_beam.report.row_view import RowView
from tokenmill_beam.settings.formats import SHARD_FORMATS
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.store.counters import Counters
from tokenmill_beam.store.shards import Writer, shard_format


class Figures(NamedTuple):
    documents: int
    rejected: int
    dropped: int
    rows: int
    tokens: int
    output_bytes: int
    tokens_lost: int


class Trial:
    def __init__(self, batches: Sequence[Batch], job: Job, tokenizer: Tokenizer, row_format: RowFormat) -> None:
        self._format = job.output.format
        self._tokenizer = tokenizer
        self._row_format = row_format
        self._writer: Writer | None = None
        self._rows = 0
        self.tokens = 0
        self.train_tokens = 0
        self.counters = Counters()
        self.first_row: RowView | None = None

        encoded = [encode_batch(batch, tokenizer, job.layout) for batch in batches]
        lengths = np.concatenate([row_format.shape.lengths(row_format.documents(batch)) for batch in encoded])
        self.lengths = lengths + row_format.layout.special_count
        with tempfile.TemporaryDirectory() as folder:
            paths = [
                os.path.join(folder, f"sample.{extension}") for extension in SHARD_FORMATS[self._format].extensions
            ]
            for rows in chain.from_iterable(map(PartLayout(row_format).add, encoded)):
                self._add(rows, paths)
            if self._writer:
                self._writer.close()
            self._size = sum(map(os.path.getsize, paths)) if self._writer else 0

    def figures(self, epochs: float) -> list[float]:
        """Those of `Figures`, if what is not held out is gone through so often."""
        counters = self.counters
        growth = 1 + (epochs - 1) * self.train_tokens / max(1, self.tokens)
        of_the_rows = (counters.dropped, self._rows, self.tokens, self._size, counters.cut + counters.cut_from_targets)
        return [counters.documents, counters.rejected, *(figure * growth for figure in of_the_rows)]

    def _add(self, rows: Batch, paths: list[str]) -> None:
        self.counters.add(rows.counters)
        if not len(rows):
            return
        if self._writer is None:
            self._writer = shard_format(self._format).create(paths, rows.table.schema, self._tokenizer.size)
            pad_id = None if 0 in rows.ambiguous_padding else self._row_format.spec.pad_id
            columns = self._row_format.layout.columns
            self.first_row = RowView(0, rows.table, self._tokenizer, pad_id, columns, self._row_format.shape)
        self._writer.write(rows.table)
        self._rows += len(rows)
        self.tokens += tokens_in(rows)
        if rows.split == TRAIN:
            self.train_tokens += tokens_in(rows)
