"""A stored file as a stream of UTF-8 text."""

import codecs
import io
from collections.abc import Iterator
from typing import IO, Any, TypeAlias, cast

import numpy as np
import pyarrow as pa

from tokenmill.kernels.jit import Bytes, kernel
from tokenmill.kernels.machine import WINDOW, before_end, count_bits, equal_to
from tokenmill.kernels.spans import string_array, with_slack
from tokenmill_beam.sources.formats import MAX_RECORD, BrokenFile

TOO_LARGE = f"a record is larger than the limit of {MAX_RECORD >> 20} MiB"
NOT_UTF8 = "it is not valid UTF-8. If the file has another encoding, set input.encoding"
MAX_LINE = MAX_RECORD + len(b"\r\n")

Stream: TypeAlias = "io.BufferedReader[Any]"

_BUFFER_BYTES = 1 << 16
_COUNTED_AT_ONCE = 1 << 24
_NEWLINE = ord("\n")


def buffered(file: IO[bytes], size: int = _BUFFER_BYTES) -> Stream:
    return io.BufferedReader(cast(Any, file), size)


def as_file(pieces: Iterator[bytes]) -> IO[bytes]:
    return cast(IO[bytes], _Joined(pieces))


class _Joined(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self._held = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """Fill the buffer unless the stream ends, as the formats rely on."""
        target = memoryview(buffer).cast("B")
        filled = 0
        while filled < len(target):
            if not self._held:
                piece = next(self._pieces, None)
                if piece is None:
                    break
                self._held = memoryview(piece)
            size = min(len(self._held), len(target) - filled)
            target[filled : filled + size] = self._held[:size]
            self._held = self._held[size:]
            filled += size
        return filled


def utf8_stream(text: IO[bytes], encoding: str, buffer_size: int = _BUFFER_BYTES) -> Stream:
    """The file's text from its start, as UTF-8 without a byte-order mark."""
    if encoding != "utf-8":
        text = pa.transcoding_input_stream(pa.input_stream(text, compression=None), encoding, "utf-8")
    stream = buffered(text, buffer_size)
    opening = stream.peek(len(codecs.BOM_UTF8))
    if opening.startswith(codecs.BOM_UTF8):
        stream.read(len(codecs.BOM_UTF8))
    elif _looks_like_utf16(opening):
        # Half of its lines would be valid UTF-8, so skipping bad records would let garbage through.
        raise BrokenFile("it is not UTF-8 text. If it is UTF-16, set input.encoding: utf-16")
    return stream


def _looks_like_utf16(opening: bytes) -> bool:
    first_unit = opening[:2]
    return first_unit in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) or b"\0" in first_unit


def check_utf8(content: Bytes) -> None:
    """Raise if the bytes are not UTF-8. Arrow checks faster than Python, whose error says what is wrong."""
    try:
        string_array(content, np.array([0, len(content)])).validate(full=True)
    except pa.ArrowInvalid:
        str(content.data, "utf-8")


def count_lines(file: IO[bytes], end: int) -> int:
    """The line breaks in the first `end` bytes."""
    count = 0
    for start in range(0, end, _COUNTED_AT_ONCE):
        text = file.read(min(_COUNTED_AT_ONCE, end - start))
        count += count_line_breaks(with_slack(text), len(text))
    return count


@kernel
def count_line_breaks(data: Bytes, size: int) -> int:
    """Count the line feeds in the first `size` bytes, after which `data` has slack."""
    count = 0
    for at in range(0, size, WINDOW):
        breaks = equal_to(data, at, _NEWLINE) & before_end(at, size)
        count += count_bits(breaks)
    return count
