"""Saying in which file, and on which line, a record stands."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import pyarrow as pa

from tokenmill import storage
from tokenmill.kernels.spans import strings
from tokenmill_beam.sources.digests import RangeRead
from tokenmill_beam.sources.finding.files import name_from
from tokenmill_beam.sources.finding.names import suffixes
from tokenmill_beam.sources.formats.streams import count_lines


class Origin(NamedTuple):
    """Where records came from. Their numbers count in `unit`, from the byte `start` of the file."""

    unit: str
    start: int
    url: str
    name: str = ""
    """The file's name within the corpus."""

    def __str__(self) -> str:
        return f"{self.unit} {self.start} {self.name}\0{self.url}"

    @classmethod
    def parse(cls, text: str) -> Self:
        unit, start, names = text.split(" ", 2)
        name, url = names.split("\0")
        return cls(unit, int(start), url, name)

    def place(self, number: int) -> str:
        """The file and line of a record, for a message. Only an error pays for counting the lines before its range."""
        if self.start and suffixes(self.url).is_compressed:
            return f"{self.url}, {self.unit} {number} from byte {self.start} on"
        if self.start:
            with storage.open_file(self.url) as file:
                number += count_lines(file, self.start - 1) + 1
        return f"{self.url}, {self.unit} {number}"


def file_names(origins: pa.ChunkedArray, root: str) -> pa.Array:
    """The path of each record's file from the corpus's root."""
    column = origins.combine_chunks()
    urls = (Origin.parse(text).url for text in column.dictionary.to_pylist())
    return strings(name_from(root, url) for url in urls).take(column.indices)


class LineCounter:
    """A count of lines over the parts of a corpus, in order. A part that begins within a file has no other file."""

    def __init__(self) -> None:
        self._range = ("", 0)
        self._before = self._lines = 0

    def lines_before(self, reads: Sequence[RangeRead]) -> int:
        """The number of lines in the next part's file that come before its range, which may have several parts."""
        if not reads:
            return 0
        if self._range != (reads[0].file, reads[0].start):
            self._range = (reads[0].file, reads[0].start)
            self._before = self._lines if reads[0].start else 0
        self._lines = self._before + reads[-1].lines
        return self._before
