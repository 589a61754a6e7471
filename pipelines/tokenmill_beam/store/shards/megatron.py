"""Megatron's indexed datasets: a .bin of ids end to end, and an .idx that says where each document lies."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokenmill.kernels.arrays import Ragged, offsets_of
from tokenmill_beam.store.manifest import Shard
from tokenmill_beam.store.shards import ShardOptions

_MAGIC = b"MMIDIDX\0\0"
_VERSION = 1

# Megatron's codes for the type of the ids.
_UINT16 = 8
_INT32 = 4
_TYPES: dict[int, np.dtype[Any]] = {_UINT16: np.dtype("<u2"), _INT32: np.dtype("<i4")}


class _Header(NamedTuple):
    """The start of an index. Three arrays follow: sequences' lengths, their byte offsets, and documents' bounds."""

    magic: bytes
    version: int
    type_code: int
    sequences: int
    document_bounds: int


_HEADER_LAYOUT = struct.Struct("<9sQBQQ")


class _MegatronWriter:
    def __init__(self, paths: Sequence[str], type_code: int) -> None:
        data_path, index_path = paths
        self._data = pa.OSFile(data_path, "wb")
        self._index_path = index_path
        self._type_code = type_code
        self._dtype = _TYPES[type_code]
        self._lengths: list[np.typing.NDArray[np.int64]] = []

    def write(self, rows: pa.Table) -> None:
        ids = Ragged.from_arrow(rows["input_ids"])
        end_to_end = ids.values[ids.offsets[0] : ids.offsets[-1]]
        self._data.write(end_to_end.astype(self._dtype, copy=False))
        self._lengths.append(ids.lengths)

    def close(self) -> None:
        self._data.close()
        lengths = np.concatenate(self._lengths)
        byte_offsets = offsets_of(lengths)[:-1] * self._dtype.itemsize
        document_bounds = np.arange(len(lengths) + 1)  # Each document is one sequence.
        header = _Header(_MAGIC, _VERSION, self._type_code, len(lengths), len(document_bounds))
        with open(self._index_path, "wb") as index:
            index.write(_HEADER_LAYOUT.pack(*header))
            index.write(lengths.astype("<i4").tobytes())
            index.write(byte_offsets.astype("<i8").tobytes())
            index.write(document_bounds.astype("<i8").tobytes())


def create(paths: Sequence[str], schema: pa.Schema, options: ShardOptions) -> _MegatronWriter:
    return _MegatronWriter(paths, _UINT16 if options.vocabulary_size <= 1 << 16 else _INT32)


def read(files: Sequence[IO[bytes]], first_row: int) -> Iterator[pa.RecordBatch]:
    data, index = files
    header = _Header(*_HEADER_LAYOUT.unpack(index.read(_HEADER_LAYOUT.size)))
    lengths = np.frombuffer(index.read(), "<i4", header.sequences)
    dtype = _TYPES[header.type_code]
    data.seek(int(lengths[:first_row].sum()) * dtype.itemsize)
    for length in lengths[first_row:]:
        ids = np.frombuffer(data.read(int(length) * dtype.itemsize), dtype).astype(np.int32)
        row = Ragged(ids, offsets_of([len(ids)]))
        yield pa.RecordBatch.from_arrays([row.to_arrow()], ["input_ids"])


def companions(splits: Mapping[str, Sequence[Shard]]) -> dict[str, bytes]:
    return {}
