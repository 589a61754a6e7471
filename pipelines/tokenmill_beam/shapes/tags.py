"""A list of words with a tag for each. A word's tag is the label of its first token."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.errors import RecordError
from tokenmill.kernels.arrays import arrow, list_array, offsets_of, one_array, view
from tokenmill.layouts.labels import IGNORED
from tokenmill.layouts.protocol import Layout, LayoutSpec, build_layout
from tokenmill.shapes.encoded import Encoded
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.encoding.encoder import TextEncoder
from tokenmill_beam.settings import Section
from tokenmill_beam.settings.layout import LayoutSettings
from tokenmill_beam.settings.values import Text
from tokenmill_beam.shapes.cards.subject import Subject
from tokenmill_beam.shapes.cards.supervised import classifier_section
from tokenmill_beam.shapes.labels import Labels, count_classes
from tokenmill_beam.shapes.labels.rules import UNLABELLED
from tokenmill_beam.shapes.shape import Notes, PendingRecords, Setup, Shape, joined, list_lengths
from tokenmill_beam.sources.formats import Columns, Kind
from tokenmill_beam.sources.planning.source import Source
from tokenmill_beam.store.counters import Counters


class TagKeys(Section):
    words: Text | None = None
    """In place of `text`, with `tags`: the field with a list of words."""
    tags: Text | None = None
    """The field with a tag for each word."""


class Tags(Shape):
    sections = (TagKeys,)
    fields = {"words": Kind.LIST, "tags": Kind.LABELS}
    chosen_by = ("words", "tags")
    label_key = "tags"
    has_own_rows = True
    encodes_words = True
    texts = ("words",)
    has_plain_text = False
    can_be_rewritten = False
    may_spell_edges = False
    labels_are_ids = False

    @classmethod
    def recognize(cls, first_values: Mapping[str, object]) -> tuple[str, str] | None:
        return ("tagged words", "`words: words, tags: tags`") if first_values.keys() >= cls.fields.keys() else None

    @classmethod
    def of(cls, source: Source, labels: Labels | None, setup: Setup) -> Shape:
        return cls(labels and replace(labels, are_classes=True))

    def compose(self, records: PendingRecords) -> Columns:
        assert self.labels is not None
        words, tags = records.columns["words"], records.columns["tags"]
        word_counts, tag_counts = list_lengths(words), list_lengths(tags)
        for index in np.flatnonzero(word_counts != tag_counts).tolist():
            records.bad.setdefault(index, f"it has {tag_counts[index]} tags for {word_counts[index]} words")
        names = self.labels.names_of(tags.flatten())
        for index in pc.list_parent_indices(tags).filter(names.is_null()).to_pylist():
            records.bad.setdefault(index, f"its tag {self.labels.fault}")
        return {"words": words, "tags": pa.ListArray.from_arrays(arrow(offsets_of(tag_counts).astype(np.int32)), names)}

    def main_texts(self, columns: Columns) -> pa.Array:
        return self.contents(columns)

    def contents(self, columns: Columns) -> pa.Array:
        return joined(columns, self.texts, " ")

    def encode(self, columns: Columns, encoder: TextEncoder, layout: LayoutSettings) -> Columns:
        """Encode each word as a text of its own, as `tokenizers` does with words."""
        first_words = offsets_of(list_lengths(columns["words"]))
        words = columns["words"].flatten()
        try:
            ids = encoder.ids_of(words)
            encoder.check(words, ids, encoder.tokenizer)
        except RecordError as error:
            raise RecordError(int(np.searchsorted(first_words, error.index, side="right")) - 1, error.reason) from None
        encoder.note_special_text(self.contents(columns))
        sizes = list_array(ids.lengths.astype(np.int32), first_words)
        return {"ids": list_array(ids.values, ids.offsets[first_words]), "word_sizes": sizes, "tags": columns["tags"]}

    def encoded(self, columns: Columns) -> Encoded:
        assert self.labels is not None
        documents = super().encoded(columns)
        numbers = self.labels.numbers_of(columns["tags"].flatten())
        sizes = view(columns["word_sizes"].flatten(), np.int32)
        is_tagged = (sizes > 0) & (numbers > UNLABELLED)
        labels = np.full(len(documents.ids.values), IGNORED, np.int32)
        labels[offsets_of(sizes)[:-1][is_tagged]] = numbers[is_tagged]
        return documents._replace(labels=labels)

    def layout(self, spec: LayoutSpec, settings: LayoutSettings, tokenizer: Tokenizer) -> Layout:
        return build_layout(replace(spec, labels=True))

    def with_labels(self, rows: pa.Table, split: str, counters: Counters) -> pa.Table:
        count_classes(view(one_array(rows["labels"]).flatten(), np.int32), split, counters)
        return rows

    def notes(self, row: Mapping[str, Any], tokenizer: Tokenizer) -> Notes:
        classes = (self.labels and self.labels.classes) or ()
        return Notes(of_tokens={place: classes[tag] for place, tag in enumerate(row["labels"]) if tag != IGNORED})

    def card(self, subject: Subject) -> list[str | None]:
        return [classifier_section(subject, "AutoModelForTokenClassification")]
