"""WARC and WET files: a record for each HTML page that was fetched, and for each text that was extracted from one.

FastWARC reads the headers and the bodies. It takes a truncated file without an error, so the records are cut out here.
"""

import bisect
import re
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa

from tokenmill_beam.sources.formats import Block, BrokenFile, FileRange, ReadSpec, Records, gzip_members
from tokenmill_beam.sources.formats.pages import Page, block_of, records_of
from tokenmill_beam.sources.formats.streams import Stream, as_file, buffered
from tokenmill_beam.web.decoding import MOST_PAGE_BYTES, TOO_LARGE, decoded

_FIELDS = ("url", "date", "id")
_OPENING = b"WARC/"
_HTML = ("text/html", "application/xhtml+xml")
_MOST_HEADER_BYTES = 1 << 20
_MOST_HELD = MOST_PAGE_BYTES + _MOST_HEADER_BYTES
_LENGTH = re.compile(rb"^content-length:[ \t]*(\d{1,18})\s*$", re.IGNORECASE | re.MULTILINE)
_BLANK = (b"\r\n", b"\n")
_TRUNCATED = "the file ends within it, so it seems to be truncated"


class _NoPage(Exception):
    """A record is counted, and not read. The argument is its kind, as the manifest has it."""


def read(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> Iterator[Block]:
    """Yield blocks that are all HTML or all text. Their records are numbered without those that are passed over."""
    pages: list[Page] = []
    passed_over = Counter[str]()
    first, size, were_html = 1, 0, True
    for record, is_whole in _Framing(file, file_range):
        try:
            page, is_html = _page_in(record, is_whole)
        except _NoPage as other:
            passed_over[other.args[0]] += 1
            continue
        if pages and (size >= spec.block_size or is_html != were_html):
            yield block_of(pages, first, were_html, passed_over)
            first += len(pages)
            pages, passed_over, size = [], Counter(), 0
        pages.append(page)
        size += len(record) + len(page.text) >> 1  # Either may be far larger than the other.
        were_html = is_html
    if pages or passed_over:
        yield block_of(pages, first, were_html, passed_over)


def parse(block: Block, spec: ReadSpec) -> Records:
    return records_of(block, spec, _FIELDS)


def peek(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> dict[str, Any]:
    return dict.fromkeys([spec.body, *_FIELDS], pa.string())


def _page_in(content: bytes, is_whole: bool) -> tuple[Page, bool]:
    """A record's page, and whether that is HTML."""
    from fastwarc.warc import WarcRecord

    record = WarcRecord.from_bytes(content)
    kind = (record.headers.get("WARC-Type") or "").lower()
    if kind not in ("response", "conversion"):
        raise _NoPage("other_types")
    url, date, id_ = (record.headers.get(f"WARC-{name}") or "" for name in ("Target-URI", "Date", "Record-ID"))
    page = Page("", "", url.removeprefix("<").removesuffix(">"), date, id_)
    is_html = kind == "response"
    try:
        body, charset = _html_in(record) if is_html else _text_in(record)
    except OSError:
        return page._replace(problem="its HTTP headers or its body can't be decoded"), is_html
    if len(body) > MOST_PAGE_BYTES or not is_whole:
        return page._replace(problem=TOO_LARGE), is_html
    return page._replace(text=decoded(body, charset)), is_html


def _html_in(record: Any) -> tuple[bytes, str | None]:
    from resiliparse.parse.encoding import detect_mime

    if not record.is_http:
        raise _NoPage("other_media")
    failure = None
    try:
        record.parse_http(auto_decode="all", max_header_len=_MOST_HEADER_BYTES)
    except OSError as error:
        failure = error  # It only matters for a page.
    if record.http_headers is None:
        raise failure or OSError()
    if not 200 <= (record.http_headers.status_code or 0) < 300:
        raise _NoPage("http_errors")
    media = record.headers.get("WARC-Identified-Payload-Type") or record.http_headers.get("Content-Type")
    if media and _bare(media) not in _HTML:
        raise _NoPage("other_media")
    if failure:
        raise failure
    body = record.reader.read(MOST_PAGE_BYTES + 1)
    if not media and detect_mime(body) not in _HTML:
        raise _NoPage("other_media")
    return body, record.http_charset


def _text_in(record: Any) -> tuple[bytes, str]:
    if _bare(record.headers.get("Content-Type") or "text/plain") != "text/plain":
        raise _NoPage("other_media")
    return record.reader.read(MOST_PAGE_BYTES + 1), "utf-8"


def _bare(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()


class _Framing:
    """The records that begin in a range of a file, each with whether it is whole, or too large to be held."""

    def __init__(self, file: IO[bytes], file_range: FileRange) -> None:
        self._position = 0
        """In the decompressed data."""
        self._members: list[tuple[int, int]] = []
        """The position and the offset in the file of each gzip member."""
        self._is_compressed = file_range.file.is_compressed
        self._stream: Stream = buffered(file)
        if file_range.start or self._stream.peek().startswith(gzip_members.MAGIC):
            self._stream = buffered(as_file(self._decompressed(self._stream, file_range)))

    def __iter__(self) -> Iterator[tuple[bytes, bool]]:
        line = self._line()
        while line:
            start = self._position - len(line)
            head = self._head(line, start)
            found = _LENGTH.search(head)
            if not found:
                raise self._damage(start, "it has no Content-Length")
            length = int(found[1])
            held = self._read(min(length, _MOST_HELD), start)
            for done in range(len(held), length, _MOST_HELD):
                self._read(min(_MOST_HELD, length - done), start)
            breaks = 0
            while (line := self._line()) in _BLANK:
                breaks += 1
            if not line.startswith(_OPENING) and (line or breaks < 2):
                is_last = not self._stream.peek()
                raise self._damage(start, _TRUNCATED if is_last else "no record follows where its Content-Length ends")
            yield head + held, length == len(held)

    def _head(self, first_line: bytes, start: int) -> bytes:
        if not first_line.startswith(_OPENING):
            raise self._damage(start, "it does not begin with WARC/")
        lines = [first_line]
        while lines[-1] not in _BLANK:
            lines.append(self._line())
            if not lines[-1]:
                raise self._damage(start, _TRUNCATED)
            if self._position - start > _MOST_HEADER_BYTES:
                raise self._damage(start, "its headers have no end")
        return b"".join(lines)

    def _line(self) -> bytes:
        line = self._stream.readline(_MOST_HEADER_BYTES)
        self._position += len(line)
        return line

    def _read(self, size: int, start: int) -> bytes:
        content = self._stream.read(size)
        if len(content) < size:
            raise self._damage(start, _TRUNCATED)
        self._position += size
        return content

    def _damage(self, position: int, reason: str) -> BrokenFile:
        members = self._members[: bisect.bisect_right(self._members, position, key=lambda member: member[0])]
        if members and members[-1][0] == position:
            return BrokenFile(f"the record at byte {members[-1][1]} is damaged: {reason}")
        within = f" of what is compressed from byte {self._members[0][1] if members else 0}" * self._is_compressed
        return BrokenFile(f"the record at byte {position}{within} is damaged: {reason}")

    def _decompressed(self, file: Stream, file_range: FileRange) -> Iterator[bytes]:
        """Each range reads up to the member with which a later one begins, so no byte goes unchecked."""
        stored, start, end = file_range
        start = start and gzip_members.first_member(file, start, end, _OPENING)
        if start == end:
            return
        end = gzip_members.first_member(file, end, stored.size, _OPENING)
        file.seek(start)
        position = 0
        for offset, piece in gzip_members.members(file, start, end):
            if not self._members or self._members[-1][1] != offset:
                self._members.append((position, offset))
            position += len(piece)
            yield piece
