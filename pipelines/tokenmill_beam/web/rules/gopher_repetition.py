"""Gopher's rules against a text that repeats itself."""

from tokenmill.kernels.hashing import GOLDEN, mix
from tokenmill.kernels.jit import inlined, subroutine
from tokenmill.kernels.machine import get, highest_bit, put, shift_down, times
from tokenmill_beam.web.rules.characters import NEWLINE, count_of, stripped
from tokenmill_beam.web.rules.english import English
from tokenmill_beam.web.rules.page import PASSES, Limits, Page, share, size_of, word_count
from tokenmill_beam.web.rules.repeats import EMPTY_HASH, emptied, first_with, hashed
from tokenmill_beam.web.rules.sums import hash_between, length_between

RULES = {
    "empty": 1,
    "dup_para_frac": 0.3,
    "dup_para_char_frac": 0.2,
    "dup_line_frac": 0.3,
    "dup_line_char_frac": 0.2,
    "top_2_gram": 0.2,
    "top_3_gram": 0.18,
    "top_4_gram": 0.16,
    "duplicated_5_n_grams": 0.15,
    "duplicated_6_n_grams": 0.14,
    "duplicated_7_n_grams": 0.13,
    "duplicated_8_n_grams": 0.12,
    "duplicated_9_n_grams": 0.11,
    "duplicated_10_n_grams": 0.1,
}
_EMPTY, _PARAGRAPHS, _PARAGRAPH_CHARS, _LINES, _LINE_CHARS, _BIGRAMS = range(6)


@subroutine
def gopher_repetition(english: English, page: Page, limits: Limits) -> int:
    size = size_of(page)
    if size < limits[_EMPTY]:
        return _EMPTY
    start, end = stripped(english.traits, page.points, 0, size)
    count, repeats, repeated_chars = _repeated_parts(page, start, end, 2)
    if share(repeats, count) > limits[_PARAGRAPHS]:
        return _PARAGRAPHS
    if share(repeated_chars, size) > limits[_PARAGRAPH_CHARS]:
        return _PARAGRAPH_CHARS
    count, repeats, repeated_chars = _repeated_parts(page, 0, size, 1)
    if share(repeats, count) > limits[_LINES]:
        return _LINES
    if share(repeated_chars, size) > limits[_LINE_CHARS]:
        return _LINE_CHARS
    words = word_count(english, page)
    bound = _bound_on_bigrams(page, words)
    for n in range(2, 5):
        limit = limits[_BIGRAMS + n - 2]
        # An n-gram is no commoner than any of its bigrams, and no longer than all of them.
        if share((n - 1) * bound, size) > limit and share(_commonest_n_gram(page, words, n), size) > limit:
            return _BIGRAMS + n - 2
    for n in range(5, 11):
        if share(_repeated_n_grams(page, words, n), size) > limits[_BIGRAMS + n - 2]:
            return _BIGRAMS + n - 2
    return PASSES


@inlined
def _repeated_parts(page: Page, start: int, end: int, fewest_breaks: int) -> tuple[int, int, int]:
    """Cut at runs of line feeds. Returns the number of parts, of those that came before, and of their characters."""
    points = page.points
    bits = emptied(page.seen, count_of(NEWLINE, points, start, end) + 1)
    count = repeats = repeated_chars = 0
    at = start
    while True:
        first, hash_ = at, EMPTY_HASH
        while at < end and not _is_cut(page, at, end, fewest_breaks):
            hash_ = hashed(hash_, get(points, at))
            at += 1
        if first_with(page.seen, bits, hash_, count) != count:
            repeats += 1
            repeated_chars += at - first
        count += 1
        if at == end:
            return count, repeats, repeated_chars
        while at < end and get(points, at) == NEWLINE:
            at += 1


@inlined
def _is_cut(page: Page, at: int, end: int, breaks: int) -> bool:
    return get(page.points, at) == NEWLINE and at + breaks <= end and get(page.points, at + breaks - 1) == NEWLINE


@inlined
def _length_of_words(page: Page, first: int, count: int) -> int:
    return length_between(page.words.sums, get(page.words.starts, first), get(page.words.starts, first + count))


@inlined
def _hash_of_words(page: Page, first: int, count: int) -> int:
    """The hash of some words that are joined by nothing, which is the same wherever they are cut."""
    return hash_between(page.words.sums, get(page.words.starts, first), get(page.words.starts, first + count))


@inlined
def _bound_on_bigrams(page: Page, words: int) -> int:
    """The most that any bigram's length times its count can be. Those that share a slot are added up."""
    bits = max(1, highest_bit(words))
    for slot in range(min(1 << bits, len(page.tallies))):
        put(page.tallies, slot, 0)
    most = 0
    for word in range(words - 1):
        slot = shift_down(times(_hash_of_words(page, word, 2), GOLDEN), 64 - bits)
        total = get(page.tallies, slot) + _length_of_words(page, word, 2) + 1
        put(page.tallies, slot, total)
        most = max(most, total)
    return most


@inlined
def _commonest_n_gram(page: Page, words: int, n: int) -> int:
    """The characters of the commonest n-gram, with spaces, times its count. Among equals it is the first."""
    bits = emptied(page.seen, words)
    counts = page.tallies
    best = most = 0
    for word in range(words - n + 1):
        # With the place of each cut, it is the hash of words that are joined by spaces.
        hash_ = _hash_of_words(page, word, n)
        for count in range(1, n):
            hash_ = times(hash_, GOLDEN) + _length_of_words(page, word, count)
        put(counts, word, 0)
        first = first_with(page.seen, bits, mix(hash_), word)
        put(counts, first, get(counts, first) + 1)
        if get(counts, first) > most or (get(counts, first) == most and first < best):
            best, most = first, get(counts, first)
    return most * (_length_of_words(page, best, n) + n - 1) if most else 0


@inlined
def _repeated_n_grams(page: Page, words: int, n: int) -> int:
    """The characters of the n-grams that came before. The search goes on after such a one."""
    bits = emptied(page.seen, words)
    chars = word = 0
    while word + n <= words:
        if first_with(page.seen, bits, _hash_of_words(page, word, n), word) == word:
            word += 1
        else:
            chars += _length_of_words(page, word, n)
            word += n
    return chars
