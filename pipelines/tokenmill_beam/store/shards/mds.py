"""MosaicML Streaming's shards, with the ids in a column `tokens`, and an index.json for each split."""

import json
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa

from tokenmill.kernels.arrays import Ragged, allocate, copy_ranges, offsets_of
from tokenmill_beam.store.files import Shard
from tokenmill_beam.store.manifest import Manifest
from tokenmill_beam.store.shards import ShardOptions
from tokenmill_beam.store.shards.bare_ids import as_batch, read_rows
from tokenmill_beam.store.shards.offsets_first import OffsetsFirstWriter, index_files, read_offsets

_HEAD = np.dtype([("size", "<u4"), ("shape_code", "u1"), ("length", "<u4")])
"""What comes before a sample's ids. The size is that of all that follows it."""
_ONE_AXIS_IN_32_BITS = 1 << 2 | 2


class _MdsWriter(OffsetsFirstWriter):
    def items_of(self, id_bytes: Ragged) -> Ragged:
        sizes = _HEAD.itemsize + id_bytes.lengths
        heads = np.empty(len(sizes), _HEAD)
        heads["size"] = sizes - _HEAD["size"].itemsize
        heads["shape_code"] = _ONE_AXIS_IN_32_BITS
        heads["length"] = id_bytes.lengths // self._dtype.itemsize
        offsets = offsets_of(sizes)
        samples = allocate(offsets[-1], np.uint8)
        starts = offsets[:-1]
        copy_ranges(samples, starts, heads.view(np.uint8), np.arange(len(heads)) * _HEAD.itemsize, _HEAD.itemsize)
        copy_ranges(samples, starts + _HEAD.itemsize, id_bytes.values, id_bytes.starts, id_bytes.lengths)
        return Ragged(samples, offsets)


def create(paths: Sequence[str], schema: pa.Schema, options: ShardOptions) -> _MdsWriter:
    preamble = json.dumps(_settings(options.dtype), sort_keys=True).encode()
    return _MdsWriter(paths[0], options.dtype, preamble)


def read(files: Sequence[IO[bytes]], first_row: int, options: ShardOptions) -> Iterator[pa.RecordBatch]:
    for samples in read_rows(files[0], read_offsets(files[0])[first_row:], np.dtype(np.uint8)):
        sizes = samples.lengths - _HEAD.itemsize
        if (sizes < 0).any() or (sizes % options.dtype.itemsize).any():
            raise ValueError("a sample is no array of ids")
        offsets = offsets_of(sizes)
        ids = allocate(offsets[-1], np.uint8)
        copy_ranges(ids, offsets[:-1], samples.values, samples.starts + _HEAD.itemsize, sizes)
        yield as_batch(Ragged(ids.view(options.dtype), offsets // options.dtype.itemsize))


def companions(manifest: Manifest) -> dict[str, bytes]:
    settings = _settings(ShardOptions.in_output(manifest).dtype)
    indices = {
        split: {"version": 2, "shards": [settings | _entry(shard) for shard in shards]}
        for split, shards in manifest.by_split().items()
    }
    return index_files(indices)


def _settings(dtype: np.dtype[Any]) -> dict[str, object]:
    return {
        "version": 2,
        "format": "mds",
        "compression": None,
        "hashes": [],
        "size_limit": None,
        "column_names": ["tokens"],
        "column_encodings": [f"ndarray:{dtype.name}"],
        "column_sizes": [None],
    }


def _entry(shard: Shard) -> dict[str, object]:
    raw_data = {"basename": shard.name, "bytes": shard.bytes, "hashes": {"sha256": shard.sha256}}
    return {"hashes": ["sha256"], "samples": shard.rows, "raw_data": raw_data, "zip_data": None}
