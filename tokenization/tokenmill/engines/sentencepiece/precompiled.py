"""SentencePiece's precompiled normalizer, as the reference applies it.

The map is a double-array trie from bytes to replacements. A grapheme of under six bytes is replaced whole by the
shortest key that it begins with, even if that swallows its marks. Anything else goes character by character.
"""

import base64
import functools
import re
from typing import NamedTuple

import numpy as np

from tokenmill.engines.alignment import Range, Traced
from tokenmill.engines.offsets import chars_of_bytes
from tokenmill.engines.sentencepiece.graphemes import RETURN, grapheme_classes, grapheme_end
from tokenmill.engines.unicode import code_points
from tokenmill.errors import SettingError
from tokenmill.kernels.jit import Bytes, Int64s, inlined, kernel, subroutine
from tokenmill.kernels.machine import get, put
from tokenmill.kernels.spans import Spans
from tokenmill.kernels.utf8 import read_char

NO_ROOM = -1
_SHORT_GRAPHEME = 6
_NO_KEY = -1
_FIRST_NON_ASCII = 0x80
_LEAST_ROOM = 8
"""The most that a step writes if it replaces nothing."""

# A unit of the trie, as the darts-clone library packs it into 32 bits. A leaf has the top bit set and a value below.
_UNIT_BYTES = 4
_VALUE = 0x7FFFFFFF
_LABEL = 0x800000FF
"""The byte that leads to a unit. With the top bit, no leaf has the label of any byte."""
_HAS_LEAF = 1 << 8
_HAS_FAR_OFFSET = 1 << 9
_OFFSET_SHIFT = 10


@functools.cache
def short_clusters() -> re.Pattern[str]:
    """A pattern that matches in any grapheme of several characters that may be replaced whole, but for CRLF."""
    joiners = list(map(chr, (*code_points("grapheme_extend"), *code_points("grapheme_prepend"))))
    of_2, of_3, of_4 = ("".join(one for one in joiners if len(one.encode()) == size) for size in (2, 3, 4))
    narrow = r"[\0-\u07ff]"
    # `re` goes through a class of astral characters one by one, so that is only tried where one stands.
    astral = rf"[\U00010000-\U0010ffff](?<=[{of_4}])"
    prefixes = "".join(char for char in map(chr, code_points("grapheme_prepend")) if char in of_3)
    return re.compile(f"[{of_2}{prefixes}]|[{of_3}](?<={narrow}.)|{astral}")


class Precompiled(NamedTuple):
    units: np.typing.NDArray[np.uint32]
    replacements: Bytes
    """The replacements, each of which ends in a zero."""
    graphemes: Bytes
    longest: int
    """The most bytes that one step writes."""

    @classmethod
    def read(cls, encoded: str) -> "Precompiled":
        """Read a map, which is the size of the trie, the trie, and the replacements."""
        blob = base64.b64decode(encoded)
        size = int.from_bytes(blob[:_UNIT_BYTES], "little")
        body = blob[_UNIT_BYTES:]
        if not _UNIT_BYTES <= size <= len(body) or size % _UNIT_BYTES:
            raise SettingError("its precompiled_charsmap is malformed")
        replacements = body[size:] + b"\0"
        longest = max(len(text.encode()) for text in replacements.decode().split("\0"))
        return cls(
            units=np.frombuffer(body[:size], "<u4").copy(),
            replacements=np.frombuffer(replacements, np.uint8),
            graphemes=grapheme_classes(),
            longest=max(longest, _LEAST_ROOM),
        )

    def apply(self, text: str) -> str:
        normalized, _ = self._steps(text)
        return normalized.decode(errors="replace")

    def trace(self, text: str) -> Traced:
        """Normalize with origins. As in the reference, a new character comes from the one in its place, or the last."""
        normalized, steps = self._steps(text)
        char_at = chars_of_bytes(text)
        parts = []
        origins: list[Range] = []
        read = written = 0
        for read_to, written_to in steps.tolist():
            part = normalized[written:written_to].decode(errors="replace")
            parts.append(part)
            for index in range(len(part)):
                place = min(char_at[read] + index, char_at[read_to - 1])
                origins.append((place, place + 1))
            read = read_to
            written = written_to
        return Traced("".join(parts), origins)

    def _steps(self, text: str) -> tuple[bytes, Int64s]:
        """The normalized text, and for each step how many bytes have been read and written after it."""
        spans = Spans.of_text(text)
        out = np.empty(self.longest * (spans.size + 1), np.uint8)
        steps = np.empty((spans.size, 2), np.int64)
        count, size = _record_steps(self, spans.data, spans.size, out, steps)
        return out[:size].tobytes(), steps[:count]


