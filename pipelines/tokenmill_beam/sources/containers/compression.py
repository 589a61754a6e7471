"""Compressed streams. Each is read to its last byte, through any number of frames, or fails."""

import lzma
from collections.abc import Callable, Iterator
from typing import IO, TYPE_CHECKING, cast

import pyarrow as pa

from tokenmill_beam.sources.formats import BrokenFile, gzip_members
from tokenmill_beam.sources.formats.streams import as_file

if TYPE_CHECKING:
    from zstandard import ZstdDecompressionObj

_LARGEST_WINDOW = 1 << 31
_LARGEST_WINDOW_OF_ARROW = 1 << 27
_READ_BYTES = 1 << 16
_FED_BYTES = 1 << 12
"""What a decompressor gets at once. A few bytes can stand for a hundred thousand, so this bounds its output."""
_XZ_PADDING = 4


def decompressed(file: IO[bytes], compression: str, opening: bytes) -> IO[bytes]:
    """The decompressed stream. Arrow's readers are fastest, and strict, while `lzma` and `zstandard` stop silently."""
    if compression == "gzip":
        return as_file(piece for _, piece in gzip_members.members(file))
    if compression == "lzma":
        return as_file(_frames(file, lambda: lzma.LZMADecompressor(lzma.FORMAT_ALONE), lzma.LZMAError))
    if compression == "xz":
        return as_file(_frames(file, lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ), lzma.LZMAError, _XZ_PADDING))
    if compression == "zstd" and _has_long_window(opening):
        import zstandard

        decompressor = zstandard.ZstdDecompressor(max_window_size=_LARGEST_WINDOW)
        return as_file(_frames(file, decompressor.decompressobj, zstandard.ZstdError))
    return cast(IO[bytes], pa.CompressedInputStream(file, compression))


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
        raise BrokenFile(gzip_members.TRUNCATED)


def _pieces(file: IO[bytes]) -> Iterator[bytes]:
    while content := file.read(_READ_BYTES):
        yield from (content[start : start + _FED_BYTES] for start in range(0, len(content), _FED_BYTES))
