"""A kernel that copies the objects of a JSON array as lines. It stops before anything else, and before any fault."""

from typing import NamedTuple

import numpy as np

from tokenmill.kernels.arrays import allocate
from tokenmill.kernels.jit import Bytes, Int64s, inlined, kernel
from tokenmill.kernels.machine import WINDOW, copy_window, equal_to, get, lowest_bit, put
from tokenmill.kernels.spans import SLACK
from tokenmill_beam.sources.formats.json import scanner

_QUOTE, _BACKSLASH, _COMMA, _SPACE, _TAB, _LINE_FEED = b'"\\, \t\n'
_OPEN_OBJECT, _CLOSE_OBJECT = b"{}"
_MOST_LINES = 1 << 16


class Lines(NamedTuple):
    """Records as JSON Lines."""

    content: Bytes
    ends: Int64s

    @classmethod
    def of(cls, record: bytes) -> "Lines":
        return cls(np.frombuffer(record.replace(b"\n", b" ") + b"\n", np.uint8), np.array([len(record) + 1]))


def take_objects(data: Bytes, start: int) -> tuple[Lines, int]:
    """The objects from `start` on that are held whole, each with its comma, and where the next element begins."""
    held = len(data) - SLACK
    content = allocate(held - start + 2 * SLACK, np.uint8)
    ends = allocate(_MOST_LINES + 1, np.int64)
    next_starts = allocate(_MOST_LINES + 1, np.int64)
    count = _copy_objects(data, start, held, content, ends, next_starts)
    size = int(ends[count])
    content[size : size + SLACK] = 0
    valid = scanner.count_valid(content, size, count)
    return Lines(content[: ends[valid]], ends[1 : valid + 1]), int(next_starts[valid])


@kernel
def _copy_objects(data: Bytes, at: int, held: int, content: Bytes, ends: Int64s, next_starts: Int64s) -> int:
    """Copy objects as lines, and return how many. Only their braces and strings are looked at."""
    count = 0
    ends[0] = 0
    next_starts[0] = at
    while count + 1 < len(ends):
        at = _skip_white_space(data, at)
        if get(data, at) != _OPEN_OBJECT:
            break
        at, to = _copy_object(data, at, held, content, ends[count])
        if at >= held:
            break
        at = _skip_white_space(data, at)
        if get(data, at) != _COMMA:
            break
        at += 1
        count += 1
        put(content, to, _LINE_FEED)
        ends[count] = to + 1
        next_starts[count] = at
    return count


@inlined
def _copy_object(data: Bytes, at: int, held: int, content: Bytes, to: int) -> tuple[int, int]:
    """Copy an object, and return its end in each array: `held` or more if unfinished, or a string breaks its line."""
    depth = 0
    is_in_string = False
    while at < held:
        copy_window(content, to, data, at)
        marks = equal_to(data, at, _QUOTE) | equal_to(data, at, _LINE_FEED)
        if is_in_string:
            marks |= equal_to(data, at, _BACKSLASH)
        else:
            marks |= equal_to(data, at, _OPEN_OBJECT) | equal_to(data, at, _CLOSE_OBJECT)
        plain = lowest_bit(marks)
        at += plain
        to += plain
        if plain == WINDOW:
            continue
        byte = get(data, at)
        at += 1
        to += 1
        if byte == _BACKSLASH:
            if get(data, at) != _LINE_FEED:
                put(content, to, get(data, at))
                at += 1
                to += 1
        elif byte == _QUOTE:
            is_in_string = not is_in_string
        elif is_in_string:
            return held, to
        elif byte == _LINE_FEED:
            put(content, to - 1, _SPACE)
        else:
            depth += 1 if byte == _OPEN_OBJECT else -1
            if not depth:
                break
    return at, to


@inlined
def _skip_white_space(data: Bytes, at: int) -> int:
    while get(data, at) in (_SPACE, _TAB, _LINE_FEED):
        at += 1
    return at
