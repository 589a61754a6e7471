"""The element that flows through every transform, and the figures that travel with it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from tokenmill.kernels.arrays import one_array
from tokenmill_beam.job.schema import TRAIN

# Our own columns. Any other is a kept one.
OURS = "tokenmill:"
TEXT, QUERY, IDS, QUERY_IDS = (OURS + name for name in ("text", "query", "ids", "query_ids"))
ORIGIN, NUMBER, SPLIT, ORDER = (OURS + name for name in ("origin", "number", "split", "order"))
DOCUMENT_INDEX = OURS + "document_index"


class PartId(NamedTuple):
    """A part of a split: the records that go into one shard."""

    split: int
    part: int = 0
    is_final: bool = True

    @property
    def name(self) -> str:
        return f"{self.split:06}-{self.part:05}"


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


@dataclass
class Tally:
    """Sums that merge by adding. A key such as `length/12` is one bin of a histogram."""

    counts: Counter[str] = field(default_factory=Counter)
    rejected: list[tuple[str, int, str]] = field(default_factory=list)
    """The origin, number and reason of each skipped record."""
    lines: Counter[str] = field(default_factory=Counter)
    """Line breaks by origin, for files that were cut, from which later stretches get their line numbers."""

    def add(self, other: "Tally") -> None:
        self.counts.update(other.counts)
        self.rejected += other.rejected
        self.lines.update(other.lines)

    def plus(self, counts: Counter[str]) -> "Tally":
        return replace(self, counts=self.counts + counts)


@dataclass(frozen=True)
class Batch:
    """A few megabytes of documents or rows, as an Arrow table.

    The batches of a part come in order, and the last one says so. Any of them may be empty.
    """

    part: PartId
    index: int
    is_last: bool
    table: pa.Table
    tally: Tally
    split: str = TRAIN
    """For rows: the split that they all belong to."""

    def __len__(self) -> int:
        return len(self.table)

    @property
    def texts(self) -> pa.Array:
        """The text of each document."""
        return one_array(self.table[TEXT])

    @property
    def kept(self) -> pa.Table:
        """The columns of `input.keep`."""
        return self.table.select([name for name in self.table.column_names if not name.startswith(OURS)])

    def filter(self, keep: Iterable[Any] | pa.Array) -> "Batch":
        """The documents for which `keep` is true. The others are counted as dropped."""
        mask = keep if isinstance(keep, pa.Array | pa.ChunkedArray) else pa.array(np.fromiter(keep, bool))
        table = self.table.filter(mask)
        return replace(self, table=table, tally=self.tally.plus(Counter(dropped=len(self) - len(table))))

    def with_texts(self, texts: Iterable[str] | pa.Array) -> "Batch":
        """The same documents with other text."""
        column = texts if isinstance(texts, pa.Array | pa.ChunkedArray) else pa.array(texts, pa.string())
        place = self.table.column_names.index(TEXT)
        return replace(self, table=self.table.set_column(place, TEXT, column.cast(pa.large_string())))
