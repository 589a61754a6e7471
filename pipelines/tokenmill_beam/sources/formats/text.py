"""Text files: a record for each line, each paragraph or each file."""

import re
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokenmill.kernels.arrays import allocate, copy_ranges, offsets_of
from tokenmill.kernels.jit import Bytes, Int64s, inlined, kernel
from tokenmill.kernels.machine import equal_to, get, lowest_bit
from tokenmill.kernels.spans import SLACK, string_array, with_slack
from tokenmill_beam.sources.formats import Block, BrokenFile, FileRange, ReadSpec, Records, values
from tokenmill_beam.sources.formats.text_blocks import bytes_of, line_blocks, multiline_blocks

PATH = "path"
"""The field with the name of a record's file, which whoever knows the file fills in."""
_LAST_BLANK_LINE = re.compile(rb".*\n[ \t]*\n", re.DOTALL)
_NEWLINE = ord("\n")
_RETURN = ord("\r")
_SPACE = ord(" ")
_TAB = ord("\t")
# The columns of the table that `_find_lines` fills.
_COLUMNS = 3
_START, _END, _LINE = range(_COLUMNS)


class _Extents(NamedTuple):
    """Where each record lies in a block."""

    starts: Int64s
    ends: Int64s
    lines: Int64s
    """The line on which it begins, counted from 0."""


def read(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> Iterator[Block]:
    if spec.settings.text_unit == "line":
        return line_blocks(file, file_range, spec)
    if spec.settings.text_unit == "paragraph":
        return multiline_blocks(file, spec, _LAST_BLANK_LINE)
    return multiline_blocks(file, spec, up_to_last=None)  # The file is never cut.


def parse(block: Block, spec: ReadSpec) -> Records:
    if others := set(spec.required) - {spec.body, PATH}:
        raise BrokenFile(f"a text file has no field {min(others)!r}")
    unit = spec.settings.text_unit
    data = block.content if unit == "line" else _with_plain_line_ends(block)
    records = _filled_lines(data, block)
    is_blank = len(records.lines) == 0
    if unit == "paragraph" and not is_blank:
        records = _paragraphs(records)
    elif unit == "file" and block.files is not None:
        records = _Extents(*block.files.T)
    elif unit == "file" and not is_blank:
        records = _Extents(starts=np.array([0]), ends=np.array([block.size]), lines=np.array([0]))
    bad: dict[int, str] = {}
    texts = values.checked_text(_copy_texts(data, records), bad)
    missing = {name: pa.nulls(len(texts), type_) for name, type_ in spec.fields.items()}
    return Records(missing | {spec.body: texts}, records.lines + block.first, bad)


def peek(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> dict[str, Any]:
    return {spec.body: pa.string(), PATH: pa.string()}


def _with_plain_line_ends(block: Block) -> Bytes:
    """A block's text with LF for bare carriage returns, as records hold their line ends. Reading has replaced CRLF."""
    return with_slack(bytes_of(block).replace(b"\r", b"\n"))


def _filled_lines(data: Bytes, block: Block) -> _Extents:
    found = np.empty((block.lines + 1, _COLUMNS), np.int64)
    count = _find_lines(data, block.size, found)
    # `block.lines` leaves out bare carriage returns, and is 0 for records of several lines.
    if count > len(found):
        found = np.empty((count, _COLUMNS), np.int64)
        _find_lines(data, block.size, found)
    return _Extents(found[:count, _START], found[:count, _END], found[:count, _LINE])


def _paragraphs(filled: _Extents) -> _Extents:
    """Join each run of lines that have no blank line between them."""
    has_gap = np.diff(filled.lines) > 1
    opens = np.concatenate(([True], has_gap))
    closes = np.concatenate((has_gap, [True]))
    return _Extents(filled.starts[opens], filled.ends[closes], filled.lines[opens])


def _copy_texts(data: Bytes, records: _Extents) -> pa.Array:
    sizes = records.ends - records.starts
    offsets = offsets_of(sizes)
    joined = allocate(offsets[-1] + SLACK, np.uint8)
    copy_ranges(joined, offsets[:-1], data, records.starts, sizes)
    return string_array(joined, offsets)


@kernel
def _find_lines(data: Bytes, size: int, found: Int64s) -> int:
    """List the start, end and number of each line that is not blank. Returns their count, even if too many to fit."""
    start = line = count = 0
    while start < size:
        end = _line_end(data, start, size)
        if not _is_blank(data, start, end):
            if count < len(found):
                found[count, _START] = start
                found[count, _END] = end
                found[count, _LINE] = line
            count += 1
        is_crlf = get(data, end) == _RETURN and get(data, end + 1) == _NEWLINE
        start = end + 2 if is_crlf else end + 1
        line += 1
    return count


@inlined
def _line_end(data: Bytes, at: int, size: int) -> int:
    """Where a line ends. Each step goes to the first line break in a window, or past the window if it has none."""
    while at < size and get(data, at) != _NEWLINE and get(data, at) != _RETURN:
        breaks = equal_to(data, at, _NEWLINE) | equal_to(data, at, _RETURN)
        at += lowest_bit(breaks)
    return min(at, size)


@inlined
def _is_blank(data: Bytes, at: int, end: int) -> bool:
    while at < end and (get(data, at) == _SPACE or get(data, at) == _TAB):
        at += 1
    return at >= end
