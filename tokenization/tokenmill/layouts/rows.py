"""Rows, as every layout gives them."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.kernels.arrays import Ragged, list_array, one_array, view
from tokenmill.kernels.jit import Int32s, Int64s

SIDES = ("chosen_ids", "rejected_ids")
_CELLS_AT_ONCE = 1 << 21


class Segments(NamedTuple):
    """Where the documents lie in some rows."""

    rows: Int64s
    starts: Int64s
    lengths: Int64s
    documents: Int64s
    """Their `Encoded.numbers`."""
    order: Int64s
    """A key that sorts the segments of a document, together with those in earlier rows that have an equal one."""


class Rows(NamedTuple):
    columns: dict[str, pa.Array]
    documents: Int64s | None
    """The document of each row, unless rows mix documents."""
    padding: int = 0
    """How many of the ids are padding."""
    ambiguous_padding: tuple[int, ...] = ()
    """Packed rows that end in a segment of one pad id which is not padding. No column can tell it from padding."""
    packed: Segments | None = None

    def segments(self, numbers: Int64s) -> Segments:
        """The segments, given the numbers of the documents that came in. A row that isn't packed has one."""
        if self.documents is None:
            assert self.packed is not None
            return self.packed
        ids = ids_in(self.columns)
        zeros = np.zeros(len(self.documents), np.int64)
        starts, lengths = zeros, ids.lengths
        if self.padding:
            mask = view(self.columns["attention_mask"].flatten(), np.bool_).reshape(len(self.documents), -1)
            starts, lengths = mask.argmax(axis=1), np.count_nonzero(mask, axis=1)
        return Segments(np.arange(len(zeros)), starts, lengths, numbers[self.documents], order=zeros)


class Padded(dict[str, NDArray[Any]]):
    """Rows of one length, as a matrix under each of a model's argument names. The mask is 0 for padding."""

    @classmethod
    def of(cls, rows: Rows, length: int) -> Self:
        types = {name: np.int32 if name == "input_ids" else np.int8 for name in rows.columns}
        batch = cls({name: view(rows.columns[name].values, type_).reshape(-1, length) for name, type_ in types.items()})
        if "token_type_ids" in batch:
            batch["token_type_ids"] = batch["token_type_ids"].astype(np.int32)  # An embedding takes nothing narrower.
        return batch

    @property
    def input_ids(self) -> Int32s:
        return self["input_ids"]

    @property
    def attention_mask(self) -> NDArray[np.int8]:
        return self["attention_mask"]


def ids_in(rows: Mapping[str, pa.Array] | pa.Table | pa.RecordBatch) -> Ragged:
    """The ids of each row. Those of a preference are its two sides, end to end."""
    if "input_ids" in (rows if isinstance(rows, Mapping) else rows.column_names):
        return Ragged.from_arrow(rows["input_ids"])
    sides = [one_array(rows[name]) for name in SIDES]
    in_turn = np.arange(2 * len(sides[0])).reshape(2, -1).T.reshape(-1)
    joined = Ragged.from_arrow(pa.concat_arrays(sides)).take(in_turn)
    return joined._replace(offsets=joined.offsets[::2].copy())


def in_steps(rows: int, length: int) -> Iterator[slice]:
    """Slices of rows that bound the memory used at once, as padding can multiply the size of short documents."""
    step = max(1, _CELLS_AT_ONCE // length)
    return (slice(start, start + step) for start in range(0, rows, step))


def fixed_column(cells: NDArray[Any], length: int) -> pa.ListArray:
    """Cells that lie end to end, as rows of one length."""
    return list_array(cells, np.arange(0, len(cells) + 1, length))
