"""Which split a record belongs to. A held-out one follows from its split key alone."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenmill.kernels.arrays import arrow, one_array, view
from tokenmill.kernels.spans import Spans, strings
from tokenmill_beam.records.batch import SPLIT, SPLIT_KEY, Batch
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.sources.formats.loose import as_python, without_nulls

_FEWEST_OF_A_COMMON_KEY = 20
_COMMON_SHARE = 0.1


@dataclass(frozen=True)
class SplitRule:
    """The rule that gives documents their splits."""

    shares: Mapping[str, float] = field(default_factory=dict)
    """The held-out splits."""
    as_in_format_2: bool = False

    def split(self, batch: Batch, given: str) -> Batch:
        """Give each document its split. Held-out splits take the lowest hashes, in name order, and train the rest."""
        if given != TRAIN:
            return _with_splits(replace(batch, split=given), np.zeros(len(batch), np.int8), [given])
        if not self.shares:
            return batch
        hashes = Spans.of(split_keys(batch, self.as_in_format_2)).hashes()
        # A float64 holds a hash's top 53 bits exactly.
        fractions = (hashes >> 11) / 2.0**53
        numbers = np.searchsorted(np.cumsum(list(self.shares.values())), fractions, side="right")
        return _with_splits(batch, numbers.astype(np.int8), [*self.shares, TRAIN])


def split_keys(batch: Batch, as_in_format_2: bool = False) -> pa.Array:
    if SPLIT_KEY in batch.table.column_names:
        return one_array(batch.table[SPLIT_KEY])
    return batch.shape.split_keys(batch.columns, as_in_format_2)


def has_shared_keys(batch: Batch) -> bool:
    """Whether such records may have one split key without being the same."""
    return SPLIT_KEY in batch.table.column_names or not batch.shape.is_its_own_key


def most_of_a_rare_key(records: int) -> float:
    """How many of some records a split key may have before it says nothing of them, as "Hi" says nothing."""
    return max(_FEWEST_OF_A_COMMON_KEY, _COMMON_SHARE * records)


def by_split(batch: Batch) -> Iterator[tuple[str, Batch]]:
    if SPLIT not in batch.table.column_names:
        yield TRAIN, batch
        return
    column = batch.table[SPLIT].combine_chunks()
    numbers = view(column.indices, np.int8)
    for number in np.unique(numbers).tolist():
        yield column.dictionary[number].as_py(), batch.take(np.flatnonzero(numbers == number))


def is_in_train(batch: Batch) -> NDArray[np.bool_]:
    if SPLIT not in batch.table.column_names:
        return np.ones(len(batch), np.bool_)
    column = batch.table[SPLIT].combine_chunks()
    is_train = np.array([name == TRAIN for name in column.dictionary.to_pylist()], np.bool_)
    return is_train.take(view(column.indices, np.int8))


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


def _with_splits(batch: Batch, numbers: NDArray[np.int8], names: list[str]) -> Batch:
    return batch.with_column(SPLIT, pa.DictionaryArray.from_arrays(arrow(numbers), strings(names)))
