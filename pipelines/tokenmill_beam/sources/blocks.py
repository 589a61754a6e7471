"""From a range of a file to blocks, and from a block to a table of documents."""

import contextlib
import lzma
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple, Protocol, TypeVar, cast

import numpy as np
import pyarrow as pa

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill.kernels.arrays import arrow
from tokenmill.kernels.spans import strings
from tokenmill_beam.sources.batch import NUMBER, ORIGIN, QUERY, TEXT
from tokenmill_beam.sources.digests import HashingFile, RangeRead
from tokenmill_beam.sources.formats import Block, BrokenFile, FileRange, ReadSpec, Records, format_named, values
from tokenmill_beam.sources.pairs import find_misaligned
from tokenmill_beam.sources.places import Origin
from tokenmill_beam.sources.tally import Rejection, Tally

T = TypeVar("T")
_ORIGINS = pa.dictionary(pa.int32(), pa.large_string())


class Offload(Protocol):
    def __call__(self, size: int, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function that holds the GIL, on `size` bytes of input. It may run in another process."""


def in_place(size: int, function: Callable[..., T], *arguments: Any) -> T:
    return function(*arguments)


class Loaded(NamedTuple):
    range: FileRange
    block: Block
    progress: int
    """Stored bytes that it accounts for."""


class RangeReader:
    """Gives the blocks of a range, and at any time what it has read for them."""

    def __init__(self, file_range: FileRange, spec: ReadSpec) -> None:
        self._range = file_range
        self._spec = spec
        self._lines = 0

    def __iter__(self) -> Iterator[Loaded]:
        try:
            with opened(self._range) as file:
                self._file = HashingFile(file)
                yield from self._blocks()
        except DataError:
            self._check_unchanged()
            raise
        self._check_unchanged()

    def so_far(self) -> RangeRead:
        file, start, end = self._range
        return RangeRead(file.name, start, end, self._lines, tuple(self._file.spans), self._file.digest)

    def _blocks(self) -> Iterator[Loaded]:
        file, position, end = self._range
        for block in format_named(file.format).read(cast(IO[bytes], self._file), self._range, self._spec):
            self._lines += block.lines
            reached = min(max(position, self._file.tell()), end)
            yield Loaded(self._range, block, reached - position if block.stored is None else block.stored)
            position = reached

    def _check_unchanged(self) -> None:
        if self._range.file.has_changed():
            raise DataError(f"{self._range.file.url} changed during the run. When it is final, run again.")


@contextlib.contextmanager
def opened(file_range: FileRange) -> Iterator[IO[bytes]]:
    with _naming(file_range.file.url), storage.open_file(file_range.file.url) as file:
        yield file


def parse_block(loaded: Loaded, spec: ReadSpec, tally: Tally, offload: Offload = in_place) -> pa.Table:
    """The good records of a block. The bad ones stop the job, or go into the tally."""
    file = loaded.range.file
    format_ = format_named(file.format)
    call = offload if format_.HOLDS_GIL else in_place
    with _naming(file.url):
        records = call(loaded.block.size, format_.parse, loaded.block, spec)
    find_bad(records, spec)
    # Rows are numbered from the start of their file, and lines from the start of their range.
    start = loaded.range.start if format_.UNIT == "line" else 0
    origin = Origin(loaded.block.unit or format_.UNIT, start, file.url)
    rejections = [
        Rejection(file.name, origin.unit, int(records.numbers[index]), reason, start)
        for index, reason in sorted(records.bad.items())
    ]
    if rejections and not spec.may_reject:
        first = rejections[0]
        advice = "To leave out such records, set input.on_bad_record: skip."
        raise DataError(f"{origin.place(first.number)}: {first.reason}.\n{advice}")
    tally.progress += loaded.progress
    tally.documents += len(records.numbers)
    tally.rejected += len(rejections)
    tally.rejections += rejections
    return document_table(records, origin, spec)


def find_bad(records: Records, spec: ReadSpec) -> None:
    """Mark the records that are bad in any format."""
    for name in spec.texts:
        column = records.columns[name]
        holds_null = column.null_count or (values.is_list(column.type) and column.values.null_count)
        if not holds_null:
            continue
        for index, value in enumerate(column.to_pylist()):
            if value is None:
                records.bad.setdefault(index, f"{name!r} is null")
            elif isinstance(value, list) and None in value:
                records.bad.setdefault(index, f"{name!r} holds a null")
    find_misaligned(records.columns, spec, records.bad)


def document_table(records: Records, origin: Origin, spec: ReadSpec) -> pa.Table:
    columns, numbers, bad = records
    origins = pa.DictionaryArray.from_arrays(arrow(np.zeros(len(numbers), np.int32)), strings([str(origin)]))
    texts = [columns[name] for name in spec.texts]
    kept = [columns[name].cast(type_) for name, type_ in spec.keep.items()]
    table = pa.Table.from_arrays([*texts, origins, arrow(numbers), *kept], schema=document_schema(spec))
    return table.take(arrow(np.delete(np.arange(len(table)), list(bad)))) if bad else table


def document_schema(spec: ReadSpec) -> pa.Schema:
    names = (QUERY, TEXT) if len(spec.texts) == 2 else (TEXT,)
    texts = zip(names, spec.texts.values(), strict=True)
    return pa.schema([*texts, (ORIGIN, _ORIGINS), (NUMBER, pa.int64()), *spec.keep.items()])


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
