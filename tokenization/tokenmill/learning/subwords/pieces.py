"""Counting the pieces that a tokenizer's own steps cut, and keeping a bounded sample of them."""

import functools
import json

import numpy as np
import pyarrow as pa

from tokenmill.engines.bpe.engine import ByteLevelBpe
from tokenmill.engines.byte_level import ALPHABET, byte_level_bpe, with_pattern
from tokenmill.engines.definition import Definition, Json
from tokenmill.engines.sentencepiece.marking import Marking
from tokenmill.engines.splitting.scanning import WORK_WORDS, Splitter, split
from tokenmill.kernels.arrays import arrow, view
from tokenmill.kernels.jit import Int64s, kernel
from tokenmill.kernels.spans import Spans
from tokenmill.learning.counts import COUNT, TOKEN, Counts, note_part
from tokenmill.learning.ranking import draws

_WORDS = r" ?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+|\s+(?!\S)|\s+"
"""What stands in for a pre-tokenizer in SentencePiece's models, which have none."""
_PARTS_OF_A_BUDGET = 16


def steps_of(definition: Definition) -> str:
    """All that a tokenizer does before its model, as the JSON of a tokenizer that only knows the bytes."""
    blank = byte_level_bpe({char: byte for byte, char in enumerate(ALPHABET)}, [])
    return json.dumps(
        blank | {key: definition.json.get(key) for key in ("added_tokens", "normalizer", "pre_tokenizer")}
    )


class PieceCounter:
    holds_gil = False

    def __init__(self, steps: str, parse_special: bool) -> None:
        definition = Definition(steps.encode())
        splitting: Json = definition.whole
        if not definition.is_byte_level:
            splitting = with_pattern(splitting, _WORDS) | {"added_tokens": [], "normalizer": None}
        engine = ByteLevelBpe(Definition(json.dumps(splitting).encode()), parse_special)
        self.prepare = engine.prepared if definition.is_byte_level else Marking(definition, parse_special).apply
        self._cutter = engine.tables.cutter
        self._splitter = engine.tables.model.splitter

    def count(self, spans: Spans, counts: Counts) -> None:
        counts.add_chunks(self._cutter, spans)

    def token_counts(self, counts: Counts) -> Counts:
        return counts.taken_apart(self._find_pieces)

    def _find_pieces(self, chunks: Spans, found: Int64s) -> int:
        longest = (chunks.ends - chunks.starts).max(initial=1)
        return _split_all(self._splitter, chunks, np.empty(WORK_WORDS * longest, np.int64), found)


piece_counter = functools.lru_cache(maxsize=4)(PieceCounter)


def sample_of(pieces: pa.Table, most_bytes: int) -> pa.Table:
    """The pieces with the highest priorities, up to the one that reaches a size. A huge piece is left out.

    That of several tables' samples together is that of the tables.
    """
    spans = Spans.of(pieces[TOKEN])
    sizes = spans.ends - spans.starts
    kept = np.flatnonzero(sizes * _PARTS_OF_A_BUDGET <= most_bytes)
    if sizes[kept].sum() >= most_bytes:
        kept = kept[np.argsort(-_priorities(pieces)[kept])]
        kept = kept[: np.searchsorted(np.cumsum(sizes[kept]), most_bytes) + 1]
    return pieces if len(kept) == len(pieces) else pieces.take(arrow(kept))


def weights_in(sample: pa.Table, most_bytes: int) -> Int64s:
    """The counts of a sample. Its rare pieces stand for those that it lacks, so that a pair's count stays unbiased."""
    counts = view(sample[COUNT], np.int64)
    if Spans.of(sample[TOKEN]).size < most_bytes:
        return counts
    least = _priorities(sample).min() + draws(sample, salt=2)
    weights: Int64s = np.maximum(counts, least.astype(np.int64))
    return weights


def _priorities(pieces: pa.Table) -> np.typing.NDArray[np.float64]:
    return np.asarray(view(pieces[COUNT], np.int64) / (1 - draws(pieces, salt=1)))


@kernel
def _split_all(splitter: Splitter, spans: Spans, lengths: Int64s, found: Int64s) -> int:
    count = 0
    for span in range(len(spans.starts)):
        first = spans.starts[span]
        split(splitter, spans.data, first, spans.ends[span], lengths, 0)
        start = first
        while start < spans.ends[span]:
            length = lengths[start - first]
            if length > 0:
                count = note_part(found, count, start, start + length, span)
            start += abs(length)
    return count
