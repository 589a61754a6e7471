"""From rows to the batch that a PyTorch model takes. PyTorch is imported only when a batch is made."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from tokenmill.errors import DataError, SettingError
from tokenmill.layouts.labels import IGNORED

Row = Mapping[str, Any]
Batch = dict[str, Any]
Packing = Literal["flatten", "stack", "unpack"]

_BOUNDS = "cu_seq_lens_q"
_PER_TOKEN = ("attention_mask", "token_type_ids", "position_ids")


@dataclass(frozen=True)
class Collator:
    """A `collate_fn` for a `DataLoader`, or a `data_collator` for a `Trainer`. Unknown columns are left out."""

    pad_id: int | None = None
    """The id to pad with, which is needed where rows differ in length."""
    _: KW_ONLY
    causal: bool = False
    """Whether to make next-token labels for rows that have no `labels`."""
    packing: Packing = "flatten"
    """Whether packed rows are joined into one, stay as they are, or give each segment a padded row of its own."""

    def __post_init__(self) -> None:
        if self.pad_id is not None and not isinstance(self.pad_id, int | np.integer):
            raise SettingError(f"pad_id must be an id, not a {type(self.pad_id).__name__}")
        if self.packing not in get_args(Packing):
            raise SettingError(f"packing must be flatten, stack or unpack, not {self.packing!r}")

    def __call__(self, rows: Sequence[Row]) -> Batch:
        import torch

        if not rows or "input_ids" not in rows[0]:
            raise DataError("a collator takes a list of one or more rows that have input_ids")
        if not _is_packed(rows[0]):
            batch = self._pad(rows)
        elif self.packing == "unpack":
            batch = self._pad([segment for row in rows for segment in self._segments(row)])
        else:
            batch = self._join(rows)
        tensors = {name: torch.from_numpy(one) if isinstance(one, np.ndarray) else one for name, one in batch.items()}
        return _FlatBatch(tensors) if _BOUNDS in tensors else tensors

    def _pad(self, rows: Sequence[Row]) -> Batch:
        ids = [row["input_ids"] for row in rows]
        if self.pad_id is None and len(set(map(len, ids))) > 1:
            raise SettingError("rows of different lengths need Collator(pad_id=...). The output's README.md gives it")
        batch = {"input_ids": _matrix(ids, self.pad_id or 0)}
        batch |= {name: _matrix([row[name] for row in rows], 0) for name in _PER_TOKEN if name in rows[0]}
        if "attention_mask" not in batch:
            batch["attention_mask"] = _matrix([np.ones(len(one)) for one in ids], 0)
        if "labels" in rows[0]:
            labels = [row["labels"] for row in rows]
            batch["labels"] = _matrix(labels, IGNORED) if np.ndim(labels[0]) else _classes(labels)
        elif self.causal:
            batch["labels"] = _next_token_labels(batch["input_ids"], batch["attention_mask"])
        elif "label" in rows[0]:
            batch["labels"] = _classes([row["label"] for row in rows])
        return batch

    def _segments(self, row: Row) -> Iterator[Row]:
        """Each segment of a packed row as a ragged row, without the padding."""
        columns = {name: np.asarray(row[name]) for name in ("input_ids", "token_type_ids", "labels") if name in row}
        bounds = _bounds(row)
        if self._ends_in_padding(row, bounds):
            bounds = bounds[:-1]
        for start, end in pairwise(bounds):
            yield {name: column[start:end] for name, column in columns.items()}

    def _ends_in_padding(self, row: Row, bounds: NDArray[np.int64]) -> bool:
        """Whether a row's last segment is padding, which is all pad ids, and never a whole row."""
        last_segment = np.asarray(row["input_ids"])[bounds[-2] :]
        return len(bounds) > 2 and bool((last_segment == self.pad_id).all())

    def _join(self, rows: Sequence[Row]) -> Batch:
        """Join rows into one. Models take the boundaries from the positions only without an attention mask or cache."""
        lengths = np.concatenate([np.diff(_bounds(row)) for row in rows])
        ends = np.cumsum(lengths)
        positions = np.arange(ends[-1]) - np.repeat(ends - lengths, lengths)
        columns = {"position_ids": positions}
        for name in ("input_ids", "token_type_ids", "labels"):
            if name in rows[0]:
                columns[name] = np.concatenate([np.asarray(row[name], np.int64) for row in rows])
        if "labels" in columns:
            columns["labels"][positions == 0] = IGNORED
        elif self.causal:
            is_text = np.concatenate([self._text_flags(row) for row in rows])
            columns["labels"] = np.where(is_text & (positions > 0), columns["input_ids"], IGNORED)

        if self.packing == "stack":
            if len({len(row["input_ids"]) for row in rows}) > 1:
                raise DataError("packed rows of different lengths can't be stacked. Use packing='flatten'")
            return {name: column.reshape(len(rows), -1) for name, column in columns.items()} | {"use_cache": False}
        return {name: column[None] for name, column in columns.items()} | _boundaries(lengths) | {"use_cache": False}

    def _text_flags(self, row: Row) -> NDArray[np.bool_]:
        """Which ids of a packed row are not padding."""
        if self.pad_id is None:
            raise SettingError("labels for packed rows need Collator(pad_id=...), to tell padding from text")
        bounds = _bounds(row)
        end = bounds[-2] if self._ends_in_padding(row, bounds) else bounds[-1]
        flags: NDArray[np.bool_] = np.arange(bounds[-1]) < end
        return flags


