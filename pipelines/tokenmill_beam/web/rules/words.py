"""Cutting a text into the words and the sentences of `spacy.blank("en")`.

Each piece between white space is cut alone: first its prefixes and suffixes, then its infixes. At any point what
is left may be an exception. Last, words that together spell an exception are cut as that is.
"""

from typing import NamedTuple, Self

import numpy as np

from tokenmill.kernels.arrays import allocate
from tokenmill.kernels.jit import Bytes, Int32s, inlined, subroutine
from tokenmill.kernels.machine import get, put
from tokenmill_beam.web.rules.affixes import infix_size, prefix_size, suffix_size
from tokenmill_beam.web.rules.characters import ENDS_SENTENCE, PLAIN, PUNCTUATION, SPACE, has, skip
from tokenmill_beam.web.rules.english import English, place_among, place_of_hash
from tokenmill_beam.web.rules.repeats import ABSENT, EMPTY_HASH, hashed
from tokenmill_beam.web.rules.urls import is_url


class Words(NamedTuple):
    """Room for the words of a text."""

    starts: Int32s
    ends: Int32s
    cuts: Bytes
    """For each character of a piece: whether it begins a word."""
    is_taken: Bytes
    """For each word of a piece: whether it is part of an exception."""

    @classmethod
    def with_room(cls, characters: int) -> Self:
        return cls(*(allocate(characters + 1, type_) for type_ in (np.int32, np.int32, np.uint8, np.uint8)))


@subroutine
def cut_words(english: English, points: Int32s, start: int, end: int, words: Words) -> int:
    """List the words, and return their number."""
    count = 0
    at = skip(english.traits, SPACE, points, start, end)
    while at < end:
        first, shared, hash_ = at, PLAIN, EMPTY_HASH
        while at < end and not has(english.traits, SPACE, points, at):
            shared &= get(english.traits, get(points, at))
            hash_ = hashed(hash_, get(points, at))
            at += 1
        if shared and place_of_hash(english.exceptions, hash_) == ABSENT:
            put(words.starts, count, first)
            put(words.ends, count, at)
            count += 1
        else:
            count = _cut_piece(english, points, first, at, words, count)
        at = skip(english.traits, SPACE, points, at, end)
    return count


@inlined
def count_sentences(english: English, points: Int32s, start: int, end: int, words: Words) -> int:
    """After an end mark, a sentence begins with the first word that is no punctuation, or with more than one space."""
    sentences = 1
    has_ended = False
    count = cut_words(english, points, start, end, words)
    for word in range(count):
        first, last = get(words.starts, word), get(words.ends, word)
        if last - first == 1 and has(english.traits, ENDS_SENTENCE, points, first):
            has_ended = True
        elif has_ended and skip(english.traits, PUNCTUATION, points, first, last) < last:
            sentences += 1
            has_ended = False
        gap = (get(words.starts, word + 1) if word + 1 < count else end) - last
        if has_ended and (gap > 1 or (gap == 1 and get(points, last) != ord(" "))):
            sentences += 1
            has_ended = False
    return sentences


@inlined
def _cut_piece(english: English, points: Int32s, start: int, end: int, words: Words, count: int) -> int:
    """Add a piece's words to so many."""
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
    put(words.starts, count, start)
    for at in range(start + 1, end):
        put(words.ends, count, at)
        put(words.starts, count + 1, at)
        count += get(words.cuts, at)
    put(words.ends, count, end)
    return count + 1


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
            start, stop = get(words.starts, word), get(words.ends, word + size - 1)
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
