"""Which split a record belongs to. A held-out one follows from its split key alone."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.kernels.arrays import arrow, view
from tokenmill.kernels.spans import Spans, strings
from tokenmill_beam.records.batch import EDGES, PROMPT, SPLIT, TEXT
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.sources.identity import split_keys


def with_splits(table: pa.Table, given: str, shares: Mapping[str, float], hashes_rows: bool = False) -> pa.Table:
    """The held-out splits take the lowest hashes, in the order of their names. Train takes the rest.

    With `hashes_rows`, a record with an answer goes by its whole encoded text, as in outputs of format version 2.
    """
    if given != TRAIN:
        return _with_column(table, np.zeros(len(table), np.int8), [given])
    if not shares:
        return table
    has_answer = EDGES in table.column_names or PROMPT in table.column_names
    hashes = Spans.of(table[TEXT] if hashes_rows and has_answer else split_keys(table)).hashes()
    # A float64 holds a hash's top 53 bits exactly.
    fractions = (hashes >> 11) / 2.0**53
    numbers = np.searchsorted(np.cumsum(list(shares.values())), fractions, side="right")
    return _with_column(table, numbers.astype(np.int8), [*shares, TRAIN])


def with_splits_anew(table: pa.Table, shares: Mapping[str, float]) -> pa.Table:
    """For records of `train` whose text may have changed."""
    return with_splits(table.drop_columns(SPLIT), TRAIN, shares).select(table.column_names) if shares else table


def is_train(table: pa.Table) -> NDArray[np.bool_]:
    if SPLIT not in table.column_names:
        return np.ones(len(table), np.bool_)
    column = table[SPLIT].combine_chunks()
    by_number = np.array([name == TRAIN for name in column.dictionary.to_pylist()], np.bool_)
    return by_number.take(view(column.indices, np.int8))


def _with_column(table: pa.Table, numbers: NDArray[np.int8], names: list[str]) -> pa.Table:
    return table.append_column(SPLIT, pa.DictionaryArray.from_arrays(arrow(numbers), strings(names)))


def by_split(table: pa.Table) -> Iterator[tuple[str, pa.Table]]:
    if SPLIT not in table.column_names:
        yield TRAIN, table
        return
    column = table[SPLIT].combine_chunks()
    numbers = view(column.indices, np.int8)
    for number in np.unique(numbers).tolist():
        yield column.dictionary[number].as_py(), table.take(arrow(np.flatnonzero(numbers == number)))
