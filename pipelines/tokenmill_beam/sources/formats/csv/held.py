"""The stretch of a CSV file that is in memory, from which either a kernel or Python takes the next rows."""

import re
from collections.abc import Iterator

import numpy as np

from tokenmill.kernels.arrays import allocate
from tokenmill.kernels.jit import Bytes
from tokenmill.kernels.spans import SLACK
from tokenmill_beam.sources.formats import BLOCK_BYTES, BrokenFile
from tokenmill_beam.sources.formats.streams import MAX_LINE, TOO_LARGE, Stream

_FIRST_READ = 1 << 16
_LINE = re.compile(rb"[^\r\n]*+(?:\r\n|\n|\r(?!\Z))")
"""A whole line. A carriage return at the end of what is held may be half of a line break."""


class HeldText:
    """The text that is in memory. Iterating takes whole lines.

    Attributes:
        data: What has been read and not taken, and then slack of zeros.
        lines_taken: Counted from the start of the file.
    """

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._next_read = _FIRST_READ
        self.data: Bytes = np.zeros(SLACK, np.uint8)
        self.lines_taken = 0

    @property
    def size(self) -> int:
        return len(self.data) - SLACK

    def __iter__(self) -> Iterator[str]:
        while end := self._line_end(0):
            line = str(self.data[:end].data, "utf-8")
            self.take(end, lines=1)
            yield line

    def lines_ahead(self) -> Iterator[str]:
        """Yield the next lines without taking them."""
        start = 0
        while (end := self._line_end(start)) > start:
            yield str(self.data[start:end].data, "utf-8")
            start = end

    def take(self, size: int, lines: int) -> None:
        self.data = self.data[size:]
        self.lines_taken += lines

    def read_more(self) -> bool:
        """Hold more, unless the file has ended. Doubling what is held keeps the work linear in a huge record."""
        if not self._stream.peek():
            return False
        held = self.size
        data = allocate(held + max(held, self._next_read) + SLACK, np.uint8)
        data[:held] = self.data[:held]
        end = held + self._stream.readinto(data[held:-SLACK].data)
        data[end : end + SLACK] = 0
        self.data = data[: end + SLACK]
        self._next_read = min(4 * self._next_read, BLOCK_BYTES)
        return True

    def _line_end(self, start: int) -> int:
        while True:
            line = _LINE.match(self.data.data, start, self.size)
            end = line.end() if line else self.size
            if end - start > MAX_LINE:
                raise BrokenFile(TOO_LARGE)
            if line or not self.read_more():
                return end
