"""From batches of ids to batches of rows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tokenmill.errors import SettingError
from tokenmill.kernels.arrays import Ragged, arrow, list_array, table_of, view
from tokenmill.kernels.jit import Int64s
from tokenmill.layouts.labels import IGNORED
from tokenmill.layouts.protocol import Layout, LayoutSpec, RowMaker
from tokenmill.layouts.rows import Rows, ids_in
from tokenmill.shapes.edges import without_edges
from tokenmill.shapes.encoded import Encoded
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.encoding.figures import count_lengths
from tokenmill_beam.encoding.special_tokens import eos_id_of, pad_id_of, template_of
from tokenmill_beam.records.batch import SOURCE, Batch
from tokenmill_beam.records.part_rows import Made, PartRows, count_by_source, kept_columns, refuse_taken_names
from tokenmill_beam.settings.formats import ShardKind
from tokenmill_beam.settings.layout import LayoutSettings
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.shapes.shape import Shape
from tokenmill_beam.sources.formats import Columns
from tokenmill_beam.store.counters import Counters


@dataclass(frozen=True)
class RowFormat:
    """A job's `layout` for its shape, with its tokens looked up and its lengths checked."""

    shape: Shape
    spec: LayoutSpec
    layout: Layout
    parses_special_text: bool
    """Whether a text, or a template around it, may give special tokens."""
    shard_kind: ShardKind
    adds_attention_mask: bool

    @classmethod
    def of(
        cls, shape: Shape, settings: LayoutSettings, tokenizer: Tokenizer, shard_kind: ShardKind, is_mixed: bool = False
    ) -> Self:
        """Build the format. `is_mixed` says that the documents are of several sources, shuffled together."""
        keys = settings.resolved(shard_kind).model_dump(include={*LayoutSpec.__annotations__}, exclude_none=True)
        keys.pop("template", None)
        eos_id = eos_id_of(settings, tokenizer)
        spec = LayoutSpec(
            template=template_of(settings, tokenizer),
            encloses_pieces=tokenizer.family != "causal",
            pad_id=pad_id_of(settings, tokenizer),
            eos_id=tokenizer.token_to_id(shape.stop_token) if shape.stop_token else eos_id,
            is_mixed=is_mixed,
            will_be_joined=shard_kind.holds_only_ids,
            **keys,
        )
        try:
            parses = tokenizer.spec.special_text == "parse" or bool(settings.template)
            return cls(
                shape, spec, shape.layout(spec, settings, tokenizer), parses, shard_kind, settings.attention_mask
            )
        except JobError:
            raise
        except SettingError as error:
            named = tokenizer.missing_roles.get(error.setting or "")
            if error.setting == "pad_token" and not named:
                named = tokenizer.missing_roles.get("eos_token")  # It would have padded.
            reason = f"is needed, as the tokenizer's files name {named!r}, which is not in its vocabulary"
            raise JobError(f"layout.{error.setting}", reason if named else str(error)) from None

    def check_kept(self, names: Sequence[str], has_label: bool, has_sources: bool) -> None:
        if names and not self.keeps_columns:
            reason = "the output's format or trainer takes" if self.layout.keeps_columns else "packed rows take"
            raise JobError("input.keep", f"{reason} none of a document's columns")
        own = (name for name in self.shape.row_columns if has_label or name != "label")
        refuse_taken_names(names, [*self.columns, *own], has_sources)

    @property
    def columns(self) -> list[str]:
        ids, *others = self.layout.columns
        if self.shard_kind.holds_only_ids:
            return [ids, "labels"] if self.shard_kind.has_mask else [ids]
        return [ids, "attention_mask", *others] if self.adds_attention_mask else [ids, *others]

    @property
    def keeps_columns(self) -> bool:
        return self.layout.keeps_columns and self.shard_kind.takes_kept

    def as_written(self, columns: Columns) -> Columns:
        """Some rows of the layout, with the columns that the output has."""
        if self.adds_attention_mask:
            offsets = Ragged.from_arrow(columns["input_ids"]).offsets
            columns = columns | {"attention_mask": list_array(np.ones(offsets[-1], np.int8), offsets)}
        written = {name: columns[name] for name in self.columns if name in columns}
        return written if self.shard_kind.holds_only_ids else written | columns

    def start(self) -> "PartLayout":
        return PartLayout(self)

    def documents(self, encoded: Batch) -> Encoded:
        """The ids as the layout takes them. A text that spells its begin or its end token gets it once, from that."""
        documents = self.shape.encoded(encoded.columns)
        if not (self.parses_special_text and self.shape.may_spell_edges):
            return documents
        appended = self.spec.appended_id()
        edges = (self.spec.template.prefix, self.spec.template.suffix if appended is None else (appended,))
        second = documents.second and without_edges(documents.second, *edges)
        return documents._replace(ids=without_edges(documents.ids, *edges), second=second)


