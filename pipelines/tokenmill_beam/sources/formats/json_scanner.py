"""A kernel that checks each line of JSON Lines in full, and copies out only the wanted fields.

Fields are found by walking a trie of their dotted names, one key at a time. Strings are copied unescaped, and
other values as they are written.
"""

from typing import NamedTuple

import numpy as np

from tokenmill.kernels.jit import Bytes, Int32s, Int64s, inlined, kernel, subroutine
from tokenmill.kernels.machine import WINDOW, between, copy_window, get, lowest_bit, put
from tokenmill.kernels.trie import NONE, ROOT, step, value_at, walk
from tokenmill.kernels.utf8 import write_char

MAX_DEPTH = 200

# What became of a line.
FINE, BROKEN, NOT_AN_OBJECT, TOO_DEEP = range(4)
# What a field held.
MISSING, NULL, STRING, NUMBER, BOOLEAN, LIST, OBJECT, BAD_STRING = range(8)

_QUOTE, _BACKSLASH, _COMMA, _COLON, _DOT, _NEWLINE, _MINUS, _PLUS, _ZERO = b'"\\,:.\n-+0'
_OPEN_OBJECT, _OPEN_LIST, _E, _U = b"{[eu"
_TO_CLOSING = 2
_UNESCAPED = np.zeros(256, np.uint8)
_UNESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX = np.array([int(chr(byte), 16) if byte in b"0123456789abcdefABCDEF" else -1 << 16 for byte in range(256)])
# Python's `json` writes the last three, so real files hold them.
_WORDS = (b"null", b"true", b"false", b"NaN", b"Infinity", b"-Infinity")
_WORD_KINDS = np.array([NULL, BOOLEAN, BOOLEAN, NUMBER, NUMBER, NUMBER])
_WORD_BYTES = np.array([list(word.ljust(10, b"\0")) for word in _WORDS], np.uint8)
_OPENING, _NODE, _FIELD = range(3)


class Scan(NamedTuple):
    """The result. The arrays by field have one row more, where keys and unwanted strings are put."""

    values: Bytes
    """By field: its values end to end. Each row is as long as the data."""
    offsets: Int64s
    """By field and record."""
    kinds: Bytes
    """By field and record."""
    verdicts: Bytes
    lines: Int64s
    """By record: its line, counted from 0."""
    starts: Int64s
    """By record: where its line begins."""
    stack: Int64s
    """By depth: where the open list or object begins, its node in the trie, and the field that it is."""


@kernel
def scan_lines(data: Bytes, size: int, names: Int32s, scan: Scan) -> int:
    """Returns the number of records. `data` ends in slack of zeros."""
    at = line = record = 0
    while at < size:
        if get(data, at) == 0xEF and get(data, at + 1) == 0xBB and get(data, at + 2) == 0xBF:
            at += 3  # Files that were joined have a byte-order mark at each seam.
        at = _skip_blanks(data, at)
        if at < size and get(data, at) != _NEWLINE:
            for field in range(len(scan.kinds)):
                scan.kinds[field, record], scan.offsets[field, record + 1] = MISSING, scan.offsets[field, record]
            scan.lines[record], scan.starts[record] = line, at
            stop = _scan_value(data, at, names, scan, record)
            if stop < 0 or (stop < size and get(data, stop) != _NEWLINE):
                scan.verdicts[record] = TOO_DEEP if stop == -TOO_DEEP else BROKEN
                while at < size and get(data, at) != _NEWLINE:
                    at += 1
            else:
                scan.verdicts[record] = FINE if get(data, at) == _OPEN_OBJECT else NOT_AN_OBJECT
                at = stop
            record += 1
        at, line = at + 1, line + 1
    return record


