"""Writing and reading ids that lie end to end, as they do in the formats without columns."""

import os
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.errors import DataError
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


class OffsetsFirstWriter:
    """Writes the count of some items, their offsets, a preamble and then the items, which it has to hold until then."""

    def __init__(self, path: str, preamble: bytes = b"") -> None:
        self._path = path
        self._preamble = preamble
        self._contents: list[NDArray[Any]] = []
        self._sizes: list[Int64s] = []

    def add(self, content: NDArray[Any], sizes: Int64s) -> None:
        """Take some items that lie end to end, with the bytes of each."""
        self._contents.append(content)
        self._sizes.append(sizes)

    def close(self) -> None:
        sizes = np.concatenate(self._sizes)
        offsets = offsets_of(sizes) + 4 * (len(sizes) + 2) + len(self._preamble)
        if offsets[-1] >> 32:
            raise DataError("this format holds up to 4 GiB in a shard. Lower output.shard_size.")
        with pa.OSFile(self._path, "wb") as file:
            file.write(np.concatenate(([len(sizes)], offsets)).astype("<u4"))
            file.write(self._preamble)
            for content in self._contents:
                file.write(content)


def read_offsets(file: IO[bytes]) -> Int64s:
    """The offsets that an `OffsetsFirstWriter` wrote, in bytes from the file's start."""
    count = int.from_bytes(file.read(4), "little")
    [offsets] = read_rows(file, np.array([1, count + 2]), np.dtype("<u4"))
    return offsets.values.astype(np.int64)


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
