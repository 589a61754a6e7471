"""Labels, which several shapes take. They are read as text, and numbered when the rows are made."""

import functools
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, NamedTuple, Self, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BeforeValidator, Field, model_validator

from tokenmill.kernels.arrays import arrow, one_array, view
from tokenmill.kernels.jit import Int32s
from tokenmill.kernels.spans import strings
from tokenmill.layouts.labels import IGNORED
from tokenmill.layouts.rows import fixed_column
from tokenmill_beam.settings import Section
from tokenmill_beam.settings.values import Distinct, JobError, OneOrMore, Text
from tokenmill_beam.shapes.labels import rules
from tokenmill_beam.shapes.labels.rules import UNLABELLED, WITHOUT_CLASS, ClassNames
from tokenmill_beam.sources.formats import NO_CLASS, Kind, values
from tokenmill_beam.sources.formats.reasons import mark
from tokenmill_beam.sources.planning.source import Source
from tokenmill_beam.store.counters import Counters
from tokenmill_beam.store.manifest import Manifest, read_manifest
from tokenmill_beam.store.output import SHARD_NAME


def _as_name(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, int | float) else value


ClassName = Annotated[Text, BeforeValidator(_as_name, json_schema_input_type=str | int | float | bool)]


class LabelKeys(Section):
    label: Text | None = None
    """The field with each record's class, its score, or a list of its classes. For KTO: true or false."""
    label_type: Literal["class", "classes", "score"] | None = None
    """What the labels are. By default they tell, and the job is refused where they could be either."""

    classes: Annotated[tuple[ClassName, ...], Field(min_length=1), OneOrMore, Distinct] | None = None
    """The names of the labels or tags, in the order of their numbers. By default the file's own, or else those
    in all splits."""

    @model_validator(mode="after")
    def _check_label_type(self) -> Self:
        if self.label_type == "score" and self.classes:
            raise JobError("input.label_type", "is score, and scores have no input.classes")
        return self


