"""Rows through the standard library's reader, each judged: the definition of how a CSV file is read."""

from collections.abc import Iterator
from typing import NamedTuple

from tokenmill_beam.settings.files import ReadSettings
from tokenmill_beam.sources.formats import BrokenFile
from tokenmill_beam.sources.formats.csv import quotes
from tokenmill_beam.sources.formats.csv.escapes import BACKSLASH_HINT, Watched, with_doubled_quotes
from tokenmill_beam.sources.formats.csv.header import QUOTES_HINT, Header, is_blank
from tokenmill_beam.sources.formats.csv.held import HeldText
from tokenmill_beam.sources.formats.csv.joins import LaterHeaders
from tokenmill_beam.sources.formats.csv.library import csv
from tokenmill_beam.sources.formats.streams import TOO_LARGE

_COUNT_HINT = "Check the quotes, and input.delimiter"


class Row(NamedTuple):
    line: int
    """The line on which it begins."""
    cells: list[str]
    problem: str = ""
    """Why it is a bad record, if it is one."""
    has_hint: bool = False


def careful_rows(header: Header, later: LaterHeaders, text: HeldText, settings: ReadSettings) -> Iterator[Row]:
    """The next rows, with all their cells. Each is taken only when it is asked for. Blank rows are no records."""
    lines = iter(text)
    if settings.escape == "backslash":
        lines = with_doubled_quotes(lines, header.dialect["delimiter"], header.dialect.get("skipinitialspace", False))
    is_unsure = quotes.are_quotes_unsure(header, settings)
    if is_unsure:
        lines = quotes.refusing_needless_quotes(lines, header, text.lines_taken + 1)
    for row in _rows(header, later, lines, text, settings):
        if is_unsure:
            quotes.refuse_swallowed_rows(row.cells, row.line)
        elif quotes.may_have_stray_quotes(header, settings):
            quotes.refuse_stray_quotes(row.cells, row.line, header)
        yield row


def _rows(
    header: Header, later: LaterHeaders, lines: Iterator[str], text: HeldText, settings: ReadSettings
) -> Iterator[Row]:
    watched = Watched(lines)
    reader = csv.reader(watched, strict=True, **header.dialect)
    # A row may leave out the columns after the last that has a name.
    least_cells = max(count for count, name in enumerate(header.names, 1) if name.strip())
    may_need_escape = settings.escape != "backslash"
    names_from = "the header" if header.line else "input.columns"
    while True:
        line = text.lines_taken + 1
        watched.has_escaped_quote = False
        try:
            cells = next(reader, None)
        except csv.Error as error:
            hint = BACKSLASH_HINT if may_need_escape and watched.has_escaped_quote else QUOTES_HINT
            yield _unreadable_row(error, line, text.lines_taken, hint)
            continue
        if cells is None:
            return
        if is_blank(cells) or later.is_repeat(cells, line):
            continue
        if len(cells) >= least_cells and is_blank(cells[len(header.names) :]):
            yield Row(line, cells)
        else:
            reason = f"it has {len(cells)} fields and {names_from} {len(header.names)}"
            hint = BACKSLASH_HINT if may_need_escape and watched.has_escaped_quote else _COUNT_HINT
            yield Row(line, cells, f"{reason}. {hint}", has_hint=hint == BACKSLASH_HINT)


def _unreadable_row(error: csv.Error, line: int, last_line: int, hint: str) -> Row:
    """The bad record for a fault within one line. Any other raises, as nobody can tell where the next row begins."""
    if "field limit" in str(error):
        raise BrokenFile(TOO_LARGE) from None
    if last_line > line or "end of data" in str(error):
        reason = f"a quotation mark in the record on line {line} is never closed, or the file is truncated"
        raise BrokenFile(f"{reason}. {hint}") from None
    return Row(line, [], f"text follows a closing quotation mark. {hint}", has_hint=True)
