"""From batches of ids to batches of rows."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from tokenmill.errors import SettingError
from tokenmill.kernels.arrays import Ragged, arrow, table_of, view
from tokenmill.kernels.jit import Int64s
from tokenmill.layouts.labels import IGNORED
from tokenmill.layouts.protocol import Layout, LayoutSpec, RowMaker
from tokenmill.layouts.rows import Rows
from tokenmill.shapes.edges import without_edges
from tokenmill.shapes.encoded import Encoded
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.encoding.figures import count_lengths
from tokenmill_beam.encoding.special_tokens import eos_id_of, pad_id_of, template_of
from tokenmill_beam.records.batch import INDEX, SOURCE, Batch
from tokenmill_beam.records.origins import PartOrigins
from tokenmill_beam.records.splits import by_split
from tokenmill_beam.settings.formats import SHARD_FORMATS
from tokenmill_beam.settings.layout import LayoutSettings
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.shapes.shape import Shape
from tokenmill_beam.sources.tasks import PartId
from tokenmill_beam.store.counters import Counters

_SOURCE_COLUMN = "source"


@dataclass(frozen=True)
class RowFormat:
    """A job's `layout` for its shape, with its tokens looked up and its lengths checked."""

    shape: Shape
    spec: LayoutSpec
    layout: Layout
    parses_special_text: bool
    """Whether a text, or a template around it, may give special tokens."""

    @classmethod
    def of(
        cls, shape: Shape, settings: LayoutSettings, tokenizer: Tokenizer, output_format: str, is_mixed: bool = False
    ) -> Self:
        """Build the format. `is_mixed` says that the documents are of several sources, shuffled together."""
        keys = settings.resolved(output_format).model_dump(include={*LayoutSpec.__annotations__}, exclude_none=True)
        keys.pop("template", None)
        eos_id = eos_id_of(settings, tokenizer)
        spec = LayoutSpec(
            template=template_of(settings, tokenizer),
            encloses_pieces=tokenizer.family != "causal",
            pad_id=pad_id_of(settings, tokenizer),
            eos_id=tokenizer.token_to_id(shape.stop_token) if shape.stop_token else eos_id,
            is_mixed=is_mixed,
            will_be_joined=SHARD_FORMATS[output_format].is_stream_of_ids,
            **keys,
        )
        try:
            parses = tokenizer.spec.special_text == "parse" or bool(settings.template)
            return cls(shape, spec, shape.layout(spec, settings, tokenizer), parses)
        except JobError:
            raise
        except SettingError as error:
            named = tokenizer.missing_roles.get(error.setting or "")
            if error.setting == "pad_token" and not named:
                named = tokenizer.missing_roles.get("eos_token")  # It would have padded.
            reason = f"is needed, as the tokenizer's files name {named!r}, which is not in its vocabulary"
            raise JobError(f"layout.{error.setting}", reason if named else str(error)) from None

    def check_kept(self, names: Sequence[str], has_label: bool, has_sources: bool) -> None:
        if names and not self.layout.keeps_columns:
            raise JobError("input.keep", "packed rows and Megatron's files have no place for a document's columns")
        if has_sources and _SOURCE_COLUMN in names:
            raise JobError("input.keep", "'source' can't be kept, as that column has the name of each row's source")
        ours = {*self.layout.columns, *(name for name in self.shape.row_columns if has_label or name != "label")}
        if taken := [name for name in names if name in ours]:
            raise JobError("input.keep", f"{taken[0]!r} is the name of a column that the layout writes")

    def documents(self, encoded: Batch) -> Encoded:
        """The ids as the layout takes them. A text that spells its begin or its end token gets it once, from that."""
        documents = self.shape.encoded(encoded.columns)
        if not (self.parses_special_text and self.shape.may_spell_edges):
            return documents
        appended = self.spec.appended_id()
        edges = (self.spec.template.prefix, self.spec.template.suffix if appended is None else (appended,))
        second = documents.second and without_edges(documents.second, *edges)
        return documents._replace(ids=without_edges(documents.ids, *edges), second=second)


class PartLayout:
    """The layout of one part's documents. Its last batch has no rows, but all the counters and origins."""

    def __init__(self, format_: RowFormat) -> None:
        self._format = format_
        self._shape = format_.shape
        self._makers: dict[str, RowMaker] = defaultdict(format_.layout.start)
        self._counters = Counters()
        self._indices = itertools.count()
        self._origins = PartOrigins()

    def add(self, batch: Batch) -> Iterator[Batch]:
        counters = self._counters
        counters.add(batch.counters)
        if batch.origins is not None:
            self._origins.number(batch.origins)
        numbers = self._origins.number(batch.places)
        for split, own in by_split(batch.without([INDEX]).with_column(INDEX, arrow(numbers))):
            added_before = counters.added_to_pieces
            with own.naming_records():
                documents = self._format.documents(own)._replace(numbers=own.indices)
                self._count(own, documents, split)
                for rows in self._makers[split].add(documents, counters):
                    yield self._batch(batch.part, split, self._with_kept(rows, own), own.indices)
            if split == TRAIN:
                counters.added_to_train_pieces += counters.added_to_pieces - added_before
        if batch.is_last:
            for split, maker in self._makers.items():
                yield from (self._batch(batch.part, split, rows, numbers) for rows in maker.finish())
            origins = self._origins.table()
            yield Batch(batch.part, next(self._indices), True, table_of({}), counters, self._shape, origins=origins)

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
            sources = batch.table[SOURCE].combine_chunks()
            tokens = np.bincount(view(sources.indices, np.int32), layout.sizes(documents))
            counters.source_tokens.update(dict(zip(sources.dictionary.to_pylist(), map(int, tokens), strict=False)))

    def _with_kept(self, rows: Rows, batch: Batch) -> Rows:
        if rows.documents is None or not self._format.layout.keeps_columns:
            return rows
        own = batch.columns
        kept = {name: own[name] for name in self._shape.row_columns if name in own}
        kept |= zip(batch.kept.column_names, batch.kept.columns, strict=True)
        if SOURCE in batch.table.column_names:
            kept[_SOURCE_COLUMN] = batch.table[SOURCE].cast(pa.string())
        places = arrow(rows.documents)
        return rows._replace(columns=rows.columns | {name: column.take(places) for name, column in kept.items()})

    def _batch(self, part: PartId, split: str, rows: Rows, numbers: Int64s) -> Batch:
        table = self._shape.with_labels(table_of(rows.columns), split, self._counters)
        self._origins.add(split, len(table), rows.segments(numbers))
        counters = Counters(padding=rows.padding)
        if self._shape.has_loss_mask and "labels" in rows.columns:
            counters.trained = int(np.count_nonzero(view(rows.columns["labels"].flatten(), np.int32) != IGNORED))
        return Batch(part, next(self._indices), False, table, counters, self._shape, split, rows.ambiguous_padding)


def tokens_in(rows: Batch) -> int:
    """The ids that are not padding, counted from the rows themselves."""
    if not len(rows):
        return 0
    return int(Ragged.from_arrow(rows.table["input_ids"]).lengths.sum()) - rows.counters.padding
