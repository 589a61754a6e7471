"""Rows as people read them: each id with its token and its part in the row. The terminal and the report share this."""

import contextlib
import struct
import zlib
from collections.abc import Iterator
from itertools import accumulate, islice, pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from tokenmill import storage
from tokenmill.errors import DataError, SettingError
from tokenmill.kernels.arrays import Ragged, view
from tokenmill.kernels.jit import Int32s
from tokenmill.layouts.labels import IGNORED
from tokenmill.layouts.rows import SIDES
from tokenmill.shapes.completions import shared_starts
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.shapes.choice import shape_in
from tokenmill_beam.shapes.shape import Shape
from tokenmill_beam.sources.formats import values
from tokenmill_beam.sources.formats.loose import as_objects
from tokenmill_beam.store.files import Shard
from tokenmill_beam.store.manifest import Manifest
from tokenmill_beam.store.shards import WHOLE_RECORD, ShardOptions

_BY_TOKEN = {
    "input_ids": np.int32,
    "position_ids": np.int32,
    "labels": np.int32,
    "attention_mask": np.int8,
    "token_type_ids": np.int8,
}
"""The columns that have a value for each token."""
_DAMAGE = (OSError, EOFError, ValueError, OverflowError, LookupError, struct.error, zlib.error, pa.ArrowException)


class Cell(NamedTuple):
    """A token, a stretch of padding, or a stretch that is left out."""

    text: str
    kind: Literal["token", "special", "padding", "gap"]
    is_ignored: bool = False
    """Whether the loss ignores it, though it is not padding."""
    opens_segment: bool = False


class RowView:
    """A view of the first of some rows.

    `ours` are the layout's columns, as a kept one may have a name such as `labels`.

    `pad_id` is None for a packed row that is known to have no padding.
    """

    def __init__(
        self,
        number: int,
        rows: pa.RecordBatch | pa.Table,
        tokenizer: Tokenizer,
        pad_id: int | None,
        ours: list[str],
        shape: Shape,
    ) -> None:
        self.number = number
        self._row = rows[:1]
        self._tokenizer = tokenizer
        by_token = {name: view(rows[name][0].values, _BY_TOKEN[name]) for name in ours if name in _BY_TOKEN}
        is_a_pair = ours == list(SIDES)
        shown = (name for name in rows.column_names if name not in (SIDES if is_a_pair else by_token))
        self.others = {name: values.shown(rows[name][0]) for name in shown}
        if is_a_pair:
            by_token = _as_one_row(*(view(rows[name][0].values, np.int32) for name in SIDES))
            self.others = {"sides": "chosen ‖ rejected"} | self.others
        self.ids = by_token["input_ids"]
        notes = shape.notes(self.others | by_token, tokenizer)
        self.others |= notes.of_row
        self._tags = notes.of_tokens
        if not shape.labels_are_ids:
            del by_token["labels"]
        self._ignored = by_token.get("labels", self.ids) == IGNORED
        self._mask = by_token.get("attention_mask", np.ones(len(self.ids), np.int8)) == 1
        type_changes = np.flatnonzero(np.diff(by_token.get("token_type_ids", [0])) > 0)
        self._openings = set((type_changes + 1).tolist())
        if "seq_lengths" in ours:
            self._mark_segments(self.others["seq_lengths"], pad_id)

    def cells(self, reach: int | None = None) -> list[Cell]:
        """The row's cells. `reach` keeps that many tokens at each end of a segment or answer, where mistakes show."""
        cells: list[Cell] = []
        mask_changes = np.flatnonzero(np.diff(self._mask)) + 1
        # A segment's first token is never trained on, and is no stretch of its own for that.
        second_tokens = {at + 1 for at in (0, *self._openings)}
        loss_changes = set((np.flatnonzero(np.diff(self._ignored)) + 1).tolist()) - second_tokens
        edges = sorted({0, *self._openings, *mask_changes.tolist(), *loss_changes, len(self.ids)})
        for start, end in pairwise(edges):
            if not self._mask[start]:
                text = f"{self._tokenizer.show(int(self.ids[start]))} × {end - start:,}"
                cells.append(Cell(text, "padding", opens_segment=start in self._openings))
            elif reach and len(cells) > 6 * reach:
                if cells[-1].kind != "gap":
                    cells.append(Cell("…", "gap"))
            elif reach and end - start > 3 * reach:
                cells += map(self._cell, range(start, start + reach))
                cells.append(Cell(f" … {end - start - 2 * reach:,} more … ", "gap"))
                cells += map(self._cell, range(end - reach, end))
            else:
                cells += map(self._cell, range(start, end))
        return cells

    def to_json(self) -> dict[str, Any]:
        text = self._tokenizer.decode(self.ids[self._mask], skip_special_tokens=False)
        tokens = list(map(self._tokenizer.id_to_token, self.ids.tolist()))
        columns = {name: values.shown(self._row[name][0]) for name in self._row.column_names}
        return {"row": self.number, "text": text, "tokens": tokens, "columns": columns}

    def _mark_segments(self, lengths: list[int], pad_id: int | None) -> None:
        """Find a packed row's segments. With no mask, its padding is a last one of pad ids, none in the loss."""
        starts = [0, *accumulate(lengths[:-1])]
        self._openings = set(starts[1:])
        last = slice(starts[-1], None)
        if ((self.ids[last] == pad_id) & self._ignored[last]).all():
            self._mask[last] = False

    def _cell(self, place: int) -> Cell:
        id_ = int(self.ids[place])
        kind: Any = "special" if id_ in self._tokenizer.special_ids else "token"
        tag = f" ⟨{self._tags[place]}⟩" if place in self._tags else ""
        return Cell(self._tokenizer.show(id_) + tag, kind, bool(self._ignored[place]), place in self._openings)


