"""Reading and writing UTF-8 inside kernels."""

from tokenmill.kernels.jit import Bytes, inlined
from tokenmill.kernels.machine import get, put

CODE_POINTS = 0x110000


@inlined
def read_char(data: Bytes, at: int) -> tuple[int, int]:
    """The code point at `at` and its width. Invalid bytes give some code point, so tables are safe to index."""
    lead = get(data, at)
    if lead < 0xC0:
        return lead, 1
    second = get(data, at + 1) & 0x3F
    if lead < 0xE0:
        return (lead & 0x1F) << 6 | second, 2
    third = get(data, at + 2) & 0x3F
    if lead < 0xF0:
        return (lead & 0x0F) << 12 | second << 6 | third, 3
    return min((lead & 0x07) << 18 | second << 12 | third << 6 | get(data, at + 3) & 0x3F, CODE_POINTS - 1), 4


@inlined
def previous_char(data: Bytes, start: int, at: int) -> int:
    """Where the character before `at` begins, and never before `start`."""
    at -= 1
    while at > start and get(data, at) & 0xC0 == 0x80:
        at -= 1
    return at


@inlined
def write_char(out: Bytes, at: int, point: int) -> int:
    """Write a code point, and return the position after it."""
    if point < 0x80:
        put(out, at, point)
        return at + 1
    trailing = 1 if point < 0x800 else 2 if point < 0x10000 else 3
    put(out, at, 0xFF80 >> trailing | point >> 6 * trailing)
    for index in range(1, trailing + 1):
        put(out, at + index, 0x80 | point >> 6 * (trailing - index) & 0x3F)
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
