"""Arrow tables as the bytes of a job's temporary files."""

from collections.abc import Iterable
from itertools import chain

import pyarrow as pa

from tokenmill.kernels.arrays import one_array


def tables_bytes(*tables: pa.Table, compression: str | None = None) -> pa.Buffer:
    if compression:
        sink = pa.BufferOutputStream()
        write_tables(sink, tables, compression)
        return sink.getvalue()
    # A buffer that grows would be copied several times, and measuring takes no copy.
    ruler = pa.MockOutputStream()
    write_tables(ruler, tables)
    content = pa.allocate_buffer(ruler.size())
    write_tables(pa.FixedSizeBufferWriter(content), tables)
    return content


def write_tables(sink: pa.NativeFile, tables: Iterable[pa.Table], compression: str | None = None) -> None:
    """Write some tables of one schema, as a stream that keeps them apart, empty ones too."""
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    others = iter(tables)
    first = next(others)
    with pa.ipc.new_stream(sink, first.schema, options=options) as writer:
        for table in chain([first], others):
            writer.write_batch(pa.RecordBatch.from_arrays(list(map(one_array, table.columns)), schema=table.schema))


def table_from(content: bytes) -> pa.Table:
    """All the tables in a stream, as one."""
    return pa.ipc.open_stream(content).read_all()


def tables_from(content: bytes) -> list[pa.Table]:
    return [pa.Table.from_batches([batch]) for batch in pa.ipc.open_stream(content)]
