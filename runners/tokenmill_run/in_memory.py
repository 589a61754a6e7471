"""Data in memory as a job's input. It is written to files first, so that the job is like any other."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from tokenmill.errors import DataError, SettingError
from tokenmill_beam.settings.paths import TRAIN, is_split_name

_ROWS_AT_ONCE = 1000


def is_data(value: Any) -> bool:
    """Whether it is records, or a map of split to records, in place of a path. A list of texts would be paths."""
    if isinstance(value, Mapping):
        return bool(value) and all(map(is_data, value.values()))
    if isinstance(value, list | tuple):
        return bool(value) and isinstance(value[0], Mapping)
    return hasattr(value, "__arrow_c_stream__") or hasattr(value, "with_format")


def write_data(data: Any, folder: str) -> dict[str, str]:
    """The file of each split."""
    if isinstance(data, Mapping) and TRAIN not in data and not is_data(data):
        data = _table(data)  # It is a dict of columns.
    splits = data if isinstance(data, Mapping) else {TRAIN: data}
    if not all(is_split_name(str(split)) and not isinstance(records, str) for split, records in splits.items()):
        raise SettingError("data must be a Dataset, an Arrow table, a list of records, or a map of split to those")
    return {str(split): _write(records, os.path.join(folder, str(split))) for split, records in splits.items()}


def _write(records: Any, stem: str) -> str:
    if hasattr(records, "__arrow_c_stream__") and not hasattr(records, "with_format"):
        records = _table(records)
        slices = (records[start : start + _ROWS_AT_ONCE] for start in range(0, len(records), _ROWS_AT_ONCE))
        return _write_tables(slices, records.schema, f"{stem}.arrow")
    if getattr(records, "features", None) is not None:
        tables = records.with_format("arrow").iter(_ROWS_AT_ONCE)
        return _write_tables(tables, records.features.arrow_schema, f"{stem}.arrow")
    with open(f"{stem}.jsonl", "w", encoding="ascii") as file:
        file.writelines(_lines(records))
    return file.name


def _table(columns: Any) -> pa.Table:
    """An Arrow table from a dict of columns, or from a data frame of any library."""
    try:
        return pa.table(dict(columns) if isinstance(columns, Mapping) else columns)
    except (pa.ArrowException, TypeError) as error:
        raise DataError(f"the data can't be read as a table: {error}") from None


def _write_tables(tables: Iterable[pa.Table], schema: pa.Schema, path: str) -> str:
    with pa.OSFile(path, "wb") as file, pa.ipc.new_stream(file, schema) as writer:
        for table in tables:
            writer.write(table.select(schema.names))
    return path


def _lines(records: Iterable[Any]) -> Iterator[str]:
    for number, record in enumerate(records, 1):
        try:
            yield json.dumps({"text": record} if isinstance(record, str) else record, default=_plain) + "\n"
        except (TypeError, ValueError) as error:
            raise DataError(f"record {number} can't be read: {error}") from None


def _plain(value: Any) -> Any:
    """NumPy's numbers and arrays, and dates."""
    for method in ("tolist", "isoformat"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"it holds a {type(value).__name__}")
