"""Writing and reading ids that lie end to end, as they do in the formats without columns."""

import os
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.kernels.arrays import Ragged, allocate, offsets_of
from tokenmill.kernels.jit import Int64s

_VALUES_READ = 1 << 20


class IdWriter:
    def __init__(self, path: str, dtype: np.dtype[Any], header: bytes = b"") -> None:
        self._file = pa.OSFile(path, "wb")
        self._file.write(header)
        self._dtype = dtype
        self._lengths: list[Int64s] = []

    def write(self, rows: pa.Table) -> None:
        ids = Ragged.from_arrow(rows["input_ids"])
        self._file.write(end_to_end(ids, self._dtype))
        self._lengths.append(ids.lengths)

    def close(self) -> Int64s:
        """Close the file. Returns the place among the ids at which each row begins, and the last one ends."""
        self._file.close()
        return offsets_of(np.concatenate(self._lengths))


def end_to_end(rows: Ragged, dtype: np.dtype[Any]) -> NDArray[Any]:
    values = rows.values[rows.offsets[0] : rows.offsets[-1]]
    if dtype.itemsize == values.itemsize:
        return values.view(dtype)
    narrow = allocate(len(values), dtype)
    np.copyto(narrow, values, casting="unsafe")
    return narrow


def read_rows(file: IO[bytes], offsets: Int64s, dtype: np.dtype[Any], start: int = 0) -> Iterator[Ragged]:
    """The rows between some offsets, many at a time. Those count values, from the byte `start` on."""
    file.seek(0, os.SEEK_END)
    held = (file.tell() - start) // dtype.itemsize
    if ((offsets < 0) | (offsets > held)).any() or (np.diff(offsets) < 0).any():
        raise ValueError("its index does not fit its data")
    while len(offsets) > 1:
        count = max(1, int(np.searchsorted(offsets, offsets[0] + _VALUES_READ, side="right")) - 1)
        size = int(offsets[count] - offsets[0])
        file.seek(start + int(offsets[0]) * dtype.itemsize)
        values = np.frombuffer(file.read(size * dtype.itemsize), dtype, size)
        yield Ragged(values, offsets[: count + 1] - offsets[0])
        offsets = offsets[count:]


def as_batch(ids: Ragged) -> pa.RecordBatch:
    wide = Ragged(ids.values.astype(np.int32, copy=False), ids.offsets)
    return pa.RecordBatch.from_arrays([wide.to_arrow()], ["input_ids"])
