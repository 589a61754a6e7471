"""Gopher's rules for a text that looks like prose."""

from tokenmill.kernels.jit import Int32s, inlined, subroutine
from tokenmill.kernels.machine import get
from tokenmill_beam.web.rules.characters import LETTER, NO_SYMBOL, count_of, ends_with_dots, find, has, line_at
from tokenmill_beam.web.rules.english import English, Phrases, place_among
from tokenmill_beam.web.rules.page import PASSES, Limits, Page, share, size_of, word_count
from tokenmill_beam.web.rules.repeats import ABSENT, emptied, first_with
from tokenmill_beam.web.rules.words import extent

RULES = {
    "gopher_short_doc": 50,
    "gopher_long_doc": 100_000,
    "gopher_below_avg_threshold": 3,
    "gopher_above_avg_threshold": 10,
    "gopher_too_many_hashes": 0.1,
    "gopher_too_many_ellipsis": 0.1,
    "gopher_too_many_bullets": 0.9,
    "gopher_too_many_end_ellipsis": 0.3,
    "gopher_below_alpha_threshold": 0.8,
    "gopher_enough_stop_words": 2,
}
_SHORT, _LONG, _SHORT_WORDS, _LONG_WORDS, _HASHES, _ELLIPSES, _BULLETS, _END_ELLIPSES, _LETTERS, _STOP_WORDS = range(10)
STOP_WORDS = ("the", "be", "to", "of", "and", "that", "have", "with")

_ELLIPSIS = ord("…")
_BULLET = ord("•")


@subroutine
def gopher_quality(english: English, page: Page, limits: Limits, stop_words: Phrases) -> int:
    size = size_of(page)
    words = word_count(english, page)
    real_words, their_chars = _words_with(english, NO_SYMBOL, page, words)
    if real_words < limits[_SHORT]:
        return _SHORT
    if real_words > limits[_LONG]:
        return _LONG
    if real_words and share(their_chars, real_words) < limits[_SHORT_WORDS]:
        return _SHORT_WORDS
    if share(their_chars, real_words) > limits[_LONG_WORDS]:
        return _LONG_WORDS
    if share(count_of(ord("#"), page.points, 0, size), words) > limits[_HASHES]:
        return _HASHES
    if share(_count_ellipses(page.points, size), words) > limits[_ELLIPSES]:
        return _ELLIPSES
    lines, with_bullets, with_ellipses = _count_lines(english, page.points, size)
    if share(with_bullets, lines) > limits[_BULLETS]:
        return _BULLETS
    if share(with_ellipses, lines) > limits[_END_ELLIPSES]:
        return _END_ELLIPSES
    if share(_words_with(english, LETTER, page, words)[0], words) < limits[_LETTERS]:
        return _LETTERS
    if _count_different(stop_words, page, words, limits[_STOP_WORDS]) < limits[_STOP_WORDS]:
        return _STOP_WORDS
    return PASSES


@inlined
def _words_with(english: English, trait: int, page: Page, words: int) -> tuple[int, int]:
    """The number of words in which any character has a trait, and of all their characters."""
    count = chars = 0
    for word in range(words):
        start, end = extent(page.words, word)
        has_it = has(english.traits, trait, page.points, start)
        if (end - start > 1) & (not has_it):  # Both are tested at once, as either is hard to predict.
            has_it = find(english.traits, trait, page.points, start, end) < end
        count += has_it
        chars += has_it * (end - start)
    return count, chars


@inlined
def _count_ellipses(points: Int32s, size: int) -> int:
    count = count_of(_ELLIPSIS, points, 0, size)
    at = 3
    while at <= size:
        if get(points, at - 1) != ord("."):
            at += 3
        elif ends_with_dots(points, 0, at):
            count += 1
            at += 3
        else:
            at += 1
    return count


@inlined
def _count_lines(english: English, points: Int32s, size: int) -> tuple[int, int, int]:
    """The number of lines, of those that begin with a bullet, and of those that end in an ellipsis."""
    lines = with_bullets = with_ellipses = 0
    at = 0
    while at < size:
        start, end, at = line_at(english.traits, points, at, size)
        lines += 1
        if start < end:
            with_bullets += get(points, start) == _BULLET or get(points, start) == ord("-")
            with_ellipses += get(points, end - 1) == _ELLIPSIS or ends_with_dots(points, start, end)
    return lines, with_bullets, with_ellipses


@inlined
def _count_different(phrases: Phrases, page: Page, words: int, enough: float) -> int:
    bits = emptied(page.seen, words)
    count = word = 0
    while word < words and count < enough:
        start, end = extent(page.words, word)
        found = place_among(phrases, page.points, start, end)
        count += found != ABSENT and first_with(page.seen, bits, found, word) == word
        word += 1
    return count
