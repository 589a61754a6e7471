"""Arrow tables as the bytes of a job's temporary files."""

from collections.abc import Sequence

import pyarrow as pa

from tokenmill.kernels.arrays import one_array


def table_bytes(table: pa.Table, compression: str | None = None) -> memoryview:
    sink = pa.BufferOutputStream()
    write_table(table, sink, compression)
    return memoryview(sink.getvalue())


def write_table(table: pa.Table, sink: pa.NativeFile, compression: str | None = None) -> None:
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)


def table_from(content: bytes) -> pa.Table:
    return pa.ipc.open_stream(content).read_all()


def batches_bytes(tables: Sequence[pa.Table]) -> memoryview:
    """Some tables of one schema, as a compressed stream that keeps them apart, empty ones too."""
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_stream(sink, tables[0].schema, options=options) as writer:
        for table in tables:
            writer.write_batch(pa.RecordBatch.from_arrays(list(map(one_array, table.columns)), schema=table.schema))
    return memoryview(sink.getvalue())


def batches_from(content: bytes) -> list[pa.Table]:
    return [pa.Table.from_batches([batch]) for batch in pa.ipc.open_stream(content)]
