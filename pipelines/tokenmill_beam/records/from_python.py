"""From the strings or dicts of a user's own pipeline to batches of documents."""

import json
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tokenmill.errors import DataError
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.records.documents import DocumentMaker
from tokenmill_beam.sources.formats import BLOCK_BYTES, Kind, ReadSpec, Records, values
from tokenmill_beam.sources.origins import Origin
from tokenmill_beam.sources.reading.records import RecordBlock
from tokenmill_beam.sources.tasks import PartId


def keyed(record: Any, spec: ReadSpec, shards: int) -> tuple[int, list[Any]]:
    """A record's shard and its fields. The shard follows from the text, so a retry puts it in the same one."""
    fields = {spec.body: record} if isinstance(record, str) else record
    if not isinstance(fields, Mapping):
        raise DataError(f"a record must be a string or a dict, not {type(record).__name__}")
    texts = [fields.get(name) for name in spec.required]
    shard = zlib.crc32(ascii(texts).encode()) % shards
    return shard, [fields.get(name) for name in spec.fields]


def batches_of(shard: int, records: Iterable[list[Any] | None], maker: DocumentMaker) -> Iterator[Batch]:
    """A shard's documents. A PCollection has no order, so the records are sorted as Python prints them."""
    printed = [(ascii(record), record) for record in records if record]
    printed.sort(key=lambda pair: pair[0])
    index = 0
    held: list[list[Any]] = []
    size = 0
    for text, record in printed:
        held.append(record)
        size += len(text)
        if size >= BLOCK_BYTES:
            yield _batch(PartId(shard), index, False, held, maker)
            index += 1
            held = []
            size = 0
    yield _batch(PartId(shard), index, True, held, maker)


def _as_read(name: str, value: Any, spec: ReadSpec) -> Any:
    """A value as a JSON file would give it."""
    if spec.kind_of(name) == Kind.LABELS and isinstance(value, list):
        return list(map(str, value))
    if spec.kind_of(name) == Kind.LIST_OR_TEXT and isinstance(value, str):
        return [value]
    is_written_out = name in spec.loose or spec.states_text(name)
    return json.dumps(value) if is_written_out and not isinstance(value, str | None) else value


def _batch(part: PartId, index: int, is_last: bool, records: list[list[Any]], maker: DocumentMaker) -> Batch:
    spec = maker.spec
    bad: dict[int, str] = {}
    columns = {
        name: values.from_python(name, [_as_read(name, record[place], spec) for record in records], type_, bad)
        for place, (name, type_) in enumerate(spec.fields.items())
    }
    name = f"batch {index} of shard {part.task}"
    origin = Origin("record", 0, name, name)
    block = RecordBlock.of(Records(columns, np.arange(1, len(records) + 1), bad), origin, spec)
    batch = replace(maker, skips_all_bad=True).batch(part, index, is_last, [block])
    if bad:
        first = min(bad)
        reason = getattr(bad[first], "in_full", None) or bad[first]
        given = {name: value for name, value in zip(spec.fields, records[first], strict=True) if value is not None}
        raise DataError(f"the record {ascii(given)[:80]} is bad: {reason}")
    return batch
