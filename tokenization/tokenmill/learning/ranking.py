"""From counts to the tokens of a vocabulary, in steps that a cluster can take apart."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenmill.kernels.arrays import arrow, view
from tokenmill.kernels.hashing import GOLDEN
from tokenmill.kernels.jit import Int64s
from tokenmill.kernels.spans import Spans
from tokenmill.learning.counts import COUNT, TOKEN, Counts

_LEAST_THINNED = 64 << 20


class Top(NamedTuple):
    """The best tokens of some partitions, and the totals of all that was counted in them."""

    table: pa.Table
    distinct: int
    total: int

    @property
    def figures(self) -> dict[str, int]:
        return {"distinct_tokens": self.distinct, "counted_tokens": self.total}


Best = Callable[[pa.Table], pa.Table]


def partition_numbers(table: pa.Table, count: int) -> Int64s:
    """The partition of each token, which is the same on every worker."""
    # The low half of the hash chooses a token's slot in Counts, which would cluster if it chose the partition too.
    return (Spans.of(table[TOKEN]).hashes() >> 32).astype(np.int64) % count


def partition(table: pa.Table, count: int) -> Iterator[tuple[int, pa.Table]]:
    numbers = partition_numbers(table, count)
    order = np.argsort(numbers.astype(np.uint16), kind="stable")  # At 16 bits, NumPy sorts in linear time.
    ends = np.cumsum(np.bincount(numbers, minlength=count))
    for number, rows in enumerate(np.split(order, ends[:-1])):
        # The first goes out even if it is empty, so that a corpus without tokens still gets a vocabulary.
        if len(rows) or number == 0:
            yield number, table.take(arrow(rows))


def merge(tables: Iterable[pa.Table]) -> pa.Table:
    counts = Counts()
    for table in tables:
        counts.add_table(table)
    return counts.to_table()


def draws(table: pa.Table, salt: int) -> NDArray[np.float64]:
    """A number from 0 up to 1 for each token, which follows from its bytes."""
    return (Spans.of(table[TOKEN]).hashes() * np.uint64(GOLDEN * (2 * salt + 1) % 2**64) >> 11) / 2.0**53


def scaled(table: pa.Table, factor: float) -> pa.Table:
    """The table with its counts multiplied. Each is rounded up or down by its draw, so that the sum stays right."""
    counts = view(table[COUNT], np.int64) * factor + draws(table, salt=0)
    return table.set_column(1, COUNT, arrow(counts.astype(np.int64)))


def top_of(table: pa.Table, best: Best) -> Top:
    """The best tokens of a table that holds the whole count of each."""
    return Top(best(table), distinct=len(table), total=int(view(table[COUNT], np.int64).sum()))


def merge_tops(tops: Iterable[Top], best: Best) -> Top:
    """The best of any number. Those that are held are thinned out whenever they have doubled."""
    held: list[pa.Table] = []
    distinct = total = size = 0
    for top in tops:
        held.append(top.table)
        distinct, total, size = distinct + top.distinct, total + top.total, size + top.table.nbytes
        if size > max(2 * held[0].nbytes, _LEAST_THINNED):
            held = [best(pa.concat_tables(held).combine_chunks())]
            size = held[0].nbytes
    return Top(best(pa.concat_tables(held).combine_chunks()), distinct, total)


def ranked(table: pa.Table, most: int | None = None) -> pa.Table:
    """The tokens by falling count, and ties by rising UTF-8 bytes."""
    if most is not None and len(table) > most:
        counts = view(table[COUNT], np.int64)
        table = table.take(arrow(np.flatnonzero(counts >= np.partition(counts, -most)[-most])))
    return table.take(pc.sort_indices(table, [(COUNT, "descending"), (TOKEN, "ascending")])[:most])
