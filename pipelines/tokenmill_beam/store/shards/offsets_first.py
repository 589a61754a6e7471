"""The container that MDS and LitData share: a count, the items' offsets, and the items."""

import json
from collections.abc import Mapping
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.errors import DataError
from tokenmill.kernels.arrays import Ragged, offsets_of
from tokenmill.kernels.jit import Int64s
from tokenmill_beam.store.shards.bare_ids import end_to_end, read_rows


class OffsetsFirstWriter:
    """Writes the count of some items, their offsets, a preamble and then the items, which it has to hold until then."""

    def __init__(self, path: str, dtype: np.dtype[Any], preamble: bytes = b"") -> None:
        self._path = path
        self._dtype = dtype
        self._preamble = preamble
        self._contents: list[NDArray[Any]] = []
        self._sizes: list[Int64s] = []

    def write(self, rows: pa.Table) -> None:
        ids = Ragged.from_arrow(rows["input_ids"])
        id_bytes: NDArray[Any] = end_to_end(ids, self._dtype).view(np.uint8)
        items = self.items_of(Ragged(id_bytes, offsets_of(ids.lengths * self._dtype.itemsize)))
        self._contents.append(items.values)
        self._sizes.append(items.lengths)

    def items_of(self, id_bytes: Ragged) -> Ragged:
        """The bytes of each row's item, given those of its ids."""
        return id_bytes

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


def index_files(indices: Mapping[str, object]) -> dict[str, bytes]:
    """The file that lists each split's shards."""
    return {f"{split}/index.json": json.dumps(index).encode() for split, index in indices.items()}
