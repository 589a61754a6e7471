"""From batches of ids to batches of rows."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
import pyarrow as pa

from tokenmill.errors import SettingError, suggest
from tokenmill.kernels.arrays import Ragged, arrow, offsets_of, one_array, view
from tokenmill.kernels.spans import strings
from tokenmill.layouts import LAYOUTS
from tokenmill.layouts.labels import IGNORED
from tokenmill.layouts.protocol import Layout, LayoutSpec, RowMaker, build_layout
from tokenmill.layouts.rows import Rows
from tokenmill.shapes.completions import Wrapping
from tokenmill.shapes.encoded import Encoded
from tokenmill.shapes.prompts import Prompt
from tokenmill.shapes.template import Template
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.job.formats import SHARD_FORMATS
from tokenmill_beam.job.schema import LayoutSettings
from tokenmill_beam.job.shapes import Shape
from tokenmill_beam.job.values import JobError
from tokenmill_beam.sources.batch import (
    DOCUMENT_INDEX,
    IDS,
    LABEL,
    OURS,
    PAIR_IDS,
    QUERY_IDS,
    TAGS,
    TARGET_IDS,
    TRAINED,
    WORD_SIZES,
    Batch,
    PartId,
)
from tokenmill_beam.sources.classes import UNLABELLED, numbers_of, with_stored_classes
from tokenmill_beam.sources.places import naming_records
from tokenmill_beam.sources.splits import by_split
from tokenmill_beam.sources.tally import Tally
from tokenmill_beam.steps.figures import count_lengths

_SHAPE_OF = {TRAINED: "answers", PAIR_IDS: "pair", TARGET_IDS: "target", TAGS: "tags"}
_LOOKED_UP = {"eos_token", "pad_token", "prepend_bos", "train_on", "template"}


@dataclass(frozen=True)
class Arrangement:
    """A job's layout, with its tokens looked up and its lengths checked."""

    spec: LayoutSpec
    layout: Layout
    shape: Shape

    @property
    def has_answers(self) -> bool:
        return self.shape.name == "answers"

    def check_kept(self, names: Sequence[str], has_label: bool = False) -> None:
        if names and not self.layout.keeps_columns:
            raise JobError("input.keep", "packed rows and Megatron's files have no place for a document's columns")
        ours = {*self.layout.columns, *(["label"] if has_label else [])}
        if LAYOUTS[self.spec.kind].reads_pairs:
            ours.add(DOCUMENT_INDEX.removeprefix(OURS))
        if taken := [name for name in names if name in ours]:
            raise JobError("input.keep", f"{taken[0]!r} is the name of a column that the layout writes")


def arrange(settings: LayoutSettings, tokenizer: Tokenizer, output_format: str, shape: Shape) -> Arrangement:
    eos_id = _token_id("eos_token", settings.eos_token, tokenizer, tokenizer.eos_id)
    pad_id = _token_id("pad_token", settings.pad_token, tokenizer, tokenizer.pad_id)
    if pad_id is None and "pad_token" not in tokenizer.missing_roles:
        pad_id = eos_id
    spec = LayoutSpec(
        template=Template() if shape.name == "answers" else _template(tokenizer, settings.prepend_bos),
        pad_id=pad_id,
        eos_id=eos_id,
        shape=shape.name,
        has_types=tokenizer.takes_type_ids,
        prompt=prompt_of(settings.template, tokenizer) if settings.template else None,
        will_be_joined=SHARD_FORMATS[output_format].is_stream_of_ids,
        **settings.resolved(output_format).model_dump(exclude=_LOOKED_UP, exclude_none=True),
    )
    try:
        return Arrangement(spec, build_layout(spec), shape)
    except SettingError as error:
        named = tokenizer.missing_roles.get(error.setting or "")
        if error.setting == "pad_token" and not named:
            named = tokenizer.missing_roles.get("eos_token")  # It would have padded.
        reason = f"is needed, as the tokenizer's files name {named!r}, which is not in its vocabulary"
        raise JobError(f"layout.{error.setting}", reason if named else str(error)) from None


@functools.lru_cache(maxsize=2)
def prompt_of(template: str, tokenizer: Tokenizer) -> Prompt:
    def encode_markup(markup: str) -> list[int]:
        return list(tokenizer.chat.encoder.ids_of(strings([tokenizer.chat.with_aliases(markup)])).values.tolist())

    try:
        return Prompt.of(template, encode_markup)
    except SettingError as error:
        raise JobError("layout.template", str(error)) from None


def wrapping_of(settings: LayoutSettings, tokenizer: Tokenizer) -> Wrapping:
    """For a prompt and its completion as texts. They are wrapped before the layout, so that truncation cuts the end."""
    eos_id = _token_id("eos_token", settings.eos_token, tokenizer, tokenizer.eos_id)
    if eos_id is None:
        raise JobError("layout.eos_token", "is needed to end completions, as the tokenizer's files name no end token")
    return Wrapping.of(_template(tokenizer, settings.prepend_bos), eos_id)


def _template(tokenizer: Tokenizer, prepend_bos: bool | None) -> Template:
    if prepend_bos and tokenizer.bos_id is None:
        raise JobError("layout.prepend_bos", "the tokenizer's files name no begin token")
    return tokenizer.template if prepend_bos is None else tokenizer.template.with_first(tokenizer.bos_id, prepend_bos)


