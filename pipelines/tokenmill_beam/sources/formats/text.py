"""Text files: a record for each line, each paragraph or each file."""

import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa

from tokenmill.kernels.arrays import allocate, copy_ranges, offsets_of, read_only
from tokenmill.kernels.jit import Bytes, Int64s, kernel
from tokenmill.kernels.machine import between, get, lowest_bit
from tokenmill.kernels.spans import SLACK, string_array, with_slack
from tokenmill_beam.job.schema import InputSettings
from tokenmill_beam.sources.formats import Block, BrokenFile, FileRange, ReadSpec, Records, values
from tokenmill_beam.sources.formats.streams import line_blocks, multiline_blocks

UNIT = "line"
HOLDS_GIL = False
_LAST_BLANK_LINE = re.compile(rb".*\n[ \t]*\n", re.DOTALL)


def can_cut(settings: InputSettings) -> bool:
    return settings.text_unit == "line" and settings.encoding == "utf-8"


def read(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> Iterator[Block]:
    if spec.settings.text_unit == "line":
        return line_blocks(file, file_range, spec)
    return multiline_blocks(
        file, file_range, spec, _last_paragraph if spec.settings.text_unit != "file" else lambda _: 0
    )


def parse(block: Block, spec: ReadSpec) -> Records:
    unit = spec.settings.text_unit
    data = read_only(block.content if unit == "line" else with_slack(block.content.replace(b"\r", b"\n")))
    found = np.empty((block.lines + 1, 3), np.int64)
    while (count := _find_lines(data, block.size, found)) > len(found):
        found = np.empty((count, 3), np.int64)
    starts, ends, numbers = found[:count].T
    if unit == "paragraph" and count:
        opens = np.diff(numbers, prepend=-2) > 1
        starts, ends, numbers = starts[opens], ends[np.roll(opens, -1)], numbers[opens]
    elif unit == "file" and count:
        starts, ends, numbers = np.array([[0], [block.size], [0]])
    offsets = offsets_of(ends - starts)
    joined = allocate(offsets[-1] + SLACK, np.uint8)
    copy_ranges(joined, offsets[:-1], data, starts, ends - starts)
    bad: dict[int, str] = {}
    texts = values.checked_text(string_array(joined, offsets), bad)
    if others := spec.fields.keys() - {spec.settings.text}:
        raise BrokenFile(f"a text file has no field {min(others)!r}")
    return Records({spec.settings.text: texts}, numbers + block.first, bad)


def peek(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> dict[str, Any]:
    return {spec.settings.text: pa.string()}


def _last_paragraph(text: bytes) -> int:
    found = _LAST_BLANK_LINE.match(text)
    return found.end() if found else 0


@kernel
def _find_lines(data: Bytes, size: int, found: Int64s) -> int:
    """The start, end and number of each line that is not blank. Returns how many there are, even if too many to fit."""
    start = number = count = 0
    while start < size:
        end = start
        while end < size and get(data, end) != 10 and get(data, end) != 13:
            end += lowest_bit(between(data, end, 10, 10) | between(data, end, 13, 13))
        end, first = min(end, size), start
        while first < end and (get(data, first) == 0x20 or get(data, first) == 0x09):
            first += 1
        if first < end:
            if count < len(found):
                found[count, 0], found[count, 1], found[count, 2] = start, end, number
            count += 1
        start, number = end + 1 + (get(data, end) == 13 and get(data, end + 1) == 10), number + 1
    return count
