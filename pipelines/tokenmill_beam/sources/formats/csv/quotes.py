"""Quotation marks that may be text. Unless the job says, a file is refused where that would change what is read."""

import re
from collections.abc import Iterator, Sequence

from tokenmill_beam.settings.files import ReadSettings
from tokenmill_beam.sources.formats import BrokenFile
from tokenmill_beam.sources.formats.csv.header import QUOTES_HINT, Header

_ADVICE = f"{QUOTES_HINT}, and otherwise true"
_RUNS_ON = "a quoted value on line {line} runs on over what look like further rows. " + _ADVICE
_LINE_BREAK = re.compile(r"\r\n?|\n")
_DIGIT = re.compile(r"\d")
_NEEDLESSLY_QUOTED = re.compile(r'(?:^|\t)"([^"\t\r\n]+)"(?=[\t\r\n]|$)')


def are_quotes_unsure(header: Header, settings: ReadSettings) -> bool:
    """Whether quotation marks may be either text or quoting. Many TSV files don't quote."""
    return settings.quotes is None and header.dialect["delimiter"] == "\t"


def refusing_needless_quotes(lines: Iterator[str], header: Header, first_line: int) -> Iterator[str]:
    """Pass lines on, and refuse a value that is quoted without need.

    A writer that quotes every text also quotes its header. Excel, which writes one, quotes a text with a comma.
    """
    for number, line in enumerate(lines, first_line):
        if '"' in line and not header.is_quoted:
            quoted = _NEEDLESSLY_QUOTED.findall(line)
            if any(not header.line or "," not in value for value in quoted):
                reason = f"a value on line {number} is within quotation marks that it doesn't need"
                raise BrokenFile(f"{reason}. {_ADVICE}")
        yield line


def refuse_swallowed_rows(cells: Sequence[str], line: int) -> None:
    for cell in cells:
        _, _, later_lines = cell.partition("\n")
        if "\t" in later_lines:
            raise BrokenFile(_RUNS_ON.format(line=line))


def may_have_stray_quotes(header: Header, settings: ReadSettings) -> bool:
    return settings.quotes is None and not header.is_quoted and len(header.names) > 1


def refuse_stray_quotes(cells: Sequence[str], line: int, header: Header) -> None:
    """Refuse a row of several lines, each of which would be a row if its quotation marks were text.

    Prose has a space after its commas, and its words don't pass for the numbers of another column.
    """
    place = next((place for place, cell in enumerate(cells) if "\n" in cell or "\r" in cell), None)
    if place is None:
        return
    delimiter = header.dialect["delimiter"]
    rows = [own.split(delimiter) for own in _LINE_BREAK.split(delimiter.join(cells))]
    if any(len(row) != len(header.names) for row in rows):
        return
    is_prose = not header.dialect.get("skipinitialspace") and any(one[:1] == " " for row in rows for one in row[1:])
    others = [column for at, column in enumerate(zip(*rows, strict=True)) if at != place]
    is_numbered = len(rows) > 2 and any(all(one.strip().isdigit() for one in column) for column in others)
    are_alike = all(len({_digits_in(one) for one in column if one}) < 2 for column in others)
    if are_alike and (is_numbered or not is_prose):
        raise BrokenFile(_RUNS_ON.format(line=line))


def _digits_in(value: str) -> tuple[bool, bool]:
    """Whether it has any, and whether it begins with a number."""
    return bool(_DIGIT.search(value)), bool(_DIGIT.match(value.lstrip(" +-.")))
