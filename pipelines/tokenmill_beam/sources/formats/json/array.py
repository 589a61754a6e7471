"""JSON: an array of objects. A .json file that holds JSON Lines, as many do, is read as that."""

import io
import json
import re
from collections.abc import Iterator
from typing import IO, Any

from tokenmill.kernels.spans import with_slack
from tokenmill_beam.job.schema import InputSettings
from tokenmill_beam.sources.formats import MAX_RECORD, Block, BrokenFile, FileRange, ReadSpec
from tokenmill_beam.sources.formats.json import lines as json_lines
from tokenmill_beam.sources.formats.streams import TOO_LARGE, utf8_stream
from tokenmill_beam.sources.formats.text_blocks import stream_blocks

UNIT = "line"
HOLDS_GIL = False

_BLANK = re.compile(r"[ \t\r\n]*")
_OBJECT_ON_ONE_LINE = re.compile(rb"\s*\{[ \t]*[^\s]")
_LEAST_READ = 1 << 20
_LONGEST_TOKEN = 16
"""An error within so many characters of the end may only mean that a word or an escape has not been read in full."""

parse = json_lines.parse


def can_cut(settings: InputSettings) -> bool:
    return False


def read(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> Iterator[Block]:
    stream = utf8_stream(file, file_range, spec.settings.encoding)
    if _OBJECT_ON_ONE_LINE.match(stream.peek()):
        yield from stream_blocks(stream, spec.block_size)
        return
    # Each record becomes a line, so that its fields are read exactly as those of JSON Lines.
    lines: list[bytes] = []
    first = 1
    size = 0
    for record in _Records(io.TextIOWrapper(stream, "utf-8")):
        line = record.replace("\n", " ").encode() + b"\n"
        lines.append(line)
        size += len(line)
        if size >= spec.block_size:
            yield _block(lines, size, first)
            first += len(lines)
            lines = []
            size = 0
    if lines:
        yield _block(lines, size, first)


def peek(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> dict[str, Any]:
    return json_lines.fields_of_blocks(read(file, file_range, spec))


def _block(lines: list[bytes], size: int, first: int) -> Block:
    return Block(with_slack(b"".join(lines)), size, first, len(lines), unit="record")


class _Records:
    """The text of each element of an array, or of each value of a sequence, in bounded memory."""

    def __init__(self, stream: io.TextIOWrapper) -> None:
        self._stream = stream
        self._text = ""  # The part of the stream that is held.
        self._line = 1  # The line on which that part begins.
        self._at = 0  # How much of it has been taken.
        # Only the end of each value matters, so numbers are not converted.
        self._decoder = json.JSONDecoder(parse_int=str, parse_float=str)

    def __iter__(self) -> Iterator[str]:
        return self._elements() if self._take("[") else self._sequence()

    def _elements(self) -> Iterator[str]:
        while not self._take("]"):
            yield self._value()
            if not self._take(",") and self._next_char() != "]":
                raise self._broken("a comma or a closing bracket should come", self._at)
        if self._next_char():
            raise self._broken("more follows the array", self._at)

    def _sequence(self) -> Iterator[str]:
        while self._next_char():
            yield self._value()

    def _value(self) -> str:
        self._skip_blanks()
        end = self._value_end()
        value = self._text[self._at : end]
        self._at = end
        return value

    def _value_end(self) -> int:
        """Read on until the whole of the next value is held."""
        while True:
            try:
                _, end = self._decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                is_cut_short = error.msg.startswith("Unterminated") or error.pos > len(self._text) - _LONGEST_TOKEN
                if is_cut_short and self._read_more():
                    continue
                raise self._broken(error.msg.removesuffix(" at"), error.pos, is_cut_short) from None
            except RecursionError:
                raise self._broken("it nests too deeply", self._at) from None
            # A number that ends with the held text may have more digits.
            if end < len(self._text) or not self._read_more():
                return end

    def _skip_blanks(self) -> None:
        while True:
            if blanks := _BLANK.match(self._text, self._at):
                self._at = blanks.end()
            if self._at < len(self._text) or not self._read_more():
                return

    def _next_char(self) -> str:
        """The next character that is not blank, without taking it. It is empty at the end of the stream."""
        self._skip_blanks()
        return self._text[self._at : self._at + 1]

    def _take(self, char: str) -> bool:
        if self._next_char() != char:
            return False
        self._at += 1
        return True

    def _read_more(self) -> bool:
        """Drop what has been taken and hold more, unless the stream is at its end."""
        held = len(self._text) - self._at
        if held > MAX_RECORD:
            raise BrokenFile(TOO_LARGE)
        # Reading as much again as is held keeps the decoding linear in a huge record.
        wanted = max(_LEAST_READ, held)
        more = self._stream.read(min(wanted, MAX_RECORD + 1 - held))
        if not more:
            return False
        self._line += self._text.count("\n", 0, self._at)
        self._text = self._text[self._at :] + more
        self._at = 0
        return True

    def _broken(self, reason: str, at: int, is_at_end: bool = False) -> BrokenFile:
        line = self._line + self._text.count("\n", 0, at)
        message = f"it is not valid JSON on line {line} ({reason})"
        if is_at_end or at >= len(self._text):
            message += ", and seems to be truncated"
        return BrokenFile(message)
