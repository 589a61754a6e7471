"""How a job says where a text comes from: the name of a field, or a format string of several."""

import functools
import string
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator, WithJsonSchema

from tokenmill_beam.settings.values import Bracketed

OURS = "tokenmill:"
"""The prefix of our own columns' names, which no kept field may have."""
EXAMPLE = '{format: "{title}\\n\\n{text}"}'


_OPTIONAL = "?"


class Piece(NamedTuple):
    literal: str
    field: str | None
    """The field that follows the literal text."""
    is_optional: bool = False


class FormatString(BaseModel):
    model_config = ConfigDict(frozen=True)
    format: str

    @property
    def pieces(self) -> tuple[Piece, ...]:
        return _pieces(self.format)


@functools.cache
def _pieces(text: str) -> tuple[Piece, ...]:
    try:
        parsed = list(string.Formatter().parse(text))
    except ValueError:
        raise ValueError("has a brace without its partner. Write {{ and }} for the braces themselves") from None
    if any(name in ("", _OPTIONAL) or spec or conversion for _, name, spec, conversion in parsed):
        raise ValueError("must have only a field's name within braces. Write {{ and }} for the braces themselves")
    if not any(name for _, name, _, _ in parsed):
        raise ValueError(f"must name a field, as in {EXAMPLE}")
    return tuple(
        Piece(literal, name and name.removesuffix(_OPTIONAL), bool(name and name.endswith(_OPTIONAL)))
        for literal, name, _, _ in parsed
    )


def names_in(field: str | FormatString) -> list[str]:
    if isinstance(field, str):
        return [field]
    return [piece.field for piece in field.pieces if piece.field]


def optional_names_in(field: str | FormatString) -> list[str]:
    pieces = () if isinstance(field, str) else field.pieces
    return [piece.field for piece in pieces if piece.field and piece.is_optional]


def _field(value: Any) -> str | FormatString:
    if isinstance(value, Bracketed):
        return value.typed
    if isinstance(value, str | FormatString):
        return value
    if isinstance(value, dict) and value.keys() == {"format"} and isinstance(value["format"], str):
        _pieces(value["format"])
        return FormatString(format=value["format"])
    raise ValueError(f"must be a field's name, or a format string such as {EXAMPLE}")


_FORMAT_SCHEMA = {
    "type": "object",
    "properties": {"format": {"type": "string"}},
    "required": ["format"],
    "additionalProperties": False,
}

TextField = Annotated[
    str | FormatString,
    PlainValidator(_field),
    PlainSerializer(lambda field: {"format": field.format} if isinstance(field, FormatString) else field),
    WithJsonSchema({"anyOf": [{"type": "string"}, _FORMAT_SCHEMA]}),
]
