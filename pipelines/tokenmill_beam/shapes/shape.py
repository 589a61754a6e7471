"""What a shape of record owns. The defaults suit records of one text, with or without a label."""

import datetime
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.kernels.arrays import Ragged, one_array, table_of, view
from tokenmill.kernels.jit import Int64s
from tokenmill.kernels.spans import strings
from tokenmill.layouts.protocol import Layout, LayoutSpec, build_layout
from tokenmill.shapes.encoded import Encoded
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.encoding.encoder import TextEncoder
from tokenmill_beam.settings import Section
from tokenmill_beam.settings.fields import OURS
from tokenmill_beam.settings.formats import ShardKind
from tokenmill_beam.settings.layout import LayoutSettings
from tokenmill_beam.settings.tokenizer import TokenizerSettings
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.shapes.cards import trl
from tokenmill_beam.shapes.cards.language_models import language_model_sections
from tokenmill_beam.shapes.cards.subject import Subject
from tokenmill_beam.shapes.cards.supervised import classifier_section
from tokenmill_beam.shapes.labels import Labels
from tokenmill_beam.sources.formats import Columns, Kind, Role, values
from tokenmill_beam.sources.planning.source import Source
from tokenmill_beam.store.counters import Counters
from tokenmill_beam.store.output import Output

OF_SHAPE = f"{OURS}shape:"
"""The prefix of a shape's columns in a batch's table."""
IN_TEMPLATE = "in template:"
"""The prefix of the columns that `encode` gets for the fields of a template."""
IDS = ("ids", "second")
"""The columns of an encoded document that hold the ids of its texts."""


class Setup(NamedTuple):
    """What a shape is made from, beside its source."""

    tokenizer: Tokenizer | None
    tokenizer_settings: TokenizerSettings
    layout: LayoutSettings
    first_day: Callable[[], datetime.date] = datetime.date.today
    """A function that gives the day of the job's first run."""


class PendingRecords(NamedTuple):
    """Some records on their way to being documents."""

    columns: Columns
    """The fields, by the key of the job that reads each."""
    kept: Columns
    bad: dict[int, str]
    """The reason for each bad record, by its index. A shape adds to it, and may give anything for those."""
    counters: Counters
    is_cleaned: bool
    may_be_rewritten: bool


class Aspects(NamedTuple):
    """What near copies have in common."""

    similar: list[pa.Array]
    """Texts that must each be similar: the record's own, and then those that are trained on."""
    same_words: list[pa.Array]
    """Texts that must have the same words. Without these, one long system prompt or passage makes all alike."""
    same: list[pa.Array]


class Notes(NamedTuple):
    """What is shown with a row, beside its tokens and its columns."""

    of_row: Mapping[str, object] = {}
    of_tokens: Mapping[int, str] = {}