@kernel
def _record_steps(rules: Precompiled, data: Bytes, end: int, out: Bytes, steps: Int64s) -> tuple[int, int]:
    """Normalize, and note where each step ends. Returns the number of steps, and of the bytes written."""
    start = 0
    cluster_end = 0
    at = 0
    count = 0
    while start < end:
        start, cluster_end, at = _step(rules, data, start, cluster_end, end, out, at)
        steps[count, 0] = start
        steps[count, 1] = at
        count += 1
    return count, at


@subroutine
def normalize(rules: Precompiled, data: Bytes, start: int, end: int, out: Bytes, at: int, limit: int) -> int:
    """Write the normalized text to `out[at:limit]`. Returns where it ends, or NO_ROOM if it may not fit."""
    cluster_end = start
    while start < end:
        if at + rules.longest > limit:
            return NO_ROOM
        start, cluster_end, at = _step(rules, data, start, cluster_end, end, out, at)
    return at


@inlined
def _step(
    rules: Precompiled, data: Bytes, start: int, cluster_end: int, end: int, out: Bytes, at: int
) -> tuple[int, int, int]:
    """Normalize one short grapheme or one character. Returns the next `start`, `cluster_end` and `at`."""
    stop = min(start + read_char(data, start)[1], end)
    found = _NO_KEY
    if start >= cluster_end:
        # Of two ASCII characters, only a return and a line feed make one grapheme.
        both_are_ascii = (get(data, start) | get(data, start + 1)) < _FIRST_NON_ASCII
        if both_are_ascii and get(data, start) != RETURN:
            cluster_end = stop
        else:
            cluster_end = grapheme_end(rules.graphemes, data, start, end)
        if stop < cluster_end < start + _SHORT_GRAPHEME:
            found = _first_key(rules, data, start, cluster_end)
            if found != _NO_KEY:
                stop = cluster_end
    if found == _NO_KEY:
        found = _first_key(rules, data, start, stop)
    if found == _NO_KEY:
        for index in range(start, stop):
            put(out, at, get(data, index))
            at += 1
    else:
        while get(rules.replacements, found):
            put(out, at, get(rules.replacements, found))
            at += 1
            found += 1
    return stop, cluster_end, at


@inlined
def _offset(unit: int) -> int:
    """What leads from a unit to its children. A far one is stored without its low eight bits."""
    dropped_bits = 8 if unit & _HAS_FAR_OFFSET else 0
    return (unit >> _OFFSET_SHIFT) << dropped_bits


@inlined
def _first_key(rules: Precompiled, data: Bytes, start: int, end: int) -> int:
    """Where the replacement of the shortest key begins. The map comes from a file, so every step is checked."""
    units = rules.units
    node = _offset(get(units, 0))
    for at in range(start, end):
        byte = get(data, at)
        node ^= byte
        if byte == 0 or node >= len(units) or (get(units, node) & _LABEL) != byte:
            break
        unit = get(units, node)
        node ^= _offset(unit)
        if unit & _HAS_LEAF:
            if node >= len(units):
                break
            found = get(units, node) & _VALUE
            return found if found < len(rules.replacements) else _NO_KEY
    return _NO_KEY
