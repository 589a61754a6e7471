"""Rows, as every layout gives them."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.kernels.arrays import list_array, view
from tokenmill.kernels.jit import Int32s, Int64s

_CELLS_AT_ONCE = 1 << 21


class Rows(NamedTuple):
    columns: dict[str, pa.Array]
    documents: Int64s | None
    """The document of each row, unless rows mix documents."""
    padding: int = 0
    """How many of the ids are padding."""
    ambiguous_padding: tuple[int, ...] = ()
    """Packed rows that end in a segment of one pad id which is not padding. No column can tell it from padding."""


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


def in_steps(rows: int, length: int) -> Iterator[slice]:
    """Slices of rows that bound the memory used at once, as padding can multiply the size of short documents."""
    step = max(1, _CELLS_AT_ONCE // length)
    return (slice(start, start + step) for start in range(0, rows, step))


def fixed_column(cells: NDArray[Any], length: int) -> pa.ListArray:
    """Cells that lie end to end, as rows of one length."""
    return list_array(cells, np.arange(0, len(cells) + 1, length))
