"""The local shuffle's way through the disk. Beam's local runner would hold all shuffled data in memory."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from tokenmill_beam.sources.batch import Batch
from tokenmill_beam.sources.tally import Tally
from tokenmill_beam.sources.tasks import Task
from tokenmill_beam.steps.shuffle import Shuffle
from tokenmill_beam.store.receipts import Receipt, ReceiptBook


class PartSpooler:
    """Writes a part's records to one file, in the order of their keys."""

    def __init__(self, shuffle: Shuffle, receipts: ReceiptBook) -> None:
        self._shuffle = shuffle
        self._receipts = receipts
        self._tally = Tally()
        self._tables: list[pa.Table] = []

    def add(self, batch: Batch) -> list[Receipt]:
        self._tables.append(batch.table)
        self._tally.progress += batch.tally.progress
        if not batch.is_last:
            return []
        ordered = self._shuffle.sort_part(batch, self._tables)
        folder = self._receipts.products
        draft = folder.draft(f"{batch.part.name}.arrow")
        with draft.writing() as path, pa.OSFile(path, "wb") as file:
            _write(ordered, file)
        return [self._receipts.write(Receipt(part=batch.part, tally=self._tally, temporary=folder.publish(draft)))]


def read_bucket(bucket: Task, shuffle: Shuffle, paths: Sequence[str]) -> Iterator[Batch]:
    return shuffle.batches(bucket.number, (_read_slice(bucket.number, shuffle, path) for path in paths))


def _read_slice(bucket: int, shuffle: Shuffle, path: str) -> pa.Table:
    """The file is mapped, so only the keys and the slice are read. The copy lets the mapping go."""
    copy = pa.BufferOutputStream()
    with pa.memory_map(path) as file:
        _write(shuffle.slice_of(pa.ipc.open_stream(file).read_all(), bucket), copy)
    return pa.ipc.open_stream(copy.getvalue()).read_all()


def _write(table: pa.Table, sink: pa.NativeFile) -> None:
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
