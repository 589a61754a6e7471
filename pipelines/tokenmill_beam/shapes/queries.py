"""A query with a document or a list of them, for a reranker. Each document is cut into windows."""

import functools
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.errors import RecordError, SettingError
from tokenmill.kernels.arrays import arrow, one_array, spread, table_of, view
from tokenmill.kernels.spans import strings
from tokenmill.layouts import windows
from tokenmill.layouts.protocol import Layout, LayoutSpec
from tokenmill.shapes.encoded import Encoded
from tokenmill.shapes.prompts import Prompt
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.encoding.encoder import TextEncoder
from tokenmill_beam.settings import Section
from tokenmill_beam.settings.fields import TextField
from tokenmill_beam.settings.layout import LayoutSettings
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.shapes.cards.subject import Subject
from tokenmill_beam.shapes.cards.supervised import classifier_section, padding_note, supervised_section
from tokenmill_beam.shapes.labels import Labels
from tokenmill_beam.shapes.shape import OF_SHAPE, Aspects, PendingRecords, Setup, Shape, flat, joined, list_lengths
from tokenmill_beam.sources.formats import Columns, Kind, values
from tokenmill_beam.sources.planning.source import Source
from tokenmill_beam.store.counters import Counters
from tokenmill_beam.store.manifest import Manifest

_SCORING = """## Scoring

{model} A pair's windows are adjacent, so its best score is one call away.

```python
import torch
from tokenmill import Collator, best_scores

rows = {rows}.select_columns({columns})
batches = torch.utils.data.DataLoader(rows, batch_size={batch_size}, collate_fn=Collator(pad_id={pad_id}))
with torch.no_grad():
    scores = torch.cat([{score} for batch in batches])
best = best_scores(scores, {rows}["window"])
```
"""
_CLASSIFIER = ("`model` is your reranker.", "model(**batch).logits")
_OF_CLASSES = ("`model` is your reranker, whose last class is the best.", "model(**batch).logits.softmax(-1)[:, -1]")
_CAUSAL = (
    "`model` is your causal reranker, and `yes` and `no` are the ids of its two answers.",
    "model(**batch).logits[:, -1, [no, yes]].diff()",
)
_BINARY = """from torch.nn.functional import binary_cross_entropy_with_logits


def loss(outputs, labels, num_items_in_batch=None):
    total = binary_cross_entropy_with_logits(outputs.logits[:, 0], labels.float(), reduction="sum")
    return total / (num_items_in_batch or len(labels))

"""
_ONE_LOGIT = "Its one logit says whether a document answers the query, so the loss is binary cross-entropy.\n"


class QueryKeys(Section):
    query: TextField = "query"
    """For windows: the field with the query."""
    document: TextField = "document"
    """For windows: the field with the document, or with a list of documents."""


