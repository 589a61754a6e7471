"""The ragged and padded layouts: a row for each document, or several where a long one is split."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tokenmill.errors import RecordError, SettingError
from tokenmill.kernels.arrays import Ragged, allocate, copy_ranges, list_array, offsets_of, spread
from tokenmill.kernels.jit import Int32s, Int64s
from tokenmill.layouts import IGNORED, Rows, in_steps, matrix_column

Overflow = Literal["fail", "truncate", "drop", "split"]
_DOCUMENT, _START, _SIZE, _ENDS = range(4)


@dataclass(frozen=True)
class RowLayout:
    """A row is `prefix`, a stretch of the document, `suffix`, and `eos` if it is the document's last row."""

    prefix: tuple[int, ...] = ()
    suffix: tuple[int, ...] = ()
    length: int | None = None
    overflow: Overflow = "fail"
    eos: int | None = None
    pad: int | None = None
    """None for ragged rows."""
    pad_side: Literal["left", "right"] = "right"
    labels: bool = False
    drop_empty: bool = False

    def __post_init__(self) -> None:
        if self.pad_side not in ("left", "right"):
            raise SettingError(f"pad_side must be 'left' or 'right', not {self.pad_side!r}")
        special = self.special_count
        if self.length is not None and self.length <= special:
            raise SettingError(
                f"a length of {self.length} leaves no room for text beside {special} special tokens: "
                f"the least that works is {special + 1}"
            )

    @property
    def columns(self) -> list[str]:
        return ["input_ids"] + ["attention_mask"] * (self.pad is not None) + ["labels"] * self.labels

    @property
    def special_count(self) -> int:
        """Ids that a document of one row gains."""
        return self._wrapping + (self.eos is not None)

    def rows(self, ids: Ragged, counts: Counter[str], whole: bool = False) -> Iterator[Rows]:
        """Rows in document order, in bounded steps unless `whole`. Adds to `counts` what became of the documents."""
        plan = self._plan(ids, counts)
        if self.pad is None or self.length is None:
            yield self._ragged(ids, plan)
            return
        for step in [slice(None)] if whole else in_steps(plan.shape[1], self.length):
            yield self._padded(ids, plan[:, step], self.length, self.pad)

    @property
    def _wrapping(self) -> int:
        return len(self.prefix) + len(self.suffix)

    def _plan(self, ids: Ragged, counts: Counter[str]) -> Int64s:
        """For each row: its document, the start and size of its ids, and 1 if it gets the end token."""
        lengths, eos = ids.lengths, int(self.eos is not None)
        room = np.iinfo(np.int32).max if self.length is None else self.length - self._wrapping
        too_long = lengths + eos > room
        row_counts = (lengths > 0 if self.drop_empty else np.ones_like(lengths)).astype(np.int64)
        if self.overflow == "fail" and too_long.any():
            index = int(too_long.argmax())
            raise RecordError(
                index,
                f"it takes {lengths[index] + eos + self._wrapping:,} tokens, and the length is {self.length:,}. "
                "Raise the length, or set overflow to truncate (or in a job, to split or drop).",
            )
        if self.overflow == "truncate":
            counts["truncated"] += int(too_long.sum())
            lengths = np.minimum(lengths, room - eos)
        elif self.overflow == "drop":
            row_counts[too_long] = 0
        else:
            row_counts[too_long] = -(-(lengths[too_long] + eos) // room)
        documents, part = spread(row_counts)
        counts["dropped"] += int((row_counts == 0).sum())
        counts["written"] += int((part == 0).sum())
        sizes = np.minimum(lengths[documents] - part * room, room)
        ends = eos * (part == row_counts[documents] - 1)
        return np.stack((documents, ids.starts[documents] + part * room, sizes, ends))

    def _fill(self, out: Int32s, at: Int64s, ids: Ragged, plan: Int64s) -> None:
        copy_ranges(out, at + len(self.prefix), ids.values, plan[_START], plan[_SIZE])
        after = at + len(self.prefix) + plan[_SIZE]
        for place, id_ in enumerate(self.prefix):
            out[at + place] = id_
        for place, id_ in enumerate(self.suffix):
            out[after + place] = id_
        if self.eos is not None:
            out[after[plan[_ENDS] == 1] + len(self.suffix)] = self.eos

    def _ragged(self, ids: Ragged, plan: Int64s) -> Rows:
        offsets = offsets_of(plan[_SIZE] + plan[_ENDS] + self._wrapping)
        if offsets[-1] == plan[_SIZE].sum() == ids.offsets[-1] - ids.offsets[0]:
            values = ids.values[ids.offsets[0] : ids.offsets[-1]]
        else:
            values = allocate(offsets[-1], np.int32)
            self._fill(values, offsets[:-1], ids, plan)
        return Rows(dict.fromkeys(self.columns, list_array(values, offsets)), plan[_DOCUMENT], len(values))

    def _padded(self, ids: Ragged, plan: Int64s, length: int, pad: int) -> Rows:
        used = plan[_SIZE] + plan[_ENDS] + self._wrapping
        left = self.pad_side == "left"
        matrix = allocate(len(used) * length, np.int32).reshape(-1, length)
        matrix[:] = pad
        self._fill(matrix.reshape(-1), np.arange(len(used)) * length + (length - used) * left, ids, plan)
        mask = np.arange(length, dtype=np.int32)[:: -1 if left else 1] < used.astype(np.int32)[:, None]
        columns = {"input_ids": matrix, "attention_mask": mask.view(np.int8)}
        if self.labels:
            columns["labels"] = np.where(mask, matrix, np.int32(IGNORED))
        return Rows({name: matrix_column(cells) for name, cells in columns.items()}, plan[_DOCUMENT], int(used.sum()))
