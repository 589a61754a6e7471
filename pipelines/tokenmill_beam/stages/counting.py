"""The pass that counts each part's records before any is written, for classes, a budget or a shuffle."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import TypeAdapter

from tokenmill.kernels.spans import Spans
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.records.rows import RowFormat
from tokenmill_beam.records.splits import by_split
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.shapes.labels import Labels
from tokenmill_beam.shapes.shape import Shape, flat, joined
from tokenmill_beam.sources.reading.parts import Part
from tokenmill_beam.sources.tasks import PartId
from tokenmill_beam.stages.encoding import LABELS, RowEncoder
from tokenmill_beam.stages.passes import NumberingStage
from tokenmill_beam.stages.stage import Report
from tokenmill_beam.store.checkpoints import Checkpoint
from tokenmill_beam.store.counters import Counters

MEASURES = np.dtype([("hash", np.uint64), ("tokens", np.int64), ("size", np.int64)])
"""For each record: a hash of its text, the tokens that it brings into the rows, and the size of its text."""
HELD_OUT_TOKENS = -1
"""In place of the tokens of a record that is not trained on."""


def measures_name(part: PartId) -> str:
    return f"{part.name}.measures"


@dataclass(frozen=True)
class CountRecordsStage(NumberingStage):
    """Counts each part's records and finds their labels. Its checkpoints account for the rejected ones too."""

    shape: Shape
    encoder: RowEncoder | None
    """With one, each record's tokens are counted too, just as the rows will hold them."""

    def work(self, part: Part, report: Report) -> Checkpoint:
        labels = self.shape.labels
        counters = Counters()
        measures = []
        for batch in self.batches(part, report):
            counters.add(batch.counters)
            counters.good_records += len(batch)
            counters.text_size += int(batch.text_sizes().sum())
            if labels and labels.are_unknown:
                counters.names.update(label_names(batch))
            if self.encoder:
                measures.append(self._measures(batch, self.encoder))
                counters.available += int(np.maximum(measures[-1]["tokens"], 0).sum())
        files = {measures_name(part.id): np.concatenate(measures).tobytes()} if measures else {}
        return self.checkpoints.with_files(part.id, counters, files)

    def conclude(self, checkpoints: Sequence[Checkpoint]) -> None:
        super().conclude(checkpoints)
        labels = self.shape.labels
        if labels and labels.are_unknown:
            in_train = (name for one in checkpoints if one.split == TRAIN for name in one.counters.names)
            labels = labels.found_among(in_train, (name for one in checkpoints for name in one.counters.names))
            self.folder.write(LABELS, TypeAdapter(Labels).dump_json(labels))

    @cached_property
    def _row_format(self) -> RowFormat:
        assert self.encoder is not None
        return self.encoder.row_format(self.shape)

    def _measures(self, batch: Batch, encoder: RowEncoder) -> NDArray[np.void]:
        measures = np.empty(len(batch), MEASURES)
        measures["hash"] = Spans.of(joined(batch.columns, batch.shape.texts, "\0")).hashes()
        measures["size"] = batch.text_sizes()
        measures["tokens"] = HELD_OUT_TOKENS
        if own := dict(by_split(batch.numbered())).get(TRAIN):
            encoded = encoder.encode(own)
            with encoded.naming_records():
                sizes = self._row_format.layout.sizes(self._row_format.documents(encoded))
            measures["tokens"][own.indices] = np.bincount(encoded.indices, sizes, len(batch))[own.indices]
        return measures


def label_names(batch: Batch) -> list[str]:
    """The labels or the tags that occur in some documents."""
    return list(pc.unique(flat(batch.columns[batch.shape.label_key or ""])).to_pylist())
