"""Documents as layouts take them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.kernels.arrays import Ragged
from tokenmill.kernels.jit import Int32s, Int64s, kernel

Flags = NDArray[np.bool_]


class Encoded(NamedTuple):
    """The ids of some documents, without the tokenizer's template."""

    ids: Ragged
    trained: Flags | None = None
    """For each of `ids.values`, whether the loss covers it. None stands for all of them."""
    second: Ragged | None = None
    """For a layout that takes two texts: the other one of each document, such as its query."""
    labels: Int32s | None = None
    """For each of `ids.values`, a label that is not the id itself."""
    opens_record: Flags | None = None
    """Where a record has several documents: whether each is its record's first."""
    numbers: Int64s | None = None
    """A number for each document, by which packed rows say whose their segments are. By default its place."""
    lost: Int64s | None = None
    """How many ids each has lost already, with its last turns."""

    def records_with(self, flags: Flags) -> Flags:
        """For each record, whether any of its documents has a flag."""
        if self.opens_record is None or not len(flags):
            return flags
        return np.logical_or.reduceat(flags, np.flatnonzero(self.opens_record))

    def numbered(self) -> Int64s:
        return np.arange(len(self.ids.starts)) if self.numbers is None else self.numbers

    def first_trained(self) -> Int64s:
        """For each document, how many of its ids come before the first that is trained on."""
        counts = np.zeros(len(self.ids.starts), np.int64)
        if self.trained is not None:
            _count_untrained(self.trained, self.ids.offsets, counts)
        return counts

    def trimmed(self) -> "Encoded":
        """The same documents, without values before the first document or after the last."""
        first = self.ids.offsets[0]
        used = slice(first, self.ids.offsets[-1])
        ids = Ragged(self.ids.values[used], self.ids.offsets - first)
        return self._replace(ids=ids, trained=None if self.trained is None else self.trained[used])


@kernel
def _count_untrained(trained: Flags, offsets: Int64s, counts: Int64s) -> None:
    for row in range(len(counts)):
        at = offsets[row]
        while at < offsets[row + 1] and not trained[at]:
            at += 1
        counts[row] = at - offsets[row]
