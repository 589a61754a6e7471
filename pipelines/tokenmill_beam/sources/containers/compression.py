"""Compressed streams. Each is read to its last byte, through any number of frames, or fails."""

import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from typing import IO, TYPE_CHECKING, Any, cast

import pyarrow as pa

from tokenmill_beam.sources.formats import BrokenFile

if TYPE_CHECKING:
    from zstandard import ZstdDecompressionObj

_LARGEST_WINDOW = 1 << 31
_LARGEST_WINDOW_OF_ARROW = 1 << 27
_READ_BYTES = 1 << 16
_FED_BYTES = 1 << 12
"""What a decompressor gets at once. A few bytes can stand for a hundred thousand, so this bounds its output."""
_XZ_PADDING = 4
_GZIP_WINDOW = 16 + zlib.MAX_WBITS
_TRUNCATED = "it ends in the middle of its compressed data, so it seems to be truncated"


def decompressed(file: IO[bytes], compression: str, opening: bytes) -> IO[bytes]:
    """The decompressed stream. Arrow's readers are fastest, and strict, while `lzma` and `zstandard` stop silently."""
    if compression == "gzip":
        return as_file(_gzip_members(file))
    if compression == "lzma":
        return as_file(_frames(file, lambda: lzma.LZMADecompressor(lzma.FORMAT_ALONE), lzma.LZMAError))
    if compression == "xz":
        return as_file(_frames(file, lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ), lzma.LZMAError, _XZ_PADDING))
    if compression == "zstd" and _has_long_window(opening):
        import zstandard

        decompressor = zstandard.ZstdDecompressor(max_window_size=_LARGEST_WINDOW)
        return as_file(_frames(file, decompressor.decompressobj, zstandard.ZstdError))
    return cast(IO[bytes], pa.CompressedInputStream(file, compression))


def _gzip_members(file: IO[bytes]) -> Iterator[bytes]:
    """Decompress each member. Zeros may pad the end, which Arrow refuses. Amid members, they may hide a lost one."""
    member = None
    is_padded = False
    # It expands a thousandfold at most, so it can be fed all that is read.
    while piece := file.read(_READ_BYTES):
        while piece:
            if member is None and (is_padded or piece[0] == 0):
                if piece.strip(b"\0"):
                    raise BrokenFile("it has zeros amid its compressed data, so it is truncated or corrupt")
                is_padded = True
                break
            member = member or zlib.decompressobj(_GZIP_WINDOW)
            yield member.decompress(piece)
            piece = member.unused_data
            if member.eof:
                member = None
    if member is not None:
        raise BrokenFile(_TRUNCATED)


def _has_long_window(opening: bytes) -> bool:
    """Whether the window may be too long for Arrow, as with `zstd --long`. Any window may follow a skippable frame."""
    import zstandard

    if not opening.startswith(zstandard.FRAME_HEADER):
        return True
    try:
        return zstandard.get_frame_parameters(opening).window_size > _LARGEST_WINDOW_OF_ARROW
    except zstandard.ZstdError:
        return True


def _frames(
    file: IO[bytes],
    start: Callable[[], "lzma.LZMADecompressor | ZstdDecompressionObj"],
    failure: type[Exception],
    padding: int = 0,
) -> Iterator[bytes]:
    """Decompress each frame with what `start` gives. Between frames, zero bytes may come in multiples of `padding`."""
    frame = None
    zeros = 0
    for piece in _pieces(file):
        while piece:
            if frame is None and padding:
                rest = piece.lstrip(b"\0")
                zeros += len(piece) - len(rest)
                piece = rest
                if not piece:
                    break
            frame = frame or start()
            try:
                yield frame.decompress(piece)
            except failure as error:
                raise BrokenFile(f"it can't be read, and may be truncated or corrupt: {error}") from None
            piece = frame.unused_data if frame.eof else b""
            if frame.eof:
                frame = None
    if frame is not None or (zeros and zeros % padding):
        raise BrokenFile(_TRUNCATED)


def _pieces(file: IO[bytes]) -> Iterator[bytes]:
    while content := file.read(_READ_BYTES):
        yield from (content[start : start + _FED_BYTES] for start in range(0, len(content), _FED_BYTES))


def as_file(pieces: Iterator[bytes]) -> IO[bytes]:
    return cast(IO[bytes], _Joined(pieces))


class _Joined(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self._held = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """Fill the buffer unless the stream ends, as the formats rely on."""
        target = memoryview(buffer).cast("B")
        filled = 0
        while filled < len(target):
            if not self._held:
                piece = next(self._pieces, None)
                if piece is None:
                    break
                self._held = memoryview(piece)
            size = min(len(self._held), len(target) - filled)
            target[filled : filled + size] = self._held[:size]
            self._held = self._held[size:]
            filled += size
        return filled
