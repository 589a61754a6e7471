"""The kinds of value that a job holds. Each takes text as people type it, and the Python value too."""

import codecs
import contextlib
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, GetPydanticSchema, WithJsonSchema

from tokenmill.errors import SettingError
from tokenmill.tokenizer_files import JINJA

_UNITS = {"": 1, "k": 1000, "m": 1000**2, "g": 1000**3, "ki": 1024, "mi": 1024**2, "gi": 1024**3}
_SIZE = re.compile(r"(?P<number>[\d_]+(?:\.\d+)?(?:e\d\d?)?) ?(?P<unit>[kmg]i?)?b?")
_MULTIPLES = {"k": 10**3, "m": 10**6, "b": 10**9, "t": 10**12}
_COUNT = re.compile(r"(?P<number>\d[\d_]*(?:\.\d+)?) ?(?P<unit>[kmbt])")
_MOST_DIGITS = 20
"""The digits beyond which a number such as 1e999999999 is refused before it is written out."""
_SCHEMES = ("s3", "gs", "hf")
_CREDENTIALS = re.compile(
    r"""
      ^[^/]*@           # user@host
    | ^[^/@]*:[^@]*@    # key:secret@host, where the secret may hold a slash
    | \?\w[\w-]*=       # A query, as in a signed URL
    """,
    re.VERBOSE,
)


class JobError(SettingError):
    """A wrong setting, by its dotted key, so that whoever read the job file can add the line."""

    def __init__(self, key: str, reason: str) -> None:
        super().__init__(f"{key}: {reason}")
        self.key = key
        self.args = (key, reason)  # Unpickling calls the class with these.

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
        if number.is_finite() and number.adjusted() < _MOST_DIGITS and number == int(number):
            return int(number)
    except InvalidOperation:
        pass
    raise ValueError(f"must be a whole number, not {value!r}")


def _count(value: Any) -> Any:
    found = _COUNT.fullmatch(value.strip().lower()) if isinstance(value, str) else None
    if found:
        return _whole_number(str(Decimal(found["number"]) * _MULTIPLES[found["unit"]]))
    try:
        return _whole_number(value)
    except ValueError:
        raise ValueError(f"must be a number such as 500M or 10B, not {value!r}") from None


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(names)) < len(names):
        raise ValueError("must have each name once")
    return names


def path_alone(value: Any) -> Any:
    """The short form of a map whose only key is `path`."""
    return {"path": value} if isinstance(value, str | list) else value


def one_of(names: Iterable[str]) -> GetPydanticSchema:
    """The annotation for a text that must be one of a table's names."""
    return GetPydanticSchema(lambda _, schema_of: schema_of(Literal[*names]))


def _size(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    found = _SIZE.fullmatch(value.strip().lower())
    if not found:
        raise ValueError(f"must be a size such as 64MB, not {value!r}")
    return int(Decimal(found["number"]) * _UNITS[found["unit"] or ""])


def location(value: str) -> str:
    """Check a path or URL. No message here quotes the value, which may hold a credential."""
    if not value.strip() or "\0" in value:
        raise ValueError("must be a path")
    location = value.removeprefix("file://")
    if "://" not in location:
        return location
    scheme, _, rest = location.partition("://")
    if scheme not in _SCHEMES:
        raise ValueError("must be a local path, or begin with s3://, gs:// or hf://")
    if _CREDENTIALS.search(rest):
        raise ValueError("must not hold credentials. Give them as the provider's own tools take them")
    return location


def _template_choice(choice: str) -> str:
    return location(choice) if choice.endswith(JINJA) or choice.startswith(("/", ".", "~")) else choice


def _encoding(value: str) -> str:
    try:
        "".encode(value)
    except LookupError:
        raise ValueError(f"{value!r} is not a text encoding. Usual ones are utf-8, utf-16 and cp1252") from None
    return codecs.lookup(value).name.removesuffix("-sig")


Text = Annotated[str, BeforeValidator(_as_typed)]
Number = Annotated[int, BeforeValidator(_whole_number)]
Size = Annotated[int, BeforeValidator(_size), WithJsonSchema({"type": ["string", "integer"]})]
Count = Annotated[int, BeforeValidator(_count), WithJsonSchema({"type": ["string", "number"]})]
Distinct = AfterValidator(_distinct)
Location = Annotated[str, AfterValidator(location)]
TemplateChoice = Annotated[str, AfterValidator(_template_choice)]
Encoding = Annotated[str, AfterValidator(_encoding)]
OneOrMore = BeforeValidator(_as_list, json_schema_input_type=str | list[str])


@contextlib.contextmanager
def keys_of_source(name: str) -> Iterator[None]:
    """Turn errors about keys of `input` into errors about this source's."""
    try:
        yield
    except JobError as error:
        key, reason = error.args
        if not (name and key.startswith("input.")):
            raise
        raise JobError(f"input.sources.{name}{key.removeprefix('input')}", reason) from error
