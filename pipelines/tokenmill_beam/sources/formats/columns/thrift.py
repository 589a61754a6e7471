"""Thrift's compact protocol, as far as Parquet's page headers and footer use it."""

import io
from typing import Any, NamedTuple

# The protocol's type codes.
TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, _SET, _MAP, STRUCT = range(1, 13)

_INTEGERS = (I16, I32, I64)
_FIXED_SIZES = {TRUE: 0, FALSE: 0, BYTE: 1, DOUBLE: 8}
"""The bytes of each type whose values are passed through as they are. A boolean field is all in its type code."""

# A list or a field begins with one byte: a small number in its upper half, and a type code in its lower half.
_HALF_BITS = 4
_HALF_MAX = 15
_END_OF_STRUCT = 0

# A varint holds seven bits in each byte, lowest first. The eighth says that more follow.
_VARINT_BITS = 7
_VARINT_MASK = 0x7F
_MORE = 0x80


class Field(NamedTuple):
    type: int
    value: Any


class List(NamedTuple):
    item_type: int
    items: list[Any]


Struct = dict[int, Field]
"""Fields by their numbers."""


def list_field(item_type: int, items: list[Any]) -> Field:
    return Field(LIST, List(item_type, items))


def encode(value: Any, type_: int = STRUCT) -> bytes:
    if type_ in _INTEGERS:
        return _varint(_to_zigzag(value))
    if type_ == BINARY:
        return _varint(len(value)) + bytes(value)
    if type_ == LIST:
        return _encode_list(value)
    if type_ == STRUCT:
        return _encode_struct(value)
    return bytes(value)


def decode(stream: io.BytesIO, type_: int = STRUCT) -> Any:
    if type_ in _INTEGERS:
        return _from_zigzag(_read_varint(stream))
    if type_ == BINARY:
        return stream.read(_read_varint(stream))
    if type_ == LIST:
        return _decode_list(stream)
    if type_ == STRUCT:
        return _decode_struct(stream)
    return stream.read(_FIXED_SIZES[type_])


def _encode_list(value: List) -> bytes:
    """Encode a list. The count is in the first byte if it is small, and otherwise follows it."""
    count = len(value.items)
    head = _head(min(count, _HALF_MAX), value.item_type)
    if count >= _HALF_MAX:
        head += _varint(count)
    return head + b"".join(encode(item, value.item_type) for item in value.items)


def _decode_list(stream: io.BytesIO) -> List:
    count, item_type = _read_head(stream)
    if count == _HALF_MAX:
        count = _read_varint(stream)
    return List(item_type, [decode(stream, item_type) for _ in range(count)])


def _encode_struct(fields: Struct) -> bytes:
    """Encode a struct. A field's number is given as the step from the one before, or in full after a step of 0."""
    parts = []
    previous = 0
    for number, field in sorted(fields.items()):
        step = number - previous
        if step <= _HALF_MAX:
            parts.append(_head(step, field.type))
        else:
            parts.append(_head(0, field.type) + encode(number, I16))
        parts.append(encode(field.value, field.type))
        previous = number
    return b"".join(parts) + bytes([_END_OF_STRUCT])


def _decode_struct(stream: io.BytesIO) -> Struct:
    fields: Struct = {}
    number = 0
    while True:
        step, type_ = _read_head(stream)
        if type_ == _END_OF_STRUCT:
            return fields
        number = number + step if step else decode(stream, I16)
        fields[number] = Field(type_, decode(stream, type_))


def _head(number: int, type_: int) -> bytes:
    return bytes([(number << _HALF_BITS) | type_])


def _read_head(stream: io.BytesIO) -> tuple[int, int]:
    byte = stream.read(1)[0]
    return byte >> _HALF_BITS, byte & _HALF_MAX


def _to_zigzag(number: int) -> int:
    """A number's place in 0, -1, 1, -2, 2 and so on, so that one near zero has a short varint."""
    return 2 * number if number >= 0 else -2 * number - 1


def _from_zigzag(zigzag: int) -> int:
    half, is_negative = divmod(zigzag, 2)
    return -half - 1 if is_negative else half


def _varint(number: int) -> bytes:
    if number < _MORE:
        return bytes([number])
    return bytes([(number & _VARINT_MASK) | _MORE]) + _varint(number >> _VARINT_BITS)


def _read_varint(stream: io.BytesIO) -> int:
    byte = stream.read(1)[0]
    if byte < _MORE:
        return byte
    return (byte & _VARINT_MASK) | (_read_varint(stream) << _VARINT_BITS)
