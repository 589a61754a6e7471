"""Reading and writing UTF-8 inside kernels."""

from tokenmill.kernels.jit import Bytes, inlined
from tokenmill.kernels.machine import get, put

CODE_POINTS = 0x110000

# A character beyond ASCII is a lead byte, whose top bits give its width, and trailing bytes of six bits each.
FIRST_TRAILING = 0x80
FIRST_LEAD = 0xC0
_FIRST_LEAD_OF_3 = 0xE0
_FIRST_LEAD_OF_4 = 0xF0
_TOP_TWO_BITS = 0xC0
_SIX_BITS = 0x3F
_LEAD_MARKS = 0xFF80
"""The top bits of a lead byte: the low byte of this, once it is shifted down by the number of trailing bytes."""


@inlined
def read_char(data: Bytes, at: int) -> tuple[int, int]:
    """The code point at `at` and its width. Invalid bytes give some code point, so tables are safe to index."""
    lead = get(data, at)
    if lead < FIRST_LEAD:
        return lead, 1
    second = get(data, at + 1) & _SIX_BITS
    if lead < _FIRST_LEAD_OF_3:
        return ((lead & 0b11111) << 6) | second, 2
    third = get(data, at + 2) & _SIX_BITS
    if lead < _FIRST_LEAD_OF_4:
        return ((lead & 0b1111) << 12) | (second << 6) | third, 3
    fourth = get(data, at + 3) & _SIX_BITS
    point = ((lead & 0b111) << 18) | (second << 12) | (third << 6) | fourth
    return min(point, CODE_POINTS - 1), 4


@inlined
def previous_char(data: Bytes, start: int, at: int) -> int:
    """Where the character before `at` begins, and never before `start`."""
    at -= 1
    while at > start and (get(data, at) & _TOP_TWO_BITS) == FIRST_TRAILING:
        at -= 1
    return at


@inlined
def write_char(out: Bytes, at: int, point: int) -> int:
    """Write a code point, and return the position after it."""
    if point < 0x80:
        put(out, at, point)
        return at + 1
    if point < 0x800:
        trailing = 1
    elif point < 0x10000:
        trailing = 2
    else:
        trailing = 3
    put(out, at, (_LEAD_MARKS >> trailing) | (point >> (6 * trailing)))
    for index in range(1, trailing + 1):
        bits = (point >> (6 * (trailing - index))) & _SIX_BITS
        put(out, at + index, FIRST_TRAILING | bits)
    return at + trailing + 1


@inlined
def skip_run(classes: Bytes, wanted: int, data: Bytes, at: int, end: int) -> int:
    """The end of the run of characters from `at` whose class has one of the `wanted` bits."""
    while at < end:
        point, width = read_char(data, at)
        if not get(classes, point) & wanted:
            return at
        at += width
    return end
