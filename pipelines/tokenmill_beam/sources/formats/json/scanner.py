"""A kernel that checks each line of JSON Lines in full, and copies out only the wanted fields.

Fields are found by walking a trie of their dotted names, one key at a time. Strings are copied unescaped, and
other values as they are written.
"""

import functools
from typing import NamedTuple

import numpy as np

from tokenmill.kernels.arrays import allocate
from tokenmill.kernels.jit import Bytes, Int32s, Int64s, inlined, kernel, subroutine
from tokenmill.kernels.machine import WINDOW, between, copy_window, equal_to, get, lowest_bit, put
from tokenmill.kernels.spans import SLACK
from tokenmill.kernels.trie import NONE, ROOT, build_trie, step, value_at, walk
from tokenmill.kernels.utf8 import write_char

MAX_DEPTH = 200

# What became of a line.
FINE, BROKEN, NOT_AN_OBJECT, TOO_DEEP = range(4)
# What a field held.
MISSING, NULL, STRING, NUMBER, BOOLEAN, LIST, OBJECT, BAD_STRING = range(8)

# The columns of `Scan.stack`.
_OPENING, _NODE, _FIELD = range(3)

_FAILED = -1
"""In place of a position, where the text is not what JSON allows."""

_QUOTE = ord('"')
_BACKSLASH = ord("\\")
_COMMA = ord(",")
_COLON = ord(":")
_DOT = ord(".")
_MINUS = ord("-")
_PLUS = ord("+")
_ZERO = ord("0")
_NINE = ord("9")
_E = ord("e")
_U = ord("u")
_SPACE = ord(" ")
_TAB = ord("\t")
_RETURN = ord("\r")
_NEWLINE = ord("\n")
_OPEN_OBJECT = ord("{")
_OPEN_LIST = ord("[")
_LAST_CONTROL = 0x1F
_BYTE_ORDER_MARK = (0xEF, 0xBB, 0xBF)

_TO_CLOSING = 2
"""In ASCII, both kinds of closing bracket come two places after their opening one."""
_LOWER_CASE_BIT = 0x20
"""Setting it turns an ASCII capital into its small letter."""

# UTF-16 writes a code point beyond its first plane as a high and then a low surrogate, with ten bits in each.
_HIGH_SURROGATES = 0xD800
_LOW_SURROGATES = 0xDC00
_SURROGATES_END = 0xE000
_SURROGATE_BITS = 10
_SECOND_PLANE = 0x10000
_REPLACEMENT_CHARACTER = 0xFFFD
_UNIT_ESCAPE_SIZE = len(r"\u0000")

_UNESCAPED = np.zeros(256, np.uint8)
"""By the byte after a backslash: the byte that the two stand for, or 0 if they are no such escape."""
_UNESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')

_HEX = np.full(256, -1 << 16, np.int64)
"""By byte: its value as a hexadecimal digit, or a negative number if it is none."""
_HEX[list(b"0123456789abcdef")] = range(16)
_HEX[list(b"ABCDEF")] = range(10, 16)

# Python's `json` writes the last three, so real files hold them.
_WORDS = {b"null": NULL, b"true": BOOLEAN, b"false": BOOLEAN, b"NaN": NUMBER, b"Infinity": NUMBER, b"-Infinity": NUMBER}
_WORD_KINDS = np.array(list(_WORDS.values()))
"""By word: its kind."""
_WORD_WIDTH = max(map(len, _WORDS)) + 1
_WORD_BYTES = np.array([list(word.ljust(_WORD_WIDTH, b"\0")) for word in _WORDS], np.uint8)
"""By word: its bytes, and then at least one zero."""


class Scan(NamedTuple):
    """The result. The arrays by field have one row more, where keys and unwanted strings are put."""

    values: Bytes
    """By field: its values end to end. Each row is as long as the data."""
    offsets: Int64s
    """By field and record."""
    kinds: Bytes
    """By field and record."""
    verdicts: Bytes
    """By record: what became of its line."""
    lines: Int64s
    """By record: its line, counted from 0."""
    starts: Int64s
    """By record: where its line begins."""
    stack: Int64s
    """By depth: where the open list or object begins, its node in the trie, and the field that it is."""


def empty_scan(fields: int, size: int, most_records: int) -> Scan:
    """Room for the result of scanning `size` bytes."""
    rows = fields + 1
    return Scan(
        values=allocate(rows * (size + SLACK), np.uint8).reshape(rows, -1),
        offsets=np.zeros((rows, most_records + 1), np.int64),
        kinds=np.empty((rows, most_records), np.uint8),
        verdicts=np.empty(most_records, np.uint8),
        lines=np.empty(most_records, np.int64),
        starts=np.empty(most_records, np.int64),
        stack=np.empty((MAX_DEPTH, len((_OPENING, _NODE, _FIELD))), np.int64),
    )


