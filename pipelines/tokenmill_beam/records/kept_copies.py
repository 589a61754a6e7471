"""Kept columns that copy some of the encoded text. When a step rewrites that text, they must not keep it as it was."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from tokenmill.errors import SettingError
from tokenmill.kernels.arrays import one_array

_KEY = b"tokenmill:copies"

Rewrite = Callable[[str], str]


class Copy(NamedTuple):
    column: str
    """The column of ours that holds the text."""
    path: Sequence[str]
    """Where the copy lies within the kept column's objects."""
    is_whole: bool
    """Whether it is all of the text, and not a piece of it."""


def noting(field: pa.Field, copies: Sequence[Copy]) -> pa.Field:
    """A kept column's field, which says what the column copies."""
    return field.with_metadata({_KEY: json.dumps(copies)}) if copies else field


def with_copies_rewritten(before: pa.Table, after: pa.Table, rewrite: Rewrite | None = None) -> pa.Table:
    """The table `after`, whose kept copies follow its changes since `before`. `rewrite` made those, if given."""
    for place, field in enumerate(after.schema):
        for column, path, is_whole in json.loads((field.metadata or {}).get(_KEY, "[]")):
            old, new = (one_array(table[column]) for table in (before, after))
            if not new.equals(old):
                change = partial(_whole, new) if is_whole else partial(_pieces, field.name, old, new, rewrite)
                after = after.set_column(place, field, _changed_at(path, one_array(after[place]), change))
    return after


def _changed_at(path: Sequence[str], column: pa.Array, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    if not path:
        return change(column)
    children = column.flatten()
    place = column.type.get_field_index(path[0])
    if place >= 0:
        children[place] = _changed_at(path[1:], children[place], change)
    return pa.StructArray.from_arrays(children, fields=list(column.type), mask=column.is_null())


def _whole(texts: pa.Array, kept: pa.Array) -> pa.Array:
    return texts.cast(kept.type)


def _pieces(name: str, old: pa.Array, new: pa.Array, rewrite: Rewrite | None, kept: pa.Array) -> pa.Array:
    def as_encoded(value: Any, before: str, after: str) -> Any:
        if isinstance(value, list):
            return [as_encoded(item, before, after) for item in value]
        if rewrite and isinstance(value, str) and value not in before:
            return rewrite(value)  # A chat template, or JSON, has spelled it otherwise.
        if value is None or str(value) not in before or str(value) in after:
            return value
        if rewrite and isinstance(value, str) and (rewritten := rewrite(value)) in after:
            return rewritten
        raise SettingError(
            f"it rewrites text that comes from {name!r}, which input.keep would write as it was. "
            f"Leave that out of input.keep{'' if rewrite else ', or rewrite with map_texts'}"
        )

    return pa.array(list(map(as_encoded, kept.to_pylist(), _as_texts(old), _as_texts(new))), kept.type)


def _as_texts(column: pa.Array) -> list[str]:
    return ["\n".join(one) if isinstance(one, list) else one or "" for one in column.to_pylist()]
