"""Megatron's indexed datasets: a .bin of ids end to end, and an .idx that says where each document lies."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa

from tokenmill.kernels.arrays import Ragged, offsets_of
from tokenmill_beam.store.manifest import Shard

EXTENSIONS = (".bin", ".idx")

_HEADER = struct.Struct("<9sQBQQ")
_MAGIC, _VERSION = b"MMIDIDX\0\0", 1
_UINT16, _INT32 = 8, 4
_TYPES: dict[int, np.dtype[Any]] = {_UINT16: np.dtype("<u2"), _INT32: np.dtype("<i4")}


class _Writer:
    def __init__(self, paths: Sequence[str], type_code: int) -> None:
        self._data, self._index_path, self._type_code = pa.OSFile(paths[0], "wb"), paths[1], type_code
        self._lengths: list[np.typing.NDArray[np.int64]] = []

    def write(self, rows: pa.Table) -> None:
        ids = Ragged.from_arrow(rows["input_ids"])
        self._data.write(ids.values[ids.offsets[0] : ids.offsets[-1]].astype(_TYPES[self._type_code], copy=False))
        self._lengths.append(ids.lengths)

    def close(self) -> None:
        self._data.close()
        lengths = np.concatenate(self._lengths)
        with open(self._index_path, "wb") as index:
            index.write(_HEADER.pack(_MAGIC, _VERSION, self._type_code, len(lengths), len(lengths) + 1))
            index.write(lengths.astype("<i4").tobytes())
            index.write((offsets_of(lengths)[:-1] * _TYPES[self._type_code].itemsize).astype("<i8").tobytes())
            index.write(np.arange(len(lengths) + 1, dtype="<i8").tobytes())


def create(paths: Sequence[str], schema: pa.Schema, vocabulary_size: int) -> _Writer:
    return _Writer(paths, _UINT16 if vocabulary_size <= 1 << 16 else _INT32)


def read(files: Sequence[IO[bytes]], first_row: int) -> Iterator[pa.RecordBatch]:
    data, index = files
    _, _, type_code, count, _ = _HEADER.unpack(index.read(_HEADER.size))
    lengths, dtype = np.frombuffer(index.read(), "<i4", count), _TYPES[type_code]
    data.seek(int(lengths[:first_row].sum()) * dtype.itemsize)
    for length in lengths[first_row:]:
        ids = np.frombuffer(data.read(int(length) * dtype.itemsize), dtype).astype(np.int32)
        yield pa.RecordBatch.from_arrays([Ragged(ids, np.array([0, len(ids)])).to_arrow()], ["input_ids"])


def companions(splits: Mapping[str, Sequence[Shard]]) -> dict[str, bytes]:
    return {}
