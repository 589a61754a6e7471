"""Arrays that lie in the temporary folder, for what is too large for memory."""

import os
import tempfile
import weakref
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_WRITTEN_AT_ONCE = 1 << 20


class DiskArray:
    """Zeros in a temporary file. Only items that are reserved may be written, or a full disk would be a bus error."""

    def __init__(self, count: int, dtype: DTypeLike) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._reserved = 0
        self._file.truncate(max(1, count) * np.dtype(dtype).itemsize)
        self.items: NDArray[Any] = np.asarray(np.memmap(self._file, dtype, "r+", shape=max(1, count)))[:count]

    def reserve(self, count: int) -> None:
        """Take the room for so many of the first items."""
        size = min(count, len(self.items)) * self.items.itemsize
        try:
            while self._reserved < size:
                zeros = bytes(min(_WRITTEN_AT_ONCE, size - self._reserved))
                self._reserved += os.pwrite(self._file.fileno(), zeros, self._reserved)
        except OSError as error:
            raise OSError(error.errno, error.strerror, tempfile.gettempdir()) from error


def on_disk(count: int, dtype: DTypeLike) -> NDArray[Any]:
    """Zeros whose room is taken at once."""
    array = DiskArray(count, dtype)
    array.reserve(count)
    return array.items
