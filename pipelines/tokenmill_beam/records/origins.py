"""Gathering where a part's documents came from, and where they went."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.kernels.arrays import arrow, one_array, table_of
from tokenmill.kernels.jit import Int64s
from tokenmill.kernels.spans import strings
from tokenmill.layouts.rows import Segments
from tokenmill_beam.records.batch import CONTENT, ID, NUMBER, ORIGIN, SOURCE
from tokenmill_beam.sources.formats import Columns
from tokenmill_beam.sources.origins import Origin
from tokenmill_beam.store.origins import SCHEMA

_NO_ROW = -1


class PartOrigins:
    def __init__(self) -> None:
        self._places: list[pa.Table] = []
        self._documents = 0
        self._rows = Counter[str]()
        """How many each split has so far."""
        self._segments: list[tuple[str, Segments]] = []

    def number(self, places: pa.Table) -> Int64s:
        """Take in some documents, by their `Batch.places`, and give them their numbers."""
        self._places.append(places)
        self._documents += len(places)
        return np.arange(self._documents - len(places), self._documents)

    def add(self, split: str, rows: int, segments: Segments) -> None:
        """Take in the segments of a split's next rows."""
        self._segments.append((split, segments._replace(rows=segments.rows + self._rows[split])))
        self._rows[split] += rows

    def table(self) -> pa.Table:
        """A row for each segment, and one for each document that has none, in the order of the documents."""
        has_row = np.zeros(self._documents, np.bool_)
        for _, segments in self._segments:
            has_row[segments.documents] = True
        dropped = np.flatnonzero(~has_row)
        nothing = np.full(len(dropped), _NO_ROW)
        all_ = [*(segments for _, segments in self._segments), Segments(nothing, nothing, nothing, dropped, nothing)]
        rows, starts, lengths, documents, keys = map(np.concatenate, zip(*all_, strict=True))
        names = list(self._rows)
        splits = np.repeat([*(names.index(split) for split, _ in self._segments), 0], [len(one.rows) for one in all_])
        is_in_order = len(documents) == self._documents and bool((np.diff(documents) > 0).all())
        order = slice(None) if is_in_order else np.lexsort((keys, documents))
        is_written = arrow((rows[order] != _NO_ROW).view(np.uint8)).cast(pa.bool_())

        def where_written(values: Int64s) -> pa.Array:
            column = arrow(values[order])
            return pc.if_else(is_written, column, pa.nulls(1, column.type)[0]) if len(dropped) else column

        columns = {
            "document": arrow(documents[order]),
            "split": pa.DictionaryArray.from_arrays(where_written(splits.astype(np.int32)), strings(names or [""])),
            "row": where_written(rows),
            "start": where_written(starts),
            "length": where_written(lengths),
        }
        places = pa.concat_tables(self._places)
        return origins_of(places if is_in_order else places.take(columns["document"]), columns)


def origins_of(places: pa.Table, others: Columns | None = None) -> pa.Table:
    """Some `Batch.places` as origins. What `others` lacks is null."""
    column = one_array(places[ORIGIN])
    origins = [Origin.parse(text) for text in column.dictionary.to_pylist()]
    files = strings(one.name for one in origins).dictionary_encode()
    columns = {
        "file": files.take(column.indices),
        "offset": arrow(np.array([one.start for one in origins], np.int64)).take(column.indices),
        "line": one_array(places[NUMBER]),
        **{
            key: one_array(places[name])
            for key, name in (("source", SOURCE), ("id", ID), ("content", CONTENT))
            if name in places.column_names
        },
        **(others or {}),
    }
    lacking = {one.name: pa.nulls(len(places), one.type) for one in SCHEMA if one.name not in columns}
    return table_of({one.name: (columns | lacking)[one.name].cast(one.type) for one in SCHEMA})