@inlined
def _scan_value(data: Bytes, at: int, names: Int32s, scan: Scan, record: int) -> int:
    """Returns where the value and the blanks after it end, or minus the verdict."""
    stack, spare, depth = scan.stack, len(scan.kinds) - 1, 0
    while True:
        # Here begins a value, or within an object, a key.
        node = NONE
        if depth and get(data, stack[depth - 1, _OPENING]) == _OPEN_OBJECT:
            if get(data, at) != _QUOTE:
                return -BROKEN
            at, length, _ = _copy_string(data, at, scan.values[spare], 0)
            if at < 0 or get(data, at) != _COLON:
                return -BROKEN
            node, at = walk(names, stack[depth - 1, _NODE], scan.values[spare], 0, length), _skip_blanks(data, at + 1)
        field = spare if node == NONE or value_at(names, node) == NONE else value_at(names, node)
        start, byte = at, get(data, at)
        if byte == _OPEN_OBJECT or byte == _OPEN_LIST:  # noqa: SIM109
            if depth == MAX_DEPTH:
                return -TOO_DEEP
            inner = ROOT if depth == 0 else NONE if node == NONE else step(names, node, _DOT)
            stack[depth, _OPENING], stack[depth, _NODE], stack[depth, _FIELD] = at, inner, field
            depth, at = depth + 1, _skip_blanks(data, at + 1)
            if get(data, at) != byte + _TO_CLOSING:
                continue
        elif byte == _QUOTE:
            at, stop, kind = _copy_string(data, at, scan.values[field], scan.offsets[field, record])
            if field != spare:
                scan.offsets[field, record + 1], scan.kinds[field, record] = stop, kind
        else:
            at, kind = _scalar_end(data, at)
            if at >= 0:
                _copy_as_written(data, start, at, kind, scan, field, record)
                at = _skip_blanks(data, at)
        if at < 0:
            return -BROKEN
        while depth and get(data, at) == get(data, stack[depth - 1, _OPENING]) + _TO_CLOSING:
            depth -= 1
            start = stack[depth, _OPENING]
            kind = OBJECT if get(data, start) == _OPEN_OBJECT else LIST
            _copy_as_written(data, start, at + 1, kind, scan, stack[depth, _FIELD], record)
            at = _skip_blanks(data, at + 1)
        if not depth:
            return at
        if get(data, at) != _COMMA:
            return -BROKEN
        at = _skip_blanks(data, at + 1)


@inlined
def _skip_blanks(data: Bytes, at: int) -> int:
    while get(data, at) == 0x20 or get(data, at) == 0x09 or get(data, at) == 0x0D:
        at += 1
    return at


@subroutine
def _copy_string(data: Bytes, at: int, out: Bytes, to: int) -> tuple[int, int, int]:
    """Returns where the string and the blanks after it end (negative if it is broken), its end in `out`, its kind."""
    at, kind = at + 1, STRING
    while True:
        copy_window(out, to, data, at)
        special = between(data, at, _QUOTE, _QUOTE) | between(data, at, _BACKSLASH, _BACKSLASH)
        plain = lowest_bit(special | between(data, at, 0, 0x1F))
        at, to = at + plain, to + plain
        if plain == WINDOW:
            continue
        if get(data, at) != _BACKSLASH:
            return _skip_blanks(data, at + 1) if get(data, at) == _QUOTE else -1, to, kind
        unescaped = get(_UNESCAPED, get(data, at + 1))
        if unescaped:
            put(out, to, unescaped)
            at, to = at + 2, to + 1
            continue
        point, at = _escaped_unit(data, at), at + 6
        if point < 0:
            return -1, to, kind
        if 0xD800 <= point < 0xE000:
            low = _escaped_unit(data, at)
            if point < 0xDC00 <= low < 0xE000:
                point, at = 0x10000 + (point - 0xD800 << 10) + low - 0xDC00, at + 6
            else:
                point, kind = 0xFFFD, BAD_STRING
        to = write_char(out, to, point)


@inlined
def _escaped_unit(data: Bytes, at: int) -> int:
    """The value of a `\\uXXXX`, or a negative number."""
    unit = 0 if get(data, at) == _BACKSLASH and get(data, at + 1) == _U else -1
    for index in range(at + 2, at + 6):
        unit = unit << 4 | get(_HEX, get(data, index))
    return unit


@inlined
def _digits_end(data: Bytes, at: int) -> int:
    """The end of one digit or more, or -1."""
    start = at
    while _ZERO <= get(data, at) <= _ZERO + 9:
        at += 1
    return at if at > start else -1


@subroutine
def _scalar_end(data: Bytes, start: int) -> tuple[int, int]:
    """The end (or -1) and the kind of a number or a word."""
    at = start + (get(data, start) == _MINUS)
    at = at + 1 if get(data, at) == _ZERO else _digits_end(data, at)
    if at < 0:
        for word in range(len(_WORD_KINDS)):
            size = 0
            while _WORD_BYTES[word, size] and _WORD_BYTES[word, size] == get(data, start + size):
                size += 1
            if not _WORD_BYTES[word, size]:
                return start + size, get(_WORD_KINDS, word)
    if at >= 0 and get(data, at) == _DOT:
        at = _digits_end(data, at + 1)
    if at >= 0 and get(data, at) | 0x20 == _E:
        at = _digits_end(data, at + 1 + (get(data, at + 1) == _MINUS or get(data, at + 1) == _PLUS))
    return at, NUMBER


@inlined
def _copy_as_written(data: Bytes, start: int, end: int, kind: int, scan: Scan, field: int, record: int) -> None:
    if field < len(scan.kinds) - 1:
        to = scan.offsets[field, record]
        for done in range(0, end - start, WINDOW):
            copy_window(scan.values[field], to + done, data, start + done)
        scan.offsets[field, record + 1], scan.kinds[field, record] = to + end - start, kind
