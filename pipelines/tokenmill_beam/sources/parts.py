"""From a split to batches of documents."""

import contextlib
import lzma
import pickle
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill.kernels.arrays import arrow
from tokenmill.kernels.spans import strings
from tokenmill_beam.beam.crew import offloaded
from tokenmill_beam.sources.batch import NUMBER, ORIGIN, QUERY, TEXT, Batch, Origin, PartId, Tally
from tokenmill_beam.sources.formats import (
    BLOCK_BYTES,
    Block,
    BrokenFile,
    FileRange,
    ReadSpec,
    Records,
    format_named,
    values,
)
from tokenmill_beam.sources.formats.streams import decompressed
from tokenmill_beam.sources.held_out import with_splits
from tokenmill_beam.sources.pairs import find_misaligned
from tokenmill_beam.sources.places import place
from tokenmill_beam.sources.tasks import Split

_ORIGINS = pa.dictionary(pa.int32(), pa.large_string())


class Loaded(NamedTuple):
    stretch: FileRange
    chunk: Block
    progress: int
    """Stored bytes that it accounts for."""


class Part(NamedTuple):
    id: PartId
    chunks: Iterable[Loaded]


def cut_parts(split: Split, reading: ReadSpec) -> Iterator[Part]:
    """The parts of a split that are still to do. Only this has to run in order: parts can be read on any core."""
    if split.stored:
        part, url = split.stored
        with storage.open_file(url) as file:
            chunks = _draining(pickle.loads(decompressed(file, "zstd").read()))
        yield Part(part, chunks)
        return
    chunks = (loaded for stretch in split.stretches for loaded in load_chunks(stretch, reading))
    if all(_is_lines(stretch, reading) for stretch in split.stretches):
        yield Part(PartId(split.number), chunks)
        return
    held: list[Loaded] = []
    number = size = 0
    for loaded in chunks:
        if size >= reading.shard_size:
            if number not in split.done:
                yield Part(PartId(split.number, number, is_final=False), _draining(held))
            held, number, size = [], number + 1, 0
        held.append(loaded)
        size += loaded.chunk.size
    if number not in split.done:
        yield Part(PartId(split.number, number), _draining(held))


def read_part(part: Part, reading: ReadSpec) -> Iterator[Batch]:
    """Parse a part into batches of a few megabytes. The chunks of small files are joined."""
    tables: list[pa.Table] = []
    tally, index, size = Tally(), 0, 0
    for loaded in part.chunks:
        tables.append(parse_chunk(loaded, reading, tally))
        size += loaded.chunk.size
        if size >= BLOCK_BYTES // 2:
            yield Batch(part.id, index, False, joined(tables, reading), tally)
            tables, tally, index, size = [], Tally(), index + 1, 0
    yield Batch(part.id, index, True, joined(tables, reading), tally)


@contextlib.contextmanager
def opened(stretch: FileRange) -> Iterator[IO[bytes]]:
    with _naming(stretch.file.url), storage.open_file(stretch.file.url) as file:
        yield file


def load_chunks(stretch: FileRange, reading: ReadSpec) -> Iterator[Loaded]:
    position = stretch.start
    try:
        with opened(stretch) as file:
            for chunk in format_named(stretch.file.format).read(file, stretch, reading):
                reached = stretch.end if file.closed else min(max(position, file.tell()), stretch.end)
                yield Loaded(stretch, chunk, reached - position if chunk.stored is None else chunk.stored)
                position = reached
    except DataError:
        _check_unchanged(stretch)
        raise
    _check_unchanged(stretch)


def parse_chunk(loaded: Loaded, reading: ReadSpec, tally: Tally) -> pa.Table:
    """The good records of a chunk. The bad ones stop the job, or go into the tally."""
    (file, start, end), format_ = loaded.stretch, format_named(loaded.stretch.file.format)
    with _naming(file.url):
        _, numbers, bad = records = offloaded(
            loaded.chunk.size * format_.HOLDS_GIL, format_.parse, loaded.chunk, reading
        )
    find_bad(records, reading)
    origin = Origin(loaded.chunk.unit or format_.UNIT, start if format_.UNIT == "line" else 0, file.url)
    tally.counts.update(documents=len(numbers), rejected=len(bad), bytes=loaded.progress)
    if end < file.size:
        tally.lines[str(origin)] += loaded.chunk.lines
    if bad and not reading.may_reject:
        where = place(origin, int(numbers[min(bad)]))
        raise DataError(f"{where}: {bad[min(bad)]}.\nTo leave out such records, set input.on_bad_record: skip.")
    tally.rejected += [(str(origin), int(numbers[index]), bad[index]) for index in sorted(bad)]
    return document_table(records, origin, reading)


def document_table(records: Records, origin: Origin, reading: ReadSpec) -> pa.Table:
    columns, numbers, bad = records
    origins = pa.DictionaryArray.from_arrays(arrow(np.zeros(len(numbers), np.int32)), strings([str(origin)]))
    texts = [columns[name] for name in reading.texts]
    kept = [columns[name].cast(type_) for name, type_ in reading.keep.items()]
    table = pa.Table.from_arrays([*texts, origins, arrow(numbers), *kept], schema=document_schema(reading))
    return table.take(arrow(np.delete(np.arange(len(table)), list(bad)))) if bad else table


def document_schema(reading: ReadSpec) -> pa.Schema:
    texts = zip((QUERY, TEXT)[-len(reading.texts) :], reading.texts.values(), strict=True)
    return pa.schema([*texts, (ORIGIN, _ORIGINS), (NUMBER, pa.int64()), *reading.keep.items()])


@contextlib.contextmanager
def _naming(url: str) -> Iterator[None]:
    try:
        yield
    except BrokenFile as error:
        raise DataError(f"{url}: {error}") from None
    except UnicodeError as error:
        raise DataError(f"{url}: it is not in the encoding that input.encoding names ({error})") from None
    except MemoryError:
        raise
    except (OSError, EOFError, lzma.LZMAError, pa.ArrowException) as error:
        guess = "" if getattr(error, "errno", None) else ", and may be truncated or corrupt"
        raise DataError(f"{url}: it can't be read{guess}: {error}") from error


def _check_unchanged(stretch: FileRange) -> None:
    if stretch.file.has_changed():
        raise DataError(f"{stretch.file.url} changed during the run. When it is final, run again with --overwrite.")


def _is_lines(stretch: FileRange, reading: ReadSpec) -> bool:
    """Plain lines hold as much as their stretch is long, so they make one part and need not be held in memory."""
    format_ = format_named(stretch.file.format)
    return format_.UNIT == "line" and format_.can_cut(reading.settings) and not stretch.file.compression


def _draining(chunks: list[Loaded]) -> Iterator[Loaded]:
    chunks.reverse()
    while chunks:
        yield chunks.pop()


def find_bad(records: Records, reading: ReadSpec) -> None:
    """Mark the records that are bad in any format."""
    columns, _, bad = records
    for name in reading.texts:
        column = columns[name]
        if column.null_count or (values.is_list(column.type) and column.values.null_count):
            for index, value in enumerate(column.to_pylist()):
                if value is None or (isinstance(value, list) and None in value):
                    bad.setdefault(index, f"{name!r} is null" if value is None else f"{name!r} holds a null")
    find_misaligned(columns, reading, bad)


def joined(tables: list[pa.Table], reading: ReadSpec) -> pa.Table:
    if not tables:
        schema = document_schema(reading)
        tables = [pa.Table.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)]
    return with_splits(pa.concat_tables(tables).combine_chunks(), reading.shares)
