"""SentencePiece's precompiled normalizer, as the reference applies it.

The map is a double-array trie from bytes to replacements. A grapheme of under six bytes is replaced whole by the
shortest key that it begins with, even if that swallows its marks. Anything else goes character by character.
"""

import base64
from typing import NamedTuple

import numpy as np

from tokenmill.engines.unigram.graphemes import grapheme_classes, grapheme_end
from tokenmill.errors import SettingError
from tokenmill.kernels.arrays import read_only
from tokenmill.kernels.jit import Bytes, inlined, kernel, subroutine
from tokenmill.kernels.machine import get, put
from tokenmill.kernels.spans import Spans, strings
from tokenmill.kernels.utf8 import read_char

_SHORT_GRAPHEME = 6
_NO_KEY = -1


class Precompiled(NamedTuple):
    units: np.typing.NDArray[np.uint32]
    replacements: Bytes
    """Each ends in a zero."""
    graphemes: Bytes
    longest: int

    @classmethod
    def read(cls, encoded: str) -> "Precompiled":
        blob = base64.b64decode(encoded)
        size = int.from_bytes(blob[:4], "little")
        if not 4 <= size <= len(blob) - 4 or size % 4:
            raise SettingError("its precompiled_charsmap is malformed")
        replacements = blob[4 + size :] + b"\0"
        longest = max(len(text.encode()) for text in replacements.decode().split("\0"))
        units = np.frombuffer(blob, "<u4", size // 4, 4).copy()
        return cls(units, read_only(np.frombuffer(replacements, np.uint8)), grapheme_classes(), max(longest, 8))

    def apply(self, text: str) -> str:
        spans = Spans.of(strings([text]))
        out = np.empty(self.longest * (spans.size + 1), np.uint8)
        return out[: _apply(self, spans.data, spans.size, out)].tobytes().decode(errors="replace")


@kernel
def _apply(rules: Precompiled, data: Bytes, size: int, out: Bytes) -> int:
    return normalize(rules, data, 0, size, out, 0, len(out))


@subroutine
def normalize(rules: Precompiled, data: Bytes, start: int, end: int, out: Bytes, at: int, limit: int) -> int:
    """Write the normalized text to `out[at:limit]`. Returns where it ends, or -1 if it may not fit."""
    cluster_end = start
    while start < end:
        if at + rules.longest > limit:
            return -1
        stop, found = min(start + read_char(data, start)[1], end), _NO_KEY
        if start >= cluster_end:
            is_simple = get(data, start) != 13 and get(data, start) | get(data, start + 1) < 0x80
            cluster_end = stop if is_simple else grapheme_end(rules.graphemes, data, start, end)
            if stop < cluster_end < start + _SHORT_GRAPHEME:
                found = _first_key(rules, data, start, cluster_end)
                stop = stop if found == _NO_KEY else cluster_end
        found = _first_key(rules, data, start, stop) if found == _NO_KEY else found
        if found == _NO_KEY:
            for index in range(start, stop):
                put(out, at, get(data, index))
                at += 1
        else:
            while get(rules.replacements, found):
                put(out, at, get(rules.replacements, found))
                at, found = at + 1, found + 1
        start = stop
    return at


@inlined
def _offset(unit: int) -> int:
    return unit >> 10 << ((unit & 1 << 9) >> 6)


@inlined
def _first_key(rules: Precompiled, data: Bytes, start: int, end: int) -> int:
    """Where the replacement of the shortest key begins. The map comes from a file, so every step is checked."""
    units = rules.units
    node = _offset(get(units, 0))
    for at in range(start, end):
        byte = get(data, at)
        node ^= byte
        if byte == 0 or node >= len(units) or get(units, node) & 0x800000FF != byte:
            break
        unit = get(units, node)
        node ^= _offset(unit)
        if unit >> 8 & 1:
            found = get(units, node) & 0x7FFFFFFF if node < len(units) else len(rules.replacements)
            return found if found < len(rules.replacements) else _NO_KEY
    return _NO_KEY
