"""What Parquet and Arrow share: records that arrive as typed columns."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tokenmill_beam.sources.formats import MAX_RECORD, Block, BrokenFile, ReadSpec, Records, values
from tokenmill_beam.sources.formats.streams import TOO_LARGE

_ROWS_UNSHARED_AT_ONCE = 1024


def fields_of(fields: Any, prefix: str = "") -> dict[str, Any]:
    """The fields of a schema or a struct by their dotted names."""
    found = {prefix + field.name: field.type for field in fields}
    for name, type_ in list(found.items()):
        if pa.types.is_struct(type_):
            found = fields_of(type_, f"{name}.") | found
    return found


def check_fields(schema: pa.Schema, spec: ReadSpec) -> None:
    present = fields_of(schema)
    if missing := [name for name in spec.fields if name not in present]:
        raise BrokenFile(f"it has no column {missing[0]!r}. Its columns are {', '.join(map(repr, present))}")


def parse(block: Block, spec: ReadSpec) -> Records:
    batch: pa.RecordBatch = block.content
    columns, bad = {}, dict[int, str]()
    for name, type_ in spec.fields.items():
        column = _find(name, batch.schema.names, batch.columns)
        if (
            column.nbytes > MAX_RECORD
            and max(column.slice(row, 1).nbytes for row in range(len(column))) > MAX_RECORD + 16
        ):
            raise BrokenFile(TOO_LARGE)
        column = values.checked_text(column, bad)
        if _holds_text(column.type) in (None, _holds_text(type_)) or spec.states_text(name):
            columns[name] = values.cast(
                name, column, type_, bad, exactly=name not in spec.texts and not spec.settings.keep[name]
            )
        else:
            # Arrow's cast would turn "007" into 7, and 7 into text.
            misfits = ((index, value) for index, value in enumerate(column.to_pylist()) if value is not None)
            bad = {index: values.misfit(name, value, type_) for index, value in misfits} | bad
            columns[name] = pa.nulls(len(column), type_)
    return Records(columns, np.arange(len(batch)) + block.first, bad)


def _find(name: str, names: list[str], columns: list[pa.Array]) -> pa.Array:
    if name in names:
        return columns[names.index(name)]
    for outer, column in zip(names, columns, strict=True):
        inner = name.removeprefix(f"{outer}.")
        if inner != name and pa.types.is_struct(column.type) and inner in fields_of(column.type):
            return _find(inner, [field.name for field in column.type], column.flatten())
    raise BrokenFile(f"it has no column {name!r}")


def _holds_text(type_: pa.DataType) -> bool | None:
    """None for a type that may or may not."""
    if values.is_list(type_):
        return _holds_text(type_.value_type)
    return None if type_ in (pa.null(), pa.binary(), pa.large_binary()) else values.is_text(type_)


def slices(batch: pa.RecordBatch, first: int, stored: int, block_size: int) -> Iterator[Block]:
    """A batch of any size, as blocks of about `block_size`."""
    unshared = pa.schema([(field.name, _unshared(field.type)) for field in batch.schema])
    if unshared.types != batch.schema.types and len(batch) <= _ROWS_UNSHARED_AT_ONCE:
        batch = batch.cast(unshared)
    if unshared.types == batch.schema.types and (batch.nbytes <= 2 * block_size or len(batch) < 2):
        yield Block(batch, batch.nbytes, first, stored=stored)
        return
    half = len(batch) // 2
    yield from slices(batch[:half], first, stored // 2, block_size)
    yield from slices(batch[half:], first + half, stored // 2, block_size)


def _unshared(type_: pa.DataType) -> pa.DataType:
    """The rows of a dictionary or a view share one buffer, so the size of some of them can't be told."""
    if pa.types.is_dictionary(type_):
        return pa.large_string() if values.is_text(type_.value_type) else type_.value_type
    if pa.types.is_struct(type_):
        return pa.struct([field.with_type(_unshared(field.type)) for field in type_])
    if values.is_list(type_) and _unshared(type_.value_type) != type_.value_type:
        return pa.list_(_unshared(type_.value_type))
    return {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(type_, type_)
