"""Which split a record belongs to. It follows from the record's text alone, so duplicates stay on one side."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from tokenmill.kernels.arrays import arrow, view
from tokenmill.kernels.spans import Spans
from tokenmill_beam.job.schema import TRAIN
from tokenmill_beam.sources.batch import QUERY, SPLIT, TEXT


def with_splits(table: pa.Table, shares: Mapping[str, float]) -> pa.Table:
    """The held-out splits take the lowest hashes, in the order of their names. Train takes the rest."""
    if not shares:
        return table
    hashes = Spans.of(table[QUERY if QUERY in table.column_names else TEXT]).hashes()
    # A float64 holds a hash's top 53 bits exactly.
    fractions = (hashes >> 11) / 2.0**53
    numbers = np.searchsorted(np.cumsum(list(shares.values())), fractions, side="right")
    names = pa.array([*shares, TRAIN])
    return table.append_column(SPLIT, pa.DictionaryArray.from_arrays(arrow(numbers.astype(np.int8)), names))


def by_split(table: pa.Table) -> Iterator[tuple[str, pa.Table]]:
    if SPLIT not in table.column_names:
        yield TRAIN, table
        return
    column = table[SPLIT].combine_chunks()
    numbers = view(column.indices, np.int8)
    for number in np.unique(numbers).tolist():
        yield column.dictionary[number].as_py(), table.take(arrow(np.flatnonzero(numbers == number)))
