"""From the strings or dicts of a user's own pipeline to batches of documents."""

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from tokenmill.errors import DataError
from tokenmill_beam.sources.batch import Batch, Origin, PartId, Tally
from tokenmill_beam.sources.formats import BLOCK_BYTES, ReadSpec, Records, values
from tokenmill_beam.sources.parts import document_table, find_bad, joined


def keyed(record: Any, reading: ReadSpec, shards: int) -> tuple[int, list[Any]]:
    """A record's shard and its fields. The shard follows from the text, so a retry puts it in the same one."""
    fields = {reading.settings.text: record} if isinstance(record, str) else record
    if not isinstance(fields, Mapping):
        raise DataError(f"a record must be a string or a dict, not {type(record).__name__}")
    texts = [fields.get(name) for name in reading.texts]
    return zlib.crc32(ascii(texts).encode()) % shards, [fields.get(name) for name in reading.fields]


def batches_of(shard: int, records: Iterable[list[Any]], reading: ReadSpec) -> Iterator[Batch]:
    """A PCollection has no order, so the records are given one."""
    held: list[list[Any]] = []
    index = size = 0
    for spelled, record in sorted(((ascii(record), record) for record in records if record), key=lambda pair: pair[0]):
        held.append(record)
        size += len(spelled)
        if size >= BLOCK_BYTES:
            yield _batch(PartId(shard), index, False, held, reading)
            held, index, size = [], index + 1, 0
    yield _batch(PartId(shard), index, True, held, reading)


def _batch(part: PartId, index: int, is_last: bool, records: list[list[Any]], reading: ReadSpec) -> Batch:
    bad: dict[int, str] = {}
    columns = {
        name: values.from_python(name, [record[place] for record in records], type_, bad)
        for place, (name, type_) in enumerate(reading.fields.items())
    }
    parsed = Records(columns, np.arange(1, len(records) + 1), bad)
    find_bad(parsed, reading)
    if bad:
        raise DataError(f"the record {ascii(records[min(bad)])[:80]} is bad: {bad[min(bad)]}")
    table = document_table(parsed, Origin("record", 0, f"batch {index} of shard {part.split}"), reading)
    return Batch(part, index, is_last, joined([table], reading), Tally(Counter(documents=len(records))))
