"""Applying `clean.where` to the fields of records as they are read."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.kernels.arrays import arrow, view
from tokenmill.kernels.spans import strings
from tokenmill_beam.job.conditions import Condition, as_number

ALL_MET = -1
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_PLAIN_NUMBER = r"^-?(0|[1-9]\d{0,14})(\.\d+)?$"
"""A number that stands for its value. 007 and a long id are only themselves."""


def first_unmet(columns: Mapping[str, pa.Array], conditions: Mapping[str, Condition], count: int) -> pa.Array:
    """For each record: the place of the first condition that it fails, or ALL_MET."""
    unmet = np.full(count, ALL_MET, np.int16)
    for place, (name, condition) in reversed(list(enumerate(conditions.items()))):
        # As text, the float32 0.9 is the 0.9 of a job file.
        texts = columns[name].cast(pa.large_string())
        meets = _is_among(texts, condition.values) if condition.values else _is_within(texts, condition)
        unmet[~view(meets.fill_null(False).cast(pa.int8()), np.bool_)] = place
    return arrow(unmet)


def _is_among(texts: pa.Array, values: tuple[str | None, ...]) -> pa.Array:
    """1 is also 1.0, and true is also True."""
    given = [value for value in values if value is not None]
    meets = pc.is_in(texts, strings(given))
    if None in values:
        meets = pc.or_(meets, pc.equal(pc.binary_length(texts), 0).fill_null(True))
    if switches := [value.lower() for value in given if value.lower() in ("true", "false")]:
        meets = pc.or_(meets, pc.is_in(pc.ascii_lower(texts), strings(switches)))
    numbers = _numbers(strings(given), _PLAIN_NUMBER).drop_null()
    return pc.or_(meets, pc.is_in(_numbers(texts, _PLAIN_NUMBER), numbers)) if len(numbers) else meets


def _is_within(texts: pa.Array, condition: Condition) -> pa.Array:
    """A time is compared as far as the bound goes, so a max of 2024-12-31 takes all of that day."""
    meets = texts.is_valid()
    for bound, compare in ((condition.min, pc.greater_equal), (condition.max, pc.less_equal)):
        if bound is None:
            continue
        if condition.has_numbers_as_bounds:
            written = pc.ascii_trim_whitespace(texts)
            if re.fullmatch(r"\d{4}", bound):
                written = pc.replace_substring_regex(written, r"^(\d{4})-\d\d.*", r"\1")  # A date counts as its year.
            within = compare(_numbers(written, _NUMBER), as_number(bound))
        else:
            is_date = pc.match_substring_regex(texts, r"^\d{4}-\d\d")
            within = pc.and_(is_date, compare(pc.utf8_slice_codeunits(texts, 0, len(bound)), bound))
        meets = pc.and_(meets, within)
    return meets


def _numbers(texts: pa.Array, pattern: str) -> pa.Array:
    """Null for any other text."""
    return pc.if_else(pc.match_substring_regex(texts, pattern), texts, None).cast(pa.float64())
