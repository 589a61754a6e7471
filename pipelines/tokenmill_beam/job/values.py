"""The kinds of value that a job holds. Each takes text as people type it, and the Python value too."""

import codecs
import re
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, WithJsonSchema

from tokenmill.errors import SettingError

_UNITS = {"": 1} | {
    prefix + binary: base**power for power, prefix in enumerate("kmg", 1) for binary, base in (("", 1000), ("i", 1024))
}
_SCHEMES = ("s3", "gs", "hf")


class JobError(SettingError):
    """A wrong setting, by its dotted key, so that whoever read the job file can add the line."""

    def __init__(self, key: str, reason: str) -> None:
        super().__init__(f"{key}: {reason}")
        self.key, self.args = key, (key, reason)

    def __str__(self) -> str:
        return ": ".join(self.args)


class Bracketed(list[Any]):
    """A YAML list in brackets that remembers how it was typed, since `[PAD]` may be meant as text."""

    typed = ""


def _as_typed(value: Any) -> Any:
    return value.typed if isinstance(value, Bracketed) else value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _whole_number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"must be a whole number, not {value}")
    if not isinstance(value, str):
        return value
    try:
        number = Decimal(value)
        if number.is_finite() and number.adjusted() < 20 and number == int(number):
            return int(number)
    except InvalidOperation:
        pass
    raise ValueError(f"must be a whole number, not {value!r}")


def _size(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    found = re.fullmatch(r"([\d_]+(?:\.\d+)?(?:e\d\d?)?) ?([kmg]i?)?b?", value.strip().lower())
    if not found:
        raise ValueError(f"must be a size such as 64MB, not {value!r}")
    return int(Decimal(found[1]) * _UNITS[found[2] or ""])


def _location(value: str) -> str:
    """No message here quotes the value, which may hold a credential."""
    scheme, found, rest = value.removeprefix("file://").partition("://")
    if not value.strip() or "\0" in value:
        raise ValueError("must be a path")
    if found and scheme not in _SCHEMES:
        raise ValueError("must be a local path, or begin with s3://, gs:// or hf://")
    if found and re.search(r"^[^/]*@|^[^/@]*:[^@]*@|\?\w[\w-]*=", rest):
        raise ValueError("must not hold credentials. Give them as the provider's own tools take them")
    return value.removeprefix("file://")


def _encoding(value: str) -> str:
    try:
        "".encode(value)
    except LookupError:
        raise ValueError(f"{value!r} is not a text encoding. Usual ones are utf-8, utf-16 and cp1252") from None
    return codecs.lookup(value).name.removesuffix("-sig")


Text = Annotated[str, BeforeValidator(_as_typed)]
Number = Annotated[int, BeforeValidator(_whole_number)]
Size = Annotated[int, BeforeValidator(_size), WithJsonSchema({"type": ["string", "integer"]})]
Location = Annotated[str, AfterValidator(_location)]
Encoding = Annotated[str, AfterValidator(_encoding)]
OneOrMore = BeforeValidator(_as_list, json_schema_input_type=str | list[str])
