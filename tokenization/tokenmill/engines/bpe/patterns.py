"""GPT-2's pattern as a scanner that finds where one piece ends, for counting the pieces that BPE is trained on."""

import functools

from tokenmill.engines.splitting.chain import BYTE_LEVEL_PATTERN
from tokenmill.engines.unicode import class_table, members
from tokenmill.kernels import chunks
from tokenmill.kernels.chunks import Cutter
from tokenmill.kernels.jit import Bytes, subroutine
from tokenmill.kernels.machine import get
from tokenmill.kernels.utf8 import read_char, skip_run

GPT2 = 0
DIGITS_JOINED = 0
PATTERNS = {GPT2: BYTE_LEVEL_PATTERN}

# The bits of a character's class.
LETTER, NUMBER, SPACE, OTHER = (1 << bit for bit in range(4))
_BLANK, _QUOTE = b" '"
_S, _T, _M, _D, _R, _V, _L, _E = b"stmdrvle"


@functools.cache
def classes() -> Bytes:
    letter = members("letter")
    number = members("number")
    space = members("space")
    return class_table({LETTER: letter, NUMBER: number, SPACE: space, OTHER: ~(letter | number | space)})


def cutter(pattern: int, digits: int) -> Cutter:
    kinds = {chunks.LETTER: classes() == LETTER, chunks.SYMBOL: classes() == OTHER}
    return Cutter(chunks.LIKE_GPT2, class_table(kinds))


@subroutine
def piece_end(pattern: int, table: Bytes, data: Bytes, start: int, end: int) -> int:
    """Where the pattern's match at `start` ends."""
    point, width = read_char(data, start)
    second = start + width
    if second >= end:
        return end
    if point == _QUOTE:
        stop = _contraction_end(data, start, end)
        if stop > start:
            return stop
    if point == _BLANK:
        point = read_char(data, second)[0]
    run = get(table, point) & (LETTER | NUMBER | OTHER)
    return skip_run(table, run, data, second, end) if run else _space_end(table, data, start, end)


@subroutine
def _contraction_end(data: Bytes, start: int, end: int) -> int:
    """The end of an `'s`, `'t`, `'re`, `'ve`, `'m`, `'ll` or `'d` at `start`; without one, `start`."""
    first = get(data, start + 1)
    second = get(data, start + 2)
    if first in (_S, _T, _M, _D):
        return start + 2
    matched = (first in (_R, _V) and second == _E) or (first == _L and second == _L)
    return start + 3 if matched and start + 3 <= end else start


@subroutine
def _space_end(table: Bytes, data: Bytes, start: int, end: int) -> int:
    """White space leaves its last character to the next piece."""
    at = start
    last = start
    while at < end:
        point, width = read_char(data, at)
        if not get(table, point) & SPACE:
            break
        last = at
        at = min(at + width, end)
    return at if at == end or last == start else last
