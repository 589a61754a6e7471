"""The local shuffle's way through the disk. Beam's local runner would hold all shuffled data in memory."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from tokenmill import storage
from tokenmill_beam.sources.batch import Batch, Tally
from tokenmill_beam.steps.shuffle import Shuffle
from tokenmill_beam.store.manifest import StoredFile
from tokenmill_beam.store.output import Output
from tokenmill_beam.store.receipts import Receipt


class PartSpooler:
    """Writes a part's records to one file, in the order of their keys."""

    def __init__(self, shuffle: Shuffle, spool: Output) -> None:
        self._shuffle, self._spool, self._tally = shuffle, spool, Tally()
        self._tables: list[pa.Table] = []

    def add(self, batch: Batch) -> list[Receipt]:
        self._tables.append(batch.table)
        self._tally.counts.update(bytes=batch.tally.counts["bytes"])
        if not batch.is_last:
            return []
        ordered, name = self._shuffle.sort_part(batch.part, self._tables), f"{batch.part.name}.arrow"
        draft = storage.Draft(f"{self._spool.url}/{name}", self._spool.drafts)
        with pa.OSFile(draft.path, "wb") as file, pa.ipc.new_stream(file, ordered.schema) as writer:
            writer.write_table(ordered)
        receipt = Receipt(batch.part, self._tally, temporary=StoredFile.publish(draft, name))
        return [self._spool.ledger("spooled").write(receipt)]


def read_bucket(bucket: int, shuffle: Shuffle, paths: Sequence[str]) -> Iterator[Batch]:
    return shuffle.batches(bucket, (_read_slice(bucket, shuffle, path) for path in paths))


def _read_slice(bucket: int, shuffle: Shuffle, path: str) -> pa.Table:
    """The file is mapped, so only the keys and the slice are read. The copy lets the mapping go."""
    with pa.memory_map(path) as file:
        rows = shuffle.slice_of(pa.ipc.open_stream(file).read_all(), bucket)
        return pa.ipc.open_stream(_serialized(rows)).read_all()


def _serialized(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()
