"""Cutting text into blocks of whole records. Each block's content is a byte array that ends in zeroed slack."""

import re
from collections.abc import Iterator
from typing import IO

import numpy as np

from tokenmill.kernels.arrays import HUGE, allocate
from tokenmill.kernels.jit import Bytes
from tokenmill.kernels.spans import SLACK, with_slack
from tokenmill_beam.sources.formats import BLOCK_BYTES, MAX_RECORD, Block, BrokenFile, FileRange, ReadSpec
from tokenmill_beam.sources.formats.streams import MAX_LINE, TOO_LARGE, Stream, buffered, count_line_breaks, utf8_stream

_LINE_ROOM = 1 << 18
"""Spare bytes in a block's array, so that finishing its last line seldom needs a copy of the block."""
_ROOM_THAT_DOUBLES = 32 << 20


def bytes_of(block: Block) -> bytes:
    """A copy of a block's text, without the slack."""
    content: Bytes = block.content
    return content[: block.size].tobytes()


def line_blocks(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> Iterator[Block]:
    """The lines that begin in the file range."""
    if file_range.start == 0:
        stream = utf8_stream(file, spec.settings.encoding)
    else:
        # The line that holds the byte before this range belongs to an earlier range.
        stream = buffered(file)
        stream.seek(file_range.start - 1)
        stream.readline(file_range.end - file_range.start + 1)
    is_plain = not file_range.file.is_compressed and spec.settings.encoding == "utf-8"
    return stream_blocks(stream, spec.block_size, file_range.end if is_plain else None)


def stream_blocks(stream: Stream, block_size: int, end: int | None = None) -> Iterator[Block]:
    """Whole lines, up to the last that begins before `end`."""
    first = 1
    while True:
        wanted = block_size if end is None else min(block_size, end - stream.tell())
        if wanted <= 0:
            return
        content = _read_whole_lines(stream, wanted)
        size = len(content) - SLACK
        if not size:
            return
        lines = count_line_breaks(content, size)
        yield Block(content, size, first, lines, stored=None if end is None else size)
        first += lines


def _read_whole_lines(stream: Stream, wanted: int) -> Bytes:
    """Up to `wanted` bytes, then the rest of the line in which they end, then slack."""
    data = allocate(wanted + _LINE_ROOM + SLACK, np.uint8)
    size = stream.readinto(data[:wanted].data)
    while size and data[size - 1] != ord("\n") and (ahead := stream.peek()):
        more = ahead.find(b"\n") + 1 or len(ahead)  # `readline` would look at one byte at a time.
        if size + more + SLACK > len(data):
            data = _with_more_room(data[:size], more)
        size += stream.readinto(data[size : size + more].data)
    if size < len(data) // 4 and len(data) < HUGE:
        return with_slack(data[:size])  # The copy frees the room, as thousands of small files can be held at once.
    data[size : size + SLACK] = 0
    return data[: size + SLACK]


def _with_more_room(beginning: Bytes, more: int) -> Bytes:
    """A larger copy for a line that goes on. Past a few megabytes it fits the longest, as unused room is free."""
    room = 2 * (len(beginning) + more)
    if room > _ROOM_THAT_DOUBLES:
        last_break = beginning[:BLOCK_BYTES].tobytes().rfind(b"\n")
        room = last_break + 1 + MAX_LINE
    if len(beginning) + more > room:
        raise BrokenFile(f"{TOO_LARGE}. Does the file have line breaks?")
    data = allocate(room + SLACK, np.uint8)
    data[: len(beginning)] = beginning
    return data


def multiline_blocks(file: IO[bytes], spec: ReadSpec, up_to_last: re.Pattern[bytes] | None) -> Iterator[Block]:
    """Yield blocks of records of several lines, with LF for CRLF. `up_to_last` matches all before the last record."""
    stream = utf8_stream(file, spec.settings.encoding)
    held = b""
    first = 1
    while True:
        # Reading as much again as is held keeps the search linear in a huge record.
        wanted = max(spec.block_size, len(held))
        more = stream.read(min(wanted, MAX_LINE - len(held)))
        if not more:
            break
        if more.endswith(b"\r"):
            more += stream.read(1)  # It may be half of a CRLF.
        held += more.replace(b"\r\n", b"\n")
        if up_to_last and (found := up_to_last.match(held)):
            cut = found.end()
            yield Block(with_slack(memoryview(held)[:cut]), cut, first)
            first += held.count(b"\n", 0, cut) + held.count(b"\r", 0, cut)
            held = held[cut:]
        if len(held) > MAX_RECORD:
            raise BrokenFile(TOO_LARGE)
    if held:
        yield Block(with_slack(held), len(held), first)
