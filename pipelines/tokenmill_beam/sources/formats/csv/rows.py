"""CSV and TSV. Every value is text unless the job states a type."""

from collections import deque
from collections.abc import Iterator
from itertools import chain, islice, repeat
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenmill.kernels.arrays import arrow, view
from tokenmill.kernels.jit import Int64s
from tokenmill.kernels.spans import string_array, strings
from tokenmill_beam.sources.formats import Block, BrokenFile, FileRange, ReadSpec, Records, values
from tokenmill_beam.sources.formats.csv import escapes, quotes, scanner
from tokenmill_beam.sources.formats.csv.careful import careful_rows
from tokenmill_beam.sources.formats.csv.header import DELIMITERS, NO_HEADER_HINT, Header, find_header, opening_of
from tokenmill_beam.sources.formats.csv.held import HeldText
from tokenmill_beam.sources.formats.csv.joins import LaterHeaders
from tokenmill_beam.sources.formats.reasons import Reason
from tokenmill_beam.sources.formats.streams import utf8_stream

_CAREFUL_ROWS = 200
"""The rows that are read carefully from an unusual one on, as changing readers takes longer than a row does."""
_LONGEST_SCANNED = 32 << 20
"""The kernel's longest row. A longer one may lack its closing quote, and the careful reader knows the limit."""


def read(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> Iterator[Block]:
    text = HeldText(utf8_stream(file, spec.settings.encoding))
    header = _header(text, file_range, spec)
    if header is None:
        return
    if quotes.are_quotes_unsure(header, spec.settings):
        quotes.refuse_swallowed_rows(header.names, header.line)
    deque(islice(text, header.last_line), maxlen=0)
    reader = _RowReader(text, header, spec)
    while block := reader.next_block():
        yield block


def parse(block: Block, spec: ReadSpec) -> Records:
    lines, problems, hints, *cells_by_field = block.content.columns
    has_problem = view(pc.binary_length(problems), np.int64) > 0
    places = np.flatnonzero(has_problem).tolist()
    bad: dict[int, str] = {index: Reason.of(problems[index].as_py(), has_hint=hints[index].as_py()) for index in places}
    columns = {}
    for (name, type_), cells in zip(spec.fields.items(), cells_by_field, strict=True):
        columns[name] = values.from_text(name, cells, type_, bad, blanks=[""])
    return Records(columns, view(lines, np.int64), bad)


def peek(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> dict[str, Any]:
    header = _header(HeldText(utf8_stream(file, spec.settings.encoding)), file_range, spec)
    if header is None:
        return {}
    # A column that the job names is reported under the job's name for it.
    job_names = {header.place(name): name for name in (*spec.texts, *spec.settings.keep)}
    return {job_names.get(place, name.strip()): pa.string() for place, name in enumerate(header.names)}


def _header(text: HeldText, file_range: FileRange, spec: ReadSpec) -> Header | None:
    """The file's header, or None for a blank file."""
    lines = text.lines_ahead()
    if spec.settings.escape == "backslash":
        lines = escapes.with_doubled_quotes(lines, spec.settings.delimiter or DELIMITERS, is_spaced=True)
    return find_header(opening_of(lines), "\t" if file_range.file.format == "tsv" else ",", spec)


class _RowReader:
    """A reader that gives a kernel the rows that it can take, and the careful reader the others.

    A block is a batch of each row's line, its problem, whether that has a hint, and then `ReadSpec.fields`.
    """

    def __init__(self, text: HeldText, header: Header, spec: ReadSpec) -> None:
        self._text = text
        self._header = header
        self._spec = spec
        self._places = _places(header, spec)
        text_place = header.place(spec.required[0]) if spec.required else None
        self._later = LaterHeaders(header, text_place or 0)
        self._dialect = None
        if spec.settings.escape != "backslash":
            self._dialect = scanner.Dialect.of(header, self._later.anchor, spec.settings)
        self._pieces: list[pa.RecordBatch] = []
        self._wanted = 0

    def next_block(self) -> Block | None:
        self._wanted = self._spec.block_size
        while self._wanted > 0 and (self._scan() or self._read_carefully()):
            pass
        if not self._pieces:
            return None
        [content] = pa.Table.from_batches(self._pieces).combine_chunks().to_batches()
        self._pieces = []
        return Block(content, self._spec.block_size - self._wanted, first=1)

    def _scan(self) -> bool:
        """Add the rows that the kernel takes, and return whether it can go on."""
        if self._dialect is None:
            return False
        cells, lines, size, stop = scanner.take_rows(self._text, self._dialect, self._wanted)
        if len(lines):
            no_problems = string_array(np.empty(0, np.uint8), np.zeros(len(lines) + 1, np.int64))
            self._add(lines, no_problems, np.zeros(len(lines), np.int8), cells, size)
        if stop == scanner.UNFINISHED:
            return self._text.size < _LONGEST_SCANNED and self._text.read_more()
        return stop == scanner.FULL

    def _read_carefully(self) -> bool:
        """Add some rows from the careful reader, and return whether there were any."""
        width = len(self._header.names)
        rows = []
        size = 0
        for row in careful_rows(self._header, self._later, self._text, self._spec.settings):
            rows.append(row)
            size += sum(map(len, row.cells)) + len(row.cells)  # Each cell counts with its delimiter.
            if size >= self._wanted or (self._dialect and len(rows) == _CAREFUL_ROWS):
                break
        if rows:
            cells = strings(cell for row in rows for cell in islice(chain(row.cells, repeat("")), width))
            lines, _, problems, hints = zip(*rows, strict=True)
            self._add(np.array(lines), strings(problems), np.array(hints, np.int8), cells, size)
        return bool(rows)

    def _add(self, lines: Int64s, problems: pa.Array, hints: NDArray[np.int8], cells: pa.Array, size: int) -> None:
        """Add rows to the block. `cells` has those of every column, row after row."""
        columns = {"line": arrow(lines), "problem": problems, "has_hint": arrow(hints)}
        row_starts = np.arange(0, len(cells), len(self._header.names))
        for field, place in enumerate(self._places):
            column = pa.nulls(len(lines), cells.type) if place is None else cells.take(arrow(row_starts + place))
            columns[f"field {field}"] = column
        self._pieces.append(pa.RecordBatch.from_arrays(list(columns.values()), list(columns)))
        self._wanted -= size


def _places(header: Header, spec: ReadSpec) -> list[int | None]:
    """Where each of `spec.fields` stands in a row, if the file has it."""
    for name in spec.required:
        if header.place(name) is None:
            columns = ", ".join(repr(one[:40]) for one in header.names)
            raise BrokenFile(f"it has no column {name!r}. Its columns are {columns}. {NO_HEADER_HINT}")
    return list(map(header.place, spec.fields))
