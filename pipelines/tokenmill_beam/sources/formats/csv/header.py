"""Finding the header of a CSV or TSV file, and the dialect that it is written in."""

import contextlib
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tokenmill_beam.sources.formats import BrokenFile, ReadSpec
from tokenmill_beam.sources.formats.csv.library import csv

_END_OF_FILE = "\x1a"
"""Ctrl-Z, with which programs for DOS end a file."""
DELIMITERS = ",;\t|"
_HEADER_LINES = 30
"""The lines within which a header must begin."""
_MOST_HEADER_CHARS = 1 << 24
_MOST_RUN_ON_CHARS = 1 << 16
QUOTES_HINT = "If quotation marks are ordinary text in this file, set input.quotes: false"
NO_HEADER_HINT = "If the file has no header, name its columns in input.columns"


class Header(NamedTuple):
    line: int
    names: list[str]
    dialect: dict[str, Any]
    """Keywords for `csv.reader`."""
    is_quoted: bool = False
    breaks: int = 0
    """The line breaks within its names."""
    has_stray_quote: bool = False

    @property
    def last_line(self) -> int:
        return self.line + self.breaks

    def place(self, wanted: str) -> int | None:
        """The index of a column. Its name matches in any case and with spaces around it, unless one matches exactly."""
        places = [place for place, name in enumerate(self.names) if name == wanted]
        if not places:
            places = [place for place, name in enumerate(self.names) if plain_name(name) == plain_name(wanted)]
        if len(places) > 1:
            raise BrokenFile(f"its header, on line {self.line}, names {wanted!r} more than once")
        return places[0] if places else None


def opening_of(lines: Iterable[str]) -> list[str]:
    """The lines on which a header may begin, and any over which a quoted name could then run on."""
    opening = []
    quotes = 0
    size = 0
    for line in lines:
        opening.append(line)
        quotes += line.count('"')
        size += len(line)
        if len(opening) >= _HEADER_LINES and (quotes % 2 == 0 or size > _MOST_RUN_ON_CHARS):
            break
    return opening


def find_header(lines: Sequence[str], usual_delimiter: str, spec: ReadSpec) -> Header | None:
    """The first row that names the text's column, with whichever delimiter makes it so. Above it may be a title.

    If no row does, this is the one with the most cells, so that an error can list the columns.
    """
    quoting = csv.QUOTE_NONE if spec.settings.quotes is False else csv.QUOTE_MINIMAL
    delimiters = spec.settings.delimiter or (usual_delimiter + DELIMITERS)
    dialects = [{"delimiter": delimiter, "quoting": quoting} for delimiter in delimiters]
    if spec.settings.columns:
        return _given_header(lines[:_HEADER_LINES], list(spec.settings.columns), dialects)
    all_guesses = []
    for number, line in enumerate(lines[:_HEADER_LINES], 1):
        guesses = [_row_as_header(lines, number, dialect) for dialect in dialects]
        fitting = [guess for guess in guesses if _names_the_texts(guess, spec)]
        header = max(fitting, key=lambda guess: len(guess.names), default=None)
        if header and not _lists_the_next_row(header, lines, spec):
            if header.has_stray_quote:
                raise BrokenFile(f"a quotation mark in the header on line {number} is not closed. {QUOTES_HINT}")
            _check_title(header, lines[: number - 1])
            dialect = header.dialect | {"skipinitialspace": _is_spaced(header, lines)}
            return header._replace(dialect=dialect, is_quoted='"' in line)
        all_guesses += guesses
    widest = max(all_guesses, key=lambda guess: _count_filled(guess.names), default=None)
    if lines and len(lines[0]) > _MOST_HEADER_CHARS:
        raise BrokenFile(f"its first line is longer than a header may be, {_MOST_HEADER_CHARS:,} characters")
    if widest is None or is_blank(widest.names):
        return None
    return widest


def is_blank(cells: Sequence[str]) -> bool:
    return not any(cell.strip() not in ("", _END_OF_FILE) for cell in cells)


def _row_as_header(lines: Sequence[str], number: int, dialect: dict[str, Any]) -> Header:
    """Read a row as a header. It spans lines only if its quoted names close properly, and hold nothing like rows."""
    spaced: dict[str, Any] = dialect | {"skipinitialspace": True}
    following = (line[:_MOST_HEADER_CHARS] for line in (*lines[number - 1 :], ""))
    reader = csv.reader(following, strict=True, **spaced)
    with contextlib.suppress(csv.Error):
        names = next(reader)
        if not any(_holds_rows(name, dialect["delimiter"], len(names)) for name in names):
            return Header(number, names, dialect, breaks=reader.line_num - 1)
    return Header(number, _cells(lines[number - 1], spaced), dialect, has_stray_quote=reader.line_num > 1)


