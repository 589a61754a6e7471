"""Arrow IPC, as a file or as a stream, which is what `save_to_disk` writes."""

from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa

from tokenmill_beam.sources.formats import Block, BrokenFile, FileRange, ReadSpec, holds_any
from tokenmill_beam.sources.formats.columns import columnar

_FILE_MAGIC = b"ARROW1"
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"

parse = columnar.parse


def read(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> Iterator[Block]:
    schema, batches = _open(file, file_range)
    if not schema.names:
        return
    columnar.check_fields(schema, spec)
    used = [name for name in schema.names if holds_any(name, spec.fields)]
    first = 1
    for batch in batches:
        batch.validate()
        yield from columnar.slices(batch.select(used), first, _size(batch), spec.block_size)
        first += len(batch)


def _size(batch: pa.RecordBatch) -> int:
    try:
        return int(batch.nbytes)
    except pa.ArrowTypeError:  # pyarrow 18 can't tell the size of views.
        return int(batch.get_total_buffer_size())


def peek(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> dict[str, Any]:
    schema, _ = _open(file, file_range)
    return columnar.peek_at(schema)


def _open(file: IO[bytes], file_range: FileRange) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    options = pa.ipc.IpcReadOptions(use_threads=False)
    if file.read(len(_FILE_MAGIC)) == _FILE_MAGIC:
        # Arrow reads the footer on a thread of its own while this one waits, so the reads still have one order.
        reader = pa.ipc.open_file(file, options=options)
        return reader.schema, map(reader.get_batch, range(reader.num_record_batches))
    # A stream that is cut between two batches would read without an error.
    file.seek(max(0, file_range.file.size - len(_END_OF_STREAM)))
    if file.read() != _END_OF_STREAM:
        raise BrokenFile("it does not end as an Arrow stream does, so it is truncated or not Arrow")
    file.seek(0)
    reader = pa.ipc.open_stream(file, options=options)
    return reader.schema, iter(reader)