@dataclass(frozen=True)
class Labels:
    """What is known of a job's labels."""

    classes: tuple[str, ...] | None = None
    """The names of the classes, in order."""
    are_scores: bool = False
    are_classes: bool = False
    """Whether the job says that they are classes, where their names are yet to be found."""
    keeps_numbers: bool = False
    """Whether a number is a name as it is written."""
    takes_positions: bool = True
    """Whether the classes are in an order that the records know, so that a label may give a class's place."""
    are_several: bool = False
    """Whether a record has a list of classes."""

    @classmethod
    def of(cls, sources: Sequence[Source], key: str) -> Self:
        """The labels, going by what the job says, or else from the first labels of all its sources."""
        keys = cast(LabelKeys, sources[0].request.settings)
        if keys.classes or keys.label_type == "score":
            return cls(keys.classes, are_scores=not keys.classes)
        seen = [_FirstLabels.of(source, key) for source in sources]
        if stored := {one.stored_classes for one in seen} - {None}:
            others = (label for one in seen if not one.stored_classes for label in one.values)
            return cls(stored.pop() if len(stored) == 1 and rules.are_whole_numbers(others) else None)
        typed = [one for one in seen if not one.are_text]
        are_all_floats = len(typed) == len(seen) and all(
            one.are_floats or rules.are_floats(one.values) for one in typed
        )
        are_scores = are_all_floats or any(rules.have_fractions(one.values) for one in typed)
        return cls(are_scores=are_scores and not keys.label_type)

    @property
    def are_unknown(self) -> bool:
        """Whether it takes a pass over the corpus to tell the classes."""
        return self.classes is None and not self.are_scores

    def in_source(self, source: Source) -> Self:
        keys = cast(LabelKeys, source.request.settings)
        are_text = source.sample.is_stored_as_text(keys.label or "")
        are_several = source.spec.kind_of(keys.label or "") == Kind.LABELS
        if are_several and keys.label_type not in (None, "classes"):
            raise JobError("input.label_type", "must be classes, as input.label holds lists")
        is_stated = bool(keys.label_type)
        return replace(
            self, are_classes=is_stated or are_several, keeps_numbers=is_stated or are_text, are_several=are_several
        )

    def as_in(self, output: Manifest) -> Self:
        """The labels of new records, which share the classes or the scores of the output that they are added to."""
        classes = tuple(output.classes) if output.classes else None
        return replace(self, classes=classes, are_scores=classes is None, takes_positions=classes == self.classes)

    def found_among(self, in_train: Iterable[str], in_all: Iterable[str]) -> Self:
        """The labels with the classes or the scores that the names in a corpus make."""
        names = {*in_train, *set(in_all).difference(WITHOUT_CLASS)} - {NO_CLASS, str(IGNORED)}
        classes = rules.classes_among(names, self.are_classes, self.keeps_numbers)
        return replace(self, classes=classes, are_scores=classes is None)

    def read(self, labels: pa.Array, bad: dict[int, str]) -> pa.Array:
        """Each record's score, or the name of its class."""
        if self.are_several:
            return self._read_lists(labels, bad)
        if self.are_scores:
            scores = values.from_text("label", labels, pa.float32(), bad, blanks=[""])
            mark(bad, pc.invert(pc.is_finite(scores)).fill_null(True), "its score is not a number")
            return scores
        names = self.names_of(labels)
        mark(bad, names.is_null(), f"its label {self.fault}")
        return names

    def _read_lists(self, lists: pa.Array, bad: dict[int, str]) -> pa.Array:
        """The names of each record's classes, sorted. A list that repeats one is more likely a flag for each class."""
        each: list[list[str]] = [[] for _ in range(len(lists))]
        names = self.names_of(lists.flatten()).to_pylist()
        for index, name in zip(pc.list_parent_indices(lists).to_pylist(), names, strict=True):
            if name in (None, NO_CLASS):
                bad.setdefault(index, f"one of its labels {self.fault}")
            elif name in each[index]:
                bad.setdefault(
                    index, "its labels name a class twice. If they are flags, make names of them in input.map"
                )
            else:
                each[index].append(name)
        return pa.array(list(map(sorted, each)), pa.list_(pa.large_string()))

    def as_flags(self, rows: pa.Table) -> pa.Table:
        """The rows with `labels`, which is 1 or 0 for each class, in place of the numbers of their classes."""
        numbers = one_array(rows["label"])
        flags = np.zeros((len(rows), len(self.classes or ())), np.float32)
        flags[view(pc.list_parent_indices(numbers), np.int64), view(numbers.flatten(), np.int64)] = 1
        column = fixed_column(flags.reshape(-1), flags.shape[1])
        return rows.set_column(rows.column_names.index("label"), "labels", column).replace_schema_metadata()

    @property
    def fault(self) -> str:
        """What is wrong with a label that has no name."""
        return "is empty" if self.classes is None else "is not one of the classes"

    def names_of(self, labels: pa.Array) -> pa.Array:
        """The name of each one's class, as far as that is known, or null."""
        distinct = labels.dictionary_encode()
        written = map(str, distinct.dictionary.to_pylist())
        if self.classes is None:
            names = [rules.meaning_of(label, self.keeps_numbers) or None for label in written]
        else:
            names = list(map(_class_names(self.classes, self.takes_positions, self.keeps_numbers).name_of, written))
        return pa.array(names, pa.large_string()).take(distinct.indices)

    def numbers_of(self, names: pa.Array) -> Int32s:
        """The place of each among the classes, or UNLABELLED."""
        return view(pc.index_in(names, strings(self.classes or ())).fill_null(UNLABELLED), np.int32)

    def in_rows(self, rows: pa.Table, split: str, counters: Counters, key: str = "label") -> pa.Table:
        """The rows with their label, or their list of them, as a trainer takes it."""
        place = rows.column_names.index(key)
        if self.classes is None:
            scores = rows[key].cast(pa.float32())
            counters.unbounded_scores += int(np.count_nonzero(abs(view(scores, np.float32) - 0.5) > 0.5))
            return rows.set_column(place, key, scores)
        names = one_array(rows[key])
        are_lists = values.is_list(names.type)
        numbers = self.numbers_of(names.flatten() if are_lists else names)
        count_classes(numbers, split, counters)
        column = arrow(numbers.astype(np.int64))
        feature: dict[str, object] = {"names": list(self.classes), "_type": "ClassLabel"}
        if are_lists:
            column = pa.ListArray.from_arrays(pc.subtract(names.offsets, names.offsets[0]), column)
            feature = {"feature": feature, "_type": "Sequence"}
        rows = rows.set_column(place, key, column)
        return rows.replace_schema_metadata({b"huggingface": json.dumps({"info": {"features": {key: feature}}})})


def count_classes(numbers: Int32s, split: str, counters: Counters) -> None:
    counts = np.bincount(numbers[numbers >= 0])
    counters.classes.update({f"{split} {number}": int(counts[number]) for number in np.flatnonzero(counts)})


class _FirstLabels(NamedTuple):
    """The labels of a source's first records, and how its files store them."""

    values: list[str]
    stored_classes: tuple[str, ...] | None
    are_text: bool
    are_floats: bool

    @classmethod
    def of(cls, source: Source, key: str) -> Self:
        name, kind, *_ = source.spec.roles[key]
        stored = source.sample.stored_classes.get(str(name)) or (_classes_of_output(source) if name == key else None)
        if kind == Kind.LABELS:
            return cls([], stored, False, False)
        stored_as = (source.sample.is_stored_as_text(str(name)), source.sample.is_stored_as_floats(str(name)))
        return cls(source.first_values(key), stored, *stored_as)


def _classes_of_output(source: Source) -> tuple[str, ...] | None:
    """The classes in the manifest of an output whose records are the source."""
    url = source.files[0].url
    manifest = read_manifest(url.rsplit("/", 2)[0]) if SHARD_NAME.search(url) else None
    return tuple(manifest.classes) if manifest and manifest.classes else None


_class_names = functools.lru_cache(maxsize=4)(ClassNames)
