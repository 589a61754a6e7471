"""The file and the line of every record so far, for the removals that name an earlier one."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tokenmill import storage
from tokenmill.kernels.arrays import arrow, one_array, table_of, view
from tokenmill.kernels.jit import Int64s
from tokenmill.kernels.spans import strings
from tokenmill_beam.cleaning.disk_arrays import on_disk
from tokenmill_beam.store.removals import ShownRecord
from tokenmill_beam.store.tables import write_tables

_STORED_AT_ONCE = 1 << 20


class Places:
    """The places of some records, by their numbers. Only the files' names are in memory."""

    def __init__(self, count: int) -> None:
        self._names: list[str] = []
        self._files = on_disk(count, np.int32)
        self.lines: Int64s = on_disk(count, np.int64)
        self._count = 0

    def add(self, files: pa.DictionaryArray, lines: Int64s, prefix: str = "") -> None:
        """Take in the next records."""
        records = slice(self._count, self._count + len(lines))
        self._files[records] = view(files.indices, np.int32) + len(self._names)
        self._names += (prefix + name for name in files.dictionary.to_pylist())
        self.lines[records] = lines
        self._count = records.stop

    def files_of(self, records: Int64s) -> pa.DictionaryArray:
        files, indices = np.unique(self._files[records], return_inverse=True)
        return pa.DictionaryArray.from_arrays(arrow(indices.astype(np.int32)), strings(self._names[at] for at in files))

    def shown(self, record: int) -> ShownRecord:
        return ShownRecord(number=record, file=self._names[self._files[record]], line=int(self.lines[record]))

    def save(self, path: str) -> None:
        with pa.OSFile(path, "wb") as sink:
            write_tables(sink, self._tables(), compression="zstd")

    def load(self, url: str, prefix: str) -> None:
        """Take in saved records, whose files' names now begin with a prefix."""
        with storage.open_file(url) as file:
            for batch in pa.ipc.open_stream(file):
                self.add(one_array(batch["file"]), np.cumsum(view(batch["step"], np.int64)), prefix)

    def _tables(self) -> Iterator[pa.Table]:
        """The places, with the step from each line to the next, which takes next to no room."""
        for start in range(0, max(1, self._count), _STORED_AT_ONCE):
            records = np.arange(start, min(start + _STORED_AT_ONCE, self._count))
            yield table_of({"file": self.files_of(records), "step": arrow(np.diff(self.lines[records], prepend=0))})