@dataclass(frozen=True)
class Shape:
    """A kind of record: its keys in a job, and its way from fields to documents, ids and rows.

    Methods get a batch's columns by the names that the shape gave them, and never see any others.
    """

    labels: Labels | None = None

    # In a job.

    sections: ClassVar[tuple[type[Section], ...]] = ()
    """The keys that it brings to `input`."""
    fields: ClassVar[Mapping[str, Kind]]
    """The keys that name its fields."""
    optional_fields: ClassVar[tuple[str, ...]] = ()
    """The ones among them that a job may leave out."""
    chosen_by: ClassVar[tuple[str, ...]] = ()
    """The keys of which any gives a job this shape. Without any, it is the default for its layouts."""
    other_keys: ClassVar[tuple[str, ...]] = ()
    """The keys of other sections that apply only to it."""
    label_key: ClassVar[str | None] = None
    """The key that names its labels, if it takes any."""
    may_share_a_field: ClassVar[bool] = False
    """Whether two of its keys may name one field."""
    advice_on_mixing: ClassVar[str] = ""
    """What to do where the documents of two sources come out unlike."""
    takes_queries: ClassVar[bool] = False
    """Whether it is for the layouts that take a query with each document."""
    has_own_rows: ClassVar[bool] = False
    """Whether its rows hold more than ids, so that they can't be joined."""
    can_be_split: ClassVar[bool] = True
    """Whether a record that is too long may go on in further rows."""

    @classmethod
    def is_chosen(cls, keys: Mapping[str, Any]) -> bool:
        return any(map(keys.get, cls.chosen_by))

    @classmethod
    def roles(cls, keys: Any) -> dict[str, Role]:
        """What to read for the keys of a source. It refuses keys that don't go together."""
        roles = {key: Role(field, kind) for key, kind in cls.fields.items() if (field := getattr(keys, key))}
        if missing := [key for key in cls.fields if key not in (*roles, *cls.optional_fields)]:
            raise JobError(f"input.{missing[0]}", "is required: the two go together" if roles else "is required")
        return roles

    @classmethod
    def recognize(cls, first_values: Mapping[str, object]) -> tuple[str, str] | None:
        """For a job that names the wrong fields: what these hold, and the keys that read it, if it is this shape."""
        return None

    @classmethod
    def mixes_with(cls, other: type["Shape"]) -> bool:
        """Whether one job may have sources of both shapes, as far as their keys tell."""
        return other is cls

    @classmethod
    def layout_for(cls, layout: LayoutSettings, shard_kind: ShardKind) -> LayoutSettings:
        """The layout with this shape's defaults. It refuses one that has no place for its records."""
        if cls.has_own_rows:
            layout.require_own_rows(f"input.{cls.chosen_by[0]}", shard_kind)
        if layout.takes_queries != cls.takes_queries:
            kinds = "windows" if cls.takes_queries else "ragged or padded"
            keys = " and ".join(f"input.{key}" for key in cls.chosen_by or cls.fields)
            raise JobError("layout.kind", f"must be {kinds} for {keys}")
        if layout.overflow == "turns":
            raise JobError("layout.overflow", "can only be turns for input.messages or input.completion")
        if layout.overflow == "split" and not cls.can_be_split:
            raise JobError("layout.overflow", f"must be fail, truncate or drop for input.{cls.chosen_by[0]}")
        return layout

    @classmethod
    def template_fields(cls, layout: LayoutSettings) -> dict[str, bool]:
        """The further fields that encoding takes, each with whether a record may lack it. Cleaning sees none."""
        return {}

    @classmethod
    def as_cleaning_sees(cls, layout: LayoutSettings) -> LayoutSettings:
        """The layout by which a bound counts tokens."""
        return layout

    @classmethod
    def of(cls, source: Source, labels: Labels | None, setup: Setup) -> "Shape":
        return cls(labels)

    @property
    def resolved(self) -> dict[str, dict[str, object]]:
        """The settings that it has filled in, by section, for the manifest."""
        return {"input": {"label_type": "classes"}} if self.labels and self.labels.are_several else {}

    def shared(self, output: Output) -> Self:
        """The shape for workers, which find what is large in an attempt's folder."""
        return self

    def warnings(self, tokenizer: Tokenizer) -> list[str]:
        return []

    # From records to documents.

    texts: ClassVar[tuple[str, ...]]
    """The columns that are encoded, the main one first."""
    compared: ClassVar[tuple[str, ...]] = ()
    """The columns that only cleaning and the splits need."""
    is_rendered: ClassVar[bool] = False
    """Whether its texts hold markup, and are slow to make."""
    has_plain_text: ClassVar[bool] = True
    """Whether its main text is a column that a step may replace as it likes."""
    can_be_rewritten: ClassVar[bool] = True
    """Whether `rewritten` works."""

    def compose(self, records: PendingRecords) -> Columns:
        """The columns of its documents."""
        if self.labels is None:
            return records.columns
        return records.columns | {"label": self.labels.read(records.columns["label"], records.bad)}

    @property
    def is_cut_at_turns(self) -> bool:
        return False

    def not_read_for(self, layout: LayoutSettings) -> list[str]:
        """The keys of a layout that had to be known when the documents were made, and were not."""
        return []

    def rewritten(self, columns: Columns, rewrite: Callable[[str], str], bad: dict[int, str]) -> Columns:
        """The columns that change when each of a record's texts is rewritten. Those that this spoils go into `bad`."""
        return {name: mapped(columns[name], rewrite) for name in self.texts}

    def column_of(self, key: str) -> str:
        """The column into which a key's field goes."""
        return key

    def unrendered(self) -> Self:
        """The shape for a quick look at what records say, which need not be fit to encode."""
        return self

    # For filters, duplicates and splits. None of this depends on how a record was stored, or on a template.

    keys_may_be_greetings: ClassVar[bool] = True
    """Whether a split key of a word or two may say nothing of its record."""

    def main_texts(self, columns: Columns) -> pa.Array:
        return columns[self.texts[0]]

    def contents(self, columns: Columns) -> pa.Array:
        """All that each record says."""
        return joined(columns, self.texts, "\n")

    def bounded_texts(self, columns: Columns) -> list[pa.Array]:
        """The texts that must each be within the bounds on characters."""
        return [self.contents(columns)]

    def bounded_ids(self, encoded: Columns, /) -> list[Int64s]:
        """The same for tokens: the counts for each encoded document."""
        return [np.sum([list_lengths(encoded[name]) for name in IDS if name in encoded], axis=0)]

    def hashed(self, columns: Columns) -> pa.Array:
        """What the hash in a record's origin is of. It is the same for any shape that reads the record."""
        return self.contents(columns)

    def searched(self, columns: Columns) -> list[pa.Array]:
        """The texts in which an evaluation text may lie."""
        return [self.contents(columns)]

    def identities(self, columns: Columns) -> pa.Array:
        """For each record, a text that is another's just if the two would train a model in the same way."""
        return joined(columns, columns, "\0")

    def aspects(self, columns: Columns) -> Aspects:
        main, *others = (joined(columns, [name], " ") for name in self.texts)
        return Aspects([main], others, [joined(columns, [name], " ") for name in columns if name == self.label_key])

    def openings(self, columns: Columns) -> pa.Array:
        """What each record asks, or else its main text."""
        return joined(columns, self.texts[:1], " ")

    def split_keys(self, columns: Columns, as_in_format_2: bool = False) -> pa.Array:
        """For each record, the text that it shares with all those which must be in its split."""
        return self.openings(columns)

    @property
    def is_its_own_key(self) -> bool:
        """Whether records share a split key only if they are the same."""
        return self.labels is None and len(self.fields) == 1

    # From documents to ids and rows.

    row_columns: ClassVar[tuple[str, ...]] = ("label",)
    """The columns that go into the rows as they are, if its documents have them."""
    may_expand: ClassVar[bool] = False
    """Whether a record may give several documents."""
    input_ids: ClassVar[tuple[str, ...]] = IDS
    """The columns of ids that go into the rows' `input_ids`."""
    may_spell_edges: ClassVar[bool] = True
    """Whether a text may hold a begin or an end token that the layout would add again."""
    has_loss_mask: ClassVar[bool] = False
    """Whether the loss covers only a part of each record."""
    encodes_words: ClassVar[bool] = False
    """Whether its texts are single words, which some tokenizers must be told."""

    @property
    def stop_token(self) -> str | None:
        """The token that ends what is trained on, unless that is the tokenizer's end token."""
        return None

    def plain_texts(self, columns: Columns) -> list[pa.Array]:
        """The texts that a vocabulary has to cover."""
        return [flat(columns[name]) for name in self.texts]

    def expanded(self, table: pa.Table, counters: Counters, layout: LayoutSettings) -> pa.Table:
        """A batch's table with a row for each document, where a record may have several."""
        return table

    def encode(self, columns: Columns, encoder: TextEncoder, layout: LayoutSettings) -> Columns:
        """The columns that `encoded` reads."""
        assert len(self.texts) <= len(IDS), "a shape of more texts has to encode them itself"
        return {ids: encoder.encode(columns[name]).to_arrow() for ids, name in zip(IDS, self.texts, strict=False)}

    def encoded(self, columns: Columns, /) -> Encoded:
        """The ids as its layout takes them."""
        second = Ragged.from_arrow(columns["second"]) if "second" in columns else None
        # Columns with a value for each id need not begin at the same place in their buffers, so all are trimmed.
        return Encoded(Ragged.from_arrow(columns["ids"]), second=second).trimmed()

    def lengths(self, documents: Encoded) -> Int64s:
        """The ids of each document that count against `layout.length`."""
        return documents.ids.lengths

    def layout(self, spec: LayoutSpec, settings: LayoutSettings, tokenizer: Tokenizer) -> Layout:
        assert len(self.texts) == 1, "a shape of several texts has to choose a layout for them, as `Pairs` does"
        return build_layout(spec)

    def with_labels(self, rows: pa.Table, split: str, counters: Counters) -> pa.Table:
        """Finished rows, whose labels are counted."""
        if self.labels is None:
            return rows
        rows = self.labels.in_rows(rows, split, counters)
        return self.labels.as_flags(rows) if self.labels.are_several else rows

    # From documents to records.

    trainer_of_records: ClassVar[trl.Trainer | None] = None

    def as_records(self, columns: Columns) -> pa.Table:
        """The documents as text, under the names of the keys that read them."""
        return table_of({key: columns[key] for key in (*self.fields, "label") if key in columns})

    # For people.

    labels_are_ids: ClassVar[bool] = True
    """Whether a row's `labels` are its own ids, where those are trained on."""

    def notes(self, row: Mapping[str, Any], tokenizer: Tokenizer) -> Notes:
        classes = self.labels and self.labels.classes
        if classes and self.labels and self.labels.are_several:
            return Notes({"classes": [name for name, flag in zip(classes, row["labels"], strict=True) if flag]})
        return Notes({"class": classes[row["label"]]} if classes and row["label"] >= 0 else {})

    def card(self, subject: Subject) -> list[str | None]:
        """The card's sections on training with its rows."""
        return [classifier_section(subject)] if self.labels else language_model_sections(subject)


