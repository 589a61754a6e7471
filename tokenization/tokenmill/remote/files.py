"""A remote file, read in ranges so that no byte is fetched twice and few are fetched in vain.

It reads ahead only within the spans that its reader expects to need, and by no more than it has been asked for so far.
What was fetched last stays in one cache for the process, so tasks share a Parquet footer and a look ahead is free.
"""

import bisect
import errno
import io
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

Span = tuple[int, int]
"""The first byte of a stretch, and the byte after its last."""
_LEAST_AHEAD = 1 << 16
_MOST_AHEAD = 8 << 20
_KEPT_FOR_A_STREAM = 2 * _MOST_AHEAD
_REQUESTS_AT_ONCE = 16
_WASTED_SHARE = 0.05
"""Of the wanted bytes: so much may be fetched from between spans, to save requests."""


class _Cache:
    """The pieces of files that were used last. It has room for each stream that is being read."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # The collector may close a file while it is held.
        self.streams = 0
        self._pieces: OrderedDict[tuple[Hashable, int], bytes] = OrderedDict()
        self._starts: dict[Hashable, list[int]] = {}
        self._size = 0

    def find(self, file: Hashable, at: int) -> tuple[memoryview | None, int | None]:
        """The bytes of a piece from a place on, if one holds it, and where the next piece begins, if any does."""
        with self.lock:
            starts = self._starts.get(file, [])
            place = bisect.bisect_right(starts, at)
            following = starts[place] if place < len(starts) else None
            if place and at < starts[place - 1] + len(piece := self._pieces[file, starts[place - 1]]):
                self._pieces.move_to_end((file, starts[place - 1]))
                return memoryview(piece)[at - starts[place - 1] :], following
            return None, following

    def add(self, file: Hashable, start: int, piece: bytes) -> None:
        with self.lock:
            if (file, start) not in self._pieces:
                self._pieces[file, start] = piece
                bisect.insort(self._starts.setdefault(file, []), start)
                self._size += len(piece)
            while self._size > (self.streams + 1) * _KEPT_FOR_A_STREAM + len(piece):
                (oldest, start), dropped = self._pieces.popitem(last=False)
                self._size -= len(dropped)
                self._starts[oldest].remove(start)
                if not self._starts[oldest]:
                    del self._starts[oldest]


_cache = _Cache()


class RemoteFile(io.RawIOBase):
    def __init__(self, fetch: Callable[[int, int], bytes], size: int, identity: Hashable) -> None:
        """Files with one `identity` have the same content."""
        self._fetch = fetch
        self._size = size
        self._identity = identity
        self._position = 0
        self._asked = 0
        self._streams = 0
        self.expect([(0, size)])

    def expect(self, spans: Sequence[Span], streams: int = 1) -> None:
        """Say which bytes are going to be read, and in how many places by turns."""
        self._spans = _merged([(start, min(end, self._size)) for start, end in spans if start < self._size])
        self._set_streams(streams)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        if position < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        if len(self._spans) == 1 and abs(position - self._position) > _MOST_AHEAD:
            self._asked = 0  # A reader that jumps about, as in a zip archive, gains nothing from a long look ahead.
        self._position = position
        return position

    def readall(self) -> bytes:
        return self.read(max(0, self._size - self._position)) or b""

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")[: max(0, self._size - self._position)]
        filled = 0
        while filled < len(target):
            piece = self._piece_at(self._position + filled, len(target) - filled)[: len(target) - filled]
            target[filled : filled + len(piece)] = piece
            filled += len(piece)
        self._position += filled
        self._asked += filled
        return filled

    def close(self) -> None:
        self._set_streams(0)
        super().close()

    def _set_streams(self, streams: int) -> None:
        with _cache.lock:
            _cache.streams += streams - self._streams
        self._streams = streams

    def _piece_at(self, start: int, wanted: int) -> memoryview:
        piece, following = _cache.find(self._identity, start)
        if piece is not None:
            return piece
        (_, end_ahead), *later = self._look_ahead(start)
        end = min(max(start + wanted, end_ahead), following or self._size, self._size)
        missing = [span for span in later if span[0] >= end and _cache.find(self._identity, span[0])[0] is None]
        if not missing:
            return memoryview(self._fetched((start, end)))
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            first, *_ = pool.map(self._fetched, [(start, end), *missing])
        return memoryview(first)

    def _fetched(self, span: Span) -> bytes:
        start, end = span
        content = self._fetch(start, end)
        if len(content) != end - start:
            raise OSError(errno.EIO, f"the server gave {len(content):,} bytes in place of {end - start:,}")
        _cache.add(self._identity, start, content)
        return content

    def _look_ahead(self, start: int) -> list[Span]:
        """What is worth fetching with a byte: some of the rest of its span, and then any small spans that follow."""
        place = bisect.bisect_right(self._spans, start, key=lambda span: span[0])
        if not place or start >= self._spans[place - 1][1]:
            return [(start, start)]
        ahead = min(max(self._asked, _LEAST_AHEAD), _MOST_AHEAD)
        spans = [(start, min(start + ahead, self._spans[place - 1][1]))]
        for span in self._spans[place : place + 4 * _REQUESTS_AT_ONCE]:
            if sum(end - begin for begin, end in (*spans, span)) > ahead:
                break
            spans.append(span)
        return spans


def expect(file: object, spans: Sequence[Span], streams: int = 1) -> None:
    """Tell a file what `RemoteFile.expect` says, if it has a use for that."""
    if tell := getattr(file, "expect", None):
        tell(spans, streams)


def _merged(spans: Sequence[Span]) -> list[Span]:
    merged: list[Span] = []
    may_waste = 0.0
    for start, end in sorted(spans):
        may_waste += (end - start) * _WASTED_SHARE
        if merged and (gap := max(0, start - merged[-1][1])) <= may_waste:
            may_waste -= gap
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged
