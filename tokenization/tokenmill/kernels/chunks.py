"""Cutting text into chunks, 64 bytes at a step.

A chunk is a stretch of text that encodes alone exactly as it does in context, which makes it the unit that is
cached and counted. A rule cuts only where it is sure. Around anything that it doesn't know (marks, control
characters, white space beyond ASCII) it leaves the text joined, and the engine's exact scanner takes the
chunk apart. So a rule may miss a boundary at a small cost in speed, but must never invent one.
"""

from typing import Any, NamedTuple

import numpy as np

from tokenmill.kernels.jit import Bytes, Int64s, generic, implementing, inlined
from tokenmill.kernels.machine import (
    WINDOW,
    before_end,
    between,
    count_bits,
    equal_to,
    get,
    low_bits,
    lowest_bit,
    prefetch,
    put,
    put_sums,
    shift_down,
)
from tokenmill.kernels.utf8 import FIRST_LEAD, FIRST_TRAILING, read_char

# The rules.
NEVER, AT_PUNCTUATION, AT_SPACES = range(3)
# The classes of characters beyond ASCII.
LETTER, SYMBOL = range(1, 3)

_STRIDE = 60
"""The step between windows. They overlap, so that each position is judged with two bytes before it and one after."""
_JUDGED = ((1 << _STRIDE) - 1) << 2
_JUDGED_AT_FIRST = _JUDGED | 0b10
"""The positions judged in a span's first window, as none comes before it to judge its second byte."""
MAX_CUTS = 2048
"""The most cuts that one call writes."""
_FULL = MAX_CUTS - 2 * WINDOW
"""The number of cuts at which those of another window may not fit."""
_AHEAD = 4096
"""How far ahead the text is fetched, so that the next call finds its own in the processor's cache."""
_BITS_OF_BYTES = np.argsort(1 - (np.arange(256)[:, None] >> np.arange(8) & 1), kind="stable").astype(np.uint8).ravel()
"""For each byte, eight positions, of which the first are those of its set bits."""

_UPPER_A, _UPPER_Z, _LOWER_A, _LOWER_Z, _ZERO, _NINE = b"AZaz09"
_SPACE, _TAB, _LINE_FEED, _RETURN, _QUOTE, _HYPHEN = b" \t\n\r'-"
_FIRST_VISIBLE, _LAST_VISIBLE = b"!~"


class Cutter(NamedTuple):
    rule: int
    classes: Bytes
    """The class of each code point beyond ASCII: LETTER, SYMBOL, or 0 for one that the rule must not cut beside."""


@inlined
def cut(cutter: Any, data: Bytes, start: int, at: int, end: int, cuts: Int64s, first: int) -> tuple[int, int]:
    """Fill `cuts[first:]` with the next chunk ends of the span from `start` to `end`, scanning from `at`.

    Returns where they stop, and the `at` for the next call. The span's last chunk ends at `end`.
    """
    stop = first
    while at < end and stop - first < _FULL:
        prefetch(data, min(at + _AHEAD, len(data) - 1))
        judged = _JUDGED_AT_FIRST if at == start else _JUDGED
        mask = boundaries(cutter, data, at, end) & judged
        # A byte of the mask at a time, as the processor couldn't predict the length of a loop over its bits.
        for bit in range(0, WINDOW, 8):
            byte = shift_down(mask, bit) & 0xFF
            put_sums(cuts, stop, _BITS_OF_BYTES, 8 * byte, at + bit)
            stop += count_bits(byte)
        at += _STRIDE
    if start < end <= at:
        put(cuts, stop, end)
        stop += 1
    return stop, at


@generic
def boundaries(cutter: Any, data: Bytes, at: int, end: int) -> int:
    """A mask whose bit i says that a chunk may begin at `at + i`, which must be before `end`.

    Each type of cutter implements it.
    """
    raise TypeError("only kernels can call this")


@implementing(boundaries, Cutter)
def _by_rule(cutter: Cutter, data: Bytes, at: int, end: int) -> int:
    """A mask of the cuts that the rule allows. Each class of characters is a mask of the window's bytes.

    `x << 1` marks the bytes that follow one of x, and `shift_down(x, 1)` those that come before one. So
    `(letter << 1) & digit` is each digit after a letter.
    """
    inside = before_end(at, end)
    letter = (between(data, at, _UPPER_A, _UPPER_Z) | between(data, at, _LOWER_A, _LOWER_Z)) & inside
    digit = between(data, at, _ZERO, _NINE) & inside
    space = equal_to(data, at, _SPACE) & inside
    blank = space | (equal_to(data, at, _TAB) & inside)
    newline = (equal_to(data, at, _LINE_FEED) | equal_to(data, at, _RETURN)) & inside
    quote = equal_to(data, at, _QUOTE)
    symbol = between(data, at, _FIRST_VISIBLE, _LAST_VISIBLE) & ~letter & ~digit & inside
    leads = between(data, at, FIRST_LEAD, 0xFF) & inside
    while leads:
        bit = lowest_bit(leads)
        point, width = read_char(data, at + bit)
        kind = get(cutter.classes, point)
        covered = (low_bits(width) << bit) & inside
        letter |= covered if kind == LETTER else 0
        symbol |= covered if kind == SYMBOL else 0
        leads &= leads - 1
    white = blank | newline
    solid = letter | digit | symbol
    rule = cutter.rule

    around_words = ((solid << 1) & white) | (blank & shift_down(solid, 1))
    if rule == AT_PUNCTUATION:
        # Quotes and hyphens are inside words for some engines.
        alone = symbol & ~quote & ~equal_to(data, at, _HYPHEN)
        around_symbols = ((solid << 1) & alone) | ((alone << 1) & solid)
        within_a_character = between(data, at, FIRST_TRAILING, FIRST_LEAD - 1)
        return around_words | (around_symbols & ~within_a_character)
    return around_words if rule == AT_SPACES else 0