def columns_of(table: pa.Table) -> Columns:
    """A shape's own columns, out of a batch's table."""
    names = (name for name in table.column_names if name.startswith(OF_SHAPE))
    return {name.removeprefix(OF_SHAPE): one_array(table[name]) for name in names}


def flat(column: pa.Array) -> pa.Array:
    """The values of a column, or all the items of its lists."""
    return column.flatten() if values.is_list(column.type) else column


def mapped(column: pa.Array, rewrite: Callable[[str], str]) -> pa.Array:
    """A column of texts, or of lists of them, with each text rewritten."""
    new = [list(map(rewrite, one)) if isinstance(one, list) else rewrite(one) for one in column.to_pylist()]
    return pa.array(new, column.type)


def joined(columns: Columns, names: Iterable[str], separator: str) -> pa.Array:
    """Some columns as one text for each record, with a separator between them and between the items of lists."""
    [between] = strings([separator])
    texts = [
        pc.binary_join(column.cast(pa.list_(between.type)), between)
        if values.is_list(column.type)
        else column.cast(between.type)
        for column in map(columns.__getitem__, names)
    ]
    return texts[0] if len(texts) == 1 else pc.binary_join_element_wise(*texts, between)


def list_lengths(lists: pa.ListArray) -> Int64s:
    return np.diff(view(lists.offsets, np.int32)).astype(np.int64)