def count_valid(data: Bytes, size: int, lines: int) -> int:
    """How many lines, of which none is blank, come before the first that is not JSON."""
    scan = empty_scan(0, size, lines + 1)
    scan_lines(data, size, _no_names(), scan)
    broken = np.flatnonzero(scan.verdicts[:lines] != FINE)
    return int(broken[0]) if len(broken) else lines


@functools.cache
def _no_names() -> Int32s:
    return build_trie({})


@kernel
def scan_lines(data: Bytes, size: int, names: Int32s, scan: Scan) -> int:
    """Returns the number of records. `data` ends in slack of zeros."""
    at = line = record = 0
    while at < size:
        at = _skip_byte_order_mark(data, at)
        at = skip_blanks(data, at)
        if not _is_line_end(data, at, size):
            _begin_record(scan, record, line, at)
            end = _scan_value(data, at, names, scan, record)
            if end >= 0 and _is_line_end(data, end, size):
                scan.verdicts[record] = FINE if get(data, at) == _OPEN_OBJECT else NOT_AN_OBJECT
                at = end
            else:
                scan.verdicts[record] = TOO_DEEP if end == -TOO_DEEP else BROKEN
                while not _is_line_end(data, at, size):
                    at += 1
            record += 1
        at += 1
        line += 1
    return record


@inlined
def _begin_record(scan: Scan, record: int, line: int, start: int) -> None:
    """Every field is missing and empty until the scan finds it."""
    for field in range(len(scan.kinds)):
        scan.kinds[field, record] = MISSING
        scan.offsets[field, record + 1] = scan.offsets[field, record]
    scan.lines[record] = line
    scan.starts[record] = start


@inlined
def _scan_value(data: Bytes, at: int, names: Int32s, scan: Scan, record: int) -> int:
    """Returns where the value and the blanks after it end, or minus the verdict.

    Each turn of the loop takes one item: its key if it is in an object, its value or opening bracket, any brackets
    that close after it, and the comma.
    """
    stack = scan.stack
    spare = _spare_row(scan)
    depth = 0
    while True:
        node = NONE
        if depth and get(data, stack[depth - 1, _OPENING]) == _OPEN_OBJECT:
            if get(data, at) != _QUOTE:
                return -BROKEN
            at, key_size, _ = copy_string(data, at, scan.values[spare], 0)
            if at < 0 or get(data, at) != _COLON:
                return -BROKEN
            node = walk(names, stack[depth - 1, _NODE], scan.values[spare], 0, key_size)
            at = skip_blanks(data, at + 1)
        field = _field_at(names, node, spare)

        start = at
        byte = get(data, at)
        if byte == _OPEN_OBJECT or byte == _OPEN_LIST:  # noqa: SIM109
            if depth == MAX_DEPTH:
                return -TOO_DEEP
            stack[depth, _OPENING] = at
            stack[depth, _NODE] = _node_within(names, node, depth)
            stack[depth, _FIELD] = field
            depth += 1
            at = skip_blanks(data, at + 1)
            if get(data, at) != byte + _TO_CLOSING:
                continue
        elif byte == _QUOTE:
            at, copied_to, kind = copy_string(data, at, scan.values[field], scan.offsets[field, record])
            if field != spare:
                scan.offsets[field, record + 1] = copied_to
                scan.kinds[field, record] = kind
        else:
            at, kind = scalar_end(data, at)
            if at >= 0:
                _copy_as_written(data, start, at, kind, scan, field, record)
                at = skip_blanks(data, at)
        if at < 0:
            return -BROKEN

        while depth and get(data, at) == get(data, stack[depth - 1, _OPENING]) + _TO_CLOSING:
            depth -= 1
            start = stack[depth, _OPENING]
            kind = OBJECT if get(data, start) == _OPEN_OBJECT else LIST
            _copy_as_written(data, start, at + 1, kind, scan, stack[depth, _FIELD], record)
            at = skip_blanks(data, at + 1)
        if not depth:
            return at
        if get(data, at) != _COMMA:
            return -BROKEN
        at = skip_blanks(data, at + 1)


@inlined
def _spare_row(scan: Scan) -> int:
    return len(scan.kinds) - 1


@inlined
def _field_at(names: Int32s, node: int, spare: int) -> int:
    """The field whose name ends at a node of the trie, or else the spare row."""
    if node == NONE or value_at(names, node) == NONE:
        return spare
    return value_at(names, node)


@inlined
def _node_within(names: Int32s, node: int, depth: int) -> int:
    """The node from which an object's keys are walked: after the object's own name and a dot."""
    if depth == 0:
        return ROOT
    if node == NONE:
        return NONE
    return step(names, node, _DOT)


@inlined
def _is_line_end(data: Bytes, at: int, size: int) -> bool:
    return at >= size or get(data, at) == _NEWLINE


@inlined
def _skip_byte_order_mark(data: Bytes, at: int) -> int:
    """Files that were joined have one at each seam."""
    first, second, third = _BYTE_ORDER_MARK
    if get(data, at) == first and get(data, at + 1) == second and get(data, at + 2) == third:
        return at + len(_BYTE_ORDER_MARK)
    return at


