"""The pass that counts each part's records before any is written, for classes, a budget or a shuffle.

For those two it mostly encodes them as well, and stores their ids. The last stage then only lays out and writes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import TypeAdapter

from tokenmill.kernels.spans import Spans
from tokenmill_beam.records.batch import INDEX, Batch
from tokenmill_beam.records.encoded import for_storage
from tokenmill_beam.records.rows import RowFormat
from tokenmill_beam.records.splits import by_split, is_in_train
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.shapes.labels import Labels
from tokenmill_beam.shapes.shape import Shape, flat, joined
from tokenmill_beam.sources.reading.parts import Part
from tokenmill_beam.sources.tasks import PartId
from tokenmill_beam.stages.documents import Derived
from tokenmill_beam.stages.encoding import LABELS, RowEncoder
from tokenmill_beam.stages.passes import NumberingStage
from tokenmill_beam.stages.saved import saved_batches
from tokenmill_beam.stages.stage import Report, Task
from tokenmill_beam.store.checkpoints import Checkpoint
from tokenmill_beam.store.counters import Counters
from tokenmill_beam.store.tables import tables_bytes

MEASURES = np.dtype([("hash", np.uint64), ("tokens", np.int64), ("size", np.int64)])
"""For each record: a hash of its text, the tokens that it brings into the rows, and the size of its text."""
HELD_OUT_TOKENS = -1
"""In place of the tokens of a record that is not trained on."""

_HAS_IDS = "has-ids"


def measures_name(part: PartId) -> str:
    return f"{part.name}.measures"


def places_name(part: PartId) -> str:
    return f"{part.name}.places"


def _ids_name(part: PartId) -> str:
    return f"{part.name}.ids"


@dataclass(frozen=True)
class CountRecordsStage(NumberingStage):
    """Counts each part's records and finds their labels. Its checkpoints account for the rejected ones too."""

    shape: Shape
    encoder: RowEncoder | None
    """It is needed to count tokens and to store ids."""
    _: KW_ONLY
    counts_tokens: bool = False
    """Whether each record's tokens are counted too, just as the rows will hold them."""
    stores_ids_of: Sequence[range] = ()
    """The numbers of the tasks whose ids it stores, so that later stages neither read nor encode them again."""

    def work(self, part: Part, report: Report) -> Checkpoint:
        labels = self.shape.labels
        stores_ids = self.stores_ids(part.id.task)
        counters = Counters()
        measures, places, stored = [], [], []
        for batch in self.batches(part, report):
            counters.add(batch.counters)
            counters.good_records += len(batch)
            counters.text_size += int(batch.text_sizes().sum())
            if labels and labels.are_unknown:
                counters.names.update(label_names(batch))
            if not (stores_ids or self.counts_tokens):
                continue
            assert self.encoder is not None
            encoded = self.encoder.encode_uncounted(batch.numbered())
            if self.counts_tokens:
                measures.append(self._measures(batch, encoded))
                places.append(batch.places)
                counters.available += int(np.maximum(measures[-1]["tokens"], 0).sum())
            if stores_ids:
                stored.append(for_storage(batch, encoded.without([INDEX])))
                counters.checked_bytes += encoded.counters.checked_bytes
        files: dict[str, bytes | pa.Buffer] = {_ids_name(part.id): tables_bytes(*stored)} if stored else {}
        if measures:
            files[measures_name(part.id)] = np.concatenate(measures).tobytes()
            files[places_name(part.id)] = tables_bytes(*places, compression="lz4")
        return self.checkpoints.with_files(part.id, counters, files)

    def stores_ids(self, task: int) -> bool:
        return any(task in numbers for numbers in self.stores_ids_of)

    def conclude(self, checkpoints: Sequence[Checkpoint]) -> None:
        super().conclude(checkpoints)
        # An earlier run may have counted some parts for a budget too small to store their ids.
        has_ids = all(one.has_file(_ids_name(one.part)) for one in checkpoints if self.stores_ids(one.part.task))
        self.folder.write(_HAS_IDS, b"yes" if has_ids else b"")
        labels = self.shape.labels
        if labels and labels.are_unknown:
            in_train = (name for one in checkpoints if one.split == TRAIN for name in one.counters.names)
            labels = labels.found_among(in_train, (name for one in checkpoints for name in one.counters.names))
            self.output.temporaries.write(LABELS, TypeAdapter(Labels).dump_json(labels))

    @cached_property
    def has_ids(self) -> bool:
        return bool(self.folder.fetch(_HAS_IDS))

    @cached_property
    def _row_format(self) -> RowFormat:
        assert self.encoder is not None
        return self.encoder.row_format(self.shape)

    def _measures(self, batch: Batch, encoded: Batch) -> NDArray[np.void]:
        measures = np.empty(len(batch), MEASURES)
        measures["hash"] = Spans.of(joined(batch.columns, batch.shape.texts, "\0")).hashes()
        measures["size"] = batch.text_sizes()
        measures["tokens"] = np.where(is_in_train(batch), 0, HELD_OUT_TOKENS)
        if own := dict(by_split(encoded)).get(TRAIN):
            with own.naming_records():
                sizes = self._row_format.layout.sizes(self._row_format.documents(own))
            np.add.at(measures["tokens"], own.indices, sizes)
        return measures


@dataclass(frozen=True)
class AsIds(Derived):
    """The documents, with ids in place of their text where the count has stored those."""

    stage: CountRecordsStage

    def parts(self, task: Task) -> Iterator[Part]:
        return self.stage.numbering.parts_of(task.number) if self._is_stored(task.number) else super().parts(task)

    def batches(self, part: Part) -> Iterator[Batch]:
        if not self._is_stored(part.id.task):
            return super().batches(part)
        counters = replace(self.stage.checkpoints.fetch(part.id).counters, good_records=0, text_size=0, available=0)
        counters.names.clear()
        return saved_batches(self.stage.folder.fetch(_ids_name(part.id)), part.id, counters, self.stage.shape)

    def _is_stored(self, task: int) -> bool:
        return self.stage.stores_ids(task) and self.stage.has_ids


def label_names(batch: Batch) -> list[str]:
    """The labels or the tags that occur in some documents."""
    return list(pc.unique(flat(batch.columns[batch.shape.label_key or ""])).to_pylist())
