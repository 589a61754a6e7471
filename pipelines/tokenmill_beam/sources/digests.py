"""Knowing input by its content: a task hashes the bytes that it reads, as it reads them.

Those bytes are all that its rows can depend on. They reach past the end of a range to finish a line, and leave out
the Parquet columns that the job doesn't use.
"""

import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any, cast

import xxhash

from tokenmill import storage
from tokenmill.remote.files import Span, expect

_BYTES_AT_ONCE = 4 << 20


@dataclass(frozen=True, slots=True)
class RangeRead:
    """What has been read of a file, for the records that begin in a range of it."""

    file: str
    """The file's name within the corpus."""
    start: int
    end: int
    lines: int
    """The line breaks in those records, for a format that is cut between lines."""
    spans: tuple[Span, ...]
    digest: str
    """XXH3-128 of the spans' bytes, in their order."""
    passed_over: int = 0
    """The number of members that are no data, for an archive."""

    @property
    def size(self) -> int:
        return sum(end - start for start, end in self.spans)


class HashingFile(io.RawIOBase):
    """A file that keeps the spans and the digest of all that was read. Closing it leaves the file open."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._hash = xxhash.xxh3_128()
        self._position = 0
        self.spans: list[Span] = []

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()

    def expect(self, spans: Sequence[Span], streams: int) -> None:
        expect(self._file, spans, streams)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._file.seek(offset, whence)
        self._position = self._file.tell()
        return self._position

    def read(self, size: int = -1) -> bytes:
        content = self._file.read(size)
        self._note(content)
        return content

    def readinto(self, buffer: Any) -> int:
        size: int = cast(Any, self._file).readinto(buffer)
        self._note(memoryview(buffer)[:size])
        return size

    def _note(self, content: bytes | memoryview) -> None:
        if not content:
            return
        self._hash.update(content)
        start = self._position
        self._position += len(content)
        if self.spans and self.spans[-1][1] == start:
            start = self.spans.pop()[0]
        self.spans.append((start, self._position))


def final_reads(reads: Iterable[RangeRead]) -> list[RangeRead]:
    """The longest read of each range, in the order in which the ranges first come."""
    longest: dict[tuple[str, int], RangeRead] = {}
    for read in reads:
        key = (read.file, read.start)
        if key not in longest or read.size >= longest[key].size:
            longest[key] = read
    return list(longest.values())


def digest_of(reads: Iterable[RangeRead]) -> int:
    """A 63-bit digest of some reads."""
    return xxhash.xxh3_64_intdigest("".join(read.digest for read in reads).encode()) >> 1


def still_holds(url: str, reads: Sequence[RangeRead]) -> bool:
    """Whether a file has the content that some reads of one range found.

    Each part of a stream notes how far the stream had been read, so each read goes on from a shorter one.
    """
    with storage.open_file(url) as opened:
        file = HashingFile(opened)
        expect(file, [span for read in reads for span in read.spans])
        done = 0
        for read in sorted(reads, key=lambda read: read.size):
            for start, end in _after(read.spans, done):
                file.seek(start)
                for piece in range(start, end, _BYTES_AT_ONCE):
                    file.read(min(_BYTES_AT_ONCE, end - piece))
            done = read.size
            if file.digest != read.digest:
                return False
    return True


def _after(spans: Iterable[Span], skipped: int) -> Iterator[Span]:
    for start, end in spans:
        if skipped < end - start:
            yield start + skipped, end
        skipped = max(0, skipped - (end - start))
