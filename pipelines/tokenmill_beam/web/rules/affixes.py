"""spaCy's patterns for prefixes, suffixes and infixes as tables, and matching those.

Each pattern spells out a few forms. A form is a row of cells, each a class of characters: those that must come before
the affix, its own, and perhaps one that must or must not follow.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, product
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tokenmill.kernels.arrays import offsets_of
from tokenmill.kernels.jit import Bytes, Int32s, Int64s, inlined
from tokenmill.kernels.machine import get
from tokenmill.kernels.utf8 import CODE_POINTS

_NO_MATCH = -1
_PREFIX, _SUFFIX, _INFIX = range(3)
# The columns of the table of forms. _FIRST is the first of the affix's own cells.
_FIRST, _BEHIND, _SIZE, _REPEATS, _AHEAD, _NOT_AHEAD = range(6)


class _Cell(NamedTuple):
    ranges: list[tuple[int, int]]
    column: int = _SIZE
    """The column of its form that counts it."""


class Affixes(NamedTuple):
    groups: NDArray[np.int16]
    """For each code point: its group, whose members no pattern tells apart."""
    allows: Bytes
    """For each group and each cell: whether the one is in the other."""
    forms: Int64s
    candidates: Int64s
    """For each group and kind of affix, in order: the forms that can begin with it, or for suffixes end with it."""
    offsets: Int64s

    @classmethod
    def of(cls, prefixes: Sequence[str], suffixes: Sequence[str], infixes: Sequence[str]) -> Self:
        parse = re._parser.parse  # type: ignore[attr-defined]
        by_kind = [[form for one in kind for form in _forms(parse(one))] for kind in (prefixes, suffixes, infixes)]
        forms = list(chain.from_iterable(by_kind))
        cells = list(chain.from_iterable(forms))
        edges = sorted({0, *(edge for cell in cells for low, high in cell.ranges for edge in (low, high + 1))})
        groups = (np.searchsorted(edges, np.arange(CODE_POINTS), side="right") - 1).astype(np.int16)
        allows = np.zeros((len(edges), len(cells)), np.uint8)
        for place, cell in enumerate(cells):
            for low, high in cell.ranges:
                allows[groups[low] : groups[high] + 1, place] = True
        table = np.array([np.bincount([cell.column for cell in form], minlength=_NOT_AHEAD + 1) for form in forms])
        table[:, _FIRST] = offsets_of(list(map(len, forms)))[:-1] + table[:, _BEHIND]
        kinds = np.repeat([_PREFIX, _SUFFIX, _INFIX], list(map(len, by_kind)))
        outer_cells = table[:, _FIRST] + np.where(kinds == _SUFFIX, table[:, _SIZE] - 1, 0)
        is_candidate = np.stack([allows[:, outer_cells] & (kinds == kind) for kind in (_PREFIX, _SUFFIX, _INFIX)], 1)
        return cls(groups, allows, table, np.nonzero(is_candidate)[2].copy(), offsets_of(is_candidate.sum(2).ravel()))


def _forms(items: Sequence[tuple[Any, Any]]) -> list[list[_Cell]]:
    """All that a parsed pattern can be, in the order in which `re` tries it."""
    return [list(chain.from_iterable(pieces)) for pieces in product(*(_choices(*item) for item in items))]


def _choices(operation: Any, value: Any) -> Iterator[list[_Cell]]:
    match operation.name, value:
        case "LITERAL", point:
            yield [_Cell([(point, point)])]
        case "IN", members:
            yield [_Cell([one if kind.name == "RANGE" else (int(one), int(one)) for kind, one in members])]
        case "BRANCH", (_, branches):
            yield from chain.from_iterable(map(_forms, branches))
        case "MAX_REPEAT", (1, _, inner):
            [[cell]] = _forms(inner)
            yield [cell, cell._replace(column=_REPEATS)]
        case "ASSERT" | "ASSERT_NOT" as name, (direction, inner):
            column = {("ASSERT", -1): _BEHIND, ("ASSERT", 1): _AHEAD, ("ASSERT_NOT", 1): _NOT_AHEAD}[name, direction]
            [form] = _forms(inner)
            yield [cell._replace(column=column) for cell in form]
        case name, _:
            raise NotImplementedError(f"this version of spaCy has {name} in its affixes")


@inlined
def _allows(affixes: Affixes, cell: int, points: Int32s, at: int) -> bool:
    return bool(affixes.allows[get(affixes.groups, get(points, at)), cell])


@inlined
def _candidates(affixes: Affixes, kind: int, points: Int32s, at: int) -> tuple[int, int]:
    place = 3 * get(affixes.groups, get(points, at)) + kind
    return get(affixes.offsets, place), get(affixes.offsets, place + 1)


@inlined
def _match(affixes: Affixes, form: int, points: Int32s, at: int, start: int, end: int) -> int:
    """Where a form ends that begins at a place in a piece, or _NO_MATCH."""
    first, behind, size = affixes.forms[form, _FIRST], affixes.forms[form, _BEHIND], affixes.forms[form, _SIZE]
    if at - behind < start or at + size > end:
        return _NO_MATCH
    for place in range(-behind, size):
        if not _allows(affixes, first + place, points, at + place):
            return _NO_MATCH
    stop: int = at + size
    while affixes.forms[form, _REPEATS] and stop < end and _allows(affixes, first + size, points, stop):
        stop += 1
    if affixes.forms[form, _AHEAD] or affixes.forms[form, _NOT_AHEAD]:
        follows = stop < end and _allows(affixes, first + size, points, stop)
        return stop if follows == bool(affixes.forms[form, _AHEAD]) else _NO_MATCH
    return stop


@inlined
def _size_at(affixes: Affixes, kind: int, points: Int32s, at: int, start: int, end: int) -> int:
    first, last = _candidates(affixes, kind, points, at)
    for place in range(first, last):
        stop = _match(affixes, get(affixes.candidates, place), points, at, start, end)
        if stop != _NO_MATCH:
            return stop - at
    return 0


@inlined
def prefix_size(affixes: Affixes, points: Int32s, start: int, end: int) -> int:
    return _size_at(affixes, _PREFIX, points, start, start, end)


@inlined
def infix_size(affixes: Affixes, points: Int32s, at: int, start: int, end: int) -> int:
    return _size_at(affixes, _INFIX, points, at, start, end)


@inlined
def suffix_size(affixes: Affixes, points: Int32s, start: int, end: int) -> int:
    """The size of the longest suffix."""
    longest = 0
    first, last = _candidates(affixes, _SUFFIX, points, end - 1)
    for place in range(first, last):
        form = get(affixes.candidates, place)
        at = end - affixes.forms[form, _SIZE]
        if _match(affixes, form, points, at, start, end) != end:
            continue
        while (
            affixes.forms[form, _REPEATS]
            and at > start
            and _allows(affixes, affixes.forms[form, _FIRST], points, at - 1)
        ):
            at -= 1
        longest = max(longest, end - at)
    return longest
