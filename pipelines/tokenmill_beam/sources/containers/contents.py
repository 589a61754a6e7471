"""From a stored file to the plain data in it: itself, what it decompresses to, or each member of an archive."""

import contextlib
import lzma
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from typing import IO

import pyarrow as pa

from tokenmill.errors import DataError
from tokenmill.storage import Stamp
from tokenmill_beam.settings.files import ReadSettings
from tokenmill_beam.settings.formats import INPUT_FORMATS
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.sources.containers import archives, signatures
from tokenmill_beam.sources.containers.compression import decompressed
from tokenmill_beam.sources.containers.members import Selection
from tokenmill_beam.sources.finding import names
from tokenmill_beam.sources.finding.files import InputFile
from tokenmill_beam.sources.finding.given_splits import split_in
from tokenmill_beam.sources.formats import BrokenFile, FileRange, can_cut_between_members, gzip_members
from tokenmill_beam.sources.formats.streams import Stream, buffered

_MOST_LAYERS = 8
_MOST_SPOOLED_IN_MEMORY = 64 << 20


Content = tuple[IO[bytes], FileRange]
"""A stream of plain data, and the range to read of it."""


@contextlib.contextmanager
def naming(url: str) -> Iterator[None]:
    """Turn whatever reading a file raises into an error that names it."""
    try:
        yield
    except BrokenFile as error:
        raise DataError(f"{url}: {error}") from None
    except UnicodeError as error:
        raise DataError(f"{url}: it is not in the encoding that input.encoding names ({error})") from None
    except MemoryError:
        raise
    except (OSError, EOFError, lzma.LZMAError, pa.ArrowException, *archives.ERRORS) as error:
        guess = "" if getattr(error, "errno", None) else ", and may be truncated or corrupt"
        raise DataError(f"{url}: it can't be read{guess}: {error}") from error


class Contents:
    """The streams of plain data in one stored file. Each can be read until the next is taken."""

    def __init__(self, file: IO[bytes], file_range: FileRange, settings: ReadSettings) -> None:
        self._file = file
        self._range = file_range
        self._settings = settings
        self._first_of_split: tuple[str, str] | None = None
        self.passed_over = 0
        """The number of members that are no data."""

    def __iter__(self) -> Iterator[Content]:
        stored = self._range.file
        if self._range.start:
            yield self._file, self._range
            return
        opening = self._file.read(signatures.OPENING_BYTES)
        self._file.seek(0)
        if can_cut_between_members(stored) and opening.startswith(gzip_members.MAGIC):
            yield self._file, self._range
        elif stored.is_compressed:
            _check_compressed(opening, stored)
            yield from self._unpacked(self._file, opening, stored, layers=0)
        elif kind := signatures.container_of(opening):
            raise BrokenFile(f"it is {kind} data, which its name does not say. Add .{kind} to the name")
        else:
            _check_readable(opening)
            _check_format(opening, stored)
            yield self._file, self._range

    def _unpacked(self, stream: IO[bytes], opening: bytes, file: InputFile, layers: int) -> Iterator[Content]:
        """Yield the data beneath all layers. The bytes decide what those are, since names leave layers out."""
        if layers > _MOST_LAYERS:
            raise BrokenFile(f"it has more than {_MOST_LAYERS} layers of compression and archives")
        container = signatures.container_of(opening)
        if container == "tar":
            yield from self._members(archives.tar_members(stream), file, layers)
        elif container == "zip":
            with _seekable(stream, is_stored=not layers) as copy:
                yield from self._members(archives.zip_members(copy), file, layers)
        elif container:
            inner = buffered(decompressed(stream, container, opening))
            yield from self._unpacked(inner, _opening(inner), file, layers + 1)
        else:
            yield from _plain(stream, opening, file, is_stored=not layers)

    def _members(self, members: Iterator[archives.Member], archive: InputFile, layers: int) -> Iterator[Content]:
        selection = Selection(self._settings.format, archive.format, archive.has_siblings or archive.is_member)
        taken = 0
        for member, format_ in selection.of(members):
            assert member.content is not None
            taken += 1
            file = archive._replace(
                url=f"{archive.url}/{member.name}",
                name=f"{archive.name}/{member.name}",
                stamp=Stamp(member.size, ""),
                format=format_,
                is_member=True,
            )
            self._check_split(file)
            with naming(file.url):
                stream = buffered(member.content)
                yield from self._unpacked(stream, _opening(stream), file, layers + 1)
        self.passed_over += selection.seen - taken

    def _check_split(self, member: InputFile) -> None:
        if isinstance(self._settings.path, dict):
            return
        stored = self._range.file
        name = member.url.removeprefix(f"{stored.url}/")
        split = split_in(name) or stored.split_of_members or TRAIN
        is_archive = names.suffixes(name).is_archive
        if is_archive and not split_in(name):
            return  # Its own members will tell.
        self._first_of_split = self._first_of_split or (name, split)
        other, other_split = self._first_of_split
        if split != other_split:
            raise BrokenFile(
                f"it holds several splits, in {other} and {name}, which would be mixed. "
                "Unpack it and give the folder. Or to train on it all, write the path as {train: ...}"
            )
        if stored.split_of_members not in (None, split):
            raise BrokenFile(
                f"its member {name} is named as {split}, and would go into {stored.split}. "
                "Write the path as a map of split to archive, such as {train: a.zip, test: b.zip}, "
                "or unpack it if it holds several. Or to train on it all, write {train: ...}"
            )


