"""A record's lists and objects as plain JSON values, however they were stored."""

import datetime
import decimal
import json
from typing import Any

from tokenmill.chat import Refused


def loaded(value: Any, what: str) -> Any:
    """The value that some JSON text stands for, even if it was made JSON twice. Any other value stays as it is."""
    while isinstance(value, str):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            raise Refused(f"{what} are text that is not JSON") from None
    return value


def listed(value: Any, what: str) -> list[Any]:
    value = loaded(value, what)
    if not isinstance(value, list | tuple):
        raise Refused(f"{what} are not a list")
    return list(value)


def as_list(value: Any, what: str) -> list[Any]:
    """A list, or one object as a list of it."""
    value = loaded(value, what)
    return [value] if isinstance(value, dict) else listed(value, what)


def plain(value: Any) -> Any:
    """The value with only the types of JSON. A table's reader makes timestamps of text that looks like a date."""
    match value:
        case str() | int() | float() | None:
            return value
        case dict():
            return {key: plain(item) for key, item in value.items()}
        case list() | tuple():
            return list(map(plain, value))
        case datetime.datetime():
            return value.isoformat().removesuffix("T00:00:00")
        case datetime.date() | datetime.time():
            return value.isoformat()
        case decimal.Decimal():
            return json.loads(str(value))
    raise Refused(f"it holds a value of the type {type(value).__name__}, which JSON does not have")
