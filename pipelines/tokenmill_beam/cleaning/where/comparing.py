"""Whether the values of a field meet a condition."""

import re
import unicodedata
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenmill.errors import DataError
from tokenmill.kernels.arrays import arrow, view
from tokenmill.kernels.spans import strings
from tokenmill_beam.cleaning.where.conditions import Condition, as_number
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.records.documents import Screening
from tokenmill_beam.sources.formats.reasons import Reason

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_PLAIN_NUMBER = r"^-?(0|[1-9]\d{0,14})(\.\d+)?$"
"""A number that stands for its value. 007 and a long id are only themselves."""
_DATE = r"^\d{4}(-(0[1-9]|1[0-2])(-(0[1-9]|[12]\d|3[01])([T ].*)?)?)?$"
_DATE_FORMS = (
    (r"^(\d{4})(\d\d)(\d\d)($|T)", r"\1-\2-\3\4"),
    (r"^(\d{4})[/.](\d\d?)[/.](\d\d?)", r"\1-\2-\3"),
    (r"^(\d{4})/(\d\d?)$", r"\1-\2"),
    (r"^(\d{4})-(\d)($|-)", r"\1-0\2\3"),
    (r"^(\d{4}-\d\d)-(\d)($|[T ])", r"\1-0\2\3"),
)
_MOST_SHOWN_CHARS = 39


def compare(name: str, column: pa.Array, condition: Condition) -> Screening:
    """The records that fail a condition, and those whose value can't be told to meet it or to fail it."""
    # As text, the float32 0.9 is the 0.9 of a job file.
    texts = pc.utf8_trim_whitespace(column.cast(pa.large_string()))
    meets = _is_among(texts, condition.values) if condition.values else _is_within(texts, condition)
    unclear = np.flatnonzero(_flags(meets.is_null())).tolist()
    return Screening(~_flags(meets.fill_null(True)), {index: _unclear(name, texts[index].as_py()) for index in unclear})


def numbers_in(column: pa.Array) -> NDArray[np.float64]:
    """A field's numbers, with NaN for any other value."""
    numbers = _numbers(pc.utf8_trim_whitespace(column.cast(pa.large_string())), _NUMBER)
    return view(numbers.fill_null(arrow(np.full(1, np.nan))[0]), np.float64)


def refuse_doubts(screening: Screening, batch: Batch) -> None:
    """Stop at a value that can't be judged. Only a step can have written it, as one that was read is a bad record."""
    for index, reason in screening.doubts.items():
        raise DataError(f"{batch.place_of(index)}: {getattr(reason, 'in_full', None) or reason}.")


def _unclear(name: str, value: str) -> Reason:
    advice = "which clean.where can't judge. It takes numbers such as 4.5, and dates such as 2024-06-05"
    return Reason.of(f"{name!r} holds a value {advice}", f"{name!r} is {value[:_MOST_SHOWN_CHARS]!r}, {advice}")


def _is_among(texts: pa.Array, values: tuple[str | None, ...]) -> pa.Array:
    """Whether each is one of the values, or null if it may be. 1 is also 1.0, and true is also True."""
    given = [value.strip() for value in values if value is not None]
    forms = [unicodedata.normalize(form, value) for value in given for form in ("NFC", "NFD")]
    meets = pc.is_in(texts, strings([*given, *forms]))
    if None in values:
        meets = pc.or_(meets, pc.equal(pc.binary_length(texts), 0).fill_null(True))
    if switches := [value.lower() for value in given if value.lower() in ("true", "false")]:
        meets = pc.or_(meets, pc.is_in(pc.ascii_lower(texts), strings(switches)))
    if days := [value for value in given if re.fullmatch(r"\d{4}-\d\d-\d\d", value)]:
        meets = pc.or_(meets, pc.is_in(pc.utf8_slice_codeunits(_dates(texts), 0, len(days[0])), strings(days)))
    numbers = _numbers(strings(given), _PLAIN_NUMBER).drop_null()
    if not len(numbers):
        return meets
    meets = pc.or_(meets, pc.is_in(_numbers(texts, _PLAIN_NUMBER), numbers))
    readings = (_numbers(pc.replace_substring(texts, ",", mark), _PLAIN_NUMBER) for mark in (".", ""))
    may_meet = pc.or_(*(pc.is_in(reading, numbers) for reading in readings))
    return pc.if_else(pc.and_not(may_meet, meets), None, meets)


def _is_within(texts: pa.Array, condition: Condition) -> pa.Array:
    """Whether each is within the bounds, or null if that can't be told. A text without a digit is no value."""
    meets = pc.match_substring_regex(texts, r"\d").fill_null(False)
    for bound, holds in ((condition.min, pc.greater_equal), (condition.max, pc.less_equal)):
        if bound is None:
            continue
        if condition.has_numbers_as_bounds:
            numbers = _numbers(texts, _NUMBER)
            if re.fullmatch(r"\d{4}", bound) and numbers.null_count > texts.null_count:
                numbers = pc.coalesce(numbers, pc.utf8_slice_codeunits(_dates(texts), 0, 4).cast(pa.float64()))
            within = holds(numbers, as_number(bound))
        else:
            within = _compare_dates(_dates(texts), bound, holds)
        meets = pc.and_kleene(meets, within)
    return meets


def _compare_dates(dates: pa.Array, bound: str, holds: Callable[..., pa.Array]) -> pa.Array:
    """Compare dates as far as the bound goes, so a max of 2024-12-31 takes all of that day.

    A year or a month is compared by its first day and by its last, and is null if the bound lies between them.
    """
    [nothing] = strings([""])
    has_month = pc.greater(pc.binary_length(dates), len("2024"))
    ends = []
    for of_year, of_month in (("-01-01", "-01"), ("-12-31", "-31")):
        day = pc.binary_join_element_wise(dates, pc.if_else(has_month, *strings([of_month, of_year])), nothing)
        ends.append(holds(pc.utf8_slice_codeunits(day, 0, len(bound)), bound))
    return pc.if_else(pc.equal(*ends), ends[0], None)


def _dates(texts: pa.Array) -> pa.Array:
    """Dates that are written year first, in the form of ISO 8601. Any other text becomes null."""
    is_date = pc.match_substring_regex(texts, _DATE)
    if not pc.all(is_date).as_py():
        for pattern, replacement in _DATE_FORMS:
            texts = pc.replace_substring_regex(texts, pattern, replacement)
        is_date = pc.match_substring_regex(texts, _DATE)
    return pc.if_else(is_date, texts, None)


def _numbers(texts: pa.Array, pattern: str) -> pa.Array:
    """The texts that match a pattern as numbers, with null for any other."""
    return pc.if_else(pc.match_substring_regex(texts, pattern), texts, None).cast(pa.float64())


def _flags(column: pa.Array) -> NDArray[np.bool_]:
    return view(column.cast(pa.int8()), np.bool_)
