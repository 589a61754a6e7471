"""Zip and tar archives as streams of members."""

import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from tokenmill_beam.sources.formats import BrokenFile
from tokenmill_beam.sources.formats.streams import as_file

ERRORS = (tarfile.TarError, zipfile.BadZipFile, zlib.error)
"""What reading an archive, or one of its members, raises if it is damaged."""

_TAR_BUFFER = 1 << 16


class Member(NamedTuple):
    name: str
    size: int
    content: IO[bytes] | None
    """The member's bytes, or None for a link. They can be read until the next member is taken."""


def zip_members(file: IO[bytes]) -> Iterator[Member]:
    """Yield the members in the order of their names, like the files of a folder."""
    with zipfile.ZipFile(file) as archive:
        # `zipfile` goes by the last directory in the file, and ignores whatever lies before what that lists.
        if min((entry.header_offset for entry in archive.infolist()), default=archive.start_dir) > 0:
            raise BrokenFile("it seems to be several zip archives that were joined. Give each as a file of its own")
        for entry in sorted(archive.infolist(), key=lambda entry: entry.filename):
            if entry.is_dir():
                continue
            try:
                content = archive.open(entry)
            except (RuntimeError, NotImplementedError):
                reason = "is encrypted, or compressed in a way that Python can't read"
                raise BrokenFile(f"its member {entry.filename} {reason}. Unpack it first") from None
            with content:
                yield Member(entry.filename, entry.file_size, content)


def tar_members(file: IO[bytes]) -> Iterator[Member]:
    """Yield the members in order. Reading goes on past the zeros that end an archive, as some may have been joined."""
    options: dict[str, Any] = {"ignore_zeros": True, "tarinfo": _strict_header(), "bufsize": _TAR_BUFFER}
    with tarfile.open(fileobj=file, mode="r|", errors="backslashreplace", **options) as archive:
        while entry := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # It would keep millions of them.
            if not entry.isdir():
                content = _one_way(archive.extractfile(entry)) if entry.isreg() else None
                yield Member(entry.name.removeprefix("./"), entry.size, content)


def _one_way(content: Any) -> IO[bytes]:
    """A member as a stream that can't seek. `tarfile`'s own object fails when it is asked whether it can."""
    return as_file(iter(lambda: content.read(_TAR_BUFFER), b""))


def _strict_header() -> type[tarfile.TarInfo]:
    """A header class that refuses damage. `tarfile` skips a bad header, and takes a truncated archive for whole."""
    errors: Any = tarfile

    class Header(tarfile.TarInfo):
        follows_zeros = False

        @classmethod
        def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
            try:
                entry = super().fromtarfile(archive)
            except errors.EOFHeaderError:
                Header.follows_zeros = True
                raise
            except tarfile.HeaderError as error:
                if Header.follows_zeros and isinstance(error, errors.EmptyHeaderError):
                    raise
                raise BrokenFile(f"it is a tar archive that is truncated or corrupt ({error})") from None
            Header.follows_zeros = False
            return entry

    return Header
