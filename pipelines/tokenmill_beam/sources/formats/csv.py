"""CSV and TSV, through the standard library's reader. Every value is text unless the job states a type."""

import csv
import io
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokenmill.kernels.spans import strings
from tokenmill_beam.job.schema import InputSettings
from tokenmill_beam.sources.formats import MAX_RECORD, Block, BrokenFile, FileRange, ReadSpec, Records, values
from tokenmill_beam.sources.formats.streams import TOO_LARGE, utf8_stream

UNIT = "line"
HOLDS_GIL = False

_HEADER_LINES = 30
_QUOTES_HINT = "If quotation marks are ordinary text in this file, set input.quotes: false"


class _Header(NamedTuple):
    line: int
    names: list[str]
    dialect: dict[str, Any]

    def place(self, wanted: str) -> int | None:
        """A name matches in any letter case and with any spaces around it, unless another matches exactly."""
        exact = [place for place, name in enumerate(self.names) if name == wanted]
        alike = exact or [place for place, name in enumerate(self.names) if _plain(name) == _plain(wanted)]
        if len(alike) > 1:
            raise BrokenFile(f"its header, on line {self.line}, names {wanted!r} more than once")
        return alike[0] if alike else None


def can_cut(settings: InputSettings) -> bool:
    return False


def read(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> Iterator[Block]:
    header, lines = _open(file, file_range, spec)
    if header is None:
        return
    places = [place for name in spec.fields if (place := header.place(name)) is not None]
    if len(places) < len(spec.fields):
        missing = next(name for name in spec.fields if header.place(name) is None)
        raise BrokenFile(f"it has no column {missing!r}. Its columns are {', '.join(map(repr, header.names))}")
    rows: list[tuple[int, str | None, list[str]]] = []
    size = 0
    is_unsure = spec.settings.quotes is None and header.dialect["delimiter"] == "\t"
    for line, problem, cells in _rows(header, lines):
        if is_unsure and any("\t" in cell.partition("\n")[2] for cell in cells):
            reason = f"a quoted value on line {line} runs on over what look like further rows"
            raise BrokenFile(f"{reason}. {_QUOTES_HINT}, and otherwise true")
        rows.append((line, problem, [""] * len(places) if problem else [cells[place] for place in places]))
        size += sum(map(len, cells)) + len(cells)
        if size >= spec.block_size:
            yield Block(rows, size, 1)
            rows, size = [], 0
    if rows:
        yield Block(rows, size, 1)


def parse(block: Block, spec: ReadSpec) -> Records:
    lines, problems, rows = zip(*block.content, strict=True)
    bad = {index: problem for index, problem in enumerate(problems) if problem}
    columns = {
        name: values.from_text(name, strings(cells), type_, bad, [""])
        for (name, type_), cells in zip(spec.fields.items(), zip(*rows, strict=True), strict=True)
    }
    return Records(columns, np.array(lines, np.int64), bad)


def peek(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> dict[str, Any]:
    header, _ = _open(file, file_range, spec)
    if header is None:
        return {}
    wanted = {header.place(name): name for name in (*spec.texts, *spec.settings.keep)}
    return {wanted.get(place, name.strip()): pa.string() for place, name in enumerate(header.names)}


def _plain(name: str) -> str:
    return name.strip().casefold()


def _open(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> tuple[_Header | None, Iterator[str]]:
    """The header, unless the file is blank, and the lines after it."""
    csv.field_size_limit(MAX_RECORD)
    text = io.TextIOWrapper(utf8_stream(file, file_range, spec.settings.encoding), "utf-8", newline="")
    lines = _bounded_lines(text)
    first = list(islice(lines, _HEADER_LINES))
    header = _find_header(first, "\t" if file_range.file.format == "tsv" else ",", spec)
    return header, chain(first[header.line if header else 0 :], lines)


def _bounded_lines(text: io.TextIOWrapper) -> Iterator[str]:
    while line := text.readline(MAX_RECORD + 3):
        if len(line) > MAX_RECORD + 2:
            raise BrokenFile(TOO_LARGE)
        yield line


def _find_header(lines: Sequence[str], usual: str, spec: ReadSpec) -> _Header | None:
    """The first line that names the text's column, with whichever delimiter makes it so. Above it may be a title."""
    quoting = csv.QUOTE_NONE if spec.settings.quotes is False else csv.QUOTE_MINIMAL
    guesses = []
    for number, line in enumerate(lines, 1):
        dialects = [{"delimiter": mark, "quoting": quoting} for mark in spec.settings.delimiter or usual + ",;\t|"]
        headers = [_Header(number, _cells(line, dialect | {"skipinitialspace": True}), dialect) for dialect in dialects]
        guesses += headers
        if found := [header for header in headers if all(header.place(name) is not None for name in spec.texts)]:
            header = max(found, key=lambda header: len(header.names))
            _check_title(header, lines[: number - 1])
            return header._replace(dialect=header.dialect | {"skipinitialspace": _is_spaced(header, lines)})
    widest = max(guesses, key=lambda header: sum(map(bool, header.names)), default=None)
    return widest if widest and any(map(str.strip, widest.names)) else None


def _check_title(header: _Header, above: Sequence[str]) -> None:
    """A record may hold the word that names the column. Then all before it would be lost as a title."""
    rows = {
        number: _cells(line, header.dialect)
        for number, line in enumerate(above, 1)
        if not line.startswith(("#", "sep="))
    }
    filled = {number: cells for number, cells in rows.items() if any(map(str.strip, cells))}
    for number, cells in filled.items():
        is_like_a_row = len(cells) == len(header.names) and sum(map(bool, cells)) > 1
        if is_like_a_row or (len(header.names) == 1 and len(filled) > 1):
            reason = f"line {number} looks like a row, but stands above the header on line {header.line}"
            raise BrokenFile(f"{reason}. Remove it if it is a title, or check input.text")


def _is_spaced(header: _Header, lines: Sequence[str]) -> bool:
    """Spaces after the delimiter are layout if the header has them, and the first row too where it has no quotes."""
    mark, first_row = header.dialect["delimiter"], next(filter(str.strip, lines[header.line :]), "")
    is_header_spaced = lines[header.line - 1].count(f"{mark} ") >= len(header.names) - 1 > 0
    return is_header_spaced and first_row.partition(mark)[2].startswith((" ", '"'))


def _cells(line: str, dialect: dict[str, Any]) -> list[str]:
    return next(csv.reader([line[: 1 << 16]], **dialect), [])


def _rows(header: _Header, lines: Iterator[str]) -> Iterator[tuple[int, str | None, list[str]]]:
    """The line on which each row begins, what is wrong with it, and its cells. Empty rows are no records."""
    reader = csv.reader(lines, strict=True, **header.dialect)
    width = max(place for place, name in enumerate(header.names, 1) if name.strip())
    while True:
        line = header.line + reader.line_num + 1
        try:
            cells = next(reader, None)
        except csv.Error as error:
            if "field limit" in str(error):
                raise BrokenFile(TOO_LARGE) from None
            if header.line + reader.line_num > line or "end of data" in str(error):
                reason = f"a quotation mark in the record on line {line} is never closed, or the file is truncated"
                raise BrokenFile(f"{reason}. {_QUOTES_HINT}") from None
            yield line, f"text follows a closing quotation mark. {_QUOTES_HINT}", []
            continue
        if cells is None:
            return
        if len(cells) < width or any(map(str.strip, cells[len(header.names) :])):
            if any(map(str.strip, cells)):
                reason = f"it has {len(cells)} fields and the header {len(header.names)}"
                yield line, f"{reason}. Check the quotes, and input.delimiter", cells
        # Files that were joined repeat their header.
        elif any(map(str.strip, cells)) and not (cells == header.names and width > 1):
            yield line, None, cells
