"""A gzip file as its members, which are compressed one by one. Where each is a record, a reader can begin at any."""

from collections.abc import Iterator
from typing import IO

from zlib_ng import zlib_ng  # It inflates twice as fast as zlib.

from tokenmill_beam.sources.formats import BrokenFile

MAGIC = b"\x1f\x8b\x08"
TRUNCATED = "it ends in the middle of its compressed data, so it seems to be truncated"

_READ_BYTES = 1 << 16
_WINDOW = 16 + zlib_ng.MAX_WBITS
_LONGEST_STORED_RUN = 1 << 16
"""The most bytes that a member holds uncompressed in a row."""


def members(file: IO[bytes], start: int = 0, end: int | None = None) -> Iterator[tuple[int, bytes]]:
    """Decompress from the file's position, which is `start`. Each piece comes with the offset of its member.

    Zeros may pad the end, which Arrow refuses. Amid members, they may hide a lost one.
    """
    member = None
    is_padded = False
    offset = position = start
    # It expands a thousandfold at most, so it can be fed all that is read.
    while piece := file.read(_READ_BYTES if end is None else min(_READ_BYTES, end - position)):
        position += len(piece)
        while piece:
            if member is None and (is_padded or piece[0] == 0):
                if piece.strip(b"\0"):
                    raise BrokenFile(
                        f"it has zeros amid its compressed data, so it is truncated or corrupt (byte {offset})"
                    )
                is_padded = True
                break
            member = member or zlib_ng.decompressobj(_WINDOW)
            try:
                yield offset, member.decompress(piece)
            except zlib_ng.error as error:  # type: ignore[misc]  # Its stub has the class as an instance.
                raise BrokenFile(
                    f"it can't be read, and may be truncated or corrupt (from byte {offset}): {error}"
                ) from None
            piece = member.unused_data
            if member.eof:
                member = None
                offset = position - len(piece)
    if member is not None:
        raise BrokenFile(f"{TRUNCATED} (from byte {offset})")


def first_member(file: IO[bytes], start: int, end: int, opening: bytes) -> int:
    """The offset of the first member in a range whose content has an opening, or else the range's end."""
    for window in range(start, end, _READ_BYTES):
        file.seek(window)
        content = file.read(min(_READ_BYTES, end - window) + len(MAGIC) - 1)
        at = -1
        while (at := content.find(MAGIC, at + 1)) >= 0:
            if _is_member(file, window + at, opening):
                return window + at
    return end


def _is_member(file: IO[bytes], start: int, opening: bytes) -> bool:
    """Whether one begins here. A record may hold a gzip file as it is, but that can't run on for long."""
    file.seek(start)
    begun = b""
    try:
        for offset, piece in members(file, start):
            begun += piece[: len(opening) - len(begun)]
            if not opening.startswith(begun):
                return False
            if offset > start + _LONGEST_STORED_RUN:
                break
    except BrokenFile:
        return False
    return begun == opening
