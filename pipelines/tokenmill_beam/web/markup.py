"""Finding the pages on which an HTML parser would take time in the square of their size, without parsing them."""

import numpy as np
import pyarrow as pa

from tokenmill.kernels.hashing import same_bytes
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

_VOID, _RAW, _FOREIGN, _OTHER, _FORMATTING, _ANCHOR, _OPTION, _PARAGRAPH = range(8)
_ITEM, _TERM, _BLOCK, _CELL, _ROW, _BODY, _TABLE = range(8, 15)
_ELEMENTS = {
    _VOID: "area base basefont bgsound body br col embed frame head hr html img input link meta param source track wbr",
    _RAW: "script style textarea title",
    _FOREIGN: "math svg",
    _FORMATTING: "b big code em font i s small strike strong tt u",
    _ANCHOR: "a",
    _OPTION: "option",
    _PARAGRAPH: "p",
    _ITEM: "li",
    _TERM: "dd dt",
    _BLOCK: "article aside center div dl footer form h1 h2 h3 h4 header main nav ol pre section select ul",
    _CELL: "td th",
    _ROW: "tr",
    _BODY: "tbody",
    _TABLE: "table",
}
"""The kinds of element, from the innermost. Those that a page has once count as void."""
_NAME, _KIND, _START, _SIZE = range(4)
"""The columns of the stack of open elements. The last two are those of the start tag."""
_BY_NAME = sorted((int.from_bytes(name.encode()), kind) for kind, names in _ELEMENTS.items() for name in names.split())
_KINDS = np.array(_BY_NAME)
_LOWER_CASE = 0x20
_SLASH, _OPEN, _CLOSE, _SPACE, _DASH = b"/<> -"


def pages_beyond_limits(pages: pa.Array) -> dict[int, str]:
    """The reason for each page that is refused, by its place."""
    verdicts = np.empty(len(pages), np.int64)
    _check(Spans.of(pages), _KINDS, np.empty((_MOST_DEPTH + 1, _SIZE + 1), np.int64), verdicts)
    return {place: _REASONS[verdicts[place]] for place in np.flatnonzero(verdicts).tolist()}


@kernel
def _check(pages: Spans, kinds: Int64s, stack: Int64s, verdicts: Int64s) -> None:
    for page in range(len(verdicts)):
        start, end = pages.starts[page], pages.ends[page]
        verdicts[page] = _LARGE if end - start > MOST_PAGE_BYTES else _verdict(pages.data, start, end, kinds, stack)


@inlined
def _verdict(data: Bytes, at: int, end: int, kinds: Int64s, stack: Int64s) -> int:
    """Follow the open elements, roughly as a parser does."""
    depth = 0
    while True:
        at = _find(data, _OPEN, at, end) + 1
        if at >= end:
            return _FINE
        is_end_tag = get(data, at) == _SLASH
        if not ord("a") <= get(data, at + is_end_tag) | _LOWER_CASE <= ord("z"):
            at = _after_comment(data, at, end)
            continue
        start = at
        name, at = _name_at(data, at + is_end_tag, end)
        attributes, at = _rest_of_tag(data, at, end)
        kind = _kind_of(kinds, name)
        if attributes > _MOST_ATTRIBUTES:
            return _WIDE
        if is_end_tag:
            depth = _closed(data, stack, depth, name, kind)
        elif kind == _RAW:
            at = _end_tag_of(name, data, at, end)
        elif kind != _VOID:
            depth = _opened(data, stack, depth, name, kind, start, at)
        if depth > _MOST_DEPTH:
            return _DEEP


@inlined
def _opened(data: Bytes, stack: Int64s, depth: int, name: int, kind: int, start: int, end: int) -> int:
    """Open an element. Only within SVG and MathML does a slash end one."""
    if depth and stack[depth - 1, _KIND] == _FOREIGN and kind < _PARAGRAPH:
        kind = _FOREIGN
    if kind == _FOREIGN and get(data, end - 1) == _SLASH:
        return depth
    if kind >= _ANCHOR and kind != _BLOCK and kind != _TABLE:  # It ends one of its kind that was left open.
        level = depth - 1
        while level >= 0 and stack[level, _KIND] < (_ITEM if kind == _TERM else kind):
            level -= 1
        if level < 0 and kind >= _CELL:
            return depth
        if level >= 0 and stack[level, _KIND] == kind:
            depth = _ended(data, stack, depth, level)
    put(stack[depth], _NAME, name)
    put(stack[depth], _KIND, kind)
    put(stack[depth], _START, start)
    put(stack[depth], _SIZE, end - start)
    return depth + 1


@inlined
def _closed(data: Bytes, stack: Int64s, depth: int, name: int, kind: int) -> int:
    """Close the innermost element of a name. An inline one doesn't reach out of a block."""
    for level in range(depth - 1, -1, -1):
        if stack[level, _NAME] == name:
            return _ended(data, stack, depth, level)
        if _OTHER <= kind <= _FORMATTING and stack[level, _KIND] >= _BLOCK:
            break
    return depth


@inlined
def _ended(data: Bytes, stack: Int64s, depth: int, level: int) -> int:
    """End an element, with all within it. But for a table's, its formatting is opened again, each kind of tag once."""
    kept = level
    for inner in range(level + 1, depth if stack[level, _KIND] < _CELL else 0):
        if stack[inner, _KIND] == _FORMATTING and not _is_open(data, stack, kept, inner):
            for column in range(_SIZE + 1):
                put(stack[kept], column, stack[inner, column])
            kept += 1
    return kept


@inlined
def _is_open(data: Bytes, stack: Int64s, depth: int, inner: int) -> bool:
    """Whether one of the outer elements has the same tag as an inner one."""
    start, size = stack[inner, _START], stack[inner, _SIZE]
    level = depth - 1
    while level >= 0 and not (
        stack[level, _SIZE] == size and same_bytes(data, stack[level, _START], data, start, size)
    ):
        level -= 1
    return level >= 0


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
