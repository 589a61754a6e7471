"""The container that MDS and LitData share: a count, the items' offsets, and the items."""

from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.errors import DataError
from tokenmill.kernels.arrays import offsets_of
from tokenmill.kernels.jit import Int64s
from tokenmill_beam.store.shards.bare_ids import read_rows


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
