"""What `clean.where` may ask of a field. Values are text, as they are in a job file."""

import math
import re
from fractions import Fraction
from typing import Annotated, Any, NamedTuple

from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

_FORMS = "must be a value, a list of values, bounds such as {min: 3, max: 5}, or a share such as {top: 10%}"


class Condition(NamedTuple):
    values: tuple[str | None, ...] = ()
    """The values that are allowed. None stands for a field that is null or missing."""
    min: str | None = None
    max: str | None = None
    top: str | None = None

    @property
    def share(self) -> Fraction:
        assert self.top is not None
        return Fraction(self.top.removesuffix("%")) / (100 if self.top.endswith("%") else 1)

    @property
    def has_numbers_as_bounds(self) -> bool:
        return all(as_number(bound) is not None for bound in (self.min, self.max) if bound is not None)


def as_number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _as_text(value: Any) -> str | None:
    if isinstance(value, list | tuple | dict):
        raise ValueError(_FORMS)
    if isinstance(value, bool):
        return str(value).lower()
    return None if value is None else str(value)


def _condition(value: Any) -> Condition:
    if isinstance(value, Condition):
        return value
    if not isinstance(value, dict):
        values = value if isinstance(value, list | tuple) else [value]
        if value is None or not values:
            raise ValueError(f"{_FORMS}. For a field that is null or missing, write [~]")
        return Condition(tuple(map(_as_text, values)))
    if value.keys() == {"top"}:
        return _top(_as_text(value["top"]) or "")
    condition = Condition((), _as_text(value.get("min")), _as_text(value.get("max")))
    if not value.keys() <= {"min", "max"} or condition == Condition():
        raise ValueError(_FORMS)
    bounds = [bound for bound in (condition.min, condition.max) if bound is not None]
    if not condition.has_numbers_as_bounds and not all(map(_is_date, bounds)):
        raise ValueError("must have numbers as its bounds, or dates such as 2024-01-31")
    shortest = min(map(len, bounds))
    ordered = sorted(bounds, key=float if condition.has_numbers_as_bounds else lambda date: date[:shortest])
    if ordered != bounds:
        raise ValueError("has a min that is above its max")
    return condition


def _top(share: str) -> Condition:
    condition = Condition(top=share.replace(" ", ""))
    if not (re.fullmatch(r"\d{0,3}\.?\d{1,20} ?%?", share) and 0 < condition.share <= 1) or share == "1":
        raise ValueError("must have a share as its top, such as 10% or 0.1")
    return condition


def _is_date(text: str) -> bool:
    return bool(re.fullmatch(r"\d{4}(-\d\d){0,2}", text))


def _as_written(condition: Condition) -> Any:
    if condition.top:
        return {"top": condition.top}
    return list(condition.values) or {"min": condition.min, "max": condition.max}


_VALUE = {"type": ["string", "number", "boolean", "null"]}
_BOUNDS = {"type": "object", "properties": {"min": _VALUE, "max": _VALUE, "top": _VALUE}, "additionalProperties": False}

ConditionField = Annotated[
    Condition,
    PlainValidator(_condition),
    PlainSerializer(_as_written),
    WithJsonSchema({"anyOf": [_VALUE, {"type": "array", "items": _VALUE}, _BOUNDS]}),
]
