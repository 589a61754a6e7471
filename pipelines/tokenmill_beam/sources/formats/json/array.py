"""JSON: an array of objects, bare or within an object. A .json file of lines, as many are, is read as those."""

import codecs
import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from tokenmill.kernels.arrays import allocate
from tokenmill.kernels.jit import Bytes
from tokenmill.kernels.spans import SLACK
from tokenmill_beam.sources.formats import Block, FileRange, ReadSpec
from tokenmill_beam.sources.formats.json import lines as json_lines
from tokenmill_beam.sources.formats.json.elements import Lines
from tokenmill_beam.sources.formats.json.stream import JsonStream
from tokenmill_beam.sources.formats.json.wrappers import is_wrapper, wrapped_records
from tokenmill_beam.sources.formats.streams import check_utf8, utf8_stream
from tokenmill_beam.sources.formats.text_blocks import stream_blocks

_OBJECT_ON_ONE_LINE = re.compile(rb"\s*\{[ \t]*[^\s]")
_OPENING_BYTES = 1 << 20

parse = json_lines.parse


def read(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> Iterator[Block]:
    stream = utf8_stream(file, spec.settings.encoding, _OPENING_BYTES)
    opening = stream.peek()
    is_wrapped = is_wrapper(opening, spec, is_whole=len(opening) < _OPENING_BYTES - len(codecs.BOM_UTF8))
    if not is_wrapped and _OBJECT_ON_ONE_LINE.match(opening):
        yield from stream_blocks(stream, spec.block_size)
        return
    values = JsonStream(stream)
    # Each record becomes a line, so that its fields are read exactly as those of JSON Lines.
    yield from _blocks(wrapped_records(values, spec) if is_wrapped else _records(values), spec.block_size)


def peek(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> dict[str, Any]:
    return json_lines.fields_of_blocks(read(file, file_range, spec))


def _blocks(records: Iterator[Lines], block_size: int) -> Iterator[Block]:
    """Gather records into blocks. Each ends with the record that fills it."""
    pieces = []
    first = 1
    count = 0
    size = 0
    for content, ends in records:
        while len(ends):
            taken = min(int(ends.searchsorted(block_size - size)) + 1, len(ends))
            end = int(ends[taken - 1])
            pieces.append(content[:end])
            content = content[end:]
            ends = ends[taken:] - end
            count += taken
            size += end
            if size >= block_size:
                yield _block(pieces, size, first, count)
                pieces = []
                first += count
                count = 0
                size = 0
    if pieces:
        yield _block(pieces, size, first, count)


def _block(pieces: list[Bytes], size: int, first: int, count: int) -> Block:
    content = np.concatenate([*pieces, np.zeros(SLACK, np.uint8)], out=allocate(size + SLACK, np.uint8))
    check_utf8(content[:size])
    return Block(content, size, first, count, unit="record")


def _records(values: JsonStream) -> Iterator[Lines]:
    """The elements of an array, or the values of a sequence."""
    if values.next_char() != "[":
        while values.next_char():
            yield Lines.of(values.value())
        return
    yield from values.elements()
    if values.next_char():
        raise values.broken("more follows the array")