def _plain(stream: IO[bytes], opening: bytes, file: InputFile, is_stored: bool) -> Iterator[Content]:
    if not opening:
        return
    if names.suffixes(file.url).is_archive and _is_empty_tar(stream, opening, file):
        return
    _check_readable(opening)
    if file.format == names.ARCHIVE:
        raise BrokenFile("its name does not tell its format. Set input.format")
    _check_format(opening, file)
    if not INPUT_FORMATS[file.format].is_columnar:
        yield stream, FileRange.whole(file)
        return
    if not is_stored and signatures.columnar_format(opening) != file.format:
        raise BrokenFile(f"what it holds is not {file.format}")
    with _seekable(stream, is_stored) as copy:
        size = copy.seek(0, 2)
        copy.seek(0)
        yield copy, FileRange(file._replace(stamp=Stamp(size, "")), 0, size)


def _is_empty_tar(stream: IO[bytes], opening: bytes, file: InputFile) -> bool:
    """Whether it is only zeros, and no more of them than `tar` writes. A download that broke off leaves zeros too."""
    if any(opening) or file.url.lower().endswith(".zip"):
        return False
    content = stream.read(tarfile.RECORDSIZE + 1)
    blocks, rest = divmod(len(content), tarfile.BLOCKSIZE)
    return blocks >= 2 and not rest and not any(content)


@contextlib.contextmanager
def _seekable(stream: IO[bytes], is_stored: bool) -> Iterator[IO[bytes]]:
    """The stream, or a copy of it that can seek. Zip, Parquet and Arrow are read from their ends."""
    if is_stored:
        yield stream
        return
    with tempfile.SpooledTemporaryFile(_MOST_SPOOLED_IN_MEMORY) as copy:
        shutil.copyfileobj(stream, copy)
        copy.seek(0)
        yield copy


def _opening(stream: Stream) -> bytes:
    return stream.peek(signatures.OPENING_BYTES)[: signatures.OPENING_BYTES]


def _check_compressed(opening: bytes, file: InputFile) -> None:
    """Refuse a file that is only named as compressed. Parquet compresses within, and is often named after its codec."""
    may_be_empty_tar = file.url.lower().endswith(".tar") and not any(opening)
    if signatures.container_of(opening) or file.format == "parquet" or may_be_empty_tar:
        return
    _check_readable(opening)
    raise BrokenFile("it is not compressed or archived as its name says. If it was unpacked, rename it")


def _check_format(opening: bytes, file: InputFile) -> None:
    found = signatures.columnar_format(opening)
    if found and found != file.format:
        raise BrokenFile(f"it is {found}, not {file.format}. Set input.format: {found}")
    if opening.startswith(signatures.WARC) and not INPUT_FORMATS[file.format].is_cut_between_members:
        raise BrokenFile(f"it is a WARC or WET file, not {file.format}. Set input.format: warc")


def _check_readable(opening: bytes) -> None:
    if what := signatures.why_unreadable(opening):
        raise BrokenFile(f"it is {what}")
