"""Making columns of a given type. A value that doesn't fit becomes null, and its record is marked as bad."""

import json
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill_beam.sources.formats.reasons import misfit
from tokenmill_beam.sources.formats.streams import NOT_UTF8

T = TypeVar("T")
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
    if is_text(type_) or type_ == pa.null():
        return pa.string()
    return type_


def shown(scalar: pa.Scalar) -> Any:
    """A scalar as a Python value. Python's types can't hold nanoseconds, or years past 9999, so those are text."""
    try:
        return scalar.as_py()
    except (ValueError, OverflowError, pa.ArrowException):
        if isinstance(scalar, pa.ListScalar):
            return list(map(shown, scalar.values))
        if isinstance(scalar, pa.StructScalar):
            return {name: shown(scalar[name]) for name in scalar}
        return scalar.cast(pa.string()).as_py()


def from_python(name: str, values: list[Any], type_: pa.DataType, bad: dict[int, str]) -> pa.Array:
    for index, value in enumerate(values):
        if not _fits(value, type_):
            bad.setdefault(index, misfit(name, value, type_))
            values[index] = None

    def convert(part: Sequence[object]) -> pa.Array:
        if pa.types.is_temporal(type_):
            return pa.array(part, pa.string()).cast(type_)
        return pa.array(part, type_)

    return _converted(values, convert, type_, bad, explain=lambda value: misfit(name, value, type_))


def cast(name: str, column: pa.Array, type_: pa.DataType, bad: dict[int, str], *, exactly: bool = False) -> pa.Array:
    """Cast a column. Unless `exactly` is set, Arrow rounds floats, drops an object's fields and takes 7 for true."""
    if column.type == type_:
        return column

    def convert(part: pa.Array) -> pa.Array:
        result = part.cast(type_)
        if exactly and not _casts_back(result, part):
            raise ValueError("the cast changed a value")
        return result

    return _converted(column, convert, type_, bad, explain=lambda scalar: misfit(name, shown(scalar), type_))


def _casts_back(result: pa.Array, original: pa.Array) -> bool:
    if original.null_count == len(original):
        return True
    back = result.cast(original.type)
    # NaN equals nothing, but is spelled the same.
    return back.equals(original) or repr(list(map(shown, back))) == repr(list(map(shown, original)))


def from_text(name: str, column: pa.Array, type_: pa.DataType, bad: dict[int, str], blanks: Sequence[str]) -> pa.Array:
    """Convert a column of a format in which every value is text. For another type, `blanks` stand for null."""
    if not is_text(type_):
        column = pc.utf8_trim_whitespace(column)
        column = pc.if_else(pc.is_in(column, pa.array(blanks)), None, column)
    if is_list(type_):
        return from_python(name, [_json_in(cell, type_) for cell in column.to_pylist()], type_, bad)
    return cast(name, column, type_, bad)


def _json_in(cell: str | None, type_: pa.DataType) -> Any:
    """The list that a cell has as JSON, or else the cell."""
    try:
        return cell and json.loads(cell, parse_int=str if is_text(type_.value_type) else int)
    except (ValueError, RecursionError):
        return cell


def checked_text(column: pa.Array, bad: dict[int, str]) -> pa.Array:
    """The column with null for any invalid UTF-8. Readers hand over strings unchecked."""

    def check(part: pa.Array) -> pa.Array:
        part.validate(full=True)
        return part

    return _converted(column, check, column.type, bad, explain=lambda scalar: NOT_UTF8)


def _converted(
    values: Sequence[T],
    convert: Callable[[Sequence[T]], pa.Array],
    type_: pa.DataType,
    bad: dict[int, str],
    explain: Callable[[T], str],
) -> pa.Array:
    """Convert all at once, and only where that fails, narrow down by halves to the values at fault."""
    parts = []
    waiting = [(0, len(values))]
    while waiting:
        start, end = waiting.pop()
        try:
            parts.append(convert(values[start:end]))
        except _REFUSALS:
            count = end - start
            if count > 1:
                middle = (start + end) // 2
                waiting.append((middle, end))
                waiting.append((start, middle))  # It is taken next, so the parts stay in order.
                continue
            if count == 1:
                bad.setdefault(start, explain(values[start]))
            parts.append(pa.nulls(count, type_))
    return parts[0] if len(parts) == 1 else pa.concat_arrays(parts)


def _fits(value: Any, type_: pa.DataType) -> bool:
    """Whether a value is of a type. Arrow would take true for 1.0, spell a string as a list, and drop unknown keys."""
    match value:
        case None:
            return True
        case bool():
            return bool(pa.types.is_boolean(type_))
        case int() | float():
            return _number_fits(value, type_)
        case str():
            return is_text(type_) or pa.types.is_temporal(type_)
        case list():
            return is_list(type_) and all(_fits(item, type_.value_type) for item in value)
    if not pa.types.is_struct(type_):
        return False
    fields = {field.name: field.type for field in type_}
    return all(key in fields and _fits(item, fields[key]) for key, item in value.items())


def _number_fits(number: float, type_: pa.DataType) -> bool:
    if pa.types.is_floating(type_):
        largest = float(np.finfo(f"float{type_.bit_width}").max)
        would_overflow = largest < abs(number) < math.inf
        return not would_overflow
    return bool(pa.types.is_integer(type_) and number % 1 == 0)
