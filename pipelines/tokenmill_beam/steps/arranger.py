"""From batches of ids to batches of rows."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np
import pyarrow as pa

from tokenmill.errors import SettingError, suggest
from tokenmill.kernels.arrays import Ragged, arrow, view
from tokenmill.layouts import Rows, packing
from tokenmill.layouts.packing import Packer
from tokenmill.layouts.rows import RowLayout
from tokenmill.layouts.windows import WindowLayout
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.job.schema import LayoutSettings
from tokenmill_beam.job.values import JobError
from tokenmill_beam.sources.batch import DOCUMENT_INDEX, IDS, OURS, QUERY_IDS, Batch, PartId, Tally
from tokenmill_beam.sources.held_out import by_split
from tokenmill_beam.sources.places import naming_records
from tokenmill_beam.steps.figures import count_lengths


@dataclass(frozen=True)
class Arrangement:
    """A job's layout, with its tokens looked up and its lengths checked."""

    layout: RowLayout | WindowLayout
    length: int | None
    pad_id: int | None
    eos_id: int | None
    new_packer: Callable[[], Packer] | None = None
    """For packed rows, which are made of the layout's rows."""

    @property
    def columns(self) -> list[str]:
        return packing.COLUMNS if self.new_packer else self.layout.columns

    def check_kept(self, names: Sequence[str]) -> None:
        if names and isinstance(self.layout, RowLayout) and self.layout.drop_empty:
            raise JobError("input.keep", "packed rows and Megatron's files have no place for a document's columns")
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
            return Arrangement(WindowLayout(template, *sizes, pad if settings.pad else None), settings.length, pad, eos)
        except SettingError as error:
            raise JobError(f"layout.{error.setting}", str(error)) from None
    is_packed = settings.kind == "packed"
    try:
        layout = RowLayout(
            template.prefix,
            template.suffix,
            None if is_packed and settings.overflow == "split" else settings.length,
            settings.overflow or "fail",
            eos if settings.append_eos and template.suffix[-1:] != (eos,) else None,
            pad if settings.kind == "padded" else None,
            settings.pad_side,
            settings.labels and not is_packed,
            drop_empty=is_packed or output_format == "megatron",
        )
    except SettingError as error:
        raise JobError("layout.length", str(error)) from None
    new_packer = partial(Packer, settings.length or 0, pad or 0, settings.packing)
    return Arrangement(layout, settings.length, pad, eos, new_packer if is_packed else None)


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
        self._arrangement, self._tally, self._indices = arrangement, Tally(), count()
        self._packers: dict[str, Packer] = defaultdict(arrangement.new_packer)

    def add(self, batch: Batch) -> Iterator[Batch]:
        self._arrangement.check_kept(batch.kept.column_names)
        self._tally.add(batch.tally)
        for split, table in by_split(batch.table):
            with naming_records(table):
                for rows in self._rows(table):
                    if self._arrangement.new_packer:
                        packed = self._packers[split].add(Ragged.from_arrow(rows.columns["input_ids"]))
                        yield from (self._batch(batch.part, split, full) for full in packed)
                    else:
                        yield self._batch(batch.part, split, _with_kept(rows, table))
        if batch.is_last:
            for split, packer in self._packers.items():
                yield from (self._batch(batch.part, split, rows) for rows in packer.finish())
            yield Batch(batch.part, next(self._indices), True, pa.Table.from_arrays([], []), self._tally)

    def _rows(self, table: pa.Table) -> Iterator[Rows]:
        layout, ids, counts = self._arrangement.layout, Ragged.from_arrow(table[IDS]), self._tally.counts
        wrapping = layout.special_count if isinstance(layout, RowLayout) else 0
        count_lengths(ids.lengths + wrapping, self._arrangement.length, counts)
        if isinstance(layout, RowLayout):
            return layout.rows(ids, counts)
        is_listed = DOCUMENT_INDEX in table.column_names
        counts["written"] += int((view(table[DOCUMENT_INDEX], np.int32) == 0).sum()) if is_listed else len(table)
        return layout.rows(Ragged.from_arrow(table[QUERY_IDS]), ids, counts)

    def _batch(self, part: PartId, split: str, rows: Rows) -> Batch:
        table = pa.Table.from_arrays(list(rows.columns.values()), list(rows.columns))
        return Batch(part, next(self._indices), False, table, Tally(Counter(tokens=rows.tokens)), split)


def _with_kept(rows: Rows, documents: pa.Table) -> Rows:
    assert rows.documents is not None
    names = [name for name in documents.column_names if name == DOCUMENT_INDEX or not name.startswith(OURS)]
    kept = {name.removeprefix(OURS): documents[name].take(arrow(rows.documents)) for name in names}
    return rows._replace(columns=rows.columns | kept)
