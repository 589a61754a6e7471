"""What the first bytes of a file say of it."""

import tarfile

OPENING_BYTES = 512

_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\xfd7zXZ\0": "xz", b"\x04\x22\x4d\x18": "lz4"}
_SKIPPABLE_ZSTD = b"\x2a\x4d\x18"
"""A skippable frame's magic, after a first byte from 0x50 to 0x5F. Parallel compressors begin with such a frame."""
_LZMA = b"\x5d\0\0"
"""The usual settings of an .lzma file, and the low bytes of its dictionary's size. It has no magic."""
_BZIP2_BLOCKS = (b"1AY&SY", b"\x17\x72\x45\x38\x50\x90")

WARC = (b"WARC/1.", b"WARC/0.")
_UNREADABLE = {
    b"version https://git-lfs.github.com/spec/": "a Git LFS pointer, and not the data. Fetch that with `git lfs pull`",
    b"/annex/objects/": "a git-annex pointer, and not the data. Fetch that with `git annex get`",
    b"7z\xbc\xaf\x27\x1c": "a 7z archive. Unpack it first",
    b"Rar!\x1a\x07": "a RAR archive. Unpack it first",
    b"\xff\x06\0\0sNaPpY": "compressed with Snappy. Decompress it first",
    b"\x1f\x9d": "compressed with `compress`. Decompress it first",
    b"LZIP\x01": "compressed with lzip. Decompress it first",
    b"\x89LZO\0": "compressed with lzop. Decompress it first",
    b"\x02\x21\x4c\x18": "compressed in LZ4's legacy format. Decompress it first",
    bytes(8): "zeros at its start, so it is corrupt or was not written in full",
    b"SQLite format 3\0": "an SQLite database. Export its rows first",
}
_MAGICS = (*_COMPRESSIONS, *_UNREADABLE, *WARC, b"BZh", b"PK", b"PAR1", b"\xff", b"\xfe")


def container_of(opening: bytes) -> str | None:
    """The name of the compression or the kind of archive, if there is one."""
    if compression := _compression_of(opening):
        return compression
    if _is_tar(opening):
        return "tar"
    return "zip" if opening.startswith((b"PK\x03\x04", b"PK\x05\x06")) else None


def _compression_of(opening: bytes) -> str | None:
    if opening.startswith(b"BZh") and opening[4:10] in _BZIP2_BLOCKS:
        return "bz2"
    if opening[1:4] == _SKIPPABLE_ZSTD and opening[0] & 0xF0 == 0x50:
        return "zstd"
    if opening.startswith(_LZMA) and any(opening[3:5]):
        return "lzma"
    return next((name for magic, name in _COMPRESSIONS.items() if opening.startswith(magic)), None)


def _is_tar(opening: bytes) -> bool:
    """Whether it is a tar header. That has a checksum, which text has no chance to match."""
    if b"\0" not in opening:
        return False
    try:
        tarfile.TarInfo.frombuf(opening, "utf-8", "replace")
    except tarfile.HeaderError:
        return False
    return True


def columnar_format(opening: bytes) -> str | None:
    """The columnar format, if any. The bytes after the magic count too, as text could begin with the magic."""
    if opening.startswith(b"PAR1\x15"):
        return "parquet"
    return "arrow" if opening.startswith((b"ARROW1\0\0", b"\xff\xff\xff\xff")) else None


def why_unreadable(opening: bytes) -> str | None:
    return next((what for magic, what in _UNREADABLE.items() if opening.startswith(magic)), None)


def is_plain_text(opening: bytes) -> bool:
    """Whether it is surely none of the kinds above, nor UTF-16. The test is quick, and some text fails it too."""
    is_marked = opening.startswith(_MAGICS) or opening[1:4] == _SKIPPABLE_ZSTD
    return not is_marked and b"\0" not in opening[:OPENING_BYTES]
