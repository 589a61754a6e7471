"""Megatron's indexed datasets: a .bin of ids end to end, and an .idx that says where each document lies."""

import json
import struct
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokenmill.kernels.arrays import offsets_of
from tokenmill_beam.store.manifest import Manifest
from tokenmill_beam.store.shards import ShardOptions
from tokenmill_beam.store.shards.bare_ids import IdWriter, as_batch, read_rows
from tokenmill_beam.store.split_roles import roles_of

Blend = list[tuple[int, str]]

_MAGIC = b"MMIDIDX\0\0"
_VERSION = 1
_TYPE_CODES = {"uint16": 8, "int32": 4}


class _Header(NamedTuple):
    """The start of an index. Three arrays follow: sequences' lengths, their byte offsets, and documents' bounds."""

    magic: bytes
    version: int
    type_code: int
    sequences: int
    document_bounds: int


_HEADER_LAYOUT = struct.Struct("<9sQBQQ")


class _MegatronWriter:
    def __init__(self, paths: Sequence[str], dtype: np.dtype[Any]) -> None:
        data_path, self._index_path = paths
        self._ids = IdWriter(data_path, dtype)
        self._dtype = dtype

    def write(self, rows: pa.Table) -> None:
        self._ids.write(rows)

    def close(self) -> None:
        offsets = self._ids.close()
        count = len(offsets) - 1
        document_bounds = np.arange(count + 1)  # Each document is one sequence.
        header = _Header(_MAGIC, _VERSION, _TYPE_CODES[self._dtype.name], count, len(document_bounds))
        with open(self._index_path, "wb") as index:
            index.write(_HEADER_LAYOUT.pack(*header))
            index.write(np.diff(offsets).astype("<i4").tobytes())
            index.write((offsets[:-1] * self._dtype.itemsize).astype("<i8").tobytes())
            index.write(document_bounds.astype("<i8").tobytes())


def create(paths: Sequence[str], schema: pa.Schema, options: ShardOptions) -> _MegatronWriter:
    return _MegatronWriter(paths, options.dtype)


def read(files: Sequence[IO[bytes]], first_row: int, options: ShardOptions) -> Iterator[pa.RecordBatch]:
    data, index = files
    header = _Header(*_HEADER_LAYOUT.unpack(index.read(_HEADER_LAYOUT.size)))
    lengths = np.frombuffer(index.read(), "<i4", header.sequences)
    return map(as_batch, read_rows(data, offsets_of(lengths)[first_row:], options.dtype))


def companions(manifest: Manifest) -> dict[str, bytes]:
    """The files for `--data-args-path` and `--per-split-data-args-path`, with paths from the output's folder."""
    blends = blends_in(manifest)
    roles = dict(zip(("train", "valid", "test"), roles_of(blends), strict=True))
    lines = {role: [f"{weight} {prefix}" for weight, prefix in blends[split]] for role, split in roles.items() if split}
    words = {role: " ".join(lines[role]).split() if role in lines else None for role in roles}
    text = "".join(f"{line}\n" for line in lines.get("train", ()))
    return {"data-args.txt": text.encode(), "data-args.json": json.dumps(words, indent=1).encode()}


def blends_in(manifest: Manifest) -> dict[str, Blend]:
    """For each split: each shard's weight, which is its tokens, and its prefix.

    Without weights, Megatron stops after one epoch, and fails on a shard that is shorter than a sequence.
    """
    return {
        split: [(shard.tokens, shard.path.removesuffix(".bin")) for shard in shards]
        for split, shards in manifest.by_split().items()
    }
