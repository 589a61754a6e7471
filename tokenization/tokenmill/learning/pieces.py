"""Counting the pieces that GPT-2's pattern cuts, which is what BPE is trained on."""

import numpy as np

from tokenmill.engines.splitting.chain import read_chain
from tokenmill.engines.splitting.cutting import build_cutter
from tokenmill.engines.splitting.scanning import WORK_WORDS, Splitter, build_splitter, split
from tokenmill.kernels.jit import Int64s, kernel
from tokenmill.kernels.spans import Spans
from tokenmill.learning.counts import Counts, note_part


class PieceCounter:
    holds_gil = False

    def __init__(self) -> None:
        chain = read_chain([{"type": "ByteLevel", "add_prefix_space": False}])
        self._cutter = build_cutter(chain)
        self._splitter = build_splitter(chain)

    def count(self, spans: Spans, counts: Counts) -> None:
        counts.add_chunks(self._cutter, spans)

    def token_counts(self, counts: Counts) -> Counts:
        return counts.taken_apart(self._find_pieces)

    def _find_pieces(self, chunks: Spans, found: Int64s) -> int:
        longest = (chunks.ends - chunks.starts).max(initial=1)
        return _split_all(self._splitter, chunks, np.empty(WORK_WORDS * longest, np.int64), found)


@kernel
def _split_all(splitter: Splitter, spans: Spans, lengths: Int64s, found: Int64s) -> int:
    count = 0
    for span in range(len(spans.starts)):
        first = spans.starts[span]
        split(splitter, spans.data, first, spans.ends[span], lengths, 0)
        start = first
        while start < spans.ends[span]:
            stop = start + lengths[start - first]
            count = note_part(found, count, start, stop, span)
            start = stop
    return count
