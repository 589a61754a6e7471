"""A kernel that takes the ordinary rows of a CSV file, as the standard library's reader would.

It stops before any row that needs judging: one that is broken, blank, of another width, or may be a second header or
several rows.
"""

import csv
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokenmill.kernels.arrays import allocate
from tokenmill.kernels.jit import Bytes, Int64s, inlined, kernel
from tokenmill.kernels.machine import (
    WINDOW,
    before_end,
    between,
    copy_window,
    count_bits,
    equal_to,
    get,
    lowest_bit,
    put,
)
from tokenmill.kernels.spans import SLACK, string_array, with_slack
from tokenmill.kernels.utf8 import FIRST_LEAD, FIRST_TRAILING, read_char
from tokenmill_beam.settings.files import ReadSettings
from tokenmill_beam.sources.formats.csv.header import Header
from tokenmill_beam.sources.formats.csv.held import HeldText
from tokenmill_beam.sources.formats.csv.quotes import are_quotes_unsure, may_have_stray_quotes
from tokenmill_beam.sources.formats.streams import check_utf8

# Why a scan stopped. The last two also stand in place of a position.
FULL, UNFINISHED, UNUSUAL = 0, -1, -2
# What a quotation mark at the start of a cell is.
_OPENS, _IS_TEXT, _IS_UNUSUAL = range(3)

_QUOTE, _SPACE, _LINE_FEED, _RETURN = b'" \n\r'
_BYTE_ORDER_MARK = 0xFEFF
_LOWER_CASE = 0x20
_ZERO, _NINE, _SMALL_A, _SMALL_Z = b"09az"
_MOST_CELLS = 1 << 18
# All white space lies in three ranges: up to the first of these, and between each of the two pairs.
_LAST_ASCII_SPACE = 0x20
_DELETE, _LAST_LATIN_SPACE = 0x7F, 0xA0
_FIRST_OTHER_SPACE, _LAST_OTHER_SPACE = 0x1680, 0x3000


class Dialect(NamedTuple):
    delimiter: int
    quotes: int
    is_spaced: bool
    width: int
    anchor: Bytes
    """The ASCII letters and digits of the name that any header has, in lower case."""
    may_have_stray_quotes: bool

    @classmethod
    def of(cls, header: Header, anchor: str, settings: ReadSettings) -> "Dialect | None":
        """The dialect of a header, or None for a delimiter that the kernel can't tell from other bytes."""
        delimiter = header.dialect["delimiter"]
        if not delimiter.isascii() or delimiter in '" \n\r\0':
            return None
        quotes = _IS_UNUSUAL if are_quotes_unsure(header, settings) else _OPENS
        return cls(
            delimiter=ord(delimiter),
            quotes=_IS_TEXT if header.dialect["quoting"] == csv.QUOTE_NONE else quotes,
            is_spaced=header.dialect.get("skipinitialspace", False),
            width=len(header.names),
            anchor=with_slack(re.sub("[^0-9a-z]", "", anchor).encode()),
            may_have_stray_quotes=may_have_stray_quotes(header, settings),
        )


class Scanned(NamedTuple):
    cells: pa.Array
    """The cells, row after row."""
    lines: Int64s
    """The line on which each row begins."""
    size: int
    """The number of characters, with one more for each cell."""
    stop: int


def take_rows(text: HeldText, dialect: Dialect, wanted: int) -> Scanned:
    """Take as many rows as are held and ordinary, but none after the one that brings their size to `wanted`."""
    most_rows = min(text.size, _MOST_CELLS) // dialect.width + 1
    values = allocate(text.size + SLACK, np.uint8)
    ends = allocate(most_rows * dialect.width + 1, np.int64)
    lines = allocate(most_rows + 1, np.int64)
    rows, taken, size, stop = _scan(text.data, text.size, dialect, wanted, values, ends, lines)
    check_utf8(text.data[:taken])
    first_lines = lines[:rows] + text.lines_taken + 1
    text.take(taken, int(lines[rows]))
    return Scanned(string_array(values, ends[: rows * dialect.width + 1]), first_lines, size, stop)


@kernel
def _scan(
    data: Bytes, held: int, dialect: Dialect, wanted: int, values: Bytes, ends: Int64s, lines: Int64s
) -> tuple[int, int, int, int]:
    """Copy rows. Returns their count, bytes and size, and why it stopped. `lines` gets the line breaks before each."""
    at = rows = size = 0
    ends[0] = 0
    lines[0] = 0
    while size < wanted and rows + 1 < len(lines):
        first = rows * dialect.width
        end = _copy_row(data, at, held, dialect, values, ends, first)
        if end < 0:
            return rows, at, size, end
        row_start = ends[first]
        row_end = ends[first + dialect.width]
        if _may_be_blank(values, row_start, row_end) or _may_be_header(dialect, values, ends, first):
            return rows, at, size, UNUSUAL
        breaks, trailing = _count_breaks_and_trailing(data, at, end)
        if breaks > 1 and dialect.may_have_stray_quotes and _may_be_rows(dialect, data, at, end, breaks):
            return rows, at, size, UNUSUAL
        lines[rows + 1] = lines[rows] + breaks
        size += row_end - row_start - trailing + dialect.width
        rows += 1
        at = end
    return rows, at, size, FULL


