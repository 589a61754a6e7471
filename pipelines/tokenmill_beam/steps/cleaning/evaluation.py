"""Finding the records that share a long run of words with a text of an evaluation set."""

import functools
import hashlib
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill.kernels.arrays import spread
from tokenmill.kernels.hashing import GOLDEN
from tokenmill.kernels.jit import Bytes, Int32s, Int64s, inlined, kernel
from tokenmill.kernels.machine import get, shift_down, times
from tokenmill_beam.steps.cleaning.words import Words, extended, hash_of_run, words_of
from tokenmill_beam.store.tables import table_from

SHORTEST_RUN = 8
LONGEST_RUN = 13
NO_TEXT = -1

_SIEVE_BITS_PER_RUN = 32


class _Runs(NamedTuple):
    """Every run that is looked for, in the order of their hashes."""

    hashes: Int64s
    starts: Int64s
    """Among the words of all texts."""
    texts: Int32s
    words: Int64s
    sieve: Bytes
    """A bit for the first words of each. It only saves a search: a record goes for words that were compared."""
    sieve_shift: int


@dataclass(frozen=True)
class EvaluationTexts:
    table: pa.Table
    """With the columns text, file and line."""

    @property
    def sha256(self) -> str:
        digest = hashlib.sha256()
        for text in self.table["text"]:
            digest.update(hashlib.sha256(text.as_buffer()).digest())
        return digest.hexdigest()

    @property
    def too_short(self) -> int:
        return int(np.count_nonzero(np.diff(self._words.offsets) < SHORTEST_RUN))

    def load(self) -> Self:
        return self

    def find(self, texts: pa.Array) -> Int32s:
        """For each text: the evaluation text with which it shares its first such run, or NO_TEXT."""
        found = np.full(len(texts), NO_TEXT, np.int32)
        _find(words_of(texts), self._runs, found)
        return found

    @functools.cached_property
    def _words(self) -> Words:
        return words_of(self.table["text"])

    @functools.cached_property
    def _runs(self) -> _Runs:
        words = self._words
        lengths = np.diff(words.offsets)
        counts = np.where(lengths < SHORTEST_RUN, 0, np.maximum(lengths - LONGEST_RUN + 1, 1))
        texts, places = spread(counts)
        starts = words.offsets[texts] + places
        sieve_bits = max(8, (len(starts) * _SIEVE_BITS_PER_RUN).bit_length())
        sieve = np.zeros(1 << (sieve_bits - 3), np.uint8)
        hashes = np.empty(len(starts), np.int64)
        _index(words.hashes, starts, np.minimum(lengths[texts], LONGEST_RUN), hashes, sieve, 64 - sieve_bits)
        order = np.argsort(hashes, kind="stable")
        return _Runs(hashes[order], starts[order], texts[order].astype(np.int32), words.hashes, sieve, 64 - sieve_bits)


@dataclass(frozen=True)
class StoredEvaluationTexts:
    """Stands for the texts in a pipeline's graph. Its URL is of one attempt, and so of one content."""

    url: str

    def load(self) -> EvaluationTexts:
        return _load(self.url)


@functools.lru_cache(maxsize=1)
def _load(url: str) -> EvaluationTexts:
    content = storage.read(url)
    if content is None:
        raise DataError(f"a worker did not find the evaluation texts at {url}. Can all workers reach it?")
    return EvaluationTexts(table_from(content))


@inlined
def _sieve_place(opening: int, shift: int) -> tuple[int, int]:
    """The byte and the bit for the hash of a run's first words."""
    place = shift_down(times(opening, GOLDEN), shift)
    return place >> 3, 1 << (place & 7)


@kernel
def _index(words: Int64s, starts: Int64s, lengths: Int64s, hashes: Int64s, sieve: Bytes, shift: int) -> None:
    for run in range(len(starts)):
        hashes[run] = hash_of_run(words, starts[run], lengths[run])
        byte, bit = _sieve_place(hash_of_run(words, starts[run], SHORTEST_RUN), shift)
        sieve[byte] |= bit


@inlined
def _text_with(runs: _Runs, run: int, words: Int64s, start: int, length: int) -> int:
    low = 0
    high = len(runs.hashes)
    while low < high:
        middle = (low + high) >> 1
        if runs.hashes[middle] < run:
            low = middle + 1
        else:
            high = middle
    if low == len(runs.hashes) or runs.hashes[low] != run:
        return NO_TEXT
    for place in range(min(length, len(runs.words) - runs.starts[low])):
        if words[start + place] != runs.words[runs.starts[low] + place]:
            return NO_TEXT
    return get(runs.texts, low)


@inlined
def _first_match(words: Int64s, first: int, end: int, runs: _Runs) -> int:
    for start in range(first, end - SHORTEST_RUN + 1):
        run = hash_of_run(words, start, SHORTEST_RUN)
        byte, bit = _sieve_place(run, runs.sieve_shift)
        if not get(runs.sieve, byte) & bit:
            continue
        for length in range(SHORTEST_RUN, min(LONGEST_RUN, end - start) + 1):
            if length > SHORTEST_RUN:
                run = extended(run, words[start + length - 1])
            text = _text_with(runs, run, words, start, length)
            if text != NO_TEXT:
                return text
    return NO_TEXT


@kernel
def _find(words: Words, runs: _Runs, found: Int32s) -> None:
    for text in range(len(found)):
        found[text] = _first_match(words.hashes, words.offsets[text], words.offsets[text + 1], runs)
