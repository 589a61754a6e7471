"""Arrow tables as the bytes of a job's temporary files."""

import pyarrow as pa

from tokenmill.kernels.arrays import one_array


def tables_bytes(*tables: pa.Table, compression: str | None = None) -> pa.Buffer:
    """Some tables of one schema, as a stream that keeps them apart, empty ones too."""
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with pa.ipc.new_stream(sink, tables[0].schema, options=options) as writer:
        for table in tables:
            writer.write_batch(pa.RecordBatch.from_arrays(list(map(one_array, table.columns)), schema=table.schema))
    return sink.getvalue()


def table_from(content: bytes) -> pa.Table:
    """All the tables in a stream, as one."""
    return pa.ipc.open_stream(content).read_all()


def tables_from(content: bytes) -> list[pa.Table]:
    return [pa.Table.from_batches([batch]) for batch in pa.ipc.open_stream(content)]
