"""From batches of ids to batches of rows."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import count

import numpy as np
import pyarrow as pa

from tokenmill.errors import SettingError
from tokenmill.kernels.arrays import Ragged, arrow, offsets_of, one_array, view
from tokenmill.layouts.labels import IGNORED
from tokenmill.layouts.protocol import LayoutSpec, RowMaker
from tokenmill.layouts.rows import Rows
from tokenmill.shapes.edges import without_edges
from tokenmill.shapes.encoded import Encoded
from tokenmill_beam.encoding.figures import count_lengths
from tokenmill_beam.job.shapes import Shape
from tokenmill_beam.records.batch import (
    DOCUMENT_INDEX,
    IDS,
    LABEL,
    OURS,
    PAIR_IDS,
    QUERY_IDS,
    SOURCE,
    TAGS,
    TARGET_IDS,
    TRAINED,
    WORD_SIZES,
    Batch,
    id_counts,
)
from tokenmill_beam.records.splits import by_split
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.shapes.classes import numbers_of, with_stored_classes
from tokenmill_beam.shapes.labels import UNLABELLED
from tokenmill_beam.sources.origins import naming_records
from tokenmill_beam.sources.tasks import PartId
from tokenmill_beam.steps.encoding.arrangement import Arrangement
from tokenmill_beam.store.counters import Counters

_SHAPE_OF = {TRAINED: "answers", PAIR_IDS: "pair", TARGET_IDS: "target", TAGS: "tags"}


class PartArranger:
    """Lays out the documents of one part. Its last batch has no rows, and the counters of all the documents."""

    def __init__(self, arrangement: Arrangement) -> None:
        self._arrangement = arrangement
        self._makers: dict[str, RowMaker] = defaultdict(arrangement.layout.start)
        self._counters = Counters()
        self._indices = count()

    def add(self, batch: Batch) -> Iterator[Batch]:
        names = batch.table.column_names
        self._arrangement.check_kept(batch.kept.column_names, LABEL in names, SOURCE in names)
        _check_shape(batch.table, self._arrangement.shape)
        self._counters.add(batch.counters)
        for split, table in by_split(batch.table):
            added_before = self._counters.added_to_pieces
            with naming_records(table):
                for rows in self._makers[split].add(self._documents(table, split), self._counters):
                    kept = _with_kept(rows, table) if self._arrangement.layout.keeps_columns else rows
                    yield self._batch(batch.part, split, self._with_classes(kept, split))
            if split == TRAIN:
                self._counters.added_to_train_pieces += self._counters.added_to_pieces - added_before
        if batch.is_last:
            for split, maker in self._makers.items():
                yield from (self._batch(batch.part, split, rows) for rows in maker.finish())
            yield Batch(batch.part, next(self._indices), True, pa.Table.from_arrays([], []), self._counters)

    def _documents(self, table: pa.Table, split: str) -> Encoded:
        documents = documents_in(table, self._arrangement)
        self._counters.added -= int(id_counts(table, (IDS, PAIR_IDS)).sum() - documents.lengths.sum())
        if split != TRAIN:
            self._counters.held_out[split] += (
                len(table) if documents.opens_record is None else int(documents.opens_record.sum())
            )
        lengths = documents.lengths + self._arrangement.layout.special_count
        count_lengths(lengths, self._arrangement.spec.length, self._counters)
        if SOURCE in table.column_names and split == TRAIN:
            sources = table[SOURCE].combine_chunks()
            tokens = np.bincount(view(sources.indices, np.int32), self._arrangement.layout.sizes(documents))
            self._counters.source_tokens.update(
                dict(zip(sources.dictionary.to_pylist(), map(int, tokens), strict=False))
            )
        return documents

    def _with_classes(self, rows: Rows, split: str) -> Rows:
        """Number the labels, and count those or the tags."""
        shape = self._arrangement.shape
        if shape.has_label and shape.classes is None:
            scores = rows.columns["label"].cast(pa.float32())
            self._counters.unbounded_scores += int(np.count_nonzero(abs(view(scores, np.float32) - 0.5) > 0.5))
            return rows._replace(columns=rows.columns | {"label": scores})
        if shape.classes is None:
            return rows
        if shape.name == "tags":
            numbers = view(rows.columns["labels"].flatten(), np.int32)
        else:
            numbers = numbers_of(one_array(rows.columns["label"]), shape.classes)
            rows = rows._replace(columns=rows.columns | {"label": arrow(numbers.astype(np.int64))})
        counts = np.bincount(numbers[numbers >= 0])
        self._counters.classes.update({f"{split} {number}": int(counts[number]) for number in np.flatnonzero(counts)})
        return rows

    def _batch(self, part: PartId, split: str, rows: Rows) -> Batch:
        table = pa.Table.from_arrays(list(rows.columns.values()), list(rows.columns))
        if self._arrangement.shape.classes and "label" in rows.columns and self._arrangement.shape.name != "tags":
            table = with_stored_classes(table, self._arrangement.shape.classes)
        counters = Counters(padding=rows.padding)
        if self._arrangement.has_answers and "labels" in rows.columns:
            counters.trained = int(np.count_nonzero(view(rows.columns["labels"].flatten(), np.int32) != IGNORED))
        return Batch(part, next(self._indices), False, table, counters, split, rows.ambiguous_padding)


def documents_in(table: pa.Table, arrangement: Arrangement) -> Encoded:
    """A table of ids as layouts take it."""

    def ids_in(name: str) -> Ragged | None:
        return Ragged.from_arrow(table[name]) if name in table.column_names else None

    # Columns with a value for each id need not begin at the same place in their buffers, so all are trimmed.
    ids = Encoded(Ragged.from_arrow(table[IDS])).trimmed().ids
    trained = view(one_array(table[TRAINED]).flatten(), np.bool_) if TRAINED in table.column_names else None
    tags = None
    if TAGS in table.column_names:
        numbers = numbers_of(one_array(table[TAGS]).flatten(), arrangement.shape.classes or ())
        sizes = view(one_array(table[WORD_SIZES]).flatten(), np.int32)
        is_tagged = (sizes > 0) & (numbers > UNLABELLED)
        tags = np.full(len(ids.values), IGNORED, np.int32)
        tags[offsets_of(sizes)[:-1][is_tagged]] = numbers[is_tagged]
    opens_record = view(table[DOCUMENT_INDEX], np.int32) == 0 if DOCUMENT_INDEX in table.column_names else None
    documents = Encoded(ids, trained, ids_in(QUERY_IDS), ids_in(PAIR_IDS), ids_in(TARGET_IDS), tags, opens_record)
    may_spell_edges = arrangement.parses_special_text and trained is None and tags is None and documents.queries is None
    return _without_spelled_edges(documents, arrangement.spec) if may_spell_edges else documents


def _without_spelled_edges(documents: Encoded, spec: LayoutSpec) -> Encoded:
    """A text that spells its begin token or its end token gets it once, from the layout."""
    appended = spec.appended_id()
    ending = spec.template.suffix if appended is None else (appended,)
    ids, seconds, targets = (
        rows and without_edges(rows, spec.template.prefix, ending)
        for rows in (documents.ids, documents.seconds, documents.targets)
    )
    assert ids is not None
    return documents._replace(ids=ids, seconds=seconds, targets=targets)


def _check_shape(table: pa.Table, shape: Shape) -> None:
    """Only in a user's own pipeline can the layout be made for other documents than it gets."""
    found = next((name for column, name in _SHAPE_OF.items() if column in table.column_names), None)
    has_names = TAGS in table.column_names or (LABEL in table.column_names and table[LABEL].type == pa.large_string())
    if (found and found != shape.name) or (has_names and shape.classes is None and not shape.has_scores_as_text):
        raise SettingError("LayOut has to know these documents. Give it `shape=`, from the transform that read them")


def tokens_in(rows: Batch) -> int:
    """The ids that are not padding, counted from the rows themselves."""
    if not len(rows):
        return 0
    return int(Ragged.from_arrow(rows.table["input_ids"]).lengths.sum()) - rows.counters.padding


def _with_kept(rows: Rows, documents: pa.Table) -> Rows:
    if rows.documents is None:
        return rows
    names = [name for name in documents.column_names if name in (DOCUMENT_INDEX, LABEL) or not name.startswith(OURS)]
    kept = {name.removeprefix(OURS): documents[name].take(arrow(rows.documents)) for name in names}
    if SOURCE in documents.column_names:
        kept[SOURCE.removeprefix(OURS)] = documents[SOURCE].take(arrow(rows.documents)).cast(pa.string())
    return rows._replace(columns=rows.columns | kept)
