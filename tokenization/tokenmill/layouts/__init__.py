"""Layouts arrange the ids of documents into the rows that a trainer reads."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.kernels.arrays import list_array, view
from tokenmill.kernels.jit import Int32s, Int64s

IGNORED = -100
"""The label that a trainer leaves out of the loss."""

_CELLS = 1 << 21


class Rows(NamedTuple):
    columns: dict[str, pa.Array]
    documents: Int64s | None
    """The document of each row, unless rows mix documents."""
    tokens: int
    """Ids that are not padding."""


class Padded(NamedTuple):
    """Rows of one length. The mask is 1 for tokens and 0 for padding."""

    input_ids: Int32s
    attention_mask: NDArray[np.int8]

    @classmethod
    def of(cls, rows: Rows, length: int) -> Self:
        ids, mask = rows.columns["input_ids"].values, rows.columns["attention_mask"].values
        return cls(view(ids, np.int32).reshape(-1, length), view(mask, np.int8).reshape(-1, length))


def in_steps(rows: int, length: int) -> Iterator[slice]:
    """Slices of rows that bound the memory used at once, as padding can multiply the size of short documents."""
    step = max(1, _CELLS // length)
    return (slice(start, start + step) for start in range(0, rows, step))


def matrix_column(matrix: NDArray[Any]) -> pa.ListArray:
    return list_array(matrix.reshape(-1), np.arange(len(matrix) + 1) * matrix.shape[1])
