"""JSON: an array of objects. A .json file that holds JSON Lines, as many do, is read as that."""

import io
import json
import re
from collections.abc import Iterator
from typing import IO, Any

from tokenmill.kernels.spans import with_slack
from tokenmill_beam.job.schema import InputSettings
from tokenmill_beam.sources.formats import MAX_RECORD, Block, BrokenFile, FileRange, ReadSpec, json_lines
from tokenmill_beam.sources.formats.streams import TOO_LARGE, stream_blocks, utf8_stream

UNIT = "line"
HOLDS_GIL = False

_BLANK = re.compile(r"[ \t\r\n]*")
_OBJECT_ON_ONE_LINE = re.compile(rb"\s*\{[ \t]*[^\s]")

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
    first, size = 1, 0
    for record in _Records(io.TextIOWrapper(stream, "utf-8")):
        lines.append(record.replace("\n", " ").encode() + b"\n")
        size += len(lines[-1])
        if size >= spec.block_size:
            yield Block(with_slack(b"".join(lines)), size, first, len(lines), unit="record")
            lines, first, size = [], first + len(lines), 0
    if lines:
        yield Block(with_slack(b"".join(lines)), size, first, len(lines), unit="record")


def peek(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> dict[str, Any]:
    return json_lines.fields_of_blocks(read(file, file_range, spec))


class _Records:
    """The text of each element of an array, or of each value of a sequence, in bounded memory."""

    def __init__(self, source: io.TextIOWrapper) -> None:
        self._source, self._text, self._at, self._line = source, "", 0, 1
        self._decoder = json.JSONDecoder(parse_int=str, parse_float=str)

    def __iter__(self) -> Iterator[str]:
        if not self._take("["):
            while self._next_char():
                yield self._value()
            return
        is_open = not self._take("]")
        while is_open:
            yield self._value()
            if not self._take(",") and self._next_char() != "]":
                raise self._broken("a comma or a closing bracket should come", self._at)
            is_open = not self._take("]")
        if self._next_char():
            raise self._broken("more follows the array", self._at)

    def _value(self) -> str:
        self._next_char()
        while True:
            try:
                end = self._decoder.raw_decode(self._text, self._at)[1]
                if end < len(self._text) or not self._read_more():
                    start, self._at = self._at, end
                    return self._text[start:end]
            except json.JSONDecodeError as error:
                is_cut_short = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 16
                if not (is_cut_short and self._read_more()):
                    raise self._broken(error.msg.removesuffix(" at"), error.pos, is_cut_short) from None
            except RecursionError:
                raise self._broken("it nests too deeply", self._at) from None

    def _next_char(self) -> str:
        while True:
            blank = _BLANK.match(self._text, self._at)
            self._at = blank.end() if blank else self._at
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _take(self, char: str) -> bool:
        is_there = self._next_char() == char
        self._at += is_there
        return is_there

    def _read_more(self) -> bool:
        held = len(self._text) - self._at
        if held > MAX_RECORD:
            raise BrokenFile(TOO_LARGE)
        more = self._source.read(min(max(1 << 20, held), MAX_RECORD + 1 - held))
        if more:
            self._line += self._text.count("\n", 0, self._at)
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _broken(self, reason: str, at: int, is_at_end: bool = False) -> BrokenFile:
        line = self._line + self._text.count("\n", 0, at)
        guess = ", and seems to be truncated" if is_at_end or at >= len(self._text) else ""
        return BrokenFile(f"it is not valid JSON on line {line} ({reason}){guess}")