def _as_one_row(chosen: Int32s, rejected: Int32s) -> dict[str, Any]:
    """The sides of a preference as two segments. What they share says nothing of which is better, so it is ignored."""
    ids = np.concatenate((chosen, rejected))
    [shared] = shared_starts(*(Ragged(side, np.array([0, len(side)])) for side in (chosen, rejected)))
    labels = ids.copy()
    labels[:shared] = labels[len(chosen) : len(chosen) + shared] = IGNORED
    return {"input_ids": ids, "labels": labels, "token_type_ids": (np.arange(len(ids)) >= len(chosen)).astype(np.int8)}


def view_rows(folder: str, manifest: Manifest, tokenizer: Tokenizer, first: int, most: int) -> list[RowView]:
    """Up to `most` rows from `first` on. Rows are numbered through all splits, in the manifest's order."""
    views = []
    for number, shard, index, row in islice(_from(folder, manifest, first), most):
        pad_id = manifest.tokenizer.pad_id if _may_be_padded(manifest, shard, index) else None
        views.append(RowView(number, row, tokenizer, pad_id, manifest.columns, shape_in(manifest)))
    return views


def view_records(folder: str, manifest: Manifest, first: int, most: int) -> dict[int, dict[str, Any]]:
    """The same for an output of records, by their numbers."""
    return {number: records_in(row)[0] for number, *_, row in islice(_from(folder, manifest, first), most)}


def records_in(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    return [record.get(WHOLE_RECORD, record) for record in as_objects(batch)]


def _from(folder: str, manifest: Manifest, first: int) -> Iterator[tuple[int, Shard, int, pa.RecordBatch]]:
    """Each row from `first` on, after its number, its shard and its place in that."""
    before = 0
    for shard in manifest.shards:
        skipped = max(0, first - before)
        if skipped < shard.rows:
            batches = batches_of(folder, manifest, shard, skipped)
            rows = (batch[at : at + 1] for batch in batches for at in range(len(batch)))
            yield from ((before + index, shard, index, row) for index, row in enumerate(rows, skipped))
        before += shard.rows


def _may_be_padded(manifest: Manifest, shard: Shard, index: int) -> bool:
    has_padding = shard.tokens < shard.rows * (manifest.setting("layout.length") or 0)
    # Format version 1 lists no lookalikes, and its `concat` padded only a shard's last row.
    is_full = manifest.format_version == 1 and manifest.setting("layout.packing") == "concat" and index < shard.rows - 1
    return has_padding and not is_full and index not in (shard.lookalikes or ())


def shard_with_row(manifest: Manifest, row: int) -> tuple[Shard, int]:
    """The shard that has a row, and the row's place in it."""
    before = 0
    for shard in manifest.shards:
        if 0 <= row - before < shard.rows:
            return shard, row - before
        before += shard.rows
    raise SettingError(f"--row must be from 0 to {before - 1}")


def batches_of(folder: str, manifest: Manifest, shard: Shard, first: int) -> Iterator[pa.RecordBatch]:
    """A shard's rows from `first` on."""
    options = ShardOptions.in_output(manifest)
    try:
        with contextlib.ExitStack() as stack:
            files = [stack.enter_context(storage.open_file(f"{folder}/{file.path}")) for file in shard.files]
            for batch in options.format.read(files, first, options):
                batch.validate(full=True)
                if "input_ids" in manifest.columns:
                    _check_ids(Ragged.from_arrow(batch["input_ids"]).values, manifest.tokenizer.size)
                yield batch
    except _DAMAGE as error:
        names = " with ".join(file.path for file in shard.files)
        raise DataError(f"{folder}/{names} can't be read: {error}\nRun `tokenmill verify`.") from error


def _check_ids(ids: Int32s, size: int) -> None:
    if len(ids) and not 0 <= ids.min() <= ids.max() < size:
        raise ValueError("it has ids that its tokenizer lacks")
