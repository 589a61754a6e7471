"""Cutting a text into the words and the sentences of `spacy.blank("en")`.

Each piece between white space is cut alone: first its prefixes and suffixes, then its infixes. At any point what
is left may be an exception. Last, words that together spell an exception are cut as that is.
"""

import threading
from typing import NamedTuple, Self

import numpy as np

from tokenmill.kernels.arrays import allocate
from tokenmill.kernels.hashing import GOLDEN
from tokenmill.kernels.jit import Bytes, Int32s, Int64s, inlined, subroutine
from tokenmill.kernels.machine import count_bits, get, lowest_bit, prefetch, put, shift_down, times
from tokenmill_beam.web.rules.affixes import infix_size, prefix_size, suffix_size
from tokenmill_beam.web.rules.characters import ENDS_SENTENCE, PLAIN, PUNCTUATION, has, skip
from tokenmill_beam.web.rules.english import English, place_among
from tokenmill_beam.web.rules.repeats import ABSENT
from tokenmill_beam.web.rules.sums import Sums, add_up, hash_between, length_between
from tokenmill_beam.web.rules.urls import is_url

_CACHE_BITS = 18
_LONGEST_CACHED = 63
_USUAL_WORDS = 3
_of_thread = threading.local()


class Words(NamedTuple):
    """Room for the words of a text."""

    starts: Int32s
    """Where each begins, and then where the text ends."""
    sums: Sums
    edges: Int32s
    cuts: Bytes
    """For each character of a piece: whether it begins a word."""
    is_taken: Bytes
    """For each word of a piece: whether it is part of an exception."""
    cache: Int64s
    """Pieces that this thread has cut: the hash of each, and a bit for each character that begins a word."""

    @classmethod
    def with_room(cls, characters: int) -> Self:
        if not hasattr(_of_thread, "cache"):
            _of_thread.cache = np.zeros(2 << _CACHE_BITS, np.int64)
        starts, edges = (allocate(characters + _USUAL_WORDS + 1, np.int32) for _ in range(2))
        cuts, is_taken = (allocate(characters + 1, np.uint8) for _ in range(2))
        return cls(starts, Sums.with_room(characters), edges, cuts, is_taken, _of_thread.cache)


@subroutine
def cut_words(english: English, points: Int32s, start: int, end: int, words: Words) -> int:
    """List the words, and return their number."""
    count = 0
    pieces = add_up(english.traits, points, start, end, words.sums, words.edges)
    for piece in range(pieces):
        prefetch(words.cache, _slot_of(words, min(piece + 8, pieces - 1))[0])
        first, last = get(words.edges, 2 * piece), get(words.edges, 2 * piece + 1)
        slot, hash_ = _slot_of(words, piece)
        if get(words.cache, slot) == hash_ and last - first <= _LONGEST_CACHED:
            count = _list_bits(get(words.cache, slot + 1), first, words.starts, count)
            continue
        total = _cut_piece(english, points, first, last, words, count)
        if last - first <= _LONGEST_CACHED:
            put(words.cache, slot, hash_)
            put(words.cache, slot + 1, _bits_of(words, count, total - count))
        count = total
    put(words.starts, count, end)
    return count


@inlined
def extent(words: Words, word: int) -> tuple[int, int]:
    """Where a word starts and ends."""
    start = get(words.starts, word)
    return start, start + length_between(words.sums, start, get(words.starts, word + 1))


@inlined
def _slot_of(words: Words, piece: int) -> tuple[int, int]:
    """A piece's place in the cache, and its hash."""
    hash_ = hash_between(words.sums, get(words.edges, 2 * piece), get(words.edges, 2 * piece + 1))
    return 2 * shift_down(times(hash_, GOLDEN), 64 - _CACHE_BITS), hash_


@inlined
def _list_bits(bits: int, start: int, starts: Int32s, count: int) -> int:
    """Add a word for each bit. The first few are written in any case, which spares a branch that is hard to predict."""
    total = count + count_bits(bits)
    for word in range(count, count + _USUAL_WORDS):
        put(starts, word, start + lowest_bit(bits))
        bits &= bits - 1
    while bits:
        put(starts, total - count_bits(bits), start + lowest_bit(bits))
        bits &= bits - 1
    return total


