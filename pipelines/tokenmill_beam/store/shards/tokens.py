"""Bare ids, end to end, with an index of the documents' ends beside them, and on request a header or a loss mask."""

import gzip
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa

from tokenmill.errors import DataError
from tokenmill.kernels.arrays import Ragged, arrow, list_array, table_of
from tokenmill.kernels.jit import Int64s
from tokenmill.layouts.labels import IGNORED
from tokenmill_beam.settings.formats import MASK
from tokenmill_beam.store.manifest import Manifest
from tokenmill_beam.store.shards import ShardOptions
from tokenmill_beam.store.shards.bare_ids import IdWriter, as_batch, end_to_end, read_rows

_HEADER_BYTES = 1024
_MAGIC_AND_VERSION = {"uint16": (20240520, 1), "uint32": (20240801, 7)}
"""How llm.c's header begins. The count of the ids follows, and zeros."""
_SPANS = "csv.gz"
_METADATA = "ds.metadata"


class _TokensWriter:
    def __init__(self, paths: Sequence[str], options: ShardOptions) -> None:
        self._data_path, self._index_path, *_ = paths
        self._paths = dict(zip(options.kind.extensions, paths, strict=True))
        self._options = options
        self._ids = IdWriter(self._data_path, options.dtype, bytes(_header_size(options)))
        self._mask = pa.OSFile(self._paths[MASK], "wb") if MASK in self._paths else None

    def write(self, rows: pa.Table) -> None:
        self._ids.write(rows)
        if self._mask:
            labels = end_to_end(Ragged.from_arrow(rows["labels"]), np.dtype(np.int32))
            self._mask.write((labels != IGNORED).view(np.uint8))

    def close(self) -> None:
        offsets = self._ids.close()
        options = self._options
        index = _as_spans(offsets) if _SPANS in self._paths else offsets[1:].astype("<u8").tobytes()
        Path(self._index_path).write_bytes(index)
        if self._mask:
            self._mask.close()
        if _METADATA in self._paths:
            first_line = f"{tokenizer_name(options)}|{options.dtype.itemsize}"
            Path(self._paths[_METADATA]).write_text(f"{first_line}\n{offsets[-1]}\n")
        if options.kind.has_header:
            self._fill_header(int(offsets[-1]))

    def _fill_header(self, count: int) -> None:
        if count >> 31:
            raise DataError("llm.c's header counts up to 2**31 ids in a shard. Lower output.shard_size.")
        with open(self._data_path, "r+b") as file:
            file.write(np.array([*_MAGIC_AND_VERSION[self._options.dtype.name], count], "<i4").tobytes())


def create(paths: Sequence[str], schema: pa.Schema, options: ShardOptions) -> _TokensWriter:
    return _TokensWriter(paths, options)


def read(files: Sequence[IO[bytes]], first_row: int, options: ShardOptions) -> Iterator[pa.RecordBatch]:
    data, index, *_ = files
    content = index.read()
    ends = _ends_of_spans(content) if _SPANS in options.kind.extensions else np.frombuffer(content, "<i8")
    offsets = np.concatenate(([0], ends))[first_row:]
    masks = read_rows(files[-1], offsets, np.dtype(np.uint8))
    for ids in read_rows(data, offsets, options.dtype, _header_size(options)):
        batch = as_batch(ids)
        if options.kind.has_mask:
            labels = np.where(next(masks).values, ids.values.astype(np.int32), np.int32(IGNORED))
            batch = batch.append_column("labels", list_array(labels, ids.offsets))
        yield batch


def companions(manifest: Manifest) -> dict[str, bytes]:
    return {}


def tokenizer_name(options: ShardOptions) -> str:
    """The name by which nanotron checks that all its folders have one tokenizer."""
    return f"tokenmill-{options.tokenizer_sha256[:16]}"


def _header_size(options: ShardOptions) -> int:
    return _HEADER_BYTES if options.kind.has_header else 0


def _as_spans(offsets: Int64s) -> bytes:
    """OLMo-core's index: a line for each document, with its start and its end."""
    from pyarrow import csv

    text = io.BytesIO()
    spans = table_of({"start": arrow(offsets[:-1]), "end": arrow(offsets[1:])})
    csv.write_csv(spans, text, csv.WriteOptions(include_header=False))
    return gzip.compress(text.getvalue(), 1, mtime=0)


def _ends_of_spans(content: bytes) -> Int64s:
    return np.loadtxt(io.BytesIO(gzip.decompress(content)), np.int64, delimiter=",", usecols=1, ndmin=1)
