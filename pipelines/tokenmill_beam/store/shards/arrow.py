"""Arrow shards: uncompressed IPC streams, with the files that `datasets.load_from_disk` looks for."""

import json
from collections.abc import Iterator, Sequence
from typing import IO, Any

import pyarrow as pa

from tokenmill_beam.store.files import Shard
from tokenmill_beam.store.manifest import Manifest, digest
from tokenmill_beam.store.shards import ShardOptions, skipping


class _ArrowWriter:
    def __init__(self, path: str, schema: pa.Schema) -> None:
        self._file = pa.OSFile(path, "wb")
        self._writer = pa.ipc.new_stream(self._file, schema)

    def write(self, rows: pa.Table) -> None:
        self._writer.write_table(rows)

    def close(self) -> None:
        self._writer.close()
        self._file.close()


def create(paths: Sequence[str], schema: pa.Schema, options: ShardOptions) -> _ArrowWriter:
    return _ArrowWriter(paths[0], schema)


def read(files: Sequence[IO[bytes]], first_row: int, options: ShardOptions) -> Iterator[pa.RecordBatch]:
    return skipping(iter(pa.ipc.open_stream(files[0])), first_row)


def companions(manifest: Manifest) -> dict[str, bytes]:
    splits = manifest.by_split()
    files: dict[str, Any] = {}
    for split, shards in splits.items():
        files[f"{split}/dataset_info.json"] = {}
        files[f"{split}/state.json"] = _state(split, shards)
    files["dataset_dict.json"] = {"splits": list(splits)}
    return {name: json.dumps(content, indent=1).encode() for name, content in files.items()}


def _state(split: str, shards: Sequence[Shard]) -> dict[str, Any]:
    return {
        "_data_files": [{"filename": shard.name} for shard in shards],
        # `datasets` keys its caches on this, so it has to follow the content.
        "_fingerprint": digest(shards),
        "_format_columns": None,
        "_format_kwargs": {},
        "_format_type": None,
        "_output_all_columns": False,
        "_split": split,
    }
