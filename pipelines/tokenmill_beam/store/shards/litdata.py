"""LitData's chunks, as its `TokensLoader` reads them, and an index.json for each split."""

import json
from collections.abc import Iterator, Sequence
from typing import IO

import pyarrow as pa

from tokenmill_beam.store.files import Shard
from tokenmill_beam.store.manifest import Manifest, digest
from tokenmill_beam.store.shards import ShardOptions
from tokenmill_beam.store.shards.bare_ids import as_batch, read_rows
from tokenmill_beam.store.shards.offsets_first import OffsetsFirstWriter, index_files, read_offsets

_TYPE_CODES = {"uint16": 5, "int32": 2}
_ONE_ARRAY = json.dumps([1, {"type": None, "context": None, "children_spec": []}])
"""The structure of an item, as PyTorch writes it."""


def create(paths: Sequence[str], schema: pa.Schema, options: ShardOptions) -> OffsetsFirstWriter:
    return OffsetsFirstWriter(paths[0], options.dtype)


def read(files: Sequence[IO[bytes]], first_row: int, options: ShardOptions) -> Iterator[pa.RecordBatch]:
    offsets = read_offsets(files[0])[first_row:] // options.dtype.itemsize
    return map(as_batch, read_rows(files[0], offsets, options.dtype))


def companions(manifest: Manifest) -> dict[str, bytes]:
    config = {
        "chunk_bytes": max(shard.bytes for shard in manifest.shards),
        "chunk_size": None,
        "compression": None,
        "data_format": [f"no_header_numpy:{_TYPE_CODES[ShardOptions.in_output(manifest).dtype.name]}"],
        "data_spec": _ONE_ARRAY,
        "encryption": None,
        "item_loader": "TokensLoader",
    }
    indices = {
        # LitData keys its cache on `updated_at`, so that follows the content.
        split: {"chunks": list(map(_entry, shards)), "config": config, "updated_at": digest(shards)}
        for split, shards in manifest.by_split().items()
    }
    return index_files(indices)


def _entry(shard: Shard) -> dict[str, object]:
    return {"filename": shard.name, "chunk_bytes": shard.bytes, "chunk_size": shard.rows, "dim": shard.tokens}
