"""From counts to the tokens of a vocabulary, in steps that a cluster can take apart."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.kernels.arrays import arrow, view
from tokenmill.kernels.jit import Int64s
from tokenmill.kernels.spans import Spans
from tokenmill.learning.counts import COUNT, TOKEN, Counts


class Top(NamedTuple):
    """The best tokens of some partitions, and the totals of all that was counted in them."""

    table: pa.Table
    distinct: int
    total: int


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


def top_of(table: pa.Table, least: int, most: int | None) -> Top:
    """The best tokens of a table that holds the whole count of each."""
    counts = view(table[COUNT], np.int64)
    frequent = table.take(arrow(np.flatnonzero(counts >= least)))
    return merge_tops([Top(frequent, distinct=len(table), total=int(counts.sum()))], most)


def merge_tops(tops: Iterable[Top], most: int | None) -> Top:
    tables, distinct, total = zip(*tops, strict=True)
    table = pa.concat_tables(tables)
    return Top(table if most is None else ranked(table, most), sum(distinct), sum(total))


def ranked(table: pa.Table, most: int | None = None) -> pa.Table:
    """The tokens by falling count, and ties by rising UTF-8 bytes."""
    if most is not None and len(table) > most:
        counts = view(table[COUNT], np.int64)
        table = table.take(arrow(np.flatnonzero(counts >= np.partition(counts, -most)[-most])))
    return table.take(pc.sort_indices(table, [(COUNT, "descending"), (TOKEN, "ascending")])[:most])