@inlined
def count_sentences(english: English, points: Int32s, start: int, end: int, words: Words) -> int:
    """After an end mark, a sentence begins with the first word that is no punctuation, or with more than one space."""
    sentences = 1
    has_ended = False
    count = cut_words(english, points, start, end, words)
    for word in range(count):
        first, last = extent(words, word)
        if last - first == 1 and has(english.traits, ENDS_SENTENCE, points, first):
            has_ended = True
        elif has_ended and skip(english.traits, PUNCTUATION, points, first, last) < last:
            sentences += 1
            has_ended = False
        gap = get(words.starts, word + 1) - last
        if has_ended and (gap > 1 or (gap == 1 and get(points, last) != ord(" "))):
            sentences += 1
            has_ended = False
    return sentences


@inlined
def _cut_piece(english: English, points: Int32s, start: int, end: int, words: Words, count: int) -> int:
    """Add a piece's words to so many."""
    is_plain = skip(english.traits, PLAIN, points, start, end) == end
    if is_plain and place_among(english.exceptions, points, start, end) == ABSENT:
        put(words.starts, count, start)
        return count + 1
    for at in range(start, end):
        put(words.cuts, at, at == start)
    first, last, exception = _cut_affixes(english, points, start, end, words.cuts)
    if exception != ABSENT:
        _cut_as(get(english.cuts, exception), first, last, words.cuts)
    else:
        _cut_infixes(english, points, first, last, words.cuts)
    total = _listed(start, end, words, count)
    return _listed(start, end, words, count) if _join_exceptions(english, points, words, count, total) else total


@inlined
def _cut_affixes(english: English, points: Int32s, start: int, end: int, cuts: Bytes) -> tuple[int, int, int]:
    """Cut off prefixes and suffixes. Returns what is left, and the exception that it is, if any."""
    exception = place_among(english.exceptions, points, start, end)
    while start < end and exception == ABSENT:
        prefix = prefix_size(english.affixes, points, start, end)
        is_enough = prefix > 0 and place_among(english.exceptions, points, start + prefix, end) != ABSENT
        suffix = 0 if is_enough else suffix_size(english.affixes, points, start + prefix, end)
        if not (prefix or suffix):
            break
        if prefix and suffix and place_among(english.exceptions, points, start, end - suffix) != ABSENT:
            prefix = 0
        start += prefix
        end -= suffix
        put(cuts, start, True)
        put(cuts, end, True)
        exception = place_among(english.exceptions, points, start, end)
    return start, end, exception


@inlined
def _cut_infixes(english: English, points: Int32s, start: int, end: int, cuts: Bytes) -> None:
    is_whole = True
    at = start
    while at < end:
        size = infix_size(english.affixes, points, at, start, end)
        if size and at > start:
            if is_whole and is_url(english.traits, points, start, end):
                return
            is_whole = False
            put(cuts, at, True)
            put(cuts, at + size, True)
        at += max(size, 1)


@inlined
def _cut_as(bits: int, start: int, end: int, cuts: Bytes) -> None:
    for at in range(start, end):
        put(cuts, at, bits >> (at - start) & 1)


@inlined
def _listed(start: int, end: int, words: Words, count: int) -> int:
    for at in range(start, end):
        put(words.starts, count, at)
        count += get(words.cuts, at)
    put(words.starts, count, end)
    return count


@inlined
def _join_exceptions(english: English, points: Int32s, words: Words, first: int, end: int) -> bool:
    """Cut again where some words are those that an exception's affixes would give, the most words first.

    spaCy also looks across white space. What it finds there stays as it is, but can hide an overlapping exception.
    """
    has_changed = False
    for word in range(first, end):
        put(words.is_taken, word, False)
    for size in range(min(end - first, english.most_affix_cuts), 1, -1):
        for word in range(first, end - size + 1):
            start, stop = get(words.starts, word), get(words.starts, word + size)
            exception = place_among(english.exceptions, points, start, stop)
            if exception == ABSENT or _bits_of(words, word, size) != get(english.affix_cuts, exception):
                continue
            if not (get(words.is_taken, word) or get(words.is_taken, word + size - 1)):
                _cut_as(get(english.cuts, exception), start, stop, words.cuts)
                has_changed = True
            for taken in range(word, word + size):
                put(words.is_taken, taken, True)
    return has_changed


@inlined
def _bits_of(words: Words, first: int, count: int) -> int:
    bits = 0
    for word in range(first, first + count):
        bits |= 1 << (get(words.starts, word) - get(words.starts, first))
    return bits
