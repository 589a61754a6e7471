"""What is kept of a record to find its copies: a hash of 128 bits, one of its split key, and MinHash signatures.

They are a row of 16-bit cells, the two hashes and then a signature of each text that has to be similar. No
signature's cell is 0, so a record of too few words has zeros there, and one that is out of the running has only zeros.
"""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenmill.kernels.arrays import view
from tokenmill.kernels.hashing import GOLDEN, MIX_1, MIX_2, mix
from tokenmill.kernels.jit import Int64s, inlined, kernel
from tokenmill.kernels.machine import get, load_word, low_bits, shift_down, times
from tokenmill.kernels.spans import Spans
from tokenmill_beam.cleaning.words import Words, hash_of_run, symbols_of, words_of
from tokenmill_beam.records.batch import SPLIT_KEY, Batch
from tokenmill_beam.records.splits import has_shared_keys, split_keys
from tokenmill_beam.shapes.shape import Aspects

Signatures = NDArray[np.uint16]
UInt32s = NDArray[np.uint32]

HASHES = 128
SAME_TEXT = HASHES + 1
"""The score of two equal records. That of others is how many of their signatures' cells agree, where the fewest do."""
SAME_SPLIT_KEY = HASHES + 2
"""What a record has in place of a score if it has the split key of a held-out one."""
NO_KEY = 0

_HASH_CELLS = 8
_FIRST_SIGNATURE = _HASH_CELLS + 4
_MOST_WORDS_OF_A_GREETING = 2
_WORDS_IN_A_RUN = 5
_FOUND_AT_THE_THRESHOLD = 0.9
_MOST_CELLS_IN_A_BAND = 16