def _holds_rows(name: str, delimiter: str, width: int) -> bool:
    """Whether several lines within a name look like rows. One such line may be chance."""
    later_lines = name.splitlines()[1:]
    return width > 1 and sum(line.count(delimiter) == width - 1 for line in later_lines) > 1


def _lists_the_next_row(header: Header, lines: Sequence[str], spec: ReadSpec) -> bool:
    """Whether it is a title or a comment, such as `# columns: id, text`, which the real header follows."""
    number, _ = _next_filled_line(lines, after=header.last_line)
    if not number:
        return False
    following = _row_as_header(lines, number, header.dialect)
    names = {plain_name(name) for name in following.names if name}
    could_be_header = len(names) > 1 and names.issuperset(map(plain_name, spec.required))
    return could_be_header and _words(names) < _words(header.names)


def _next_filled_line(lines: Sequence[str], after: int) -> tuple[int, str]:
    """The next line that is not blank, with its number, which is 0 if there is none."""
    numbered = enumerate(lines[after:], after + 1)
    return next(((number, line) for number, line in numbered if line.strip()), (0, ""))


def _words(names: Iterable[str]) -> set[str]:
    return set(re.findall(r"\w+", " ".join(names).casefold()))


def _given_header(lines: Sequence[str], names: list[str], dialects: Sequence[dict[str, Any]]) -> Header:
    """A header of given names, with the usual delimiter if it divides the rows, or else the first that fits them."""
    number, first_row = _next_filled_line(lines, after=0)
    fitting = [dialect for dialect in dialects if len(_cells(first_row, dialect)) == len(names)]
    # Any mark that a row lacks would give it one cell.
    may_switch = len(names) > 1 and not _divides(lines[number - 1 :], dialects[0])
    dialect = fitting[0] if fitting and may_switch else dialects[0]
    has_header_anyway = list(map(plain_name, _cells(first_row, dialect))) == list(map(plain_name, names))
    return Header(number if has_header_anyway else 0, names, dialect, is_quoted=has_header_anyway and '"' in first_row)


def _divides(lines: Sequence[str], dialect: dict[str, Any]) -> bool:
    """Whether a delimiter divides the rows. A tab is seldom text, but another has to give each as many cells."""
    counts = [len(_cells(line, dialect)) for line in lines if line.strip()]
    return bool(counts) and counts[0] > 1 and (dialect["delimiter"] == "\t" or len(set(counts)) == 1)


def _names_the_texts(header: Header, spec: ReadSpec) -> bool:
    return all(header.place(name) is not None for name in spec.required)


def _check_title(header: Header, above: Sequence[str]) -> None:
    """Refuse rows above the header. A record may hold the column's name, and all before it would be lost as a title."""
    title = {}
    for number, line in enumerate(above, 1):
        if line.startswith(("#", "sep=")):
            continue
        cells = _cells(line, header.dialect)
        if not is_blank(cells):
            title[number] = cells
    # With one column, a title has the shape of a row, so only one line can pass for it.
    is_too_long = len(header.names) == 1 and len(title) > 1
    for number, cells in title.items():
        is_like_a_row = len(cells) == len(header.names) and _count_filled(cells) > 1
        if is_like_a_row or is_too_long:
            reason = f"line {number} looks like a row, but stands above the header on line {header.line}"
            raise BrokenFile(f"{reason}. Remove it if it is a title, or check input.text. {NO_HEADER_HINT}")


def _is_spaced(header: Header, lines: Sequence[str]) -> bool:
    """Whether spaces after the delimiter are layout: the header has them, and so has the first row where unquoted."""
    delimiter = header.dialect["delimiter"]
    gaps = len(header.names) - 1
    if gaps < 1 or "".join(lines[header.line - 1 : header.last_line]).count(f"{delimiter} ") < gaps:
        return False
    _, first_row = _next_filled_line(lines, after=header.last_line)
    _, _, after_first_cell = first_row.partition(delimiter)
    return after_first_cell.startswith((" ", '"'))


def _cells(line: str, dialect: dict[str, Any]) -> list[str]:
    cells: list[str] = next(csv.reader([line[:_MOST_HEADER_CHARS]], **dialect), [])
    return cells


def _count_filled(cells: Sequence[str]) -> int:
    return len([cell for cell in cells if cell])


def plain_name(name: str) -> str:
    return name.strip().casefold()
