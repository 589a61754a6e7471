"""Saying in which file, and on which line, a record stands."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple, Self

import pyarrow as pa

from tokenmill import storage
from tokenmill.errors import DataError, RecordError
from tokenmill.kernels.spans import strings
from tokenmill_beam.sources.batch import NUMBER, ORIGIN
from tokenmill_beam.sources.digests import RangeRead, final_reads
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


def file_names(origins: pa.ChunkedArray, root: str) -> pa.Array:
    """For each record: the path of its file from the corpus's root."""
    column = origins.combine_chunks()
    urls = (Origin.parse(text).url for text in column.dictionary.to_pylist())
    return strings(url.removeprefix(root) for url in urls).take(column.indices)


def lines_before(reads: Iterable[RangeRead]) -> dict[tuple[str, int], int]:
    """By a file's name and the start of a range of it, from the reads of a whole corpus."""
    found = {}
    lines_so_far = Counter[str]()
    for read in final_reads(reads):
        found[read.file, read.start] = lines_so_far[read.file]
        lines_so_far[read.file] += read.lines
    return found


def placed_rejections(total: Tally) -> list[Rejection]:
    """Each skipped record of a whole corpus, with its line counted from the start of its file."""
    before = lines_before(total.reads)
    return [
        replace(one, number=one.number + before[one.file, one.start], start=0) if one.start else one
        for one in total.rejections
    ]
