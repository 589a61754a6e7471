"""Rows through the standard library's reader, each judged: the definition of how a CSV file is read."""

import csv
from collections.abc import Iterator
from typing import NamedTuple

from tokenmill_beam.job.sections.input import InputSettings
from tokenmill_beam.sources.formats import MAX_RECORD, BrokenFile
from tokenmill_beam.sources.formats.csv.escapes import BACKSLASH_HINT, Watched, with_doubled_quotes
from tokenmill_beam.sources.formats.csv.header import QUOTES_HINT, Header, is_blank
from tokenmill_beam.sources.formats.csv.held import HeldText
from tokenmill_beam.sources.formats.csv.quotes import are_quotes_unsure, refuse_swallowed_rows, refusing_needless_quotes
from tokenmill_beam.sources.formats.streams import TOO_LARGE

_COUNT_HINT = "Check the quotes, and input.delimiter"


class Row(NamedTuple):
    line: int
    """The line on which it begins."""
    cells: list[str]
    problem: str = ""
    """Why it is a bad record, if it is one."""


def careful_rows(header: Header, text: HeldText, settings: InputSettings) -> Iterator[Row]:
    """The next rows, with all their cells. Each is taken only when it is asked for. Blank rows are no records."""
    lines = iter(text)
    if settings.escape == "backslash":
        lines = with_doubled_quotes(lines, header.dialect["delimiter"], header.dialect.get("skipinitialspace", False))
    is_unsure = are_quotes_unsure(header, settings)
    if is_unsure:
        lines = refusing_needless_quotes(lines, header, text.lines_taken + 1)
    for row in _rows(header, lines, text, settings):
        if is_unsure:
            refuse_swallowed_rows(row.cells, row.line)
        yield row


def _rows(header: Header, lines: Iterator[str], text: HeldText, settings: InputSettings) -> Iterator[Row]:
    csv.field_size_limit(MAX_RECORD)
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
        if is_blank(cells):
            continue
        if _repeats(header, cells, is_one_column=least_cells == 1):
            continue  # Files that were joined repeat their header.
        if len(cells) >= least_cells and is_blank(cells[len(header.names) :]):
            yield Row(line, cells)
        else:
            reason = f"it has {len(cells)} fields and {names_from} {len(header.names)}"
            hint = BACKSLASH_HINT if may_need_escape and watched.has_escaped_quote else _COUNT_HINT
            yield Row(line, cells, f"{reason}. {hint}")


def _repeats(header: Header, cells: list[str], is_one_column: bool) -> bool:
    """With one column, only a byte-order mark tells the header from a text that happens to be its name."""
    first = cells[0]
    if first.startswith("\ufeff"):
        first = first[1:].strip('"')  # After the mark, the reader took these for text.
    elif is_one_column:
        return False
    if first != header.names[0]:
        return False
    return [cell.strip() for cell in cells[1:]] == [name.strip() for name in header.names[1:]]


def _unreadable_row(error: csv.Error, line: int, last_line: int, hint: str) -> Row:
    """A fault within one line is a bad record. After any other, nobody can tell where the next row begins."""
    if "field limit" in str(error):
        raise BrokenFile(TOO_LARGE) from None
    if last_line > line or "end of data" in str(error):
        reason = f"a quotation mark in the record on line {line} is never closed, or the file is truncated"
        raise BrokenFile(f"{reason}. {hint}") from None
    return Row(line, [], f"text follows a closing quotation mark. {hint}")
