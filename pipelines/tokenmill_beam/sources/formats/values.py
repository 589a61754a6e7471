"""Making columns of a given type. A value that doesn't fit becomes null, and its record is marked as bad."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill_beam.sources.formats.streams import NOT_UTF8

_ALIASES = {"int": "int64", "integer": "int64", "float": "float64", "text": "string", "boolean": "bool"}
_REFUSALS = (pa.ArrowException, ValueError, TypeError, OverflowError)


def type_named(name: str) -> pa.DataType:
    name = name.strip().lower()
    if inner := re.fullmatch(r"list[<\[](.+)[>\]]", name):
        return pa.list_(type_named(inner[1]))
    if unit := re.fullmatch(r"timestamp\[(\w+), ?tz=utc\]", name):
        return pa.timestamp(unit[1], "UTC")
    return pa.type_for_alias(_ALIASES.get(name, name))


def is_text(type_: pa.DataType) -> bool:
    return type_ in (pa.string(), pa.large_string(), pa.string_view())


def is_list(type_: pa.DataType) -> bool:
    return bool(pa.types.is_list(type_) or pa.types.is_large_list(type_) or pa.types.is_fixed_size_list(type_))


def plain_type(type_: pa.DataType) -> pa.DataType:
    """One type for all the ways of storing the same values. What was only ever seen empty is taken for text."""
    if pa.types.is_dictionary(type_):
        return plain_type(type_.value_type)
    if is_list(type_):
        return pa.list_(plain_type(type_.value_type))
    if pa.types.is_struct(type_) and type_.num_fields:
        return pa.struct([(field.name, plain_type(field.type)) for field in type_])
    if pa.types.is_nested(type_) or isinstance(type_, pa.BaseExtensionType):
        raise TypeError(f"`datasets` could not load a column of {type_}")
    if pa.types.is_binary_view(type_) or pa.types.is_fixed_size_binary(type_):
        return pa.binary()
    return pa.string() if is_text(type_) or type_ == pa.null() else type_


def misfit(name: str, value: Any, type_: pa.DataType) -> str:
    shown = repr(value) if len(repr(value)) < 40 else f"{repr(value)[:36]}..."
    if type_ == pa.large_string():
        return f"{name!r} is {shown}, not text"
    return f"{name!r} is {shown}, which does not fit its type, {plain_type(type_)}. input.keep can state another"


def from_python(name: str, values: list[Any], type_: pa.DataType, bad: dict[int, str]) -> pa.Array:
    for index, value in enumerate(values):
        if not _fits(value, type_):
            bad.setdefault(index, misfit(name, value, type_))
            values[index] = None
    return _converted(name, values, lambda part: _from_fitting(part, type_), type_, bad)


def cast(name: str, column: pa.Array, type_: pa.DataType, bad: dict[int, str], *, exactly: bool = False) -> pa.Array:
    """Arrow's safe cast still rounds floats, drops an object's fields and takes 7 for true, unless `exactly` is set."""

    def convert(part: pa.Array) -> pa.Array:
        result = part.cast(type_)
        back = result.cast(part.type) if exactly and part.null_count < len(part) else None
        # NaN equals nothing, but is spelled the same.
        if back is not None and not back.equals(part) and repr(back.to_pylist()) != repr(part.to_pylist()):
            raise ValueError
        return result

    return column if column.type == type_ else _converted(name, column, convert, type_, bad)


def from_text(name: str, column: pa.Array, type_: pa.DataType, bad: dict[int, str], blanks: Sequence[str]) -> pa.Array:
    """For formats in which every value is text. In a column of another type, `blanks` stand for null."""
    if not is_text(type_):
        column = pc.utf8_trim_whitespace(column)
        column = pc.if_else(pc.is_in(column, pa.array(blanks)), None, column)
    return cast(name, column, type_, bad)


def checked_text(column: pa.Array, bad: dict[int, str]) -> pa.Array:
    """Readers hand over strings unchecked."""

    def check(part: pa.Array) -> pa.Array:
        part.validate(full=True)
        return part

    return _converted(None, column, check, column.type, bad)


def _converted(
    name: str | None, values: Any, convert: Callable[[Any], pa.Array], type_: pa.DataType, bad: dict[int, str]
) -> pa.Array:
    """Convert all at once, and only where that fails, narrow down by halves to the values at fault."""
    found, waiting = [], [(0, len(values))]
    while waiting:
        start, end = waiting.pop()
        try:
            found.append(convert(values[start:end]))
        except _REFUSALS:
            if end - start > 1:
                waiting += [((start + end) // 2, end), (start, (start + end) // 2)]
                continue
            if end > start:
                value = values[start].as_py() if name and isinstance(values, pa.Array) else values[start]
                bad.setdefault(start, misfit(name, value, type_) if name else NOT_UTF8)
            found.append(pa.nulls(end - start, type_))
    return found[0] if len(found) == 1 else pa.concat_arrays(found)


def _from_fitting(values: list[Any], type_: pa.DataType) -> pa.Array:
    return pa.array(values, pa.string()).cast(type_) if pa.types.is_temporal(type_) else pa.array(values, type_)


def _fits(value: Any, type_: pa.DataType) -> bool:
    """Stricter than Arrow, which would take true for 1.0, spell a string out as a list, and drop unknown keys."""
    match value:
        case None:
            return True
        case bool():
            return bool(pa.types.is_boolean(type_))
        case int() | float():
            if pa.types.is_floating(type_):
                return not float(np.finfo(f"float{type_.bit_width}").max) < abs(value) < math.inf
            return bool(pa.types.is_integer(type_) and value % 1 == 0)
        case str():
            return is_text(type_) or pa.types.is_temporal(type_)
        case list():
            return is_list(type_) and all(_fits(item, type_.value_type) for item in value)
    fields = {field.name: field.type for field in type_} if pa.types.is_struct(type_) else None
    return fields is not None and all(key in fields and _fits(item, fields[key]) for key, item in value.items())
