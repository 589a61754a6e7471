"""The `words` splitter: runs of letters, marks, numbers, apostrophes and hyphens, and each other character alone."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from tokenmill.engines.unicode import among, class_table, members
from tokenmill.kernels import chunks
from tokenmill.kernels.arrays import Ragged
from tokenmill.kernels.cache import OUT_IS_FULL, CachedEncoder, Scratch, chunk_encoder
from tokenmill.kernels.chunks import Cutter
from tokenmill.kernels.jit import Bytes, Int32s, Int64s, inlined, kernel
from tokenmill.kernels.spans import Spans, strings
from tokenmill.kernels.trie import NONE, build_trie, look_up
from tokenmill.kernels.utf8 import read_char, skip_run
from tokenmill.learning.counts import Counts, chunks_of
from tokenmill.learning.splitters import UNKNOWN, Piece

PATTERN = r"[\p{L}\p{M}\p{N}'’-]+|\S"
_WORD, _SPACE = 1, 2


class _WordsModel(NamedTuple):
    classes: Bytes
    trie: Int32s


class WordSplitter:
    holds_gil, joiner = False, " "

    def __init__(self) -> None:
        word, space = members("letter") | members("mark") | members("number") | among("'’-"), members("space")
        self._classes = class_table({_WORD: word, _SPACE: space})
        self._cutter = Cutter(chunks.AT_PUNCTUATION, class_table({chunks.LETTER: word, chunks.SYMBOL: ~word & ~space}))

    def count(self, spans: Spans, counts: Counts) -> None:
        counts.add(chunks_of(self._cutter, spans))

    def settle(self, counts: Counts) -> Counts:
        return counts.taken_apart(partial(_split, self._classes))

    def encoder(self, ids: Mapping[str, int]) -> Callable[[Spans], Ragged]:
        trie = build_trie({token.encode(): id_ for token, id_ in ids.items()})
        return CachedEncoder(_WordsModel(self._classes, trie), self._cutter).encode

    def locate(self, text: str) -> Iterator[Piece]:
        spans, done = Spans.of(strings([text])), 0
        found = np.empty((3, len(text)), np.int64)
        for start, end, _ in found[:, : _split(self._classes, spans, found)].T.tolist():
            token = spans.data[start:end].tobytes().decode()
            done = text.index(token, done) + len(token)
            yield token, done - len(token), done


@inlined
def _next_word(classes: Bytes, data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The start and end of the next token, which are equal if there is none."""
    start = skip_run(classes, _SPACE, data, at, end)
    stop = skip_run(classes, _WORD, data, start, end)
    return start, stop if stop > start else min(start + read_char(data, start)[1], end)


@kernel
def _split(classes: Bytes, spans: Spans, found: Int64s) -> int:
    count = 0
    for span in range(len(spans.starts)):
        start, stop = _next_word(classes, spans.data, spans.starts[span], spans.ends[span])
        while start < stop:
            found[0, count], found[1, count], found[2, count] = start, stop, span
            count += 1
            start, stop = _next_word(classes, spans.data, stop, spans.ends[span])
    return count


@chunk_encoder(_WordsModel)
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
