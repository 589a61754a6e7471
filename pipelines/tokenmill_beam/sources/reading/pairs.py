"""Records that hold a query and a list of documents."""

import numpy as np
import pyarrow as pa

from tokenmill.kernels.arrays import arrow, one_array, spread, view
from tokenmill.kernels.jit import Int64s
from tokenmill_beam.records.batch import DOCUMENT_INDEX, LABEL, OURS, TEXT
from tokenmill_beam.sources.formats import ReadSpec, values
from tokenmill_beam.store.counters import Counters


def find_misaligned(columns: dict[str, pa.Array], spec: ReadSpec, bad: dict[int, str]) -> None:
    """A kept list gives each document its own element, so it must be as long as the list of documents."""
    if TEXT not in columns or not values.is_list(columns[TEXT].type):
        return
    wanted = _lengths(columns[TEXT])
    for name in spec.keep:
        if not values.is_list(columns[name].type):
            continue
        found = _lengths(columns[name])
        for index in np.flatnonzero(wanted != found).tolist():
            if columns[name][index].is_valid:
                bad.setdefault(index, f"{name!r} has {found[index]} elements for {wanted[index]} documents")


def one_row_a_pair(table: pa.Table, counters: Counters) -> pa.Table:
    """A record with an empty list has no pair, and is counted as dropped."""
    if TEXT not in table.column_names or not values.is_list(table[TEXT].type):
        return table
    lengths = _lengths(one_array(table[TEXT]))
    records, places = spread(lengths)
    counters.dropped += int((lengths == 0).sum())
    columns = {DOCUMENT_INDEX: arrow(places.astype(np.int32))}
    for name, column in zip(table.column_names, map(one_array, table.columns), strict=True):
        if values.is_list(column.type) and (name in (TEXT, LABEL) or not name.startswith(OURS)):
            elements = view(column.offsets, np.int32)[records] + places
            columns[name] = column.values.take(pa.array(elements, mask=_lengths(column)[records] == 0))
        else:
            columns[name] = column.take(arrow(records))
    return pa.Table.from_arrays(list(columns.values()), list(columns))


def _lengths(lists: pa.ListArray) -> Int64s:
    return np.diff(view(lists.offsets, np.int32)).astype(np.int64)
