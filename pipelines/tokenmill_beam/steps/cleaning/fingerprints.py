"""What is kept of a text to find its copies: a hash of 128 bits, and for near copies a MinHash signature.

A fingerprint is a row of 16-bit cells, the hash and then the signature. No signature's cell is 0, so a text of too
few words has zeros there, and a record that is out of the running has nothing but zeros.
"""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.kernels.arrays import allocate
from tokenmill.kernels.hashing import GOLDEN, MIX_1, MIX_2, mix
from tokenmill.kernels.jit import Int64s, inlined, kernel
from tokenmill.kernels.machine import get, load_word, low_bits, shift_down, times
from tokenmill.kernels.spans import Spans
from tokenmill_beam.sources.batch import (
    DIALOGUE,
    INSTRUCTIONS,
    QUERY,
    TARGET,
    TEXT,
    TEXT_PAIR,
    WORDS,
    joined_texts,
    whole_text_of,
)
from tokenmill_beam.steps.cleaning.words import Words, hash_of_run, words_of

Prints = NDArray[np.uint16]
UInt32s = NDArray[np.uint32]

HASHES = 128
SAME_TEXT = HASHES + 1
"""The score of two fingerprints is this, or else how many of their signatures' cells agree."""
NO_KEY = 0

_FIXED = (INSTRUCTIONS, QUERY, TEXT_PAIR, TARGET)
"""Near copies have the same words in these. Else one long system prompt or passage would make all records alike."""
_HASH_CELLS = 8
_WORDS_IN_A_RUN = 5
_FOUND_AT_THE_THRESHOLD = 0.9
_MOST_CELLS_IN_A_BAND = 16


@dataclass(frozen=True)
class Likeness:
    """When one text counts as a copy of another."""

    similarity: float | None
    """None if they have to be the same."""

    @property
    def cells(self) -> int:
        return _HASH_CELLS if self.similarity is None else _HASH_CELLS + HASHES

    @property
    def least_score(self) -> int:
        return SAME_TEXT if self.similarity is None else math.ceil(self.similarity * HASHES)

    @property
    def key_count(self) -> int:
        return 1 + (self.cells - _HASH_CELLS) // self._band_size

    def prints(self, documents: pa.Table) -> Prints:
        prints = np.zeros((len(documents), self.cells), np.uint16)
        _hash_twice(Spans.of(whole_text_of(documents)), prints.view(np.int64))
        if self.similarity is None:
            return prints
        names = documents.column_names
        compared = joined_texts(documents, [DIALOGUE] if DIALOGUE in names else [TEXT, WORDS], " ")
        if set(_FIXED).isdisjoint(names):
            fixed = Words(allocate(0, np.int64), np.zeros(len(documents) + 1, np.int64))
        else:
            fixed = words_of(joined_texts(documents, _FIXED, " "))
        _sign(words_of(compared), fixed, _FACTORS, np.empty(HASHES, np.uint32), prints)
        return prints

    def keys(self, prints: Prints) -> Int64s:
        """For each record, one of its hash and one of each band of its signature. Copies are likely to share one."""
        keys = np.full((len(prints), self.key_count), NO_KEY, np.int64)
        _key(prints, self._band_size, keys)
        return keys

    @property
    def _band_size(self) -> int:
        """The longest, and so the fewest false alarms, at which most pairs at the threshold agree in some band."""

        def finds_enough(size: int) -> bool:
            misses = (1 - (self.similarity or 1) ** size) ** (HASHES // size)
            return 1 - misses >= _FOUND_AT_THE_THRESHOLD

        return max(filter(finds_enough, range(1, _MOST_CELLS_IN_A_BAND + 1)))


@inlined
def score(left: Prints, left_row: int, right: Prints, right_row: int) -> int:
    same = 0
    for cell in range(_HASH_CELLS):
        if left[left_row, cell] == right[right_row, cell]:
            same += 1
    if same == _HASH_CELLS:
        return SAME_TEXT
    agreeing = 0
    for cell in range(_HASH_CELLS, left.shape[1]):
        value = left[left_row, cell]
        if value != 0 and value == right[right_row, cell]:
            agreeing += 1
    return agreeing


def _factors() -> UInt32s:
    """Two odd numbers for each hash function. They decide what is removed, so they come from no library's stream."""
    numbers = np.arange(1, 2 * HASHES + 1, dtype=np.int64) * GOLDEN
    for factor in (MIX_1, MIX_2):
        numbers = (numbers ^ (numbers >> 29)) * factor
    return ((numbers >> 32) | 1).astype(np.uint32).reshape(2, HASHES)


_FACTORS = _factors()


@kernel
def _hash_twice(spans: Spans, hashes: Int64s) -> None:
    """Two hashes of 64 bits side by side, which start apart and take in each word in another way."""
    for text in range(len(spans.starts)):
        at = spans.starts[text]
        end = spans.ends[text]
        first = times(end - at + 1, MIX_1)
        second = times(end - at + 1, MIX_2)
        while at <= end:
            word = load_word(spans.data, at)
            if end - at < 8:
                word &= low_bits(8 * (end - at))
            first = mix(first ^ word)
            second = mix(second + word)
            at += 8
        hashes[text, 0] = first
        hashes[text, 1] = second


@kernel
def _sign(words: Words, fixed: Words, factors: UInt32s, least: UInt32s, prints: Prints) -> None:
    """Each function takes both halves of a run's hash, so that two runs are mistaken only if all 64 bits agree."""
    for text in range(len(prints)):
        first = words.offsets[text]
        run_count = words.offsets[text + 1] - first - _WORDS_IN_A_RUN + 1
        if run_count < 1:
            continue
        for function in range(HASHES):
            least[function] = 0xFFFFFFFF
        salt = mix(hash_of_run(fixed.hashes, fixed.offsets[text], fixed.offsets[text + 1] - fixed.offsets[text]))
        for start in range(first, first + run_count):
            run = mix(hash_of_run(words.hashes, start, _WORDS_IN_A_RUN) ^ salt)
            low = np.uint32(run)
            high = np.uint32(run >> 32)
            for function in range(HASHES):
                value = np.uint32(factors[0, function] * low + factors[1, function] * high)
                least[function] = min(least[function], value)
        for function in range(HASHES):
            prints[text, _HASH_CELLS + function] = max(1, shift_down(mix(get(least, function)), 48))


@inlined
def _hash_of_cells(prints: Prints, row: int, start: int, end: int) -> int:
    """NO_KEY if all are 0."""
    state = times(start + 1, GOLDEN)
    any_bits = 0
    for cell in range(start, end):
        state = mix(state + prints[row, cell])
        any_bits |= prints[row, cell]
    return state if any_bits else NO_KEY


@kernel
def _key(prints: Prints, band_size: int, keys: Int64s) -> None:
    for row in range(len(prints)):
        keys[row, 0] = _hash_of_cells(prints, row, 0, _HASH_CELLS)
        for band in range(keys.shape[1] - 1):
            start = _HASH_CELLS + band * band_size
            keys[row, 1 + band] = _hash_of_cells(prints, row, start, start + band_size)
