"""From batches of ids to batches of rows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tokenmill.arrays import Ragged, arrow, view
from tokenmill.errors import SettingError, suggest
from tokenmill.layouts import Rows
from tokenmill.layouts.rows import RowLayout
from tokenmill.layouts.windows import ImpossibleWindows, WindowLayout
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.batch import DOCUMENT_INDEX, IDS, QUERY_IDS, Batch, Tally
from tokenmill_beam.job import LayoutSettings
from tokenmill_beam.reading import naming_records
from tokenmill_beam.settings import JobError


@dataclass(frozen=True)
class Arrangement:
    """A job's layout, with its tokens looked up and its lengths checked."""

    layout: RowLayout | WindowLayout
    pad_id: int | None
    eos_id: int | None

    def check_kept(self, names: Sequence[str]) -> None:
        ours = self.layout.columns + ["document_index"] * isinstance(self.layout, WindowLayout)
        if taken := [name for name in names if name in ours]:
            raise JobError("input.keep", f"{taken[0]!r} is the name of a column that the layout writes")


def arrange(settings: LayoutSettings, tokenizer: Tokenizer, output_format: str = "parquet") -> Arrangement:
    settings, template = settings.resolved(output_format), tokenizer.template
    eos = _token("eos_token", settings.eos_token, tokenizer, tokenizer.eos_id)
    pad = _token("pad_token", settings.pad_token, tokenizer, eos if tokenizer.pad_id is None else tokenizer.pad_id)
    if eos is None and settings.append_eos:
        raise JobError("layout.eos_token", "is needed, as the tokenizer's files name no end token")
    if pad is None and settings.kind != "ragged" and settings.pad:
        raise JobError("layout.pad_token", "is needed, as the tokenizer's files name no pad token and no end token")
    if settings.kind == "windows":
        try:
            sizes = settings.length or 0, settings.query_cap or 0, settings.overlap
            return Arrangement(WindowLayout(template, *sizes, pad if settings.pad else None), pad, eos)
        except ImpossibleWindows as error:
            raise JobError(f"layout.{error.setting}", str(error)) from None
    try:
        layout = RowLayout(
            template.prefix,
            template.suffix,
            settings.length,
            settings.overflow or "fail",
            eos if settings.append_eos and template.suffix[-1:] != (eos,) else None,
            pad if settings.kind == "padded" else None,
            settings.pad_side,
            settings.labels,
        )
    except SettingError as error:
        raise JobError("layout.length", str(error)) from None
    return Arrangement(layout, pad, eos)


def _token(key: str, token: str | None, tokenizer: Tokenizer, default: int | None) -> int | None:
    if token is None:
        return default
    if (id_ := tokenizer.token_to_id(token)) is None:
        hint = suggest(token, (added.content for added in tokenizer.added_tokens))
        raise JobError(f"layout.{key}", f"the tokenizer has no token {token!r}.{hint}")
    return id_


class PartArranger:
    """Lays out the documents of one part."""

    def __init__(self, arrangement: Arrangement) -> None:
        self._arrangement, self._tally, self._index = arrangement, Tally(), 0

    def add(self, batch: Batch) -> Iterator[Batch]:
        self._arrangement.check_kept(batch.kept.column_names)
        self._tally.add(batch.tally)
        with naming_records(batch.table):
            for rows in self._rows(batch.table):
                yield self._batch(batch, rows)
        if batch.is_last:
            yield Batch(batch.part, self._index, True, pa.Table.from_arrays([], []), self._tally)

    def _rows(self, table: pa.Table) -> Iterator[Rows]:
        layout, ids, counts = self._arrangement.layout, Ragged.from_arrow(table[IDS]), self._tally.counts
        if isinstance(layout, RowLayout):
            return layout.rows(ids, counts)
        is_listed = DOCUMENT_INDEX in table.column_names
        counts["written"] += int((view(table[DOCUMENT_INDEX], np.int32) == 0).sum()) if is_listed else len(table)
        return layout.rows(Ragged.from_arrow(table[QUERY_IDS]), ids, counts)

    def _batch(self, documents: Batch, rows: Rows) -> Batch:
        columns, kept = dict(rows.columns), documents.kept
        if DOCUMENT_INDEX in documents.table.column_names:
            kept = documents.table.select([DOCUMENT_INDEX, *kept.column_names]).rename_columns(
                {DOCUMENT_INDEX: "document_index"}
            )
        if rows.documents is not None:
            columns |= {name: kept[name].take(arrow(rows.documents)) for name in kept.column_names}
        self._index += 1
        table = pa.Table.from_arrays(list(columns.values()), list(columns))
        return Batch(documents.part, self._index - 1, False, table, Tally(Counter(tokens=rows.tokens)))
