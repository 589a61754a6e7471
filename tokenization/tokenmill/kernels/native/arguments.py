"""How a kernel's arguments reach its machine code: as one word for each number and each array."""

from typing import Any, NamedTuple

import numpy as np

Kind = Any
"""What code is compiled for: `int`, `bool`, `float`, the fields of an ArrayKind, or a tuple's class and its kinds."""


class ArrayKind(NamedTuple):
    dtype: np.dtype[Any]
    dimensions: int
    is_contiguous: bool


def flatten(values: tuple[Any, ...], words: list[Any]) -> tuple[Kind, ...]:
    """Add the values to `words`, and return their kinds. An array's word is the address of its Python object."""
    kinds: list[Kind] = []
    for value in values:
        if isinstance(value, np.ndarray):
            words.append(id(value))
            kinds.append((value.dtype, value.ndim, value.flags.c_contiguous))
        elif isinstance(value, tuple):
            kinds.append((type(value), flatten(value, words)))
        else:
            kind = _kind_of_number(value)
            words.append(kind(value))
            kinds.append(kind)
    return tuple(kinds)


def is_array(kind: Kind) -> bool:
    return isinstance(kind, tuple) and isinstance(kind[0], np.dtype)


def _kind_of_number(value: object) -> type[Any]:
    if isinstance(value, bool | np.bool_):
        return bool
    if isinstance(value, int | np.integer):
        return int
    if isinstance(value, float | np.floating):
        return float
    raise TypeError(f"a kernel takes numbers, arrays and tuples of those, not {type(value).__name__}")