class Queries(Shape):
    sections: ClassVar[tuple[type[Section], ...]] = (QueryKeys,)
    fields = {"query": Kind.TEXT, "document": Kind.TEXT_OR_LIST}
    label_key: ClassVar[str | None] = "label"
    other_keys = ("layout.template",)
    takes_queries = True
    may_expand = True
    texts = ("document", "query")
    keys_may_be_greetings = False
    row_columns = ("document_index", "label")
    may_spell_edges = False

    @classmethod
    def of(cls, source: Source, labels: Labels | None, setup: Setup) -> Shape:
        if labels and labels.are_several:
            raise JobError("input.label", "holds lists, and a query's label is one class or score. Use input.keep")
        return cls(labels)

    def compose(self, records: PendingRecords) -> Columns:
        columns = super().compose(records)
        mark_misaligned(columns["document"], records)
        return columns

    def contents(self, columns: Columns) -> pa.Array:
        return joined(columns, ("query", "document"), "\n")

    def aspects(self, columns: Columns) -> Aspects:
        labels = [joined(columns, ["label"], " ")] if self.labels else []
        return super().aspects(columns)._replace(same=labels)

    def openings(self, columns: Columns) -> pa.Array:
        return columns["query"]

    def plain_texts(self, columns: Columns) -> list[pa.Array]:
        return [flat(columns["document"])]

    def expanded(self, table: pa.Table, counters: Counters, layout: LayoutSettings) -> pa.Table:
        """A row for each document, with its own element of each list. A record with none is counted as dropped."""
        documents = one_array(table[f"{OF_SHAPE}document"])
        if not values.is_list(documents.type):
            return table
        counts = list_lengths(documents)
        records, places = spread(counts)
        counters.dropped += int((counts == 0).sum())
        columns = {f"{OF_SHAPE}document_index": arrow(places.astype(np.int32))}
        for name, column in zip(table.column_names, map(one_array, table.columns), strict=True):
            if values.is_list(column.type):
                elements = view(column.offsets, np.int32)[records] + places
                columns[name] = column.values.take(pa.array(elements, mask=list_lengths(column)[records] == 0))
            else:
                columns[name] = column.take(arrow(records))
        return table_of(columns)

    def encode(self, columns: Columns, encoder: TextEncoder, layout: LayoutSettings) -> Columns:
        """Encode queries and documents. A query is encoded among its prompt's words, as tokens may cross its ends."""
        if not layout.template:
            return super().encode(columns, encoder, layout)
        from tokenmill.chat.markup import ALIAS

        prompt = _prompt_of(layout.template, encoder.tokenizer)
        chat = encoder.tokenizer.chat
        if (index := pc.match_substring(columns["query"], ALIAS).index(True).as_py()) >= 0:
            raise RecordError(index, "its query holds the noncharacters U+FDD0 U+FDEF, which mark a prompt's tokens")
        before, after, space, nothing = strings([*map(chat.with_aliases, prompt[:2]), prompt.before_document, ""])
        heads = pc.binary_join_element_wise(before, columns["query"], after, nothing)
        head_ids = chat.encoder.ids_of(heads)
        encoder.check(heads, head_ids, chat.encoder)
        documents = encoder.encode(pc.binary_join_element_wise(space, columns["document"], nothing))
        return {"ids": documents.to_arrow(), "second": head_ids.to_arrow()}

    def encoded(self, columns: Columns) -> Encoded:
        opens_record = view(columns["document_index"], np.int32) == 0 if "document_index" in columns else None
        return super().encoded(columns)._replace(opens_record=opens_record)

    def layout(self, spec: LayoutSpec, settings: LayoutSettings, tokenizer: Tokenizer) -> Layout:
        """The windows layout. With labels it splits only if told to, as a document's may not hold for each window."""
        spec = replace(spec, overflow=spec.overflow if settings.overflow else ("fail" if self.labels else "split"))
        return windows.build(spec, _prompt_of(settings.template, tokenizer) if settings.template else None)

    def card(self, subject: Subject) -> list[str | None]:
        manifest = subject.manifest
        has_prompt = bool(manifest.setting("layout.template"))
        model, score = _CAUSAL if has_prompt else _CLASSIFIER
        training = None
        if self.labels and not has_prompt and _has_binary_labels(manifest):
            classifier = "`AutoModelForSequenceClassification`, made with `num_labels=1`"
            training = supervised_section(subject, classifier, _ONE_LOGIT + padding_note(subject), loss=_BINARY)
        elif self.labels and not has_prompt:
            training = classifier_section(subject)
            model, score = _OF_CLASSES if manifest.classes else _CLASSIFIER
        scoring = _SCORING.format(
            model=model,
            score=score,
            # The collator would pad on the right, where a causal model gives its score.
            batch_size=1 if has_prompt and not manifest.setting("layout.pad") else 32,
            rows=subject.rows,
            columns=subject.columns("input_ids", "attention_mask", "token_type_ids"),
            pad_id=subject.pad_id,
        )
        return [training, scoring]


def mark_misaligned(documents: pa.Array, records: PendingRecords) -> None:
    """Mark as bad a record whose kept list is not as long as its list of documents, each of which gets an element."""
    for name, column in records.kept.items():
        if values.is_list(documents.type) and values.is_list(column.type):
            wanted, found = list_lengths(documents), list_lengths(column)
            for index in np.flatnonzero(wanted != found).tolist():
                if column[index].is_valid:
                    records.bad.setdefault(index, f"{name!r} has {found[index]} elements for {wanted[index]} documents")


def _has_binary_labels(manifest: Manifest) -> bool:
    """Whether the labels say yes, no or how likely."""
    if manifest.classes:
        return manifest.classes in (["0", "1"], ["false", "true"])
    return "unbounded_scores" not in manifest.statistics


@functools.lru_cache(maxsize=2)
def _prompt_of(template: str, tokenizer: Tokenizer) -> Prompt:
    def encode_markup(markup: str) -> list[int]:
        return list(tokenizer.chat.encoder.ids_of(strings([tokenizer.chat.with_aliases(markup)])).values.tolist())

    try:
        return Prompt.of(template, encode_markup)
    except SettingError as error:
        raise JobError("layout.template", str(error)) from None