class PartLayout(PartRows):
    """The layout of one part's encoded documents."""

    def __init__(self, format_: RowFormat) -> None:
        super().__init__()
        self._format = format_
        self._shape = format_.shape
        self._makers: dict[str, RowMaker] = defaultdict(format_.layout.start)

    def _rows(self, batch: Batch, blank: Batch) -> Iterator[Made]:
        counters = self._counters
        added_before = counters.added_to_pieces
        documents = self._format.documents(batch)._replace(numbers=batch.indices)
        self._count(batch, documents, blank.split)
        for rows in self._makers[blank.split].add(documents, counters):
            yield self._made(blank, self._with_kept(rows, batch), batch.indices)
        if blank.split == TRAIN:
            counters.added_to_train_pieces += counters.added_to_pieces - added_before

    def _held_back(self, blank: Batch) -> Iterator[Made]:
        for split, maker in self._makers.items():
            for rows in maker.finish():
                yield self._made(replace(blank, split=split), rows, np.empty(0, np.int64))

    def _count(self, batch: Batch, documents: Encoded, split: str) -> None:
        counters = self._counters
        layout = self._format.layout
        lengths = self._shape.lengths(documents)
        if self._format.parses_special_text:
            counters.added -= int((self._shape.lengths(self._shape.encoded(batch.columns)) - lengths).sum())
        count_lengths(lengths + layout.special_count, self._format.spec.length, counters)
        if split != TRAIN:
            opens_record = documents.opens_record
            counters.held_out[split] += len(batch) if opens_record is None else int(opens_record.sum())
        elif SOURCE in batch.table.column_names:
            count_by_source(batch, layout.sizes(documents), counters)

    def _with_kept(self, rows: Rows, batch: Batch) -> Rows:
        if rows.documents is None or not self._format.keeps_columns:
            return rows
        own = batch.columns
        kept = {name: own[name] for name in self._shape.row_columns if name in own}
        kept |= kept_columns(batch)
        places = arrow(rows.documents)
        return rows._replace(columns=rows.columns | {name: column.take(places) for name, column in kept.items()})

    def _made(self, blank: Batch, rows: Rows, numbers: Int64s) -> Made:
        table = self._shape.with_labels(table_of(self._format.as_written(rows.columns)), blank.split, self._counters)
        counters = Counters(padding=rows.padding)
        if self._shape.has_loss_mask and "labels" in rows.columns:
            counters.trained = int(np.count_nonzero(view(rows.columns["labels"].flatten(), np.int32) != IGNORED))
        made = replace(
            blank, table=table, counters=counters, shape=self._shape, ambiguous_padding=rows.ambiguous_padding
        )
        return made, rows.segments(numbers)


def tokens_in(rows: Batch) -> int:
    """The ids that are not padding, counted from the rows themselves."""
    if not len(rows):
        return 0
    return int(ids_in(rows.table).lengths.sum()) - rows.counters.padding
