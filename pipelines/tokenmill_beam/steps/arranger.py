"""From batches of ids to batches of rows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
import pyarrow as pa

from tokenmill.errors import SettingError, suggest
from tokenmill.kernels.arrays import Ragged, arrow, one_array, view
from tokenmill.layouts import LAYOUTS
from tokenmill.layouts.labels import IGNORED
from tokenmill.layouts.protocol import Layout, LayoutSpec, RowMaker, build_layout
from tokenmill.layouts.rows import Rows
from tokenmill.shapes.completions import Wrapping
from tokenmill.shapes.encoded import Encoded
from tokenmill.shapes.template import Template
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.job.formats import SHARD_FORMATS
from tokenmill_beam.job.schema import LayoutSettings
from tokenmill_beam.job.values import JobError
from tokenmill_beam.sources.batch import DOCUMENT_INDEX, IDS, OURS, QUERY_IDS, TRAINED, Batch, PartId
from tokenmill_beam.sources.places import naming_records
from tokenmill_beam.sources.splits import by_split
from tokenmill_beam.sources.tally import Tally
from tokenmill_beam.steps.figures import count_lengths

_LOOKED_UP = {"eos_token", "pad_token", "prepend_bos", "train_on"}


@dataclass(frozen=True)
class Arrangement:
    """A job's layout, with its tokens looked up and its lengths checked."""

    spec: LayoutSpec
    layout: Layout
    has_answers: bool = False

    def check_kept(self, names: Sequence[str]) -> None:
        if names and not self.layout.keeps_columns:
            raise JobError("input.keep", "packed rows and Megatron's files have no place for a document's columns")
        ours = set(self.layout.columns)
        if LAYOUTS[self.spec.kind].reads_pairs:
            ours.add(DOCUMENT_INDEX.removeprefix(OURS))
        if taken := [name for name in names if name in ours]:
            raise JobError("input.keep", f"{taken[0]!r} is the name of a column that the layout writes")


def arrange(settings: LayoutSettings, tokenizer: Tokenizer, output_format: str = "parquet") -> Arrangement:
    eos_id = _token_id("eos_token", settings.eos_token, tokenizer, tokenizer.eos_id)
    pad_id = _token_id("pad_token", settings.pad_token, tokenizer, tokenizer.pad_id)
    if pad_id is None and "pad_token" not in tokenizer.missing_roles:
        pad_id = eos_id
    spec = LayoutSpec(
        template=Template() if settings.train_on else _template(tokenizer, settings.prepend_bos),
        pad_id=pad_id,
        eos_id=eos_id,
        will_be_joined=SHARD_FORMATS[output_format].is_stream_of_ids,
        **settings.resolved(output_format).model_dump(exclude=_LOOKED_UP, exclude_none=True),
    )
    try:
        return Arrangement(spec, build_layout(spec), has_answers=settings.train_on is not None)
    except SettingError as error:
        named = tokenizer.missing_roles.get(error.setting or "")
        reason = f"is needed, as the tokenizer's files name {named!r}, which is not in its vocabulary"
        raise JobError(f"layout.{error.setting}", reason if named else str(error)) from None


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
        self._arrangement.check_kept(batch.kept.column_names)
        self._tally.add(batch.tally)
        for split, table in by_split(batch.table):
            with naming_records(table):
                for rows in self._makers[split].add(self._documents(table), self._tally):
                    yield self._batch(batch.part, split, _with_kept(rows, table))
        if batch.is_last:
            for split, maker in self._makers.items():
                yield from (self._batch(batch.part, split, rows) for rows in maker.finish())
            yield Batch(batch.part, next(self._indices), True, pa.Table.from_arrays([], []), self._tally)

    def _documents(self, table: pa.Table) -> Encoded:
        ids = Ragged.from_arrow(table[IDS])
        count_lengths(ids.lengths + self._arrangement.layout.special_count, self._arrangement.spec.length, self._tally)
        if DOCUMENT_INDEX in table.column_names:
            # The layout will count each pair as written, but a record with several is one record.
            self._tally.written -= int(np.count_nonzero(view(table[DOCUMENT_INDEX], np.int32)))
        queries = Ragged.from_arrow(table[QUERY_IDS]) if QUERY_IDS in table.column_names else None
        if TRAINED not in table.column_names:
            return Encoded(ids, queries=queries)
        # The two columns have rows of the same lengths, but need not begin at the same place in their buffers.
        trained = view(one_array(table[TRAINED]).flatten(), np.bool_)
        return Encoded(Encoded(ids).trimmed().ids, trained)

    def _batch(self, part: PartId, split: str, rows: Rows) -> Batch:
        table = pa.Table.from_arrays(list(rows.columns.values()), list(rows.columns))
        tally = Tally(padding=rows.padding)
        if self._arrangement.has_answers and "labels" in rows.columns:
            tally.trained = int(np.count_nonzero(view(rows.columns["labels"].flatten(), np.int32) != IGNORED))
        return Batch(part, next(self._indices), False, table, tally, split, rows.lookalikes)


def tokens_in(rows: Batch) -> int:
    """The ids that are not padding, counted from the rows themselves."""
    if not len(rows):
        return 0
    return int(Ragged.from_arrow(rows.table["input_ids"]).lengths.sum()) - rows.tally.padding


def _with_kept(rows: Rows, documents: pa.Table) -> Rows:
    if rows.documents is None:
        return rows
    names = [name for name in documents.column_names if name == DOCUMENT_INDEX or not name.startswith(OURS)]
    kept = {name.removeprefix(OURS): documents[name].take(arrow(rows.documents)) for name in names}
    return rows._replace(columns=rows.columns | kept)
