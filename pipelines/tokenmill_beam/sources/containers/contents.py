"""From a stored file to the plain data in it: itself, what it decompresses to, or each member of an archive."""

import contextlib
import lzma
import shutil
import tempfile
from collections.abc import Iterator
from typing import IO, NamedTuple

import pyarrow as pa

from tokenmill.errors import DataError
from tokenmill.storage import Stamp
from tokenmill_beam.job.paths import TRAIN
from tokenmill_beam.job.schema import InputSettings
from tokenmill_beam.sources.containers import archives, signatures
from tokenmill_beam.sources.containers.compression import decompressed
from tokenmill_beam.sources.finding import names
from tokenmill_beam.sources.finding.files import InputFile
from tokenmill_beam.sources.finding.given_splits import split_in
from tokenmill_beam.sources.formats import BrokenFile, FileRange, format_named
from tokenmill_beam.sources.formats.streams import Stream, buffered

_MOST_LAYERS = 8
_MOST_SPOOLED_IN_MEMORY = 64 << 20


class Content(NamedTuple):
    stream: IO[bytes]
    range: FileRange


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
    """Those of one stored file. Each can be read until the next is taken."""

    def __init__(self, file: IO[bytes], file_range: FileRange, settings: InputSettings) -> None:
        self._file = file
        self._range = file_range
        self._settings = settings
        self._first_of_format: tuple[str, str] | None = None
        self._first_of_split: tuple[str, str] | None = None
        self.passed_over = 0
        """Members that are no data."""

    def __iter__(self) -> Iterator[Content]:
        stored = self._range.file
        if self._range.start:
            yield Content(self._file, self._range)
            return
        opening = self._file.read(signatures.OPENING_BYTES)
        self._file.seek(0)
        if stored.is_packed:
            _check_packed(opening, stored)
            yield from self._unpacked(self._file, opening, stored, layers=0)
        else:
            _check_not_packed(opening)
            _check_data(opening, stored)
            yield Content(self._file, self._range)

    def _unpacked(self, stream: IO[bytes], opening: bytes, file: InputFile, layers: int) -> Iterator[Content]:
        """What the bytes are decides, since names leave layers out."""
        if layers > _MOST_LAYERS:
            raise BrokenFile(f"it has more than {_MOST_LAYERS} layers of compression and archives")
        if compression := signatures.compression_of(opening):
            inner = buffered(decompressed(stream, compression, opening))
            yield from self._unpacked(inner, _opening(inner), file, layers + 1)
        elif signatures.is_tar(opening):
            yield from self._members(archives.tar_members(stream), file, layers)
        elif signatures.is_zip(opening):
            with _seekable(stream, is_stored=not layers) as copy:
                yield from self._members(archives.zip_members(copy), file, layers)
        else:
            yield from _plain(stream, opening, file, is_stored=not layers)

    def _members(self, members: Iterator[archives.Member], archive: InputFile, layers: int) -> Iterator[Content]:
        for member in members:
            format_ = self._format_of(member.name, archive) if member.content and member.size else None
            if format_ is None or member.content is None:
                self.passed_over += 1
                continue
            self._check_split(member.name)
            file = archive._replace(
                url=f"{archive.url}/{member.name}",
                name=f"{archive.name}/{member.name}",
                stamp=Stamp(member.size, ""),
                format=format_,
                is_member=True,
            )
            with naming(file.url):
                stream = buffered(member.content)
                yield from self._unpacked(stream, _opening(stream), file, layers + 1)

    def _format_of(self, name: str, archive: InputFile) -> str | None:
        """None for a member that is no data."""
        chosen = self._settings.format
        own = names.suffixes(name).format
        if names.is_never_data(name) or (names.is_beside_data(name) and chosen != "text"):
            return None
        if own is None:
            return archive.format
        if chosen:
            return own if names.family(own) == names.family(chosen) else None
        self._first_of_format = self._first_of_format or (name, own)
        other, format_ = self._first_of_format
        if names.family(own) != names.family(format_):
            raise BrokenFile(f"it holds both {other} and {name}. Set input.format to pick {format_} or {own}")
        return own

    def _check_split(self, name: str) -> None:
        if isinstance(self._settings.path, dict):
            return
        split = split_in(name) or TRAIN
        self._first_of_split = self._first_of_split or (name, split)
        other, other_split = self._first_of_split
        if split != other_split:
            raise BrokenFile(
                f"it holds several splits, in {other} and {name}, which would be mixed. "
                "Unpack it and give the folder. Or to train on it all, write the path as {train: ...}"
            )


def _plain(stream: IO[bytes], opening: bytes, file: InputFile, is_stored: bool) -> Iterator[Content]:
    if not opening or (names.suffixes(file.url).is_archive and not opening.strip(b"\0")):
        return
    if file.format == names.ARCHIVE:
        raise BrokenFile("its name does not tell its format. Set input.format")
    _check_data(opening, file)
    if format_named(file.format).UNIT != "row":
        yield Content(stream, FileRange(file, 0, file.size))
        return
    if not is_stored and signatures.columnar_format(opening) != file.format:
        raise BrokenFile(f"what it holds is not {file.format}")
    with _seekable(stream, is_stored) as copy:
        size = copy.seek(0, 2)
        copy.seek(0)
        yield Content(copy, FileRange(file._replace(stamp=Stamp(size, "")), 0, size))


@contextlib.contextmanager
def _seekable(stream: IO[bytes], is_stored: bool) -> Iterator[IO[bytes]]:
    """Zip, Parquet and Arrow are read from their ends."""
    if is_stored:
        yield stream
        return
    with tempfile.SpooledTemporaryFile(_MOST_SPOOLED_IN_MEMORY) as copy:
        shutil.copyfileobj(stream, copy)
        copy.seek(0)
        yield copy


def _opening(stream: Stream) -> bytes:
    return stream.peek(signatures.OPENING_BYTES)[: signatures.OPENING_BYTES]


def _is_packed(opening: bytes) -> bool:
    return bool(signatures.compression_of(opening)) or signatures.is_tar(opening) or signatures.is_zip(opening)


def _check_packed(opening: bytes, file: InputFile) -> None:
    """Parquet compresses within, and is often named after its codec."""
    if _is_packed(opening) or file.format == "parquet" or not opening.strip(b"\0"):
        return
    _check_readable(opening)
    raise BrokenFile("it is not compressed or archived as its name says. If it was unpacked, rename it")


def _check_not_packed(opening: bytes) -> None:
    if _is_packed(opening):
        archive = "tar" if signatures.is_tar(opening) else "zip"
        kind = signatures.compression_of(opening) or archive
        raise BrokenFile(f"it is {kind} data, which its name does not say. Add .{kind} to the name")


def _check_data(opening: bytes, file: InputFile) -> None:
    _check_readable(opening)
    found = signatures.columnar_format(opening)
    if found and found != file.format:
        raise BrokenFile(f"it is {found}, not {file.format}. Set input.format: {found}")


def _check_readable(opening: bytes) -> None:
    if what := signatures.why_unreadable(opening):
        raise BrokenFile(f"it is {what}")
