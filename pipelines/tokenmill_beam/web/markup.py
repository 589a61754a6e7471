"""Finding the pages on which an HTML parser would take time in the square of their size, without parsing them."""

import numpy as np
import pyarrow as pa

from tokenmill.kernels.jit import Bytes, Int64s, inlined, kernel
from tokenmill.kernels.machine import WINDOW, equal_to, get, lowest_bit, put
from tokenmill.kernels.spans import Spans
from tokenmill_beam.web.decoding import MOST_PAGE_BYTES, TOO_LARGE

_MOST_DEPTH = 1000
_MOST_ATTRIBUTES = 1000
_FINE, _LARGE, _DEEP, _WIDE = range(4)
_REASONS = {
    _LARGE: TOO_LARGE,
    _DEEP: f"the page nests more than {_MOST_DEPTH:,} elements",
    _WIDE: f"a tag of the page has more than {_MOST_ATTRIBUTES:,} attributes",
}

_OTHER, _VOID, _RAW, _MAY_STAY_OPEN, _BLOCK, _FOREIGN = range(6)
_ELEMENTS = {
    _VOID: "area base basefont bgsound body br col embed frame head hr html img input link meta param source track wbr",
    _RAW: "script style textarea title",
    _MAY_STAY_OPEN: "a dd dt li option p tbody td th tr",
    _BLOCK: "article aside center div dl footer form header main nav ol section select table ul",
    _FOREIGN: "math svg",
}
"""The kinds of element. Those that a page has once count as void."""
_BY_NAME = sorted((int.from_bytes(name.encode()), kind) for kind, names in _ELEMENTS.items() for name in names.split())
_KINDS = np.array(_BY_NAME)
_LOWER_CASE = 0x20
_SLASH, _OPEN, _CLOSE, _SPACE, _DASH = b"/<> -"


def pages_beyond_limits(pages: pa.Array) -> dict[int, str]:
    """The reason for each page that is refused, by its place."""
    verdicts = np.empty(len(pages), np.int64)
    _check(Spans.of(pages), _KINDS, np.empty((_MOST_DEPTH + 1, 2), np.int64), verdicts)
    return {place: _REASONS[verdicts[place]] for place in np.flatnonzero(verdicts).tolist()}


@kernel
def _check(pages: Spans, kinds: Int64s, stack: Int64s, verdicts: Int64s) -> None:
    for page in range(len(verdicts)):
        start, end = pages.starts[page], pages.ends[page]
        verdicts[page] = _LARGE if end - start > MOST_PAGE_BYTES else _verdict(pages.data, start, end, kinds, stack)


@inlined
def _verdict(data: Bytes, at: int, end: int, kinds: Int64s, stack: Int64s) -> int:
    """Follow the open elements, roughly as a parser does. The stack has the name and the kind of each."""
    depth = 0
    while True:
        at = _find(data, _OPEN, at, end) + 1
        if at >= end:
            return _FINE
        is_end_tag = get(data, at) == _SLASH
        if not ord("a") <= get(data, at + is_end_tag) | _LOWER_CASE <= ord("z"):
            at = _after_comment(data, at, end)
            continue
        name, at = _name_at(data, at + is_end_tag, end)
        attributes, at = _rest_of_tag(data, at, end)
        kind = _kind_of(kinds, name)
        if attributes > _MOST_ATTRIBUTES:
            return _WIDE
        if is_end_tag:
            depth = _closed(stack, depth, name, kind)
        elif kind == _RAW:
            at = _end_tag_of(name, data, at, end)
        elif kind != _VOID:
            depth = _opened(stack, depth, name, kind, get(data, at - 1) == _SLASH)
        if depth > _MOST_DEPTH:
            return _DEEP


@inlined
def _opened(stack: Int64s, depth: int, name: int, kind: int, ends_itself: bool) -> int:
    """Open an element. Only within SVG and MathML does a slash end one."""
    around = stack[depth - 1, 1] if depth else _OTHER
    kind = _FOREIGN if around == _FOREIGN and kind != _BLOCK else kind
    if kind == _FOREIGN and ends_itself:
        return depth
    depth -= kind == around == _MAY_STAY_OPEN
    put(stack[depth], 0, name)
    put(stack[depth], 1, kind)
    return depth + 1


@inlined
def _closed(stack: Int64s, depth: int, name: int, kind: int) -> int:
    """Close the innermost element of a name, with all within it. An inline one doesn't reach out of a block."""
    for level in range(depth - 1, -1, -1):
        if stack[level, 0] == name:
            return level
        if kind == _OTHER and stack[level, 1] == _BLOCK:
            break
    return depth


@inlined
def _kind_of(kinds: Int64s, name: int) -> int:
    low, high = 0, len(kinds) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if kinds[middle, 0] < name else (low, middle)
    return get(kinds[low], 1) if kinds[low, 0] == name else _OTHER


@inlined
def _name_at(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """A tag's name as the number that its last eight bytes make in lower case, and its end."""
    name = 0
    while at < end and get(data, at) > _SPACE and get(data, at) != _SLASH and get(data, at) != _CLOSE:
        name = name << 8 | get(data, at) | _LOWER_CASE
        at += 1
    return name, at


@inlined
def _rest_of_tag(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """About how many attributes follow, and where the tag's last bracket is."""
    count = 0
    previous = _SPACE
    while at < end and get(data, at) != _CLOSE:
        byte = get(data, at)
        is_quote = byte == ord('"') or byte == ord("'")
        if is_quote and previous == ord("="):
            at = _find(data, byte, at + 1, end)
            byte = _SPACE
        count += byte > _SPACE and (previous <= _SPACE or previous == _SLASH)
        previous = byte
        at += 1
    return count, min(at, end)


@inlined
def _after_comment(data: Bytes, at: int, end: int) -> int:
    """The end of any comment that begins after a bracket."""
    if get(data, at) != ord("!") or get(data, at + 1) != _DASH or get(data, at + 2) != _DASH:
        return at
    while at < end and (get(data, at) != _CLOSE or get(data, at - 1) != _DASH or get(data, at - 2) != _DASH):
        at = _find(data, _CLOSE, at + 1, end)
    return at


@inlined
def _end_tag_of(name: int, data: Bytes, at: int, end: int) -> int:
    while at < end:
        at = _find(data, _OPEN, at + 1, end)
        if get(data, at + 1) == _SLASH and _name_at(data, at + 2, min(end, at + WINDOW))[0] == name:
            break
    return at


@inlined
def _find(data: Bytes, byte: int, at: int, end: int) -> int:
    while at < end and get(data, at) != byte:
        at += lowest_bit(equal_to(data, at, byte))
    return min(at, end)
