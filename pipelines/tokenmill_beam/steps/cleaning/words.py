"""Texts as the hashes of their words.

A word is a run of letters, marks and digits, case-folded. In a script without spaces, each character is a word.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import regex

from tokenmill.kernels.arrays import allocate
from tokenmill.kernels.hashing import GOLDEN, mix
from tokenmill.kernels.jit import Int32s, Int64s, inlined, kernel
from tokenmill.kernels.machine import get, put, times
from tokenmill.kernels.spans import Spans
from tokenmill.kernels.utf8 import CODE_POINTS, read_char

_IN_WORDS = r"[\p{L}\p{M}\p{N}]+"
_WITHOUT_SPACES = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}\p{Yi}\p{Line_Break=Complex_Context}\u30fc\uff70\uff9e\uff9f]+"
)
_LAST_WITH_CASE = 0x1FFFF
_MOST_FOLDED = 3

# What a character is to a word. Any other entry of the table is the code point that it folds to.
_SEPARATOR = 0
_ALONE = -1
_FIRST_EXPANSION = -2
"""And downwards: the number of a character that folds to several, as ß does to ss."""


class Words(NamedTuple):
    """Text i has `hashes[offsets[i]:offsets[i + 1]]`."""

    hashes: Int64s
    offsets: Int64s


def words_of(texts: pa.Array | pa.ChunkedArray) -> Words:
    spans = Spans.of(texts)
    # The shortest words are a letter and a space.
    most = spans.size // 2 + len(texts)
    words = Words(allocate(most, np.int64), np.zeros(len(texts) + 1, np.int64))
    _cut(spans, *_tables(), words)
    return words


@inlined
def extended(run: int, word: int) -> int:
    """The hash of a run of words, with one more. The empty run has 0."""
    return times(run, GOLDEN) + word


@inlined
def hash_of_run(hashes: Int64s, start: int, count: int) -> int:
    run = 0
    for index in range(start, start + count):
        run = extended(run, get(hashes, index))
    return run


@functools.cache
def _tables() -> tuple[Int32s, Int32s]:
    """What each character is to a word, and the code points of each expansion, with zeros after them."""
    points = np.arange(CODE_POINTS, dtype=np.int32)
    characters = points.tobytes().decode("utf-32-le", "surrogatepass")
    table = np.full(CODE_POINTS, _SEPARATOR, np.int32)
    for run in _runs(_IN_WORDS, characters):
        table[run] = points[run]
    for run in _runs(_WITHOUT_SPACES, characters):
        table[run] = np.where(table[run] == _SEPARATOR, _SEPARATOR, _ALONE)
    expansions: list[list[int]] = []
    for point in np.flatnonzero(table[: _LAST_WITH_CASE + 1] > 0).tolist():
        folded = chr(point).casefold()
        if len(folded) == 1:
            table[point] = ord(folded)
        else:
            table[point] = _FIRST_EXPANSION - len(expansions)
            expansions.append(list(map(ord, folded.ljust(_MOST_FOLDED, "\0"))))
    return table, np.array(expansions, np.int32)


def _runs(pattern: str, characters: str) -> Iterator[slice]:
    return (slice(*found.span()) for found in regex.finditer(pattern, characters))


@inlined
def _with_char(word: int, point: int) -> int:
    """The state is rotated, so that its high bits bear on the low ones of what follows."""
    return times(((word << 23) | ((word >> 41) & 0x7FFFFF)) ^ point, GOLDEN)


@kernel
def _cut(spans: Spans, table: Int32s, expansions: Int32s, words: Words) -> None:
    count = 0
    for text in range(len(spans.starts)):
        at = spans.starts[text]
        end = spans.ends[text]
        word = 0
        while at < end:
            point, width = read_char(spans.data, at)
            at += width
            entry = get(table, point)
            if entry > 0:
                word = _with_char(word, entry)
            elif entry <= _FIRST_EXPANSION:
                for place in range(_MOST_FOLDED):
                    folded = expansions[_FIRST_EXPANSION - entry, place]
                    if folded != 0:
                        word = _with_char(word, folded)
            else:
                if word:
                    put(words.hashes, count, mix(word))
                    count += 1
                    word = 0
                if entry == _ALONE:
                    put(words.hashes, count, mix(_with_char(0, point)))
                    count += 1
        if word:
            put(words.hashes, count, mix(word))
            count += 1
        words.offsets[text + 1] = count