class _FlatBatch(dict[str, Any]):
    """A batch of one row, which keeps its boundaries when it is sliced and made anew.

    For a streamed dataset, accelerate cuts every tensor to the batch's size, and so the bounds to their first.
    """

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        bounds = self.get(_BOUNDS)
        if hasattr(bounds, "new_tensor") and len(self[_BOUNDS]) == 1:
            lengths = self["seq_idx"][0].bincount()
            restored = self[_BOUNDS].new_tensor([0, *lengths.cumsum(0).tolist()])
            self.update(cu_seq_lens_q=restored, cu_seq_lens_k=restored)


def _is_packed(row: Row) -> bool:
    """Whether a row is packed. Its positions tell too, as a `Trainer` removes `seq_lengths`, which no model takes."""
    return "seq_lengths" in row or ("position_ids" in row and "attention_mask" not in row)


def _bounds(row: Row) -> NDArray[np.int64]:
    """Where each segment of a packed row begins, and then where the last one ends."""
    length = len(row["input_ids"])
    if "seq_lengths" not in row:
        restarts = np.flatnonzero(np.asarray(row["position_ids"]) == 0)
        return np.union1d(restarts, [0, length])
    ends = np.cumsum(np.asarray(row["seq_lengths"]), dtype=np.int64)
    if ends[-1] != length:
        raise DataError(f"a row has {length:,} ids, but its seq_lengths sum to {ends[-1]:,}")
    return np.union1d(ends, [0])


def _boundaries(lengths: NDArray[np.int64]) -> Batch:
    """What FlashAttention and the kernels of recurrent layers take, under the names that transformers gives it."""
    bounds = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    longest = int(lengths.max())
    return {
        "cu_seq_lens_q": bounds,
        "cu_seq_lens_k": bounds,
        "max_length_q": longest,
        "max_length_k": longest,
        "seq_idx": np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)[None],
    }


def _matrix(lists: Sequence[Any], filler: int) -> NDArray[Any]:
    """Lists filled up on the right. Fractions, such as the labels of several classes at once, stay fractions."""
    arrays = [np.asarray(one) for one in lists]
    has_fractions = filler == IGNORED and any(len(one) and one.dtype.kind == "f" for one in arrays)
    matrix = np.full((len(arrays), max(map(len, arrays))), filler, np.float32 if has_fractions else np.int64)
    for target, array in zip(matrix, arrays, strict=True):
        target[: len(array)] = array
    return matrix


def _next_token_labels(ids: NDArray[np.int64], mask: NDArray[np.int64]) -> NDArray[np.int64]:
    """Labels for all but each row's first token. They follow the mask, as the pad id may also be the end id."""
    is_predicted = (mask == 1) & (np.cumsum(mask, axis=1) > 1)
    return np.where(is_predicted, ids, IGNORED)


def _classes(labels: Sequence[Any]) -> NDArray[Any]:
    """The label of each row. Models take integers for classes, and floats for scores."""
    values = np.stack([np.asarray(label) for label in labels])
    if values.dtype.kind not in "biuf":
        raise DataError(f"labels must be numbers, but a batch has {list(labels)[:8]!r}")
    return values.astype(np.float32 if values.dtype.kind == "f" else np.int64)
