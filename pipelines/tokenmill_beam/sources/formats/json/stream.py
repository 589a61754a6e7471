"""Going through a JSON text of any size, in bounded memory."""

import codecs
import io
import json
import re
from collections import deque
from collections.abc import Iterator
from typing import IO

from tokenmill.kernels.spans import with_slack
from tokenmill_beam.sources.formats import MAX_RECORD, BrokenFile
from tokenmill_beam.sources.formats.json.elements import Lines, take_objects
from tokenmill_beam.sources.formats.streams import TOO_LARGE

_BLANK = re.compile(r"[ \t\r\n]*")
_LIST_OF_OBJECTS = re.compile(r"\[[ \t\r\n]*\{")
_LEAST_READ = 1 << 21
_LOOK_AHEAD = 1 << 10
_LONGEST_TOKEN = 16
"""The characters before the end within which an error may only mean that a word or an escape is not read in full."""


class JsonStream:
    """A reader of JSON text. Each call takes what comes next, and gives values as they are written.

    UTF-8 is held as Latin-1, so that a place in the text is the same to Python and to a kernel.
    """

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = io.TextIOWrapper(stream, "latin-1")
        self._may_scan = False
        self._text = ""  # The part of the stream that is held.
        self._line = 1  # The line on which that part begins.
        self._at = 0  # How much of it has been taken.
        # Only the end of each value matters, so numbers are not converted.
        self._decoder = json.JSONDecoder(parse_int=str, parse_float=str)

    def elements(self) -> Iterator[Lines]:
        """Yield the elements of the next array. A kernel takes all that it can, and Python the one that it stops at."""
        self._expect("[", "a list")
        while True:
            # A try costs as much as all that is held, so there is one for each read.
            if self.next_char() == "{" and self._may_scan:
                yield from self._take_objects()
            if self._take("]"):
                return
            yield Lines.of(self.value())
            if not self._take(",") and self.next_char() != "]":
                raise self.broken("a comma or a closing bracket should come")

    def object_keys(self) -> Iterator[str]:
        """Yield the keys of the next object. The caller takes each one's value before it asks for the next."""
        self._expect("{", "an object")
        while not self._take("}"):
            if self.next_char() != '"':
                raise self.broken("a key should come")
            key = json.loads(self.value().decode())
            self._expect(":", "a colon")
            yield key
            if not self._take(",") and self.next_char() != "}":
                raise self.broken("a comma or a closing brace should come")

    def is_at_list_of_objects(self) -> bool:
        self._skip_blanks()
        if len(self._text) - self._at < _LOOK_AHEAD:
            self._read_more()
        return _LIST_OF_OBJECTS.match(self._text, self._at) is not None

    def skip(self) -> None:
        """Pass over a value, which may be a list that is larger than a record."""
        if self.next_char() == "[":
            deque(self.elements(), maxlen=0)
        else:
            self.value()

    def _take_objects(self) -> Iterator[Lines]:
        data = with_slack(self._text.encode("latin-1"))
        self._may_scan = False
        while True:
            lines, self._at = take_objects(data, self._at)
            if not len(lines.ends):
                return
            yield lines

    def _expect(self, char: str, what: str) -> None:
        if not self._take(char):
            raise self.broken(f"{what} should come")

    def value(self) -> bytes:
        self._skip_blanks()
        end = self._value_end()
        value = self._text[self._at : end]
        self._at = end
        return value.encode("latin-1")

    def _value_end(self) -> int:
        """Read on until the whole of the next value is held."""
        while True:
            try:
                _, end = self._decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                is_cut_short = error.msg.startswith("Unterminated") or error.pos > len(self._text) - _LONGEST_TOKEN
                if is_cut_short and self._read_more():
                    continue
                raise self.broken(error.msg.removesuffix(" at"), error.pos, is_cut_short) from None
            except RecursionError:
                raise self.broken("it nests too deeply") from None
            # A number near the end of the held text may go on, even after a point or an exponent's sign.
            if end < len(self._text) - _LONGEST_TOKEN or not self._read_more():
                return end

    def _skip_blanks(self) -> None:
        while True:
            if blanks := _BLANK.match(self._text, self._at):
                self._at = blanks.end()
            if self._at < len(self._text) or not self._read_more():
                return

    def next_char(self) -> str:
        """The next character that is not blank, without taking it. It is empty at the end of the stream."""
        self._skip_blanks()
        return self._text[self._at : self._at + 1]

    def _take(self, char: str) -> bool:
        if self.next_char() != char:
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
        self._may_scan = True
        return True

    def broken(self, reason: str, at: int | None = None, is_at_end: bool = False) -> BrokenFile:
        """The error for a fault at a place in the held text, by default the current one."""
        at = self._at if at is None else at
        # The fault may be that of another encoding, which this reports.
        codecs.getincrementaldecoder("utf-8")().decode(self._text[self._at :].encode("latin-1"))
        line = self._line + self._text.count("\n", 0, at)
        message = f"it is not valid JSON on line {line} ({reason})"
        if is_at_end or at >= len(self._text):
            message += ", and seems to be truncated"
        return BrokenFile(message)
