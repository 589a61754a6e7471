"""Arrow tables as the bytes of a job's temporary files."""

import pyarrow as pa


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
