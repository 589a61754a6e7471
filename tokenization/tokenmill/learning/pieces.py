"""Counting the pieces that GPT-2's pattern cuts, which is what BPE is trained on."""

from functools import partial

from tokenmill.engines.bpe import patterns
from tokenmill.engines.bpe.patterns import GPT2, piece_end
from tokenmill.kernels.jit import Bytes, Int64s, kernel
from tokenmill.kernels.spans import Spans
from tokenmill.learning.counts import Counts, chunks_of, note_part


class PieceCounter:
    holds_gil = False

    def __init__(self) -> None:
        self._cutter = patterns.cutter(GPT2, patterns.DIGITS_JOINED)

    def count(self, spans: Spans, counts: Counts) -> None:
        counts.add(chunks_of(self._cutter, spans))

    def settle(self, counts: Counts) -> Counts:
        return counts.taken_apart(partial(_split, patterns.classes()))


@kernel
def _split(classes: Bytes, spans: Spans, found: Int64s) -> int:
    count = 0
    for span in range(len(spans.starts)):
        start = spans.starts[span]
        while start < spans.ends[span]:
            stop = piece_end(GPT2, classes, spans.data, start, spans.ends[span])
            count = note_part(found, count, start, stop, span)
            start = stop
    return count