@inlined
def _copy_row(data: Bytes, at: int, held: int, dialect: Dialect, values: Bytes, ends: Int64s, first: int) -> int:
    """Copy a row's cells, and return where the next row begins."""
    to = ends[first]
    for column in range(1, dialect.width + 1):
        while dialect.is_spaced and get(data, at) == _SPACE:
            at += 1
        if get(data, at) != _QUOTE or dialect.quotes == _IS_TEXT:
            at, to = _copy_bare(data, at, held, dialect.delimiter, values, to)
        elif dialect.quotes == _OPENS:
            at, to = _copy_quoted(data, at + 1, held, values, to)
        else:
            return UNUSUAL
        # What ends a cell may be the first half of a CRLF, so one more byte has to be held.
        if at + 1 >= held:
            return UNFINISHED
        ends[first + column] = to
        byte = get(data, at)
        is_expected = byte == dialect.delimiter if column < dialect.width else byte in (_LINE_FEED, _RETURN)
        if not is_expected:
            return UNUSUAL
        at += 1
    return at + 1 if get(data, at - 1) == _RETURN and get(data, at) == _LINE_FEED else at


@inlined
def _copy_bare(data: Bytes, at: int, held: int, delimiter: int, values: Bytes, to: int) -> tuple[int, int]:
    """Copy an unquoted cell, and return its end in each array. Whole windows are copied, and the excess overwritten."""
    plain = WINDOW
    while plain == WINDOW and at < held:
        copy_window(values, to, data, at)
        breaks = equal_to(data, at, _LINE_FEED) | equal_to(data, at, _RETURN)
        plain = lowest_bit(breaks | equal_to(data, at, delimiter))
        at += plain
        to += plain
    return at, to


@inlined
def _copy_quoted(data: Bytes, at: int, held: int, values: Bytes, to: int) -> tuple[int, int]:
    """Copy a quoted cell from after its opening mark, and return its end in each array."""
    while at < held:
        copy_window(values, to, data, at)
        plain = lowest_bit(equal_to(data, at, _QUOTE))
        at += plain
        to += plain
        if plain < WINDOW:
            if get(data, at + 1) != _QUOTE:
                return at + 1, to
            put(values, to, _QUOTE)
            at += 2
            to += 1
    return at, to


@inlined
def _may_be_blank(values: Bytes, at: int, end: int) -> bool:
    while at < end:
        point, width = read_char(values, at)
        is_ascii_text = _LAST_ASCII_SPACE < point < _DELETE
        if is_ascii_text or _LAST_LATIN_SPACE < point < _FIRST_OTHER_SPACE or point > _LAST_OTHER_SPACE:
            return False
        at += width
    return True


@inlined
def _may_be_header(dialect: Dialect, values: Bytes, ends: Int64s, first: int) -> bool:
    if ends[first + 1] > ends[first] and read_char(values, ends[first])[0] == _BYTE_ORDER_MARK:
        return True
    cell = first
    while cell < first + dialect.width and not _may_be_name(dialect.anchor, values, ends[cell], ends[cell + 1]):
        cell += 1
    return cell < first + dialect.width


@inlined
def _may_be_name(name: Bytes, values: Bytes, at: int, end: int) -> bool:
    """Whether a cell has just the ASCII letters and digits of a name."""
    matched = 0
    for place in range(at, end):
        byte = get(values, place)
        lower = byte | _LOWER_CASE
        if _ZERO <= byte <= _NINE or _SMALL_A <= lower <= _SMALL_Z:
            if lower != get(name, matched):
                return False
            matched += 1
    return end > at and matched == len(name) - SLACK


@inlined
def _may_be_rows(dialect: Dialect, data: Bytes, start: int, end: int, lines: int) -> bool:
    """Whether some lines have the delimiters of as many rows. Two are prose if a space follows one of those."""
    delimiters = spaced = 0
    for at in range(start, end, WINDOW):
        found = equal_to(data, at, dialect.delimiter) & before_end(at, end)
        delimiters += count_bits(found)
        spaced |= found & equal_to(data, at + 1, _SPACE)
    return delimiters == lines * (dialect.width - 1) and (lines > 2 or dialect.is_spaced or not spaced)


@inlined
def _count_breaks_and_trailing(data: Bytes, start: int, end: int) -> tuple[int, int]:
    """The line breaks of any kind, and the bytes that are not a character's first."""
    breaks = trailing = 0
    for at in range(start, end, WINDOW):
        inside = before_end(at, end)
        lone_returns = equal_to(data, at, _RETURN) & ~equal_to(data, at + 1, _LINE_FEED)
        breaks += count_bits((equal_to(data, at, _LINE_FEED) | lone_returns) & inside)
        trailing += count_bits(between(data, at, FIRST_TRAILING, FIRST_LEAD - 1) & inside)
    return breaks, trailing
