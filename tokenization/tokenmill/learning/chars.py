"""The `chars` splitter: each code point is a token."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from tokenmill.kernels.arrays import Ragged, allocate
from tokenmill.kernels.jit import Int32s, Int64s, kernel
from tokenmill.kernels.spans import TEXT, Spans, strings
from tokenmill.kernels.utf8 import CODE_POINTS, read_char
from tokenmill.learning.counts import Counts
from tokenmill.learning.splitters import UNKNOWN, Piece


class CharSplitter:
    holds_gil = False
    joiner = ""

    def count(self, spans: Spans, counts: Counts) -> None:
        by_point = np.zeros(CODE_POINTS, np.int64)
        _count(spans, by_point)
        seen = np.flatnonzero(by_point)
        counts.add(Spans.of(strings(map(chr, seen.tolist()))), by_point[seen])

    def token_counts(self, counts: Counts) -> Counts:
        return counts

    def encoder(self, ids: Mapping[str, int]) -> Callable[[Spans], Ragged]:
        table = np.full(CODE_POINTS, UNKNOWN, np.int32)
        chars = [token for token in ids if len(token) == 1]
        table[list(map(ord, chars))] = [ids[char] for char in chars]

        def encode(spans: Spans) -> Ragged:
            out = allocate(spans.size, np.int32)
            offsets = np.zeros(len(spans.starts) + 1, np.int64)
            _encode(table, spans, out, offsets)
            return Ragged(out[: offsets[-1]], offsets[spans.bounds])

        return encode

    def locate(self, text: str) -> Iterator[Piece]:
        return ((char, index, index + 1) for index, char in enumerate(text))


@kernel
def _count(spans: Spans, by_point: Int64s) -> None:
    for span in range(len(spans.starts)):
        if spans.ids[span] != TEXT:
            continue
        at = spans.starts[span]
        while at < spans.ends[span]:
            point, width = read_char(spans.data, at)
            by_point[point] += 1
            at += width


@kernel
def _encode(table: Int32s, spans: Spans, out: Int32s, offsets: Int64s) -> None:
    count = 0
    for span in range(len(spans.starts)):
        at = spans.starts[span]
        end = spans.ends[span]
        if spans.ids[span] != TEXT:
            out[count] = spans.ids[span]
            count += 1
            at = end
        while at < end:
            point, width = read_char(spans.data, at)
            out[count] = table[point]
            count += 1
            at += width
        offsets[span + 1] = count
