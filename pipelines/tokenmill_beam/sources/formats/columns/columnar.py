"""What Parquet and Arrow share: records that arrive as typed columns."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.chat.reading.values import plain
from tokenmill_beam.sources.formats import CLASSES_OF, MAX_RECORD, Block, BrokenFile, Kind, ReadSpec, Records, values
from tokenmill_beam.sources.formats.columns.class_labels import as_names, stored_classes
from tokenmill_beam.sources.formats.loose import holds_json, with_json_read
from tokenmill_beam.sources.formats.reasons import misfit
from tokenmill_beam.sources.formats.streams import TOO_LARGE

_VIEW_WORDS = 4
"""The 32-bit words in a view, of which the first is its length."""
_ROW_OVERHEAD = 16
"""The bytes of offsets and validity that Arrow may count for one row, beside its value."""


def fields_of(fields: Any, prefix: str = "") -> dict[str, Any]:
    """The fields of a schema or a struct by their dotted names."""
    found = {prefix + field.name: field.type for field in fields}
    for name, type_ in list(found.items()):
        if pa.types.is_struct(type_):
            found = fields_of(type_, f"{name}.") | found
    return found


def peek_at(schema: pa.Schema) -> dict[str, Any]:
    return fields_of(schema) | {CLASSES_OF + name: names for name, names in stored_classes(schema).items()}


def check_fields(schema: pa.Schema, spec: ReadSpec) -> None:
    present = fields_of(schema)
    for name in spec.required:
        if name not in present:
            raise BrokenFile(f"it has no column {name!r}. Its columns are {', '.join(map(repr, present))}")


def parse(block: Block, spec: ReadSpec) -> Records:
    batch: pa.RecordBatch = block.content
    columns = {}
    bad: dict[int, str] = {}
    for name, type_ in spec.fields.items():
        found = _find(name, list(batch.schema), batch.columns)
        if found is None:
            columns[name] = pa.nulls(len(batch), type_)
            continue
        field, column = found
        _refuse_huge_values(column)
        if holds_json(field):
            columns[name] = _from_json(name, values.checked_text(column, bad), field, type_, spec, bad)
            continue
        if spec.kind_of(name) in (Kind.LABEL, Kind.LABELS) and (names := stored_classes(batch.schema).get(name)):
            column = as_names(column, names)
        columns[name] = _in_type(name, values.checked_text(column, bad), type_, spec, bad)
    return Records(columns, np.arange(len(batch)) + block.first, bad)


def _find(name: str, fields: list[pa.Field], columns: list[pa.Array]) -> tuple[pa.Field, pa.Array] | None:
    """The column with a dotted name, which may lie within structs."""
    pairs = list(zip(fields, columns, strict=True))
    if own := next((pair for pair in pairs if pair[0].name == name), None):
        return own
    for outer, column in pairs:
        if name.startswith(f"{outer.name}.") and pa.types.is_struct(column.type):
            inner = name.removeprefix(f"{outer.name}.")
            if inner in fields_of(column.type):
                return _find(inner, list(column.type), column.flatten())
    return None


def _from_json(
    name: str, column: pa.Array, field: pa.Field, type_: pa.DataType, spec: ReadSpec, bad: dict[int, str]
) -> pa.Array:
    """A column that holds JSON text, as the same field of JSON Lines is read."""
    found: list[Any] = []
    for index, stored in enumerate(column.to_pylist()):
        try:
            value = with_json_read(stored, field)
            is_written = name in spec.loose or (spec.states_text(name) and isinstance(value, int | float))
            found.append(json.dumps(plain(value)) if is_written and not isinstance(value, str | None) else value)
        except (ValueError, RecursionError):
            bad.setdefault(index, f"{name!r} is stored as JSON, and is not valid JSON")
            found.append(None)
    return values.from_python(name, found, type_, bad)


def _refuse_huge_values(column: pa.Array) -> None:
    if column.nbytes <= MAX_RECORD:
        return
    largest = max(column.slice(row, 1).nbytes for row in range(len(column)))
    if largest > MAX_RECORD + _ROW_OVERHEAD:
        raise BrokenFile(TOO_LARGE)


def _in_type(name: str, column: pa.Array, type_: pa.DataType, spec: ReadSpec, bad: dict[int, str]) -> pa.Array:
    if name in spec.loose and pa.types.is_nested(column.type):
        return column
    holds_text = _holds_text(column.type)
    if holds_text is None or holds_text == _holds_text(type_) or spec.states_text(name):
        is_type_inferred = name not in spec.texts and not spec.settings.keep.get(name)
        return values.cast(name, column, type_, bad, exactly=is_type_inferred)
    # Arrow's cast would turn "007" into 7, and 7 into text.
    for index, scalar in enumerate(column):
        if scalar.is_valid:
            bad.setdefault(index, misfit(name, values.shown(scalar), type_))
    return pa.nulls(len(column), type_)


def _holds_text(type_: pa.DataType) -> bool | None:
    """Whether a type holds text, or None if it may or may not."""
    if values.is_list(type_):
        return _holds_text(type_.value_type)
    if type_ in (pa.null(), pa.binary(), pa.large_binary()):
        return None
    return values.is_text(type_)


def slices(batch: pa.RecordBatch, first: int, stored: int, block_size: int) -> Iterator[Block]:
    """A batch of any size, as blocks of about `block_size`."""
    unshared = pa.schema([field.with_type(_unshared(field.type)) for field in batch.schema], batch.schema.metadata)
    is_shared = unshared.types != batch.schema.types
    size = sum(map(_unshared_size, batch.columns)) if is_shared else batch.nbytes
    if size <= 2 * block_size or len(batch) < 2:
        # Unsharing copies a value for each row that holds it, so it waits until the rows are known to be small.
        batch = batch.cast(unshared) if is_shared else batch
        yield Block(batch, batch.nbytes, first, stored=stored)
        return
    half = len(batch) // 2
    yield from slices(batch[:half], first, stored // 2, block_size)
    yield from slices(batch[half:], first + half, stored // 2, block_size)


def _unshared_size(column: pa.Array) -> int:
    type_ = column.type
    if pa.types.is_dictionary(type_) and _holds_bytes(type_.value_type):
        sizes = pc.binary_length(column.dictionary).take(column.indices)
        return int(pc.sum(sizes, min_count=0).as_py()) + len(column)
    if pa.types.is_string_view(type_) or pa.types.is_binary_view(type_):
        lengths = np.frombuffer(column.buffers()[1] or b"", np.int32)[::_VIEW_WORDS]
        return int(lengths[column.offset :][: len(column)].sum(dtype=np.int64)) + len(column)
    if pa.types.is_struct(type_):
        return sum(map(_unshared_size, column.flatten()))
    return _unshared_size(column.flatten()) + len(column) if values.is_list(type_) else int(column.nbytes)


def _holds_bytes(type_: pa.DataType) -> bool:
    return type_ in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def _unshared(type_: pa.DataType) -> pa.DataType:
    """The type without dictionaries and views. Their rows share a buffer, so Arrow can't tell the size of a slice."""
    if pa.types.is_dictionary(type_):
        return pa.large_string() if values.is_text(type_.value_type) else type_.value_type
    if pa.types.is_struct(type_):
        return pa.struct([field.with_type(_unshared(field.type)) for field in type_])
    if values.is_list(type_):
        item_type = _unshared(type_.value_type)
        return type_ if item_type == type_.value_type else pa.list_(item_type)
    if pa.types.is_string_view(type_):
        return pa.large_string()
    if pa.types.is_binary_view(type_):
        return pa.large_binary()
    return type_
