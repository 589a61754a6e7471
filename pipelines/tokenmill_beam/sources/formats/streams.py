"""From a stored file to blocks of whole UTF-8 lines."""

import codecs
import io
import lzma
from collections.abc import Callable, Iterator
from typing import IO, Any, cast

import numpy as np
import pyarrow as pa

from tokenmill.kernels.arrays import allocate, read_only
from tokenmill.kernels.jit import Bytes, kernel
from tokenmill.kernels.machine import WINDOW, between, count_bits
from tokenmill.kernels.spans import SLACK, with_slack
from tokenmill_beam.sources.formats import MAX_RECORD, Block, BrokenFile, FileRange, ReadSpec

TOO_LARGE = f"a record is larger than the limit of {MAX_RECORD >> 20} MiB"
NOT_UTF8 = "it is not valid UTF-8. If the file has another encoding, set input.encoding"
_LINE_ROOM = 1 << 18


def decompressed(file: IO[bytes], compression: str | None) -> IO[bytes]:
    """Both libraries raise on a truncated file, and read on through files of several frames."""
    if compression is None:
        return file
    stream: IO[bytes] = lzma.open(file) if compression == "xz" else pa.CompressedInputStream(file, compression)  # noqa: SIM115
    return stream


def utf8_stream(file: IO[bytes], file_range: FileRange, encoding: str) -> "io.BufferedReader[Any]":
    """The file's text from its start, decompressed, as UTF-8 without a byte-order mark."""
    source = decompressed(file, file_range.file.compression)
    if encoding != "utf-8":
        source = pa.transcoding_input_stream(pa.input_stream(source, compression=None), encoding, "utf-8")
    stream = io.BufferedReader(cast(Any, source), 1 << 16)
    opening = stream.peek(3)
    if opening.startswith(codecs.BOM_UTF8):
        stream.read(3)
    elif opening[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) or b"\0" in opening[:2]:
        # Half of its lines would be valid UTF-8, so skipping bad records would let garbage through.
        raise BrokenFile("it is not UTF-8 text. If it is UTF-16, set input.encoding: utf-16")
    return stream


def line_blocks(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> Iterator[Block]:
    """The lines that begin in the file_range, as blocks whose content is a byte array with slack."""
    if file_range.start == 0:
        stream = utf8_stream(file, file_range, spec.settings.encoding)
    else:
        stream = io.BufferedReader(cast(Any, file), 1 << 16)
        stream.seek(file_range.start - 1)
        stream.readline(file_range.end - file_range.start + 1)
    is_plain = file_range.file.compression is None and spec.settings.encoding == "utf-8"
    return stream_blocks(stream, spec.block_size, file_range.end if is_plain else None)


def stream_blocks(stream: "io.BufferedReader[Any]", block_size: int, end: int | None = None) -> Iterator[Block]:
    """Whole lines, up to the last that begins before `end`."""
    first = 1
    while (wanted := block_size if end is None else min(block_size, end - stream.tell())) > 0:
        data = allocate(wanted + _LINE_ROOM + SLACK, np.uint8)
        size = stream.readinto(data[:wanted].data)
        if not size:
            return
        rest = b"" if data[size - 1] == ord("\n") else stream.readline(MAX_RECORD + 2)
        if len(rest) > _LINE_ROOM:
            if len(rest) + len(data[:size].tobytes().rpartition(b"\n")[2]) > MAX_RECORD + 2:
                raise BrokenFile(f"{TOO_LARGE}. Does the file have line breaks?")
            data = np.concatenate((data[:size], np.frombuffer(rest, np.uint8), np.zeros(SLACK, np.uint8)))
        else:
            data[size : size + len(rest) + SLACK] = np.frombuffer(rest + bytes(SLACK), np.uint8)
        size, rest = size + len(rest), b""
        if size < len(data) // 4:
            data = with_slack(data[:size])  # Thousands of small files can be held at once.
        lines = _count_line_breaks(read_only(data), size)
        yield Block(read_only(data), size, first, lines, None if end is None else size)
        first += lines


def multiline_blocks(
    file: IO[bytes], file_range: FileRange, spec: ReadSpec, last_start: Callable[[bytes], int]
) -> Iterator[Block]:
    """For records of several lines: blocks of bytes with plain line ends, cut where `last_start` says one begins."""
    stream, held, first = utf8_stream(file, file_range, spec.settings.encoding), b"", 1
    # Reading as much again as is held keeps the search linear in a huge record.
    while block := stream.read(min(max(spec.block_size, len(held)), MAX_RECORD + 2 - len(held))):
        held += (block + stream.read(1) if block.endswith(b"\r") else block).replace(b"\r\n", b"\n")
        if (cut := last_start(held)) > 0:
            yield Block(held[:cut], cut, first)
            first, held = first + held.count(b"\n", 0, cut), held[cut:]
        if len(held) > MAX_RECORD:
            raise BrokenFile(TOO_LARGE)
    if held:
        yield Block(held, len(held), first)


def count_lines(file: IO[bytes], end: int) -> int:
    """The line breaks in the first `end` bytes."""
    blocks = (file.read(min(1 << 24, end - start)) for start in range(0, end, 1 << 24))
    return sum(_count_line_breaks(read_only(with_slack(block)), len(block)) for block in blocks)


@kernel
def _count_line_breaks(data: Bytes, size: int) -> int:
    count = 0
    for at in range(0, size, WINDOW):
        count += count_bits(between(data, at, 10, 10) & (-1 if size - at >= WINDOW else ~(-1 << size - at)))
    return count
