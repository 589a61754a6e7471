"""JSON: an array of objects, bare or within an object. A .json file of lines, as many are, is read as those."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import IO, Any

from tokenmill.kernels.spans import with_slack
from tokenmill_beam.job.sections.input import InputSettings
from tokenmill_beam.sources.formats import Block, FileRange, ReadSpec
from tokenmill_beam.sources.formats.json import lines as json_lines
from tokenmill_beam.sources.formats.json.stream import JsonStream
from tokenmill_beam.sources.formats.json.wrappers import is_wrapper, wrapped_records
from tokenmill_beam.sources.formats.streams import utf8_stream
from tokenmill_beam.sources.formats.text_blocks import stream_blocks

UNIT = "line"
HOLDS_GIL = False

_OBJECT_ON_ONE_LINE = re.compile(rb"\s*\{[ \t]*[^\s]")
_OPENING_BYTES = 1 << 20

parse = json_lines.parse


def can_cut(settings: InputSettings) -> bool:
    return False


def read(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> Iterator[Block]:
    stream = utf8_stream(file, spec.settings.encoding, _OPENING_BYTES)
    opening = stream.peek()
    is_wrapped = is_wrapper(opening, spec, is_whole=len(opening) < _OPENING_BYTES - len(codecs.BOM_UTF8))
    if not is_wrapped and _OBJECT_ON_ONE_LINE.match(opening):
        yield from stream_blocks(stream, spec.block_size)
        return
    values = JsonStream(io.TextIOWrapper(stream, "utf-8"))
    # Each record becomes a line, so that its fields are read exactly as those of JSON Lines.
    lines: list[bytes] = []
    first = 1
    size = 0
    for record in wrapped_records(values, spec) if is_wrapped else _records(values):
        line = record.replace("\n", " ").encode() + b"\n"
        lines.append(line)
        size += len(line)
        if size >= spec.block_size:
            yield _block(lines, size, first)
            first += len(lines)
            lines = []
            size = 0
    if lines:
        yield _block(lines, size, first)


def peek(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> dict[str, Any]:
    return json_lines.fields_of_blocks(read(file, file_range, spec))


def _block(lines: list[bytes], size: int, first: int) -> Block:
    return Block(with_slack(b"".join(lines)), size, first, len(lines), unit="record")


def _records(values: JsonStream) -> Iterator[str]:
    """The elements of an array, or the values of a sequence."""
    if values.next_char() != "[":
        while values.next_char():
            yield values.value()
        return
    yield from values.elements()
    if values.next_char():
        raise values.broken("more follows the array")
