"""From the files of a task to blocks."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple, cast

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill.remote.files import expect
from tokenmill_beam.sources.containers.contents import Contents, naming
from tokenmill_beam.sources.digests import HashingFile, RangeRead
from tokenmill_beam.sources.formats import Block, BrokenFile, FileRange, ReadSpec, format_named


class FileBlock(NamedTuple):
    range: FileRange
    """The range of the file, or of the archive's member."""
    block: Block
    progress: int
    """Stored bytes that it accounts for."""
    most: int | None = None
    """How many of its records are within `input.limit`, if not all."""

    @property
    def size(self) -> int:
        return self.block.size


class BlockReader:
    """A reader of the blocks in some ranges, up to `limit` records. At any time it can say what it has read."""

    def __init__(self, ranges: Iterable[FileRange], spec: ReadSpec, limit: int | None = None) -> None:
        self._ranges = ranges
        self._spec = spec.as_stored
        self._limit = limit
        self._finished: list[RangeRead] = []
        self._current: _RangeReader | None = None

    def __iter__(self) -> Iterator[FileBlock]:
        return self._blocks() if self._limit is None else self._first_blocks(self._limit)

    def reads(self) -> list[RangeRead]:
        return [*self._finished, self._current.so_far()] if self._current else list(self._finished)

    def _blocks(self) -> Iterator[FileBlock]:
        for file_range in self._ranges:
            self._current = _RangeReader(file_range, self._spec)
            yield from self._current
            self._finished.append(self._current.so_far())
            self._current = None

    def _first_blocks(self, wanted: int) -> Iterator[FileBlock]:
        """Yield the blocks of the first records. Only parsing counts a block's records, so each is parsed twice."""
        for read in self._blocks():
            with naming(read.range.file.url):
                count = len(format_named(read.range.file.format).parse(read.block, self._spec).numbers)
            if count >= wanted:
                yield read._replace(most=wanted)
                return
            wanted -= count
            yield read


def streamed(ranges: Iterable[FileRange], spec: ReadSpec, reads: list[RangeRead]) -> Iterator[FileBlock]:
    """Yield the blocks of some ranges, and then add what was read for them to `reads`."""
    reader = BlockReader(ranges, spec)
    yield from reader
    reads += reader.reads()


class _RangeReader:
    def __init__(self, file_range: FileRange, spec: ReadSpec) -> None:
        self._range = file_range
        self._spec = spec
        self._lines = 0
        self._position = file_range.start

    def __iter__(self) -> Iterator[FileBlock]:
        try:
            with opened(self._range) as file:
                self._file = HashingFile(file)
                self._contents = Contents(cast(IO[bytes], self._file), self._range, self._spec.settings)
                for stream, file_range in self._contents:
                    with naming(file_range.file.url):
                        yield from self._blocks(stream, file_range)
        except DataError:
            self._check_unchanged()
            raise
        self._check_unchanged()

    def so_far(self) -> RangeRead:
        file, start, end = self._range
        spans = tuple(self._file.spans)
        return RangeRead(file.name, start, end, self._lines, spans, self._file.digest, self._contents.passed_over)

    def _blocks(self, stream: IO[bytes], file_range: FileRange) -> Iterator[FileBlock]:
        for block in format_named(file_range.file.format).read(stream, file_range, self._spec):
            self._lines += block.lines
            reached = min(max(self._position, self._file.tell()), self._range.end)
            progress = reached - self._position
            if block.stored is not None and not self._range.file.is_compressed:
                progress = block.stored
            self._position = reached
            yield FileBlock(file_range, block, progress)

    def _check_unchanged(self) -> None:
        if self._range.file.has_changed():
            raise DataError(f"{self._range.file.url} changed during the run. When it is final, run again.")


@contextlib.contextmanager
def opened(file_range: FileRange) -> Iterator[IO[bytes]]:
    stored, start, end = file_range
    with naming(stored.url), storage.open_file(stored.url, stored.stamp) as file:
        if storage.scheme(stored.url) == "gs":
            _refuse_transcoding(stored.url)
        # A reader of lines begins with the byte before its range. That of Parquet says for itself what it needs.
        expect(file, [] if stored.format == "parquet" and not stored.is_compressed else [(start - 1, end)])
        yield file


def _refuse_transcoding(url: str) -> None:
    system, path = storage.locate(url)
    if system.info(path).get("contentEncoding") == "gzip":
        raise BrokenFile(
            "it has Content-Encoding: gzip, so Cloud Storage decompresses it on the way and it can't be read in "
            "ranges. Clear that with `gcloud storage objects update --clear-content-encoding`, and name it .gz"
        )
