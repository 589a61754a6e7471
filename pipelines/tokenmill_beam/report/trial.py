"""Some batches of documents, taken all the way to a shard that is then thrown away."""

import tempfile
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.job.schema import Job
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.records.rows import PartLayout, RowFormat, encode_batch
from tokenmill_beam.report.row_view import RowView
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.sources.tasks import PartId
from tokenmill_beam.stages.writer import PartWriter
from tokenmill_beam.store.output import Output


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
        encoded = [encode_batch(batch, tokenizer, job.layout) for batch in batches]
        lengths = np.concatenate([row_format.shape.lengths(row_format.documents(batch)) for batch in encoded])
        self.lengths = lengths + row_format.layout.special_count
        self.first_row: RowView | None = None
        with tempfile.TemporaryDirectory() as folder:
            writer = PartWriter(Output(folder).root, job.output.format, tokenizer.size)
            for rows in chain.from_iterable(map(PartLayout(row_format).add, encoded)):
                writer.add(rows)
                if len(rows) and not self.first_row:
                    pad_id = None if 0 in rows.ambiguous_padding else row_format.spec.pad_id
                    self.first_row = RowView(0, rows.table, tokenizer, pad_id, row_format.layout.columns, rows.shape)
            written = writer.finish(PartId(0))
        self.counters = written.counters
        self._shards = written.shards
        self.tokens = sum(shard.tokens for shard in self._shards)
        self.train_tokens = sum(shard.tokens for shard in self._shards if shard.split == TRAIN)

    def figures(self, epochs: float) -> list[float]:
        """The values of `Figures`, if what is not held out is gone through so often."""
        counters = self.counters
        growth = 1 + (epochs - 1) * self.train_tokens / max(1, self.tokens)
        rows = sum(shard.rows for shard in self._shards)
        size = sum(file.bytes for shard in self._shards for file in shard.files)
        of_the_rows = (counters.dropped, rows, self.tokens, size, counters.cut + counters.cut_from_targets)
        return [counters.documents, counters.rejected, *(figure * growth for figure in of_the_rows)]