@dataclass(frozen=True)
class MinHashSettings:
    """The rule by which one record counts as a copy of another."""

    similarity: float | None
    """The least similarity of copies, or None if they have to be the same."""
    texts: int = 1
    """How many texts of a record must be similar, each of which gets a signature."""
    has_split_keys: bool = False
    """Whether `train` is to lose what shares one with another given split."""

    @property
    def cells(self) -> int:
        return _FIRST_SIGNATURE + (0 if self.similarity is None else self.texts * HASHES)

    @property
    def least_score(self) -> int:
        return SAME_TEXT if self.similarity is None else math.ceil(self.similarity * HASHES)

    @property
    def key_count(self) -> int:
        return 1 + (0 if self.similarity is None else HASHES // self._band_size)

    def signatures(self, documents: Batch) -> Signatures:
        signatures = np.zeros((len(documents), self.cells), np.uint16)
        _hash_twice(Spans.of(documents.shape.identities(documents.columns)), signatures.view(np.int64))
        if self.has_split_keys and has_shared_keys(documents):
            split_keys_in(signatures)[:] = _hashes_of_split_keys(documents)
        if self.similarity is None:
            return signatures
        aspects = documents.shape.aspects(documents.columns)
        salts = _salts(aspects, len(documents))
        if len(aspects.similar) > 1:
            salts += _unless_answered_at_length(*aspects.similar[:2])
        for place, texts in enumerate(aspects.similar):
            words = words_of(texts)
            cell = _FIRST_SIGNATURE + place * HASHES
            _sign(words, salts + symbols_of(texts, words), _FACTORS, np.empty(HASHES, np.uint32), signatures, cell)
        return signatures

    def keys(self, signatures: Signatures) -> Int64s:
        """Each record's keys, of its hash and of each band of its signature. Copies are likely to share one."""
        keys = np.full((len(signatures), self.key_count), NO_KEY, np.int64)
        _key(signatures, self._band_size, self.texts, keys)
        return keys

    @property
    def _band_size(self) -> int:
        """The longest band, for the fewest false alarms, at which most pairs at the threshold agree in some band."""

        def finds_enough(size: int) -> bool:
            misses = (1 - (self.similarity or 1) ** size) ** (HASHES // size)
            return 1 - misses >= _FOUND_AT_THE_THRESHOLD

        return max(filter(finds_enough, range(1, _MOST_CELLS_IN_A_BAND + 1)))


def split_keys_in(signatures: Signatures) -> Int64s:
    """The hash of each record's split key, or NO_KEY. It is odd for a key that is as short as a greeting."""
    return signatures.view(np.int64)[:, _HASH_CELLS // 4]


def _hashes_of_split_keys(documents: Batch) -> Int64s:
    """Hash the split keys: a default one by its words, and one that the job names, which is an id, by its letter."""
    keys = split_keys(documents)
    word_counts = np.diff(words_of(keys).offsets)
    is_greeting = (word_counts <= _MOST_WORDS_OF_A_GREETING) & documents.shape.keys_may_be_greetings
    has_words = (word_counts > 0) & (SPLIT_KEY not in documents.table.column_names)
    hashes = np.where(has_words, _hashes_of_words(keys), Spans.of(keys).hashes().view(np.int64))
    return np.where(view(pc.binary_length(keys), np.int64) > 0, hashes & ~1 | is_greeting, NO_KEY)


def _unless_answered_at_length(whole: pa.Array, answers: pa.Array) -> Int64s:
    """A hash of the words of each record with a short answer, as other questions on a passage may all get a "Yes"."""
    is_short = np.diff(words_of(answers).offsets) < _WORDS_IN_A_RUN
    return np.where(is_short, _hashes_of_words(whole), 0)


def _hashes_of_words(texts: pa.Array) -> Int64s:
    words = words_of(texts)
    hashes = symbols_of(texts, words)
    _add_words(words, hashes)
    return hashes


def _salts(aspects: Aspects, count: int) -> Int64s:
    """For each record, a hash of all that its near copies must have the same. No signatures agree across these."""
    salts = np.zeros(count, np.int64)
    for texts in aspects.same_words:
        salts = salts * GOLDEN + _hashes_of_words(texts)
    for texts in aspects.same:
        salts = salts * GOLDEN + Spans.of(texts).hashes().view(np.int64)
    return salts


@kernel
def _add_words(words: Words, hashes: Int64s) -> None:
    for text in range(len(hashes)):
        start = words.offsets[text]
        hashes[text] = mix(hashes[text]) + hash_of_run(words.hashes, start, words.offsets[text + 1] - start)


@inlined
def score(left: Signatures, left_row: int, right: Signatures, right_row: int) -> int:
    same = 0
    for cell in range(_HASH_CELLS):
        if left[left_row, cell] == right[right_row, cell]:
            same += 1
    if same == _HASH_CELLS:
        return SAME_TEXT
    fewest = HASHES if left.shape[1] > _FIRST_SIGNATURE else 0
    for first in range(_FIRST_SIGNATURE, left.shape[1], HASHES):
        agreeing = 0
        for cell in range(first, first + HASHES):
            value = left[left_row, cell]
            if value != 0 and value == right[right_row, cell]:
                agreeing += 1
        fewest = min(fewest, agreeing)
    return fewest


def _factors() -> UInt32s:
    """Two odd numbers for each hash function. They decide what is removed, so they come from no library's stream."""
    numbers = np.arange(1, 2 * HASHES + 1, dtype=np.int64) * GOLDEN
    for factor in (MIX_1, MIX_2):
        numbers = (numbers ^ (numbers >> 29)) * factor
    return ((numbers >> 32) | 1).astype(np.uint32).reshape(2, HASHES)


_FACTORS = _factors()


@kernel
def _hash_twice(spans: Spans, hashes: Int64s) -> None:
    """Write two hashes of 64 bits side by side, which start apart and take in each word in another way."""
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
def _sign(words: Words, salts: Int64s, factors: UInt32s, least: UInt32s, signatures: Signatures, cell: int) -> None:
    """Write each text's signature from a cell on. An answer of too few words for a run is one run.

    Each function takes both halves of a run's hash, so that two runs are mistaken only if all 64 bits agree.
    """
    for text in range(len(signatures)):
        first = words.offsets[text]
        count = words.offsets[text + 1] - first
        has_own_runs = count >= _WORDS_IN_A_RUN if cell == _FIRST_SIGNATURE else signatures[text, _FIRST_SIGNATURE] != 0
        if not has_own_runs:
            continue
        for function in range(HASHES):
            least[function] = 0xFFFFFFFF
        length = min(count, _WORDS_IN_A_RUN)
        salt = mix(salts[text])
        for start in range(first, first + count - length + 1):
            run = mix(hash_of_run(words.hashes, start, length) ^ salt)
            low = np.uint32(run)
            high = np.uint32(run >> 32)
            for function in range(HASHES):
                value = np.uint32(factors[0, function] * low + factors[1, function] * high)
                least[function] = min(least[function], value)
        for function in range(HASHES):
            signatures[text, cell + function] = max(1, shift_down(mix(get(least, function)), 48))


@inlined
def _hash_of_cells(signatures: Signatures, row: int, start: int, end: int, texts: int) -> int:
    """The hash of some cells, or NO_KEY if all are 0. They are taken from the signatures in turn."""
    state = times(start + 1, GOLDEN)
    any_bits = 0
    for cell in range(start, end):
        value = signatures[row, cell + cell % texts * HASHES]
        state = mix(state + value)
        any_bits |= value
    return state if any_bits else NO_KEY


@kernel
def _key(signatures: Signatures, band_size: int, texts: int, keys: Int64s) -> None:
    for row in range(len(signatures)):
        keys[row, 0] = _hash_of_cells(signatures, row, 0, _HASH_CELLS, 1)
        for band in range(keys.shape[1] - 1):
            start = _FIRST_SIGNATURE + band * band_size
            keys[row, 1 + band] = _hash_of_cells(signatures, row, start, start + band_size, texts)
