"""From a block to a table of documents."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Protocol, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.errors import DataError, SettingError
from tokenmill.kernels.arrays import arrow
from tokenmill.kernels.spans import strings
from tokenmill_beam.records.batch import (
    NEGATIVES,
    NUMBER,
    ORIGIN,
    OURS,
    POSITIVES,
    SOURCE,
    SPLIT_KEY,
    TEXT,
    TEXTS,
    UNMET,
)
from tokenmill_beam.records.kept_copies import Copy, noting
from tokenmill_beam.settings.fields import FormatString, names_in
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.sources.containers.contents import naming
from tokenmill_beam.sources.finding.files import InputFile
from tokenmill_beam.sources.formats import ReadSpec, Records, format_named, values
from tokenmill_beam.sources.formats.reasons import Reason, in_full
from tokenmill_beam.sources.origins import Origin
from tokenmill_beam.sources.reading.blocks import FileBlock
from tokenmill_beam.sources.reading.conditions import first_unmet
from tokenmill_beam.sources.reading.derived import formatted, split_key_from
from tokenmill_beam.sources.reading.pairs import find_misaligned
from tokenmill_beam.store.counters import Counters, Rejected

T = TypeVar("T")
_WRITTEN = f"{OURS}written:"
"""Before the name of a kept field, for its values as they are written."""
_NAMES = pa.dictionary(pa.int32(), pa.large_string())


class Offload(Protocol):
    def __call__(self, size: int, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function that holds the GIL, on `size` bytes of input. It may run in another process."""


def in_place(size: int, function: Callable[..., T], *arguments: Any) -> T:
    return function(*arguments)


def parse_block(loaded: FileBlock, spec: ReadSpec, counters: Counters, offload: Offload = in_place) -> pa.Table:
    """The good records of a block. The bad ones stop the job, or go into the counters."""
    file = loaded.range.file
    format_ = format_named(file.format)
    call = offload if format_.HOLDS_GIL else in_place

    def parsed(spec: ReadSpec) -> Records:
        with naming(file.url):
            records = call(loaded.block.size, format_.parse, loaded.block, spec)
        _add_partitions(records, file, spec)
        return records

    records = parsed(spec)
    if typed := _typed_in_format_strings(spec):
        written = parsed(_as_text(spec, typed))
        records.columns.update({_WRITTEN + name: written.columns[name] for name in typed})
        records.bad.update(written.bad | records.bad)
    find_bad(records, spec)
    if loaded.most is not None:
        records = _first(records, loaded.most)
    compose(records, spec, counters, offload, is_train=file.split == TRAIN)
    # Rows are numbered from the start of their file, and lines from the start of their range.
    start = loaded.range.start if format_.UNIT == "line" else 0
    origin = Origin(loaded.block.unit or format_.UNIT, start, file.url)
    for index, reason in sorted(records.bad.items()):
        if isinstance(reason, Reason) and reason.remedy and not spec.skips_all_bad:
            raise SettingError(f"{origin.place(int(records.numbers[index]))}: {reason}.\n{reason.remedy}")
    if records.bad and not spec.may_reject:
        raise _bad_record(records, origin, spec)
    counters.progress += loaded.progress
    counters.documents += len(records.numbers)
    counters.rejected += len(records.bad)
    if records.bad:
        reasons = {int(records.numbers[index]): str(records.bad[index]) for index in sorted(records.bad)}
        counters.rejections.append(Rejected.of(file.name, origin.unit, start, reasons))
    for name in spec.unseen:
        counters.filled[name] += len(records.numbers) - records.columns[name].null_count
    return document_table(records, origin, spec)


def find_bad(records: Records, spec: ReadSpec) -> None:
    """Mark the records that are bad in any format."""
    for name in (name for role in spec.roles.values() for name in names_in(role)):
        column = records.columns[name]
        holds_null = column.null_count or (values.is_list(column.type) and column.values.null_count)
        if not holds_null or name in spec.optional:
            continue
        for index, value in enumerate(map(values.shown, column)):
            if value is None:
                records.bad.setdefault(index, f"{name!r} is null")
            elif isinstance(value, list) and None in value:
                records.bad.setdefault(index, f"{name!r} holds a null")


def compose(
    records: Records, spec: ReadSpec, counters: Counters, offload: Offload = in_place, is_train: bool = True
) -> None:
    """Add our own columns to those of the fields. Only in `train` do conditions and a split key have to be readable."""
    columns, numbers, bad = records
    ours = {name: _column_of(role, columns) for name, role in spec.roles.items()}
    columns.update(spec.composing.compose(ours, bad, counters, offload) if spec.composing else ours)
    find_misaligned(columns, spec, bad)
    if spec.where:
        columns[UNMET] = first_unmet(columns, spec.where, len(numbers), bad if is_train else {})
    if spec.split_by:
        columns[SPLIT_KEY] = keys = split_key_from(columns[spec.split_by], spec.split_by in spec.loose)
        for index in pc.indices_nonzero(pc.equal(keys, "")).to_pylist() if is_train else ():
            bad.setdefault(index, f"it has no value in {spec.split_by!r}, which output.split_by names")


def document_table(records: Records, origin: Origin, spec: ReadSpec) -> pa.Table:
    columns, numbers, bad = records
    count = len(numbers)
    schema = document_schema(spec)
    made = {ORIGIN: _all_named(str(origin), count), NUMBER: arrow(numbers)}
    if spec.source:
        made[SOURCE] = _all_named(spec.source, count)

    def column_of(field: pa.Field) -> pa.Array:
        if field.name in made:
            return made[field.name]
        is_of_another_source = field.name in spec.kept_columns and field.name not in spec.keep
        return pa.nulls(count, field.type) if is_of_another_source else columns[field.name].cast(field.type)

    table = pa.Table.from_arrays(list(map(column_of, schema)), schema=schema)
    return table.take(arrow(np.delete(np.arange(len(table)), list(bad)))) if bad else table


