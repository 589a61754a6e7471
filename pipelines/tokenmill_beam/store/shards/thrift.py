"""Thrift's compact protocol, as far as Parquet's page headers and footer use it.

A struct is a dict from field number to `(type, value)`. A list is `(item type, items)`.
"""

import io
from typing import Any

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, _SET, _MAP, STRUCT = range(1, 13)
Struct = dict[int, tuple[int, Any]]


def encode(value: Any, type_: int = STRUCT) -> bytes:
    if type_ in (I16, I32, I64):
        return _varint(value << 1 ^ value >> 63)
    if type_ == BINARY:
        return _varint(len(value)) + bytes(value)
    if type_ == LIST:
        item_type, items = value
        head = bytes([min(len(items), 15) << 4 | item_type]) + (_varint(len(items)) if len(items) >= 15 else b"")
        return head + b"".join(encode(item, item_type) for item in items)
    if type_ != STRUCT:
        return bytes(value)
    parts, previous = [], 0
    for number, (field_type, field) in sorted(value.items()):
        step, previous = number - previous, number
        parts.append(bytes([step << 4 | field_type]) if step <= 15 else bytes([field_type]) + encode(number, I16))
        parts.append(encode(field, field_type))
    return b"".join(parts) + b"\0"


def decode(source: io.BytesIO, type_: int = STRUCT) -> Any:
    if type_ in (I16, I32, I64):
        zigzag = _read_varint(source)
        return zigzag >> 1 ^ -(zigzag & 1)
    if type_ == BINARY:
        return source.read(_read_varint(source))
    if type_ == LIST:
        count, item_type = divmod(source.read(1)[0], 16)
        return item_type, [decode(source, item_type) for _ in range(_read_varint(source) if count == 15 else count)]
    if type_ != STRUCT:
        return source.read({TRUE: 0, FALSE: 0, BYTE: 1, DOUBLE: 8}[type_])
    fields, number = {}, 0
    while head := source.read(1)[0]:
        number = number + (head >> 4) if head >> 4 else decode(source, I16)
        fields[number] = head & 15, decode(source, head & 15)
    return fields


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _read_varint(source: io.BytesIO) -> int:
    byte = source.read(1)[0]
    return byte if byte < 0x80 else byte & 0x7F | _read_varint(source) << 7
