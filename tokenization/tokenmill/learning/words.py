"""The `words` splitter: runs of letters, marks, numbers, apostrophes and hyphens, and each other character alone."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from tokenmill.engines.unicode import among, class_table, members
from tokenmill.kernels import chunks
from tokenmill.kernels.arrays import Ragged
from tokenmill.kernels.cache import OUT_IS_FULL, CachedEncoder, Scratch, encode_chunk
from tokenmill.kernels.chunks import Cutter
from tokenmill.kernels.jit import Bytes, Int32s, Int64s, implementing, inlined, kernel
from tokenmill.kernels.spans import Spans
from tokenmill.kernels.trie import NONE, build_trie, look_up
from tokenmill.kernels.utf8 import read_char, skip_run
from tokenmill.learning.counts import Counts, note_part
from tokenmill.learning.splitters import UNKNOWN, Piece

PATTERN = r"[\p{L}\p{M}\p{N}'’-]+|\S"
# The bits of a character's class.
_WORD = 1
_SPACE = 2


class _WordsModel(NamedTuple):
    classes: Bytes
    trie: Int32s


class WordSplitter:
    holds_gil = False
    joiner = " "

    def __init__(self) -> None:
        word = members("letter") | members("mark") | members("number") | among("'’-")
        space = members("space")
        self._classes = class_table({_WORD: word, _SPACE: space})
        self._cutter = Cutter(chunks.AT_PUNCTUATION, class_table({chunks.LETTER: word, chunks.SYMBOL: ~word & ~space}))

    def count(self, spans: Spans, counts: Counts) -> None:
        counts.add_chunks(self._cutter, spans)

    def token_counts(self, counts: Counts) -> Counts:
        return counts.taken_apart(partial(_split, self._classes))

    def encoder(self, ids: Mapping[str, int]) -> Callable[[Spans], Ragged]:
        trie = build_trie({token.encode(): id_ for token, id_ in ids.items()})
        return CachedEncoder(_WordsModel(self._classes, trie), self._cutter).encode

    def locate(self, text: str) -> Iterator[Piece]:
        spans = Spans.of_text(text)
        found = np.empty((3, len(text)), np.int64)
        count = _split(self._classes, spans, found)
        end = 0
        for first_byte, end_byte, _ in found[:, :count].T.tolist():
            token = spans.data[first_byte:end_byte].tobytes().decode()
            start = text.index(token, end)
            end = start + len(token)
            yield token, start, end


@inlined
def _next_word(classes: Bytes, data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The start and end of the next token, which are equal if there is none."""
    start = skip_run(classes, _SPACE, data, at, end)
    stop = skip_run(classes, _WORD, data, start, end)
    if stop == start:
        _, width = read_char(data, start)
        stop = min(start + width, end)
    return start, stop


@kernel
def _split(classes: Bytes, spans: Spans, found: Int64s) -> int:
    count = 0
    for span in range(len(spans.starts)):
        start, stop = _next_word(classes, spans.data, spans.starts[span], spans.ends[span])
        while start < stop:
            count = note_part(found, count, start, stop, span)
            start, stop = _next_word(classes, spans.data, stop, spans.ends[span])
    return count


@implementing(encode_chunk, _WordsModel)
def _encode_chunk(model: _WordsModel, data: Bytes, start: int, end: int, out: Int32s, at: int, scratch: Scratch) -> int:
    if at + end - start > len(out):
        return OUT_IS_FULL
    start, stop = _next_word(model.classes, data, start, end)
    while start < stop:
        id_ = look_up(model.trie, data, start, stop)
        out[at] = UNKNOWN if id_ == NONE else id_
        at += 1
        start, stop = _next_word(model.classes, data, stop, end)
    return at
