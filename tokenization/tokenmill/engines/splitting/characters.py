"""Sets of characters, and the classes that a pre-tokenizer's sets divide Unicode into.

A set is an integer with a bit for each code point, so `|` is union and `&` is intersection.
"""

import functools
from collections.abc import Iterable

import numpy as np

from tokenmill.engines import Unsupported, unicode
from tokenmill.engines.unicode import Members
from tokenmill.kernels.jit import Bytes
from tokenmill.kernels.utf8 import CODE_POINTS

EDGE = 1 << CODE_POINTS
"""What lies before a text's first character and after its last."""
EVERY_CHAR = EDGE - 1
ANYTHING = EVERY_CHAR | EDGE

_MOST_CLASSES = 128


def span(first: int, last: int) -> int:
    return (2 << last) - (1 << first)


def listed(chars: str) -> int:
    return sum(1 << ord(char) for char in set(chars))


@functools.cache
def named(name: str) -> int:
    return _packed(unicode.members(name))


@functools.lru_cache(maxsize=64)
def in_any_case(chars: int) -> int:
    """The set with each character that matches one of these where case is ignored."""
    points, partners = _case_pairs()
    found = _unpacked(chars)
    found[partners[found[points]]] = True
    return _packed(found)


@functools.cache
def long_foldings() -> dict[str, str]:
    """The characters that also match several where case is ignored, as `ß` matches `ss`."""
    cased = map(chr, unicode.code_points("property_casedletter"))
    return {char: char.casefold() for char in cased if len(char.casefold()) > 1}


def divide(sets: Iterable[int]) -> list[int]:
    """The fewest classes such that each set holds all of a class or none of it. The last is EDGE."""
    classes = [EVERY_CHAR]
    for chars in dict.fromkeys(sets):
        classes = [part for whole in classes for part in (whole & chars, whole ^ (whole & chars)) if part]
        if len(classes) > _MOST_CLASSES:
            raise Unsupported("split patterns that tell too many characters apart")
    return [*classes, EDGE]


def touched(classes: list[int], chars: int) -> Members:
    """Whether each class holds any of these characters."""
    return np.array([bool(whole & chars) for whole in classes])


def class_numbers(classes: list[int]) -> Bytes:
    """The number of each code point's class. It is built a bit at a time, as bits are fewer than classes."""
    planes = [0] * len(classes).bit_length()
    for number, chars in enumerate(classes[:-1]):
        for bit in range(len(planes)):
            if number >> bit & 1:
                planes[bit] |= chars
    return unicode.class_table({1 << bit: _unpacked(chars) for bit, chars in enumerate(planes)})


@functools.cache
def _case_pairs() -> np.typing.NDArray[np.int64]:
    """Two rows: a code point above each one that it matches."""
    return np.array([(point, other) for group in unicode.case_groups() for point in group for other in group]).T


def _packed(members: Members) -> int:
    return int.from_bytes(np.packbits(members, bitorder="little").tobytes(), "little")


def _unpacked(chars: int) -> Members:
    packed = np.frombuffer(chars.to_bytes(CODE_POINTS // 8, "little"), np.uint8)
    return np.unpackbits(packed, bitorder="little").view(np.bool_)
