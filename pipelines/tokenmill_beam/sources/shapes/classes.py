"""Labels and tags. They are read as text, and numbered when the rows are made."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.errors import DataError
from tokenmill.kernels.arrays import arrow, list_array, one_array, view
from tokenmill.kernels.jit import Int32s
from tokenmill.layouts.labels import IGNORED
from tokenmill_beam.job.shapes import Shape
from tokenmill_beam.sources.batch import LABEL, NEGATIVES, POSITIVES, QUERY, TAGS, TEXT, WORDS
from tokenmill_beam.sources.formats import NO_CLASS, Columns, values
from tokenmill_beam.sources.tally import Tally

MOST_CLASSES = 100_000
UNLABELLED = -1
"""`datasets` has this number for a record without a class, as in a test split."""
_WITHOUT_CLASS = (NO_CLASS, str(UNLABELLED), str(IGNORED))
_NUMBER = re.compile(r"-?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_WHOLE_NUMBER = re.compile(r"-?[0-9]+")


@dataclass(frozen=True)
class Labelled:
    """Checks labels against the classes where those are known, or else turns them into scores."""

    types: dict[str, pa.DataType]
    classes: tuple[str, ...] | None = None

    def compose(self, columns: Columns, bad: dict[int, str], tally: Tally, offload: object) -> Columns:
        name = TAGS if TAGS in columns else LABEL
        if name == TAGS:
            _check_lengths(columns[WORDS], columns[TAGS], bad)
        if self.types[name] == pa.float32():
            scores = values.from_text("label", columns[name], pa.float32(), bad, blanks=[""])
            _mark(bad, pc.invert(pc.is_finite(scores)).fill_null(True), "its score is not a number")
            return columns | {name: scores}
        if name == LABEL and all(class_ == class_.strip() for class_ in self.classes or ()):
            columns = columns | {LABEL: pc.utf8_trim_whitespace(columns[LABEL])}
        labels = columns[name].flatten() if name == TAGS else columns[name]
        owners = view(pc.list_parent_indices(columns[name]), np.int64) if name == TAGS else np.arange(len(labels))
        if self.classes is not None:
            for index in np.unique(owners[numbers_of(labels, self.classes) < UNLABELLED]).tolist():
                bad.setdefault(index, f"its {'label' if name == LABEL else 'tag'} is not one of the classes")
        elif name == LABEL:
            _mark(bad, pc.equal(pc.binary_length(labels), 0).fill_null(True), "its label is empty")
        return columns


@dataclass(frozen=True)
class Judged:
    """A query's positive and negative documents as one list, with the labels 1 and 0."""

    @property
    def types(self) -> dict[str, pa.DataType]:
        return {QUERY: pa.large_string(), TEXT: pa.list_(pa.large_string()), LABEL: pa.list_(pa.float32())}

    def compose(self, columns: Columns, bad: dict[int, str], tally: Tally, offload: object) -> Columns:
        given = [(columns[name], label) for name, label in ((POSITIVES, 1.0), (NEGATIVES, 0.0)) if name in columns]
        lists = [_as_lists(column) for column, _ in given]
        texts = pa.concat_arrays([column.flatten() for column in lists])
        owners = np.concatenate([view(pc.list_parent_indices(column), np.int64) for column in lists])
        labels = np.repeat([label for _, label in given], [len(column.flatten()) for column in lists])
        order = np.argsort(owners, kind="stable")
        offsets = np.searchsorted(owners[order], np.arange(len(columns[QUERY]) + 1))
        documents = pa.ListArray.from_arrays(arrow(offsets.astype(np.int32)), texts.take(arrow(order)))
        return {QUERY: columns[QUERY], TEXT: documents, LABEL: list_array(labels[order].astype(np.float32), offsets)}


def numbers_of(labels: pa.Array, classes: Sequence[str]) -> Int32s:
    """A label is a class's name, or else its number. One that is neither gets less than UNLABELLED."""
    numbers = dict.fromkeys(_WITHOUT_CLASS, UNLABELLED)
    if not all(map(_WHOLE_NUMBER.fullmatch, classes)):
        numbers |= {str(number): number for number in range(len(classes))}
    numbers |= {name: number for number, name in enumerate(classes)}
    distinct = labels.dictionary_encode(null_encoding="encode")
    by_entry = [numbers.get(str(label), UNLABELLED - 1) for label in distinct.dictionary.to_pylist()]
    return np.array(by_entry, np.int32).take(view(distinct.indices, np.int32))


def names_in_batch(table: pa.Table) -> list[str]:
    if TAGS in table.column_names:
        return list(map(str, pc.unique(one_array(table[TAGS]).flatten()).to_pylist()))
    return list(pc.unique(table[LABEL]).to_pylist()) if LABEL in table.column_names else []


def with_found_classes(shape: Shape, in_train: Iterable[str], in_others: Iterable[str] = ()) -> Shape:
    """-1 is a class only if it is trained on. Whole numbers are sorted as numbers."""
    names = {*in_train, *set(in_others).difference(_WITHOUT_CLASS)} - {NO_CLASS, str(IGNORED)}
    if shape.name != "tags" and all(map(_NUMBER.fullmatch, names)) and not all(map(_WHOLE_NUMBER.fullmatch, names)):
        return shape._replace(has_classes=False, has_scores_as_text=True)  # The first records had no fraction.
    if len(names) > MOST_CLASSES:
        raise DataError(f"there are over {MOST_CLASSES:,} different labels. For a text to be written, use input.target")
    are_numbers = all(map(_WHOLE_NUMBER.fullmatch, names))
    return shape._replace(classes=tuple(sorted(names, key=lambda name: (int(name) if are_numbers else 0, name))))


def are_scores(labels: Sequence[str]) -> bool:
    """Whether most are numbers, and not all of those are whole."""
    numbers = [label for label in map(str.strip, labels) if _NUMBER.fullmatch(label)]
    return 2 * len(numbers) > len(labels) and not all(map(_WHOLE_NUMBER.fullmatch, numbers))


def with_stored_classes(rows: pa.Table, classes: Sequence[str]) -> pa.Table:
    features = {"label": {"names": list(classes), "_type": "ClassLabel"}}
    return rows.replace_schema_metadata({b"huggingface": json.dumps({"info": {"features": features}})})


def _mark(bad: dict[int, str], flags: pa.Array, reason: str) -> None:
    for index in pc.indices_nonzero(flags).to_pylist():
        bad.setdefault(index, reason)


def _check_lengths(words: pa.ListArray, tags: pa.ListArray, bad: dict[int, str]) -> None:
    word_counts, tag_counts = (np.diff(view(column.offsets, np.int32)) for column in (words, tags))
    for index in np.flatnonzero(word_counts != tag_counts).tolist():
        bad.setdefault(index, f"it has {tag_counts[index]} tags for {word_counts[index]} words")


def _as_lists(column: pa.Array) -> pa.ListArray:
    if values.is_list(column.type):
        return column
    return pa.ListArray.from_arrays(arrow(np.arange(len(column) + 1, dtype=np.int32)), column)
