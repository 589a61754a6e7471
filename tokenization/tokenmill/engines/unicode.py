"""Character sets as the reference, `tokenizers` 0.23, sees them. scripts/make_unicode_tables.py writes the data."""

import functools
import json
import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tokenmill.kernels.jit import Bytes
from tokenmill.kernels.utf8 import CODE_POINTS

Members = NDArray[np.bool_]


@functools.cache
def _tables() -> dict[str, list[int]]:
    """The sets by name. Each is the list of the code points at which it begins and ends, in turn."""
    tables: dict[str, list[int]] = json.loads(Path(__file__).with_name("unicode.json").read_bytes())
    return tables


def members(name: str) -> Members:
    """Whether each code point is in the named set."""
    run_lengths = np.diff([0, *_tables()[name], CODE_POINTS])
    is_inside = np.arange(len(run_lengths)) % 2 == 1
    return np.repeat(is_inside, run_lengths)


def code_points(name: str) -> list[int]:
    """The code points of the named set, in order."""
    return [point for first, last in ranges(name) for point in range(first, last + 1)]


def among(chars: str) -> Members:
    found = np.zeros(CODE_POINTS, np.bool_)
    found[[ord(char) for char in chars]] = True
    return found


def class_table(sets: dict[int, Members]) -> Bytes:
    """The sum of the bits whose set holds a code point, for every code point."""
    table = np.zeros(CODE_POINTS, np.uint8)
    for bit, found in sets.items():
        table |= found.view(np.uint8) * np.uint8(bit)  # Several times quicker than indexing with the set.
    return table


def ranges(name: str) -> list[tuple[int, int]]:
    """The first and last code point of each run in the named set."""
    edges = _tables()[name]
    return [(start, end - 1) for start, end in zip(edges[::2], edges[1::2], strict=True)]


def lowercase() -> dict[int, str]:
    """The lower case of each character that has one, as a table for `str.translate`."""
    rows: list[list[int]] = _tables()["lowercase"]  # type: ignore[assignment]
    return {point: "".join(map(chr, lower)) for point, *lower in rows}


def property_set(name: str) -> str | None:
    """The name of the set for a general category or a script, in any form that `\\p{...}` takes."""
    names: dict[str, str] = _tables()["properties"]  # type: ignore[assignment]
    return names.get(re.sub("[ _-]", "", name).lower())


def case_groups() -> list[list[int]]:
    """The groups of code points that match each other in a pattern that ignores case."""
    return _tables()["case_groups"]  # type: ignore[return-value]
