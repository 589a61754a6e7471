"""`{top: 10%}`: keeping exactly that share of the records, those with the highest values in a field."""

import math
from collections.abc import Iterator
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from tokenmill_beam.cleaning.disk_arrays import on_disk
from tokenmill_beam.cleaning.step import CorpusStep, CorpusVerdicts, Measured, Scores
from tokenmill_beam.cleaning.where.comparing import compare, numbers_in, refuse_doubts
from tokenmill_beam.cleaning.where.conditions import Condition
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.records.documents import Screening
from tokenmill_beam.sources.formats import Columns

Keys = NDArray[np.uint64]
"""Whole numbers that sort as the values do. The least two stand for no record, and for one without a value."""
_NO_RECORD, _NO_VALUE = range(2)
_SIGN = np.uint64(1 << 63)
_DIGIT_BITS = 16
_ANY_NUMBER = Condition(min="-1e308")


class Top(CorpusStep):
    def __init__(self, field: str, share: Fraction) -> None:
        self._field = field
        self.share = share
        self.fields = [field]
        self.reasons = [f"where.{field}"]

    @property
    def name(self) -> str:
        return self.reasons[0]

    def screen(self, fields: Columns) -> Screening:
        return compare(self._field, fields[self._field], _ANY_NUMBER)

    def measure(self, batch: Batch) -> Keys:
        if not len(batch):  # It may be of a source that has no such field.
            return np.empty(0, np.uint64)
        column = batch.field(self._field)
        refuse_doubts(self.screen({self._field: column}), batch)
        numbers = numbers_in(column) + 0.0  # This makes -0 the same as 0.
        bits = numbers.view(np.uint64)
        return np.where(np.isnan(numbers), np.uint64(_NO_VALUE), np.where(numbers < 0, ~bits, bits | _SIGN))

    def estimate(self, batch: Batch) -> NDArray[np.bool_]:
        keys = self.measure(batch)
        goes = np.ones(len(keys), np.bool_)
        goes[np.argsort(~keys, kind="stable")[: math.ceil(len(keys) * self.share)]] = False
        goes[keys == _NO_VALUE] = True
        return goes

    def decide(self, measured: Measured, first_new: int) -> CorpusVerdicts:
        """Keep the first run's share. The records of an append stay if they reach the least value of that."""
        numbering = measured.stage.numbering
        first_run = min([numbering.record_count, *map(numbering.records_before, self.corpus.first_tasks[1:])])
        least, ties = self._threshold(measured, first_run)
        goes = on_disk(numbering.record_count, np.uint8)
        for records, keys in _by_part(measured, numbering.record_count):
            stays = keys >= max(least, _NO_VALUE + 1)
            if records.start < first_run:
                tied = np.flatnonzero(keys == least)
                stays[tied[ties:]] = False
                ties = max(0, ties - len(tied))
            goes[records.start : records.stop] = ~stays & (keys != _NO_RECORD)

        def values(records: slice) -> Scores:
            return _values_of(_read(measured, range(records.start, records.stop)))

        limits = [value for value in _values_of(np.array([least], np.uint64)).tolist() if math.isfinite(value)]
        return CorpusVerdicts(goes, {1: (self.reasons[0], None)}, values=values, limits=limits)

    def _threshold(self, measured: Measured, end: int) -> tuple[int, int]:
        """The least key that stays, and how many records with it do. It is found a digit at a time, from counts."""
        least = 0
        wanted = 0
        for shift in reversed(range(0, 64, _DIGIT_BITS)):
            counts = np.zeros(1 << _DIGIT_BITS, np.int64)
            for _, keys in _by_part(measured, end):
                above = keys[keys != _NO_RECORD] >> np.uint64(shift)
                digits = above[above >> np.uint64(_DIGIT_BITS) == least].astype(np.uint16)
                counts += np.bincount(digits, minlength=len(counts))
            wanted = wanted or math.ceil(int(counts.sum()) * self.share)
            from_top = counts[::-1].cumsum()
            digit = len(counts) - 1 - int(np.searchsorted(from_top, wanted))
            wanted -= int(counts[digit + 1 :].sum())
            least = (least << _DIGIT_BITS) | digit
        return (least, wanted) if wanted else (_NO_VALUE, 0)


def _by_part(measured: Measured, end: int) -> Iterator[tuple[range, Keys]]:
    """The keys of the records of `train` before a number."""
    numbering = measured.stage.numbering
    for records in map(numbering.records_at, np.flatnonzero(numbering.parts["is_train"]).tolist()):
        if records.start < end:
            yield records, _read(measured, records)


def _read(measured: Measured, records: range) -> Keys:
    return np.frombuffer(measured.read(records, np.dtype(np.uint64).itemsize), np.uint64)


def _values_of(keys: Keys) -> Scores:
    """The values that keys stand for. The least two come out as NaN."""
    return np.where(keys >= _SIGN, keys ^ _SIGN, ~keys).view(np.float64)
