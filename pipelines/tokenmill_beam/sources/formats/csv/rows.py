"""CSV and TSV, through the standard library's reader. Every value is text unless the job states a type."""

import csv
import io
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokenmill.kernels.arrays import arrow, view
from tokenmill.kernels.spans import strings
from tokenmill_beam.job.sections.input import InputSettings
from tokenmill_beam.sources.formats import MAX_RECORD, Block, BrokenFile, FileRange, ReadSpec, Records, values
from tokenmill_beam.sources.formats.csv.escapes import BACKSLASH_HINT, Watched, with_doubled_quotes
from tokenmill_beam.sources.formats.csv.header import DELIMITERS, NO_HEADER_HINT, Header, find_header, is_blank
from tokenmill_beam.sources.formats.csv.quotes import QUOTES_HINT, refuse_swallowed_rows, refusing_needless_quotes
from tokenmill_beam.sources.formats.streams import MAX_LINE, TOO_LARGE, utf8_stream

UNIT = "line"
HOLDS_GIL = False

_HEADER_LINES = 30
_COUNT_HINT = "Check the quotes, and input.delimiter"


class _Row(NamedTuple):
    line: int
    """The line on which it begins."""
    cells: list[str]
    problem: str = ""
    """Why it is a bad record, if it is one."""


def can_cut(settings: InputSettings) -> bool:
    return False


def read(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> Iterator[Block]:
    header, lines = _open(file, file_range, spec)
    if header is None:
        return
    places = _places(header, spec)
    present = [place for place in places if place is not None]
    are_quotes_unsure = spec.settings.quotes is None and header.dialect["delimiter"] == "\t"
    if are_quotes_unsure:
        lines = refusing_needless_quotes(lines, header)
    rows: list[_Row] = []
    size = 0
    for row in _rows(header, lines, spec.settings):
        if are_quotes_unsure:
            refuse_swallowed_rows(row.cells, row.line)
        size += sum(map(len, row.cells)) + len(row.cells)  # Each cell counts with its delimiter.
        wanted_cells = [""] * len(present) if row.problem else [row.cells[place] for place in present]
        rows.append(_Row(row.line, wanted_cells, row.problem))
        if size >= spec.block_size:
            yield _block(rows, places, size)
            rows = []
            size = 0
    if rows:
        yield _block(rows, places, size)


def parse(block: Block, spec: ReadSpec) -> Records:
    lines, problems, *cells_by_field = block.content.columns
    bad = {index: problem for index, problem in enumerate(problems.to_pylist()) if problem}
    columns = {}
    for (name, type_), cells in zip(spec.fields.items(), cells_by_field, strict=True):
        columns[name] = values.from_text(name, cells, type_, bad, blanks=[""])
    return Records(columns, view(lines, np.int64), bad)


def peek(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> dict[str, Any]:
    header, _ = _open(file, file_range, spec)
    if header is None:
        return {}
    # A column that the job names is reported in the job's spelling.
    spellings = {header.place(name): name for name in (*spec.texts, *spec.settings.keep)}
    return {spellings.get(place, name.strip()): pa.string() for place, name in enumerate(header.names)}


def _block(rows: list[_Row], places: list[int | None], size: int) -> Block:
    """Its content is a batch of each row's line, its problem, and then a column for each of `ReadSpec.fields`."""
    columns = {
        "line": arrow(np.array([row.line for row in rows], np.int64)),
        "problem": strings(row.problem for row in rows),
    }
    cells = zip(*(row.cells for row in rows), strict=True)
    for field, place in enumerate(places):
        columns[f"field {field}"] = pa.nulls(len(rows), pa.large_string()) if place is None else strings(next(cells))
    return Block(pa.RecordBatch.from_arrays(list(columns.values()), list(columns)), size, first=1)


def _open(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> tuple[Header | None, Iterator[str]]:
    """The header, unless the file is blank, and the lines after it."""
    csv.field_size_limit(MAX_RECORD)
    text = io.TextIOWrapper(utf8_stream(file, spec.settings.encoding), "utf-8", newline="")
    lines = _bounded_lines(text)
    opening = list(islice(lines, _HEADER_LINES))
    usual_delimiter = "\t" if file_range.file.format == "tsv" else ","
    if spec.settings.escape != "backslash":
        header = find_header(opening, usual_delimiter, spec)
        return header, chain(opening[header.line if header else 0 :], lines)
    rewritten = with_doubled_quotes(opening, spec.settings.delimiter or DELIMITERS, is_spaced=True)
    header = find_header(list(rewritten), usual_delimiter, spec)
    if header is None:
        return None, lines
    is_spaced = header.dialect.get("skipinitialspace", False)
    return header, with_doubled_quotes(chain(opening[header.line :], lines), header.dialect["delimiter"], is_spaced)


def _bounded_lines(text: io.TextIOWrapper) -> Iterator[str]:
    while line := text.readline(MAX_LINE + 1):
        if len(line) > MAX_LINE:
            raise BrokenFile(TOO_LARGE)
        yield line


def _places(header: Header, spec: ReadSpec) -> list[int | None]:
    """Where each of `spec.fields` stands in a row, if the file has it."""
    for name in spec.required:
        if header.place(name) is None:
            columns = ", ".join(repr(one[:40]) for one in header.names)
            raise BrokenFile(f"it has no column {name!r}. Its columns are {columns}. {NO_HEADER_HINT}")
    return list(map(header.place, spec.fields))


def _rows(header: Header, lines: Iterator[str], settings: InputSettings) -> Iterator[_Row]:
    """The rows after the header, with all their cells. Blank rows are no records."""
    watched = Watched(lines)
    reader = csv.reader(watched, strict=True, **header.dialect)
    # A row may leave out the columns after the last that has a name.
    least_cells = max(count for count, name in enumerate(header.names, 1) if name.strip())
    may_need_escape = settings.escape != "backslash"
    names_from = "the header" if header.line else "input.columns"
    while True:
        line = header.line + reader.line_num + 1
        watched.has_escaped_quote = False
        try:
            cells = next(reader, None)
        except csv.Error as error:
            hint = BACKSLASH_HINT if may_need_escape and watched.has_escaped_quote else QUOTES_HINT
            yield _unreadable_row(error, line, header.line + reader.line_num, hint)
            continue
        if cells is None:
            return
        if is_blank(cells):
            continue
        if cells == header.names and least_cells > 1:
            continue  # Files that were joined repeat their header.
        if len(cells) >= least_cells and is_blank(cells[len(header.names) :]):
            yield _Row(line, cells)
        else:
            reason = f"it has {len(cells)} fields and {names_from} {len(header.names)}"
            hint = BACKSLASH_HINT if may_need_escape and watched.has_escaped_quote else _COUNT_HINT
            yield _Row(line, cells, f"{reason}. {hint}")


def _unreadable_row(error: csv.Error, line: int, last_line: int, hint: str) -> _Row:
    """A fault within one line is a bad record. After any other, nobody can tell where the next row begins."""
    if "field limit" in str(error):
        raise BrokenFile(TOO_LARGE) from None
    if last_line > line or "end of data" in str(error):
        reason = f"a quotation mark in the record on line {line} is never closed, or the file is truncated"
        raise BrokenFile(f"{reason}. {hint}") from None
    return _Row(line, [], f"text follows a closing quotation mark. {hint}")
