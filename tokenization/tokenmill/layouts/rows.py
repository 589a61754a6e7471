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
    lookalikes: tuple[int, ...] = ()
    """Packed rows that end in a segment of one pad id which is not padding. No column can tell it from padding."""


class Padded(NamedTuple):
    """Rows of one length. The mask is 1 for tokens and 0 for padding."""

    input_ids: Int32s
    attention_mask: NDArray[np.int8]

    @classmethod
    def of(cls, rows: Rows, length: int) -> Self:
        ids = view(rows.columns["input_ids"].values, np.int32)
        mask = view(rows.columns["attention_mask"].values, np.int8)
        return cls(ids.reshape(-1, length), mask.reshape(-1, length))


def in_steps(rows: int, length: int) -> Iterator[slice]:
    """Slices of rows that bound the memory used at once, as padding can multiply the size of short documents."""
    step = max(1, _CELLS_AT_ONCE // length)
    return (slice(start, start + step) for start in range(0, rows, step))


def fixed_column(cells: NDArray[Any], length: int) -> pa.ListArray:
    """Cells that lie end to end, as rows of one length."""
    return list_array(cells, np.arange(0, len(cells) + 1, length))
