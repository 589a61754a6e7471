"""Saying in which file, and on which line, a record stands."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from tokenmill import storage
from tokenmill.errors import DataError, RecordError
from tokenmill_beam.sources.batch import NUMBER, ORIGIN, Origin, Tally
from tokenmill_beam.sources.formats.streams import count_lines


class Rejection(NamedTuple):
    file: str
    unit: str
    number: int
    reason: str


def place(origin: Origin, number: int) -> str:
    """Only an error pays for counting the lines before its stretch."""
    if origin.start:
        with storage.open_file(origin.url) as file:
            number += count_lines(file, origin.start - 1) + 1
    return f"{origin.url}, {origin.unit} {number}"


@contextlib.contextmanager
def naming_records(table: pa.Table) -> Iterator[None]:
    """Turn an error about the table's n-th text into one about its file and line."""
    try:
        yield
    except RecordError as error:
        origin, number = (table[name][error.index].as_py() for name in (ORIGIN, NUMBER))
        raise DataError(f"{place(Origin.parse(origin), number)}: {error.reason}") from None


def rejections(tallies: Sequence[Tally]) -> list[Rejection]:
    """Each skipped record, with its line counted from the start of its file. The tallies are of all parts, in order."""
    found, lines_before = [], 0
    for tally in tallies:
        for text, number, reason in tally.rejected:
            origin = Origin.parse(text)
            found.append(Rejection(origin.url, origin.unit, number + lines_before * bool(origin.start), reason))
        for text, lines in tally.lines.items():
            lines_before = lines + lines_before * bool(Origin.parse(text).start)
    return found
