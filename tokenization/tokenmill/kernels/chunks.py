"""Cutting text into chunks, 64 bytes at a step.

A chunk is a stretch of text that encodes alone exactly as it does in context, which makes it the unit that is
cached and counted. A rule cuts only where it is sure. Around anything that it doesn't know (marks, control
characters, white space beyond ASCII) it leaves the text joined, and the engine's exact scanner takes the
chunk apart. So a rule may miss a boundary at a small cost in speed, but must never invent one.
"""

from typing import NamedTuple

from tokenmill.kernels.jit import Bytes, Int64s, inlined
from tokenmill.kernels.machine import between, count_bits, get, lowest_bit, put, shift_down
from tokenmill.kernels.utf8 import read_char

NEVER, LIKE_GPT2, LIKE_GPT2_AFTER_DIGITS, LIKE_LLAMA, AT_PUNCTUATION, AT_SPACES = range(6)
LETTER, SYMBOL = 1, 2

# Windows overlap, so that each position is judged with two bytes of context before it and one after.
_STRIDE = 60
_JUDGED = ((1 << _STRIDE) - 1) << 2
_ROUND = 8
MAX_CUTS = 512
_FULL = MAX_CUTS - _STRIDE - 2 * _ROUND


class Cutter(NamedTuple):
    rule: int
    classes: Bytes
    """For code points beyond ASCII: LETTER, SYMBOL, or 0 for one that the rule must not cut beside."""


@inlined
def cut(cutter: Cutter, data: Bytes, start: int, at: int, end: int, cuts: Int64s) -> tuple[int, int]:
    """Fill `cuts` with the next chunk ends of the span from `start` to `end`, scanning from `at`.

    Returns how many there are, and the `at` for the next call. The span's last chunk ends at `end`.
    """
    count = 0
    while at < end and count < _FULL:
        mask = _boundaries(cutter, data, at, end) & (_JUDGED | 2 if at == start else _JUDGED)
        total = count + count_bits(mask)
        while count < total:
            # Writing a few too many beats a loop whose length the processor can't predict.
            for index in range(_ROUND):
                put(cuts, count + index, at + lowest_bit(mask))
                mask &= mask - 1
            count += _ROUND
        count, at = total, at + _STRIDE
    if at >= end:
        put(cuts, count, end)
        count += 1
    return count, at


@inlined
def _boundaries(cutter: Cutter, data: Bytes, at: int, end: int) -> int:
    """A mask whose bit i says that a chunk may begin at `at + i`."""
    inside = -1 if end - at >= 64 else ~(-1 << end - at)
    letter = (between(data, at, 0x41, 0x5A) | between(data, at, 0x61, 0x7A)) & inside
    digit = between(data, at, 0x30, 0x39) & inside
    space = between(data, at, 0x20, 0x20) & inside
    blank = space | between(data, at, 0x09, 0x09) & inside
    newline = (between(data, at, 0x0A, 0x0A) | between(data, at, 0x0D, 0x0D)) & inside
    quote = between(data, at, 0x27, 0x27)
    ascii_symbol = between(data, at, 0x21, 0x7E) & ~letter & ~digit & inside
    symbol = ascii_symbol
    leads = between(data, at, 0xC0, 0xFF) & inside
    while leads:
        bit = lowest_bit(leads)
        point, width = read_char(data, at + bit)
        kind, covered = get(cutter.classes, point), ~(-1 << width) << bit & inside
        letter |= covered if kind == LETTER else 0
        symbol |= covered if kind == SYMBOL else 0
        leads &= leads - 1
    white, solid = blank | newline, letter | digit | symbol
    rule = cutter.rule

    if rule == LIKE_GPT2 or rule == LIKE_GPT2_AFTER_DIGITS:  # noqa: SIM109
        # A run of white space gives its last character to what follows, unless digits were split off first.
        taker = solid if rule == LIKE_GPT2 else letter | symbol
        return (
            solid << 1 & white
            | white & shift_down(taker, 1)
            | (white & ~space) << 1 & taker
            | letter << 1 & (digit | symbol)
            | digit << 1 & (letter | symbol)
            | (symbol & ~quote) << 1 & (letter | digit)
        )
    if rule == LIKE_LLAMA:
        # A lone symbol joins the letters after it. Symbols take the line breaks after them, and in o200k slashes too.
        unslashed = ~between(data, at, 0x2F, 0x2F)
        return (
            letter << 1 & (white | digit | symbol & ~quote)
            | digit << 1 & (white | letter | symbol)
            | symbol << 1 & (blank | digit)
            | blank & shift_down(letter | symbol, 1)
            | newline << 1 & solid & unslashed
            | (ascii_symbol & unslashed | space) << 2 & ascii_symbol << 1 & letter
        )
    around_words = solid << 1 & white | blank & shift_down(solid, 1)
    if rule == AT_PUNCTUATION:
        # Quotes and hyphens are inside words for some engines.
        alone = symbol & ~quote & ~between(data, at, 0x2D, 0x2D)
        return around_words | (solid << 1 & alone | alone << 1 & solid) & ~between(data, at, 0x80, 0xBF)
    return around_words if rule == AT_SPACES else 0
