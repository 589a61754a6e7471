"""The kernel that reads moves."""

import numpy as np

from tokenmill.chess.notation import IDS
from tokenmill.engines.unicode import class_table, members
from tokenmill.kernels.jit import Bytes, Int32s, Int64s, inlined, kernel
from tokenmill.kernels.machine import get
from tokenmill.kernels.spans import TEXT, Spans
from tokenmill.kernels.utf8 import skip_run

# The bits of a character's class.
_SPACE = 1
_SOLID = 2

# The fixed ids. The squares follow _A1, and the other promotions _QUEEN.
_UNKNOWN = IDS["[UNK]"]
_WHITE = IDS["W"]
_BLACK = IDS["B"]
_A1 = IDS["a1"]
_TO = IDS["->"]
_TAKES = IDS["x"]
_CHECK = IDS["+"]
_MATE = IDS["+*"]
_QUEEN = IDS["=Q"]
_SHORT_CASTLING = IDS["O-O"]
_LONG_CASTLING = IDS["O-O-O"]
_PIECES = np.array([IDS[char] if char in "PNBRQK" else 0 for char in map(chr, range(256))])
"""The id of the piece that each byte names, or 0."""

_OPEN, _CLOSE, _EQUALS, _DASH, _LOWER_O, _LOWER_W, _LOWER_B, _FILE_A, _RANK_1 = b"()=-owba1"
_LOWER_CASE_BIT = 0x20
_MOVE_LENGTH = len("WPe2e4")
_SHORT_LENGTH = len("O-O")
_LONG_LENGTH = len("O-O-O")
_SHORTEST_BRACKET = len("(x)")

# What a suffix says, a bit for each character. The promotions come first, in the order of their ids.
_MARK_BITS = {char: 1 << bit for bit, char in enumerate("QRBNxE+*oO")}
_MARKS = np.array([_MARK_BITS.get(chr(byte), 0) for byte in range(256)])
_PROMOTION_COUNT = 4
_PROMOTIONS = (1 << _PROMOTION_COUNT) - 1
_CAPTURES = _MARK_BITS["x"] | _MARK_BITS["E"]
_PLUS = _MARK_BITS["+"]
_STAR = _MARK_BITS["*"]
_MALFORMED = -1


def space_classes() -> Bytes:
    return class_table({_SPACE: members("space"), _SOLID: ~members("space")})


@kernel
def encode_games(classes: Bytes, renumbered: Int32s, spans: Spans, out: Int32s, ends: Int64s) -> None:
    """Write the games' ids, at most one for each byte. `renumbered` has the vocabulary's id for each fixed one."""
    data = spans.data
    at = 0
    for span in range(len(spans.starts)):
        end = spans.ends[span]
        start = skip_run(classes, _SPACE, data, spans.starts[span], end)
        if spans.ids[span] != TEXT:
            out[at] = spans.ids[span]
            at += 1
            start = end
        while start < end:
            stop = skip_run(classes, _SOLID, data, start, end)
            written = _move(data, start, stop, out, at)
            if written == at:
                out[at] = _UNKNOWN
                written += 1
            for index in range(at, written):
                out[index] = renumbered[out[index]]
            at = written
            start = skip_run(classes, _SPACE, data, stop, end)
        ends[span + 1] = at


@inlined
def _move(data: Bytes, start: int, end: int, out: Int32s, at: int) -> int:
    """Write a move's ids and return where they end, which is `at` if the word is no move."""
    colour = get(data, start) | _LOWER_CASE_BIT
    castling = _castling_length(data, start + 1, end)
    suffix = start + 1 + castling if castling else start + _MOVE_LENGTH
    marks = _marks(data, suffix, end) if suffix <= end else _MALFORMED
    if marks == _MALFORMED or colour not in (_LOWER_W, _LOWER_B):
        return at

    out[at] = _WHITE if colour == _LOWER_W else _BLACK
    if castling:
        if marks & (_PROMOTIONS | _CAPTURES):
            return at
        out[at + 1] = _LONG_CASTLING if castling == _LONG_LENGTH else _SHORT_CASTLING
        return _write_suffix(marks, out, at + 2)

    piece = _PIECES[data[start + 1]]
    origin = _square(data, start + 2)
    target = _square(data, start + 4)
    # Only castling may be written in lower case.
    if get(data, start) & _LOWER_CASE_BIT or not (piece and origin and target):
        return at
    out[at + 1] = piece
    out[at + 2] = origin
    out[at + 3] = _TAKES if marks & _CAPTURES else _TO
    out[at + 4] = target
    return _write_suffix(marks, out, at + 5)


@inlined
def _write_suffix(marks: int, out: Int32s, at: int) -> int:
    if marks & (_PLUS | _STAR):
        out[at] = _MATE if marks & _STAR else _CHECK
        at += 1
    for promotion in range(_PROMOTION_COUNT):
        if marks & (1 << promotion):
            out[at] = _QUEEN + promotion
            at += 1
    return at


@inlined
def _castling_length(data: Bytes, at: int, end: int) -> int:
    """The length of an O-O or O-O-O at `at`, in either case, and otherwise 0."""
    length = 0
    while length < _LONG_LENGTH and at + length < end:
        byte = get(data, at + length)
        fits = byte == _DASH if length % 2 else (byte | _LOWER_CASE_BIT) == _LOWER_O
        if not fits:
            break
        length += 1
    return length if length in (_SHORT_LENGTH, _LONG_LENGTH) else 0


@inlined
def _square(data: Bytes, at: int) -> int:
    """The id of the square at `at`, or 0."""
    file = get(data, at) - _FILE_A
    rank = get(data, at + 1) - _RANK_1
    return _A1 + 8 * file + rank if 0 <= file < 8 and 0 <= rank < 8 else 0


@inlined
def _marks(data: Bytes, at: int, end: int) -> int:
    """The bits of a suffix. It is _MALFORMED also if it repeats a mark or has two promotions."""
    marks = 0
    if at + 2 <= end and data[at] == _EQUALS and _MARKS[data[at + 1]] & _PROMOTIONS:
        marks = get(_MARKS, get(data, at + 1))
        at += 2
    if at == end:
        return marks
    if end - at < _SHORTEST_BRACKET or data[at] != _OPEN or data[end - 1] != _CLOSE:
        return _MALFORMED
    for index in range(at + 1, end - 1):
        mark = get(_MARKS, get(data, index))
        rivals = _PROMOTIONS if mark & _PROMOTIONS else mark
        if not mark or marks & rivals:
            return _MALFORMED
        marks |= mark
    return marks
