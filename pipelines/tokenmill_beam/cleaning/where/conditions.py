"""What `clean.where` may ask of a field. Values are text, as they are in a job file."""

import math
import re
from typing import Annotated, Any, NamedTuple

from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

_FORMS = "must be a value, a list of values, or bounds such as {min: 3, max: 5}"


class Condition(NamedTuple):
    values: tuple[str | None, ...] = ()
    """The values that are allowed. None stands for a field that is null or missing."""
    min: str | None = None
    max: str | None = None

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


def _is_date(text: str) -> bool:
    return bool(re.fullmatch(r"\d{4}(-\d\d){0,2}", text))


def _as_written(condition: Condition) -> Any:
    return list(condition.values) or {"min": condition.min, "max": condition.max}


_VALUE = {"type": ["string", "number", "boolean", "null"]}
_BOUNDS = {"type": "object", "properties": {"min": _VALUE, "max": _VALUE}, "additionalProperties": False}

ConditionField = Annotated[
    Condition,
    PlainValidator(_condition),
    PlainSerializer(_as_written),
    WithJsonSchema({"anyOf": [_VALUE, {"type": "array", "items": _VALUE}, _BOUNDS]}),
]
