"""Saying in which file, and on which line, a record stands."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Self

import pyarrow as pa

from tokenmill import storage
from tokenmill.errors import DataError, RecordError
from tokenmill_beam.sources.batch import NUMBER, ORIGIN
from tokenmill_beam.sources.digests import final_reads
from tokenmill_beam.sources.formats.streams import count_lines
from tokenmill_beam.sources.tally import Rejection, Tally


class Origin(NamedTuple):
    """Where records came from. Their numbers count in `unit`, from the byte `start` of the file."""

    unit: str
    start: int
    url: str

    def __str__(self) -> str:
        return f"{self.unit} {self.start} {self.url}"

    @classmethod
    def parse(cls, text: str) -> Self:
        unit, start, url = text.split(" ", 2)
        return cls(unit, int(start), url)

    def place(self, number: int) -> str:
        """Only an error pays for counting the lines before its range."""
        if self.start:
            with storage.open_file(self.url) as file:
                number += count_lines(file, self.start - 1) + 1
        return f"{self.url}, {self.unit} {number}"


@contextlib.contextmanager
def naming_records(table: pa.Table) -> Iterator[None]:
    """Turn an error about the table's n-th text into one about its file and line."""
    try:
        yield
    except RecordError as error:
        origin = Origin.parse(table[ORIGIN][error.index].as_py())
        raise DataError(f"{origin.place(table[NUMBER][error.index].as_py())}: {error.reason}") from None


def placed_rejections(total: Tally) -> list[Rejection]:
    """Each skipped record of a whole corpus, with its line counted from the start of its file."""
    lines_before = {}
    lines_so_far = Counter[str]()
    for read in final_reads(total.reads):
        lines_before[read.file, read.start] = lines_so_far[read.file]
        lines_so_far[read.file] += read.lines
    return [
        replace(one, number=one.number + lines_before[one.file, one.start], start=0) if one.start else one
        for one in total.rejections
    ]
