"""Cutting text into blocks of whole records. Each block's content is a byte array that ends in zeroed slack."""

from collections.abc import Callable, Iterator
from typing import IO

import numpy as np

from tokenmill.kernels.arrays import allocate, read_only
from tokenmill.kernels.jit import Bytes
from tokenmill.kernels.spans import SLACK, with_slack
from tokenmill_beam.sources.formats import MAX_RECORD, Block, BrokenFile, FileRange, ReadSpec
from tokenmill_beam.sources.formats.streams import MAX_LINE, TOO_LARGE, Stream, buffered, count_line_breaks, utf8_stream

_LINE_ROOM = 1 << 18
"""Spare bytes in a block's array, so that finishing its last line seldom needs a copy of the block."""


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
    is_plain = not file_range.file.is_packed and spec.settings.encoding == "utf-8"
    return stream_blocks(stream, spec.block_size, file_range.end if is_plain else None)


def stream_blocks(stream: Stream, block_size: int, end: int | None = None) -> Iterator[Block]:
    """Whole lines, up to the last that begins before `end`."""
    first = 1
    while True:
        wanted = block_size if end is None else min(block_size, end - stream.tell())
        if wanted <= 0:
            return
        content = read_only(_read_whole_lines(stream, wanted))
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
    ends_within_a_line = size > 0 and data[size - 1] != ord("\n")
    rest = np.frombuffer(stream.readline(_LINE_ROOM) if ends_within_a_line else b"", np.uint8)
    if len(rest) == _LINE_ROOM and rest[-1] != ord("\n"):
        data[size : size + _LINE_ROOM] = rest
        return _with_end_of_long_line(data[: size + _LINE_ROOM], stream)
    end = size + len(rest)
    data[size:end] = rest
    if end < len(data) // 4:
        return with_slack(data[:end])  # The copy frees the room, as thousands of small files can be held at once.
    data[end : end + SLACK] = 0
    return data[: end + SLACK]


def _with_end_of_long_line(beginning: Bytes, stream: Stream) -> Bytes:
    """It is read in pieces, into room for the longest line. Room that is never written takes no memory."""
    line_start = beginning.tobytes().rfind(b"\n") + 1
    data = allocate(line_start + MAX_LINE + SLACK, np.uint8)
    size = len(beginning)
    data[:size] = beginning
    while data[size - 1] != ord("\n") and (piece := stream.readline(_LINE_ROOM)):
        if size + len(piece) > line_start + MAX_LINE:
            raise BrokenFile(f"{TOO_LARGE}. Does the file have line breaks?")
        data[size : size + len(piece)] = np.frombuffer(piece, np.uint8)
        size += len(piece)
    data[size : size + SLACK] = 0
    return data[: size + SLACK]


def multiline_blocks(file: IO[bytes], spec: ReadSpec, last_start: Callable[[bytes], int]) -> Iterator[Block]:
    """For records of several lines. CRLF becomes LF, and blocks are cut where `last_start` says a record begins."""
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
        cut = last_start(held)
        if cut > 0:
            yield Block(with_slack(memoryview(held)[:cut]), cut, first)
            first += held.count(b"\n", 0, cut) + held.count(b"\r", 0, cut)
            held = held[cut:]
        if len(held) > MAX_RECORD:
            raise BrokenFile(TOO_LARGE)
    if held:
        yield Block(with_slack(held), len(held), first)