def document_schema(spec: ReadSpec) -> pa.Schema:
    types = our_types(spec) | {ORIGIN: _NAMES, NUMBER: pa.int64()}
    if spec.source:
        types[SOURCE] = _NAMES
    if spec.where:
        types[UNMET] = pa.int16()
    if spec.split_by:
        types[SPLIT_KEY] = pa.large_string()
    kept = (noting(pa.field(name, type_), list(_copies_in(name, spec))) for name, type_ in spec.kept_columns.items())
    return pa.schema([*types.items(), *kept])


def _copies_in(kept: str, spec: ReadSpec) -> Iterator[Copy]:
    """Where a kept column holds some of a text that steps can rewrite."""
    for column, role in spec.roles.items() if kept in spec.keep else ():
        own = TEXT if column in (POSITIVES, NEGATIVES) else column
        is_whole = isinstance(role, str) and own == column
        if own in TEXTS and (is_whole or spec.writes_kept):
            names = (name for name in names_in(role) if f"{name}.".startswith(f"{kept}."))
            yield from (Copy(own, name.removeprefix(kept).split(".")[1:], is_whole) for name in names)


def _all_named(name: str, count: int) -> pa.Array:
    return pa.DictionaryArray.from_arrays(arrow(np.zeros(count, np.int32)), strings([name]))


def keep_with(spec: ReadSpec, name: str, type_name: str) -> str:
    """The job's `keep`, as it is written with a type for one of its fields."""
    entries = []
    for field, stated in (spec.settings.keep | {name: type_name}).items():
        if field in (*spec.where, spec.split_by) and field not in spec.kept_columns:
            continue
        key = field if field.isidentifier() else json.dumps(field, ensure_ascii=False)
        type_ = "~" if stated is None else stated
        entries.append(f"{key}: {json.dumps(type_) if '[' in type_ else type_}")
    return f"keep: {{{', '.join(entries)}}}"


def our_types(spec: ReadSpec) -> dict[str, pa.DataType]:
    return spec.composing.types if spec.composing else {name: _type_of(role, spec) for name, role in spec.roles.items()}


def _type_of(role: str | FormatString, spec: ReadSpec) -> pa.DataType:
    return spec.texts[role] if isinstance(role, str) and role in spec.texts else pa.large_string()


def _column_of(role: str | FormatString, columns: dict[str, pa.Array]) -> pa.Array:
    if isinstance(role, str):
        return columns[role]
    return formatted(role, {name: columns.get(_WRITTEN + name, columns[name]) for name in names_in(role)})


def _in_format_strings(spec: ReadSpec) -> list[str]:
    return [name for role in spec.roles.values() if isinstance(role, FormatString) for name in names_in(role)]


def _typed_in_format_strings(spec: ReadSpec) -> list[str]:
    """The fields that are kept in a type in which 1.50 is 1.5, and 007 is 7."""
    return [name for name in _in_format_strings(spec) if name in spec.keep and not values.is_text(spec.keep[name])]


def _as_text(spec: ReadSpec, names: list[str]) -> ReadSpec:
    return replace(
        spec,
        settings=spec.settings.model_copy(update={"keep": spec.settings.keep | dict.fromkeys(names, "string")}),
        keep=spec.keep | dict.fromkeys(names, pa.string()),
        texts=spec.texts | dict.fromkeys(names, pa.large_string()),
    )


def _add_partitions(records: Records, file: InputFile, spec: ReadSpec) -> None:
    """A record's own value comes before its folder's."""
    for name, value in zip(spec.partitions, file.partition, strict=True):
        own = records.columns[name]
        if value is None or not own.null_count:
            continue
        misfit: dict[int, str] = {}
        [of_folder] = values.cast(name, strings([value]), own.type, misfit)
        if misfit:
            lacking = pc.indices_nonzero(own.is_null()).to_pylist()
            records.bad.update(dict.fromkeys(lacking, misfit[0]) | records.bad)
        else:
            records.columns[name] = pc.coalesce(own, of_folder)


def _first(records: Records, count: int) -> Records:
    columns = {name: column[:count] for name, column in records.columns.items()}
    bad = {index: reason for index, reason in records.bad.items() if index < count}
    return Records(columns, records.numbers[:count], bad)


def _bad_record(records: Records, origin: Origin, spec: ReadSpec) -> DataError:
    index = min(records.bad)
    reason = records.bad[index]
    message = f"{origin.place(int(records.numbers[index]))}: {in_full(reason)}."
    better_type = reason.better_type if isinstance(reason, Reason) else None
    if better_type and better_type[0] in spec.keep and not spec.settings.keep[better_type[0]]:
        return DataError(f"{message}\nThe type came from the first records. State it: {keep_with(spec, *better_type)}")
    # Where many are bad, the job is more likely wrong than the records.
    is_last_of_many = len(records.numbers) <= 2 and bool(origin.start or records.numbers[0] > 2)
    is_rare = is_last_of_many or 2 * len(records.bad) < len(records.numbers)
    has_a_setting = "input.escape" in reason or "input.quotes" in reason
    for name in _in_format_strings(spec):
        if reason in (f"{name!r} is null", f"it has no field {name!r}"):
            return DataError(f"{message}\nIf it is optional, write it as {{{name}?}} in the format string.")
    if is_rare and not has_a_setting:
        message += "\nTo leave out such records, set input.on_bad_record: skip."
    return DataError(message)
