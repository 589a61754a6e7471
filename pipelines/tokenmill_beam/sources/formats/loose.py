"""Columns of lists and objects as the values that JSON Lines would give."""

import base64
import datetime
import json
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from tokenmill_beam.sources.formats.values import is_list, shown

_JSON = "arrow.json"


def as_python(column: pa.Array) -> list[Any]:
    """A column's values. A struct has every key of any row, so its nulls are taken for keys that the row lacked."""
    found: list[Any] = column.to_pylist()
    return list(map(without_nulls, found)) if pa.types.is_nested(column.type) else found


def without_nulls(value: Any) -> Any:
    if type(value) is dict:
        return {
            key: item if type(item) is str else without_nulls(item) for key, item in value.items() if item is not None
        }
    if type(value) is not list:
        return value
    is_a_map = bool(value) and type(value[0]) is tuple
    return without_nulls(dict(value)) if is_a_map else list(map(without_nulls, value))


def holds_json(field: pa.Field) -> bool:
    """Whether it has values that are stored as JSON text, as `datasets` stores those of uneven types."""
    return _is_json(field) or any(holds_json(field.type.field(place)) for place in range(field.type.num_fields))


def with_json_read(value: Any, field: pa.Field) -> Any:
    """A value of such a field, with its JSON parsed. Only the nulls within that are real."""
    if value is None:
        return None
    if _is_json(field):
        return json.loads(value)
    if pa.types.is_struct(field.type):
        present = (child for child in field.type if value[child.name] is not None)
        return {child.name: with_json_read(value[child.name], child) for child in present}
    if is_list(field.type):
        return [with_json_read(item, field.type.value_field) for item in value]
    return without_nulls(value)


def _is_json(field: pa.Field) -> bool:
    """Whether a field is JSON. An Arrow that doesn't know the type leaves its name in the field's metadata."""
    name = getattr(field.type, "extension_name", None) or (field.metadata or {}).get(b"ARROW:extension:name", b"")
    return name in (_JSON, _JSON.encode())


def json_field(name: str) -> pa.Field:
    return pa.field(name, pa.string(), metadata={"ARROW:extension:name": _JSON, "ARROW:extension:metadata": ""})


def json_lists(name: str) -> pa.Field:
    return pa.field(name, pa.list_(json_field("element")))


def as_json(values: list[Any], field: pa.Field) -> pa.Array:
    """Some values as the column of a `json_field` or of `json_lists`."""
    if is_list(field.type):
        return pa.array([one and list(map(json_text, one)) for one in values], field.type)
    return pa.array([None if one is None else json_text(one) for one in values], field.type)


def json_text(value: Any) -> str:
    """A value as JSON. Bytes are base64, a date or a time is text, and a lone surrogate is its escape."""
    return json.dumps(value, ensure_ascii=False, default=_as_json).encode(errors="backslashreplace").decode()


def _as_json(value: object) -> object:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta | Decimal | UUID):
        return str(value)
    raise TypeError(f"a {type(value).__name__} has no place in a record")


def as_objects(rows: pa.Table | pa.RecordBatch) -> list[dict[str, Any]]:
    """Each row as a Python object, with its JSON parsed."""
    columns = []
    for field, column in zip(rows.schema, rows.columns, strict=True):
        found = list(map(shown, column))
        columns.append([with_json_read(value, field) for value in found] if holds_json(field) else found)
    return [dict(zip(rows.column_names, row, strict=True)) for row in zip(*columns, strict=True)]
