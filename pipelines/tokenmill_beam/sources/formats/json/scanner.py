"""A kernel that checks each line of JSON Lines in full, and copies out only the wanted fields.

Fields are found by walking a trie of their dotted names, one key at a time. Strings are copied unescaped, and
other values as they are written.
"""

import functools
from typing import NamedTuple

import numpy as np

from tokenmill.kernels.arrays import allocate
from tokenmill.kernels.jit import Bytes, Int32s, Int64s, inlined, kernel
from tokenmill.kernels.machine import WINDOW, copy_window, get
from tokenmill.kernels.spans import SLACK
from tokenmill.kernels.trie import NONE, ROOT, build_trie, step, value_at, walk
from tokenmill_beam.sources.formats.json.scalars import LIST, MISSING, OBJECT, copy_string, scalar_end, skip_blanks

MAX_DEPTH = 200

# What became of a line.
FINE, BROKEN, NOT_AN_OBJECT, TOO_DEEP = range(4)

# The columns of `Scan.stack`.
_OPENING, _NODE, _FIELD = range(3)

_QUOTE, _COMMA, _COLON, _DOT, _NEWLINE, _OPEN_OBJECT, _OPEN_LIST = b'",:.\n{['
_BYTE_ORDER_MARK = (0xEF, 0xBB, 0xBF)

_TO_CLOSING = 2
"""The distance in ASCII from either kind of opening bracket to its closing one."""


class Scan(NamedTuple):
    """The result of a scan. The arrays by field have one row more, where keys and unwanted strings are put."""

    values: Bytes
    """Each field's values, end to end. Each row is as long as the data."""
    offsets: Int64s
    """Where each value begins, by field and record."""
    kinds: Bytes
    """The kind of each value, by field and record."""
    verdicts: Bytes
    """What became of each record's line."""
    lines: Int64s
    """Each record's line, counted from 0."""
    starts: Int64s
    """Where each record's line begins."""
    stack: Int64s
    """The open lists and objects, by depth: where each begins, its node in the trie, and the field that it is."""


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
    scan_lines(data, size, trie_of(()), scan)
    broken = np.flatnonzero(scan.verdicts[:lines] != FINE)
    return int(broken[0]) if len(broken) else lines


@functools.cache
def trie_of(fields: tuple[str, ...]) -> Int32s:
    """A trie from each field's dotted name to its row in the scan."""
    return build_trie({name.encode(): index for index, name in enumerate(fields)})


@kernel
def scan_lines(data: Bytes, size: int, names: Int32s, scan: Scan) -> int:
    """Fill in the scan, and return the number of records. `data` ends in slack of zeros."""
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
    """Note where a record begins. Every field is missing and empty until the scan finds it."""
    for field in range(len(scan.kinds)):
        scan.kinds[field, record] = MISSING
        scan.offsets[field, record + 1] = scan.offsets[field, record]
    scan.lines[record] = line
    scan.starts[record] = start


@inlined
def _scan_value(data: Bytes, at: int, names: Int32s, scan: Scan, record: int) -> int:
    """Scan a value, and return where the value and the blanks after it end, or minus the verdict.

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
    """The position after any byte-order mark. Files that were joined have one at each seam."""
    first, second, third = _BYTE_ORDER_MARK
    if get(data, at) == first and get(data, at + 1) == second and get(data, at + 2) == third:
        return at + len(_BYTE_ORDER_MARK)
    return at


@inlined
def _copy_as_written(data: Bytes, start: int, end: int, kind: int, scan: Scan, field: int, record: int) -> None:
    if field < _spare_row(scan):
        to = scan.offsets[field, record]
        for done in range(0, end - start, WINDOW):
            copy_window(scan.values[field], to + done, data, start + done)
        scan.offsets[field, record + 1] = to + end - start
        scan.kinds[field, record] = kind
