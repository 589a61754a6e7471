"""A query with the documents that answer it and those that don't. They become one list, with the labels 1 and 0."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.kernels.arrays import arrow, list_array, offsets_of, table_of, view
from tokenmill_beam.settings import Section
from tokenmill_beam.settings.values import Text
from tokenmill_beam.shapes.labels import Labels
from tokenmill_beam.shapes.queries import Queries, mark_misaligned
from tokenmill_beam.shapes.shape import PendingRecords, Setup, Shape
from tokenmill_beam.sources.formats import Columns, Kind, values
from tokenmill_beam.sources.planning.source import Source

_SCORES = Labels(are_scores=True)


class TripletKeys(Section):
    positives: Text | None = None
    """For windows, in place of `document`: the field with the documents that answer the query."""
    negatives: Text | None = None
    """The same for those that don't."""


@dataclass(frozen=True)
class Triplets(Queries):
    labels: Labels | None = _SCORES

    sections = (TripletKeys,)
    fields = {"query": Kind.TEXT, "positives": Kind.LIST_OR_TEXT, "negatives": Kind.LIST_OR_TEXT}
    chosen_by = ("positives", "negatives")
    optional_fields = chosen_by
    label_key = None

    @classmethod
    def of(cls, source: Source, labels: Labels | None, setup: Setup) -> Shape:
        return cls()

    def compose(self, records: PendingRecords) -> Columns:
        queries = records.columns["query"]
        scores = {key: score for key, score in (("positives", 1.0), ("negatives", 0.0)) if key in records.columns}
        lists = [_as_lists(records.columns[key]) for key in scores]
        texts = pa.concat_arrays([column.flatten() for column in lists])
        owners = np.concatenate([view(pc.list_parent_indices(column), np.int64) for column in lists])
        labels = np.repeat(list(scores.values()), [len(column.flatten()) for column in lists])
        order = np.argsort(owners, kind="stable")
        offsets = np.searchsorted(owners[order], np.arange(len(queries) + 1))
        documents = pa.ListArray.from_arrays(arrow(offsets.astype(np.int32)), texts.take(arrow(order)))
        mark_misaligned(documents, records)
        return {"query": queries, "document": documents, "label": list_array(labels[order].astype(np.float32), offsets)}

    def as_records(self, columns: Columns) -> pa.Table:
        documents = columns["document"]
        owners = view(pc.list_parent_indices(documents), np.int64)
        is_positive = view(columns["label"].flatten(), np.float32) > 0
        records = {"query": columns["query"]}
        for key, is_own in zip(self.chosen_by, (is_positive, ~is_positive), strict=True):
            offsets = offsets_of(np.bincount(owners[is_own], minlength=len(documents))).astype(np.int32)
            records[key] = pa.ListArray.from_arrays(
                arrow(offsets), documents.flatten().take(arrow(np.flatnonzero(is_own)))
            )
        return table_of(records)

    def column_of(self, key: str) -> str:
        return "document" if key in self.chosen_by else key


def _as_lists(column: pa.Array) -> pa.ListArray:
    if values.is_list(column.type):
        return column
    return pa.ListArray.from_arrays(arrow(np.arange(len(column) + 1, dtype=np.int32)), column)
