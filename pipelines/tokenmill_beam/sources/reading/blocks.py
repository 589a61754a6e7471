"""From the files of a task to blocks."""

import contextlib
from collections.abc import Iterator
from typing import IO, NamedTuple, cast

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill_beam.sources.containers.contents import Content, Contents, naming
from tokenmill_beam.sources.digests import HashingFile, RangeRead
from tokenmill_beam.sources.formats import Block, BrokenFile, FileRange, ReadSpec, format_named
from tokenmill_beam.sources.tasks import InputTask


class FileBlock(NamedTuple):
    range: FileRange
    """Of the file, or of the archive's member."""
    block: Block
    progress: int
    """Stored bytes that it accounts for."""
    most: int | None = None
    """How many of its records are within `input.limit`, if not all."""

    @property
    def size(self) -> int:
        return self.block.size


class TaskReader:
    """Gives the blocks of a task, and at any time what it has read for them."""

    def __init__(self, task: InputTask, spec: ReadSpec) -> None:
        self._task = task
        self._spec = spec
        self._finished: list[RangeRead] = []
        self._current: _RangeReader | None = None

    def __iter__(self) -> Iterator[FileBlock]:
        return self._blocks() if self._task.limit is None else self._first_blocks(self._task.limit)

    def reads(self) -> list[RangeRead]:
        return [*self._finished, self._current.so_far()] if self._current else list(self._finished)

    def _blocks(self) -> Iterator[FileBlock]:
        for file_range in self._task.ranges:
            self._current = _RangeReader(file_range, self._spec)
            yield from self._current
            self._finished.append(self._current.so_far())
            self._current = None

    def _first_blocks(self, wanted: int) -> Iterator[FileBlock]:
        """Only parsing tells how many records a block holds, so for a trial each is parsed twice."""
        for read in self._blocks():
            with naming(read.range.file.url):
                count = len(format_named(read.range.file.format).parse(read.block, self._spec).numbers)
            if count >= wanted:
                yield read._replace(most=wanted)
                return
            wanted -= count
            yield read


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
                for content in self._contents:
                    with naming(content.range.file.url):
                        yield from self._blocks(content)
        except DataError:
            self._check_unchanged()
            raise
        self._check_unchanged()

    def so_far(self) -> RangeRead:
        file, start, end = self._range
        spans = tuple(self._file.spans)
        return RangeRead(file.name, start, end, self._lines, spans, self._file.digest, self._contents.passed_over)

    def _blocks(self, content: Content) -> Iterator[FileBlock]:
        for block in format_named(content.range.file.format).read(content.stream, content.range, self._spec):
            self._lines += block.lines
            reached = min(max(self._position, self._file.tell()), self._range.end)
            progress = reached - self._position
            if block.stored is not None and not self._range.file.is_compressed:
                progress = block.stored
            self._position = reached
            yield FileBlock(content.range, block, progress)

    def _check_unchanged(self) -> None:
        if self._range.file.has_changed():
            raise DataError(f"{self._range.file.url} changed during the run. When it is final, run again.")


@contextlib.contextmanager
def opened(file_range: FileRange) -> Iterator[IO[bytes]]:
    url = file_range.file.url
    with naming(url), storage.open_file(url) as file:
        if storage.scheme(url) == "gs" and getattr(file, "details", {}).get("contentEncoding") == "gzip":
            raise BrokenFile(
                "it has Content-Encoding: gzip, so Cloud Storage decompresses it on the way and it can't be read in "
                "ranges. Clear that with `gcloud storage objects update --clear-content-encoding`, and name it .gz"
            )
        yield file
