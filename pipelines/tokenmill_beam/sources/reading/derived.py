"""The columns that are made of a record's fields: format strings, and the key that `output.split_by` names."""

import json
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.kernels.spans import strings
from tokenmill_beam.settings.fields import FormatString
from tokenmill_beam.sources.formats.loose import as_python, without_nulls


def formatted(role: FormatString, fields: Mapping[str, pa.Array]) -> pa.Array:
    """The text of a format string. An optional field without a value is empty."""
    [nothing] = strings([""])
    pieces = []
    for literal, name, is_optional in role.pieces:
        pieces.append(strings([literal])[0])
        if name is not None:
            text = fields[name].cast(pa.large_string())
            pieces.append(text.fill_null(nothing) if is_optional else text)
    return pc.binary_join_element_wise(*pieces, nothing)


def split_key_from(column: pa.Array, is_loose: bool) -> pa.Array:
    """A field as text that is the same in any format: 17.0 is 17, and JSON is compact with sorted keys."""
    if is_loose:
        return strings(map(_as_sorted_json, as_python(column)))
    return pc.replace_substring_regex(column.cast(pa.large_string()), r"^(-?\d+)\.0+$", r"\1").fill_null("")


def _as_sorted_json(value: object) -> str:
    if isinstance(value, str):
        try:
            value = without_nulls(json.loads(value))
        except (ValueError, RecursionError):
            return str(value)
    text = json.dumps(value, ensure_ascii=False, sort_keys=True, separators=(",", ":"), default=str)
    return "" if value is None else text.encode(errors="replace").decode()
