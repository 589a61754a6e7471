"""Columns that `datasets` has stored as numbers, with the names of their classes in the schema."""

import contextlib
import json

import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.kernels.spans import strings
from tokenmill_beam.sources.formats import NO_CLASS, values


def stored_classes(schema: pa.Schema) -> dict[str, tuple[str, ...]]:
    """The class names for each column of classes, or of lists of them."""
    found = {}
    with contextlib.suppress(ValueError, LookupError, AttributeError, TypeError):  # Anyone may write any metadata.
        for name, feature in json.loads(schema.metadata[b"huggingface"])["info"]["features"].items():
            item = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if isinstance(item, dict) and item.get("_type") == "ClassLabel":
                found[name] = tuple(map(str, item["names"]))
    return found


def as_names(column: pa.Array, names: tuple[str, ...]) -> pa.Array:
    """Class numbers as names, or null if they have none. Each file may number its classes otherwise."""
    if values.is_list(column.type):
        lists = column.cast(pa.list_(pa.int64()))
        return pa.ListArray.from_arrays(lists.offsets, as_names(lists.values, names))
    numbers = pa.array([*range(len(names)), -1, -100], pa.int64())
    return strings([*names, NO_CLASS, NO_CLASS]).take(pc.index_in(column.cast(pa.int64()), numbers))