def _token_id(key: str, token: str | None, tokenizer: Tokenizer, default: int | None) -> int | None:
    if token is None:
        return default
    id_ = tokenizer.token_to_id(token)
    if id_ is None:
        hint = suggest(token, (added.content for added in tokenizer.added_tokens))
        raise JobError(f"layout.{key}", f"the tokenizer has no token {token!r}.{hint}")
    return id_


class PartArranger:
    """Lays out the documents of one part. Its last batch has no rows, and the tally of all the documents."""

    def __init__(self, arrangement: Arrangement) -> None:
        self._arrangement = arrangement
        self._makers: dict[str, RowMaker] = defaultdict(arrangement.layout.start)
        self._tally = Tally()
        self._indices = count()

    def add(self, batch: Batch) -> Iterator[Batch]:
        self._arrangement.check_kept(batch.kept.column_names, LABEL in batch.table.column_names)
        _check_shape(batch.table, self._arrangement.shape)
        self._tally.add(batch.tally)
        for split, table in by_split(batch.table):
            with naming_records(table):
                for rows in self._makers[split].add(self._documents(table), self._tally):
                    yield self._batch(batch.part, split, self._with_classes(_with_kept(rows, table), split))
        if batch.is_last:
            for split, maker in self._makers.items():
                yield from (self._batch(batch.part, split, rows) for rows in maker.finish())
            yield Batch(batch.part, next(self._indices), True, pa.Table.from_arrays([], []), self._tally)

    def _documents(self, table: pa.Table) -> Encoded:
        documents = documents_in(table, self._arrangement.shape)
        lengths = documents.lengths + self._arrangement.layout.special_count
        count_lengths(lengths, self._arrangement.spec.length, self._tally)
        if DOCUMENT_INDEX in table.column_names:
            # The layout will count each pair as written, but a record with several is one record.
            self._tally.written -= int(np.count_nonzero(view(table[DOCUMENT_INDEX], np.int32)))
        return documents

    def _with_classes(self, rows: Rows, split: str) -> Rows:
        """Number the labels, and count those or the tags."""
        shape = self._arrangement.shape
        if not shape.classes:
            return rows
        if shape.name == "tags":
            numbers = view(rows.columns["labels"].flatten(), np.int32)
        else:
            numbers = numbers_of(one_array(rows.columns["label"]), shape.classes)
            rows = rows._replace(columns=rows.columns | {"label": arrow(numbers.astype(np.int64))})
        counts = np.bincount(numbers[numbers >= 0])
        self._tally.classes.update({f"{split} {number}": int(counts[number]) for number in np.flatnonzero(counts)})
        return rows

    def _batch(self, part: PartId, split: str, rows: Rows) -> Batch:
        table = pa.Table.from_arrays(list(rows.columns.values()), list(rows.columns))
        if self._arrangement.shape.classes and "label" in rows.columns and self._arrangement.shape.name != "tags":
            table = with_stored_classes(table, self._arrangement.shape.classes)
        tally = Tally(padding=rows.padding)
        if self._arrangement.has_answers and "labels" in rows.columns:
            tally.trained = int(np.count_nonzero(view(rows.columns["labels"].flatten(), np.int32) != IGNORED))
        return Batch(part, next(self._indices), False, table, tally, split, rows.lookalikes)


def documents_in(table: pa.Table, shape: Shape) -> Encoded:
    """A table of ids as layouts take it."""

    def ids_in(name: str) -> Ragged | None:
        return Ragged.from_arrow(table[name]) if name in table.column_names else None

    # Columns with a value for each id need not begin at the same place in their buffers, so all are trimmed.
    ids = Encoded(Ragged.from_arrow(table[IDS])).trimmed().ids
    trained = view(one_array(table[TRAINED]).flatten(), np.bool_) if TRAINED in table.column_names else None
    tags = None
    if TAGS in table.column_names:
        numbers = numbers_of(one_array(table[TAGS]).flatten(), shape.classes or ())
        sizes = view(one_array(table[WORD_SIZES]).flatten(), np.int32)
        is_tagged = (sizes > 0) & (numbers > UNLABELLED)
        tags = np.full(len(ids.values), IGNORED, np.int32)
        tags[offsets_of(sizes)[:-1][is_tagged]] = numbers[is_tagged]
    return Encoded(ids, trained, ids_in(QUERY_IDS), ids_in(PAIR_IDS), ids_in(TARGET_IDS), tags)


def _check_shape(table: pa.Table, shape: Shape) -> None:
    """Only in a user's own pipeline can the layout be made for other documents than it gets."""
    found = next((name for column, name in _SHAPE_OF.items() if column in table.column_names), None)
    has_names = TAGS in table.column_names or (LABEL in table.column_names and table[LABEL].type == pa.large_string())
    if (found and found != shape.name) or (has_names and not shape.classes):
        raise SettingError("LayOut has to know these documents. Give it `shape=`, from the transform that read them")


def tokens_in(rows: Batch) -> int:
    """The ids that are not padding, counted from the rows themselves."""
    if not len(rows):
        return 0
    return int(Ragged.from_arrow(rows.table["input_ids"]).lengths.sum()) - rows.tally.padding


def _with_kept(rows: Rows, documents: pa.Table) -> Rows:
    if rows.documents is None:
        return rows
    names = [name for name in documents.column_names if name in (DOCUMENT_INDEX, LABEL) or not name.startswith(OURS)]
    kept = {name.removeprefix(OURS): documents[name].take(arrow(rows.documents)) for name in names}
    return rows._replace(columns=rows.columns | kept)
