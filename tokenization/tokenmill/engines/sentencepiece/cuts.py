"""Chunks for a SentencePiece model, which are cut between two kinds of byte that no token holds side by side."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.kernels.chunks import boundaries
from tokenmill.kernels.jit import Bytes, Int64s, implementing, inlined
from tokenmill.kernels.machine import WINDOW, between, equal_to, get, low_bits

KINDS = 7
SPACE, _LINE_FEED, _DIGIT, _LETTER, _SYMBOL, _WIDE, _CONTROL = range(KINDS)
_BLANK, _NEWLINE, _ZERO, _NINE, _UPPER_A, _UPPER_Z, _LOWER_A, _LOWER_Z, _FIRST_VISIBLE, _LAST_VISIBLE = b" \n09AZaz!~"
_FIRST_WIDE = 0x80

Pairs = NDArray[np.bool_]
"""A flag by the kind of a byte and of the next."""


class KindCutter(NamedTuple):
    allowed: Int64s
    """A mask for each two kinds: all bits if a cut between them is safe, and else none."""

    @classmethod
    def of(cls, cuts: Pairs) -> "KindCutter":
        allowed = np.where(cuts, -1, 0)
        allowed[_WIDE, _WIDE] = 0  # They may be bytes of one character.
        return cls(allowed.reshape(-1))


def no_pairs() -> Pairs:
    return np.zeros((KINDS, KINDS), np.bool_)


def kinds_of(points: Int64s) -> Int64s:
    """The kind of each character's bytes."""
    table = np.full(_FIRST_WIDE + 1, _CONTROL)
    table[_FIRST_VISIBLE : _LAST_VISIBLE + 1] = _SYMBOL
    table[_ZERO : _NINE + 1] = _DIGIT
    table[_UPPER_A : _UPPER_Z + 1] = _LETTER
    table[_LOWER_A : _LOWER_Z + 1] = _LETTER
    table[_BLANK] = SPACE
    table[_NEWLINE] = _LINE_FEED
    table[_FIRST_WIDE] = _WIDE
    return table[np.minimum(points, _FIRST_WIDE)]


@implementing(boundaries, KindCutter)
def _between_kinds(cutter: KindCutter, data: Bytes, at: int, end: int) -> int:
    space = equal_to(data, at, _BLANK)
    line_feed = equal_to(data, at, _NEWLINE)
    digit = between(data, at, _ZERO, _NINE)
    letter = between(data, at, _UPPER_A, _UPPER_Z) | between(data, at, _LOWER_A, _LOWER_Z)
    visible = between(data, at, _FIRST_VISIBLE, _LAST_VISIBLE)
    wide = between(data, at, _FIRST_WIDE, 0xFF)
    masks = (space, line_feed, digit, letter, visible & ~letter & ~digit, wide, ~(space | line_feed | visible | wide))
    found = 0
    for kind in range(KINDS):
        found |= (masks[kind] << 1) & _may_follow(cutter.allowed, kind, masks)
    return found if end - at >= WINDOW else found & low_bits(end - at)


@inlined
def _may_follow(allowed: Int64s, kind: int, masks: tuple[int, ...]) -> int:
    """The bytes before which a cut is safe if the byte before them is of this kind."""
    found = 0
    for following in range(KINDS):
        found |= masks[following] & get(allowed, kind * KINDS + following)
    return found
