"""Labels and tags. They are read as text, and numbered when the rows are made."""

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.kernels.arrays import arrow, list_array, offsets_of, one_array, view
from tokenmill.kernels.jit import Int32s
from tokenmill.kernels.spans import strings
from tokenmill_beam.records.batch import LABEL, NEGATIVES, POSITIVES, QUERY, TAGS, TEXT, WORDS
from tokenmill_beam.shapes.labels import UNLABELLED, ClassNames, meaning_of
from tokenmill_beam.sources.formats import Columns, values
from tokenmill_beam.store.counters import Counters


@dataclass(frozen=True)
class Labelled:
    """Gives each label or tag the name of its class, as far as that is known, or else turns it into a score."""

    types: dict[str, pa.DataType]
    classes: tuple[str, ...] | None = None
    takes_positions: bool = False
    """Whether the classes are in an order that the records know, so that they may give a class's place."""
    keeps_numbers: bool = False
    """Whether the spelling of a number is a name."""

    def compose(self, columns: Columns, bad: dict[int, str], counters: Counters, offload: object) -> Columns:
        if self.types.get(LABEL) == pa.float32():
            scores = values.from_text("label", columns[LABEL], pa.float32(), bad, blanks=[""])
            _mark(bad, pc.indices_nonzero(pc.invert(pc.is_finite(scores)).fill_null(True)), "its score is not a number")
            return columns | {LABEL: scores}
        fault = "is empty" if self.classes is None else "is not one of the classes"
        if LABEL in columns:
            names = self._names(columns[LABEL])
            _mark(bad, pc.indices_nonzero(names.is_null()), f"its label {fault}")
            return columns | {LABEL: names}
        tags = columns[TAGS]
        _check_lengths(columns[WORDS], tags, bad)
        names = self._names(tags.flatten())
        _mark(bad, pc.list_parent_indices(tags).filter(names.is_null()), f"its tag {fault}")
        offsets = offsets_of(np.diff(view(tags.offsets, np.int32))).astype(np.int32)
        return columns | {TAGS: pa.ListArray.from_arrays(arrow(offsets), names)}

    def _names(self, labels: pa.Array) -> pa.Array:
        """Null for a label that has none."""
        distinct = labels.dictionary_encode()
        spelled = map(str, distinct.dictionary.to_pylist())
        if self.classes is None:
            names = [meaning_of(label, self.keeps_numbers) or None for label in spelled]
        else:
            names = list(map(_class_names(self.classes, self.takes_positions, self.keeps_numbers).name_of, spelled))
        return pa.array(names, pa.large_string()).take(distinct.indices)


_class_names = functools.lru_cache(maxsize=4)(ClassNames)


@dataclass(frozen=True)
class Judged:
    """A query's positive and negative documents as one list, with the labels 1 and 0."""

    @property
    def types(self) -> dict[str, pa.DataType]:
        return {QUERY: pa.large_string(), TEXT: pa.list_(pa.large_string()), LABEL: pa.list_(pa.float32())}

    def compose(self, columns: Columns, bad: dict[int, str], counters: Counters, offload: object) -> Columns:
        given = [(columns[name], label) for name, label in ((POSITIVES, 1.0), (NEGATIVES, 0.0)) if name in columns]
        lists = [_as_lists(column) for column, _ in given]
        texts = pa.concat_arrays([column.flatten() for column in lists])
        owners = np.concatenate([view(pc.list_parent_indices(column), np.int64) for column in lists])
        labels = np.repeat([label for _, label in given], [len(column.flatten()) for column in lists])
        order = np.argsort(owners, kind="stable")
        offsets = np.searchsorted(owners[order], np.arange(len(columns[QUERY]) + 1))
        documents = pa.ListArray.from_arrays(arrow(offsets.astype(np.int32)), texts.take(arrow(order)))
        return {QUERY: columns[QUERY], TEXT: documents, LABEL: list_array(labels[order].astype(np.float32), offsets)}


def numbers_of(names: pa.Array, classes: Sequence[str]) -> Int32s:
    """The place of each among the classes. What is not among them has no class."""
    return view(pc.index_in(names, strings(classes)).fill_null(UNLABELLED), np.int32)


def names_in_batch(table: pa.Table) -> list[str]:
    if TAGS in table.column_names:
        return list(pc.unique(one_array(table[TAGS]).flatten()).to_pylist())
    return list(pc.unique(table[LABEL]).to_pylist()) if LABEL in table.column_names else []


def with_stored_classes(rows: pa.Table, classes: Sequence[str]) -> pa.Table:
    features = {"label": {"names": list(classes), "_type": "ClassLabel"}}
    return rows.replace_schema_metadata({b"huggingface": json.dumps({"info": {"features": features}})})


def _mark(bad: dict[int, str], indices: pa.Array, reason: str) -> None:
    for index in indices.to_pylist():
        bad.setdefault(index, reason)


def _check_lengths(words: pa.ListArray, tags: pa.ListArray, bad: dict[int, str]) -> None:
    word_counts, tag_counts = (np.diff(view(column.offsets, np.int32)) for column in (words, tags))
    for index in np.flatnonzero(word_counts != tag_counts).tolist():
        bad.setdefault(index, f"it has {tag_counts[index]} tags for {word_counts[index]} words")


def _as_lists(column: pa.Array) -> pa.ListArray:
    if values.is_list(column.type):
        return column
    return pa.ListArray.from_arrays(arrow(np.arange(len(column) + 1, dtype=np.int32)), column)
