"""Many TSV files don't quote. Unless the job says, one is refused where that would change what is read."""

import re
from collections.abc import Iterator, Sequence

from tokenmill_beam.job.sections.input import InputSettings
from tokenmill_beam.sources.formats import BrokenFile
from tokenmill_beam.sources.formats.csv.header import QUOTES_HINT, Header

_NEEDLESSLY_QUOTED = re.compile(r'(?:^|\t)"([^"\t\r\n]+)"(?=[\t\r\n]|$)')


def are_quotes_unsure(header: Header, settings: InputSettings) -> bool:
    return settings.quotes is None and header.dialect["delimiter"] == "\t"


def refusing_needless_quotes(lines: Iterator[str], header: Header, first_line: int) -> Iterator[str]:
    """A writer that quotes every text also quotes its header. Excel, which writes one, quotes a text with a comma."""
    for number, line in enumerate(lines, first_line):
        if '"' in line and not header.is_quoted:
            quoted = _NEEDLESSLY_QUOTED.findall(line)
            if any(not header.line or "," not in value for value in quoted):
                reason = f"a value on line {number} is within quotation marks that it doesn't need"
                raise BrokenFile(f"{reason}. {QUOTES_HINT}, and otherwise true")
        yield line


def refuse_swallowed_rows(cells: Sequence[str], line: int) -> None:
    for cell in cells:
        _, _, later_lines = cell.partition("\n")
        if "\t" in later_lines:
            reason = f"a quoted value on line {line} runs on over what look like further rows"
            raise BrokenFile(f"{reason}. {QUOTES_HINT}, and otherwise true")
