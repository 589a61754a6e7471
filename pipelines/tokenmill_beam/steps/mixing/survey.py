"""The pass that counts each part's records before any is written, for classes, a budget or a shuffle."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.kernels.arrays import arrow, view
from tokenmill.kernels.spans import Spans
from tokenmill_beam.encoding.encoder import StoredTokenizer, encode_batch
from tokenmill_beam.records.batch import INDEX, Batch, numbered, text_sizes, whole_text_of
from tokenmill_beam.records.splits import is_train
from tokenmill_beam.settings.layout import LayoutSettings
from tokenmill_beam.shapes.classes import names_in_batch
from tokenmill_beam.sources.origins import naming_records
from tokenmill_beam.sources.reading.documents import Offload, in_place
from tokenmill_beam.sources.tasks import PartId
from tokenmill_beam.steps.encoding.arrangement import Arrangement
from tokenmill_beam.steps.encoding.arranger import documents_in
from tokenmill_beam.store.checkpoints import Checkpoint, CheckpointStore
from tokenmill_beam.store.counters import Counters

MEASURES = np.dtype([("hash", np.uint64), ("tokens", np.int64), ("size", np.int64)])
"""For each record: a hash of its text, the tokens that it brings into the rows, and the size of its text."""
HELD_OUT = -1
"""In place of its tokens."""


def measures_name(part: PartId) -> str:
    return f"{part.name}.measures"


@dataclass(frozen=True)
class Scale:
    """Weighs records in tokens, just as the rows will hold them."""

    tokenizer: StoredTokenizer
    layout: LayoutSettings
    arrangement: Arrangement

    def measures(self, batch: Batch, offload: Offload) -> NDArray[np.void]:
        measures = np.empty(len(batch), MEASURES)
        measures["hash"] = Spans.of(whole_text_of(batch.table)).hashes()
        measures["size"] = text_sizes(batch.table)
        trained_on = is_train(batch.table)
        table = numbered(batch.table)
        if not trained_on.all():
            table = table.take(arrow(np.flatnonzero(trained_on)))
        tokens = self._tokens(replace(batch, table=table), len(batch), offload)
        measures["tokens"] = np.where(trained_on, tokens, HELD_OUT)
        return measures

    def _tokens(self, batch: Batch, count: int, offload: Offload) -> NDArray[np.int64]:
        encoded: pa.Table = encode_batch(batch, self.tokenizer, self.layout, offload).table
        with naming_records(encoded):
            sizes = self.arrangement.layout.sizes(documents_in(encoded, self.arrangement))
        return np.bincount(view(encoded[INDEX], np.int64), sizes, count).astype(np.int64)


class PartSurveyor:
    """Its checkpoint also accounts for the rejected records."""

    def __init__(
        self,
        checkpoints: CheckpointStore,
        finds_classes: bool = False,
        scale: Scale | None = None,
        offload: Offload = in_place,
    ) -> None:
        self._checkpoints = checkpoints
        self._finds_classes = finds_classes
        self._scale = scale
        self._offload = offload
        self._counters = Counters()
        self._measures: list[NDArray[np.void]] = []

    def add(self, batch: Batch) -> list[Checkpoint]:
        self._counters.add(batch.counters)
        self._counters.good_records += len(batch)
        self._counters.text_size += int(text_sizes(batch.table).sum())
        if self._finds_classes:
            self._counters.names.update(names_in_batch(batch.table))
        if self._scale:
            measures = self._scale.measures(batch, self._offload)
            self._measures.append(measures)
            self._counters.available += int(np.maximum(measures["tokens"], 0).sum())
        if not batch.is_last:
            return []
        files = {measures_name(batch.part): np.concatenate(self._measures).tobytes()} if self._scale else {}
        return [self._checkpoints.write_with(batch.part, self._counters, files)]