@inlined
def skip_blanks(data: Bytes, at: int) -> int:
    while get(data, at) == _SPACE or get(data, at) == _TAB or get(data, at) == _RETURN:
        at += 1
    return at


@subroutine
def copy_string(data: Bytes, at: int, out: Bytes, to: int) -> tuple[int, int, int]:
    """Returns where the string and the blanks after it end (or _FAILED), its end in `out`, and its kind."""
    at += 1
    kind = STRING
    while True:
        # A whole window is copied unseen. What lies past its plain bytes is written over later.
        copy_window(out, to, data, at)
        plain = _count_plain_bytes(data, at)
        at += plain
        to += plain
        if plain == WINDOW:
            continue
        if get(data, at) != _BACKSLASH:
            end = skip_blanks(data, at + 1) if get(data, at) == _QUOTE else _FAILED
            return end, to, kind
        unescaped = get(_UNESCAPED, get(data, at + 1))
        if unescaped:
            put(out, to, unescaped)
            at += 2
            to += 1
            continue
        point = _escaped_unit(data, at)
        at += _UNIT_ESCAPE_SIZE
        if point < 0:
            return _FAILED, to, kind
        if _HIGH_SURROGATES <= point < _SURROGATES_END:
            low = _escaped_unit(data, at)
            if point < _LOW_SURROGATES and _LOW_SURROGATES <= low < _SURROGATES_END:
                point = _joined_surrogates(point, low)
                at += _UNIT_ESCAPE_SIZE
            else:
                point = _REPLACEMENT_CHARACTER
                kind = BAD_STRING
        to = write_char(out, to, point)


@inlined
def _count_plain_bytes(data: Bytes, at: int) -> int:
    """How many bytes of the window at `at` come before its first quote, backslash or control character."""
    quotes = equal_to(data, at, _QUOTE)
    backslashes = equal_to(data, at, _BACKSLASH)
    controls = between(data, at, 0, _LAST_CONTROL)
    return lowest_bit(quotes | backslashes | controls)


@inlined
def _escaped_unit(data: Bytes, at: int) -> int:
    """The value of a `\\uXXXX`, or a negative number.

    The digits are taken without a branch, on purpose: once the value is negative, shifts and ORs leave it so.
    """
    unit = 0 if get(data, at) == _BACKSLASH and get(data, at + 1) == _U else -1
    for index in range(at + 2, at + _UNIT_ESCAPE_SIZE):
        unit = (unit << 4) | get(_HEX, get(data, index))
    return unit


@inlined
def _joined_surrogates(high: int, low: int) -> int:
    return _SECOND_PLANE + ((high - _HIGH_SURROGATES) << _SURROGATE_BITS) + (low - _LOW_SURROGATES)


@subroutine
def scalar_end(data: Bytes, start: int) -> tuple[int, int]:
    """The end (or _FAILED) and the kind of a number or a word."""
    at = _integer_end(data, start)
    if at < 0:
        return _word_end(data, start)
    if get(data, at) == _DOT:
        at = _digits_end(data, at + 1)
    if at >= 0 and (get(data, at) | _LOWER_CASE_BIT) == _E:
        at = _exponent_end(data, at + 1)
    return at, NUMBER


@inlined
def _integer_end(data: Bytes, at: int) -> int:
    if get(data, at) == _MINUS:
        at += 1
    if get(data, at) == _ZERO:
        return at + 1  # JSON allows no digit after a leading zero.
    return _digits_end(data, at)


@inlined
def _exponent_end(data: Bytes, at: int) -> int:
    if get(data, at) == _MINUS or get(data, at) == _PLUS:
        at += 1
    return _digits_end(data, at)


@inlined
def _digits_end(data: Bytes, at: int) -> int:
    """The end of one digit or more, or _FAILED."""
    start = at
    while _ZERO <= get(data, at) <= _NINE:
        at += 1
    return at if at > start else _FAILED


@inlined
def _word_end(data: Bytes, start: int) -> tuple[int, int]:
    """The end (or _FAILED) and the kind of one of `_WORDS`."""
    for word in range(len(_WORD_KINDS)):
        size = 0
        while _WORD_BYTES[word, size] and _WORD_BYTES[word, size] == get(data, start + size):
            size += 1
        if not _WORD_BYTES[word, size]:
            return start + size, get(_WORD_KINDS, word)
    return _FAILED, MISSING


@inlined
def _copy_as_written(data: Bytes, start: int, end: int, kind: int, scan: Scan, field: int, record: int) -> None:
    if field < _spare_row(scan):
        to = scan.offsets[field, record]
        for done in range(0, end - start, WINDOW):
            copy_window(scan.values[field], to + done, data, start + done)
        scan.offsets[field, record + 1] = to + end - start
        scan.kinds[field, record] = kind
