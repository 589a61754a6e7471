"""C4's rules, which drop lines and citations as well as texts."""

from typing import NamedTuple, Self

import numpy as np

from tokenmill.kernels.hashing import GOLDEN
from tokenmill.kernels.jit import Bytes, Int32s, Int64s, inlined, subroutine
from tokenmill.kernels.machine import get, put, shift_down, times
from tokenmill_beam.web.rules.characters import (
    DIGIT,
    NEWLINE,
    SPACE,
    count_of,
    ends_with_dots,
    find,
    line_at,
    skip,
    stripped,
)
from tokenmill_beam.web.rules.english import English
from tokenmill_beam.web.rules.page import PASSES, Limits, Page, set_size, size_of
from tokenmill_beam.web.rules.words import count_sentences

RULES = {"lorem_ipsum": True, "curly_bracket": True, "too_few_sentences": 5}
FOR_LINES = {
    "max_word_length": 1000,
    "citations": True,
    "terminal_punctuation": True,
    "min_words_per_line": 3,
    "javascript": True,
    "policy": True,
}
_LOREM_IPSUM, _CURLY, _SENTENCES, _LONGEST_WORD, _CITATIONS, _END_MARK, _FEWEST_WORDS, _JAVASCRIPT, _POLICY = range(9)

_CITED = ("[edit]", "[citation needed]")
_SOUGHT = {
    "lorem ipsum": _LOREM_IPSUM,
    "javascript": _JAVASCRIPT,
    **dict.fromkeys(("terms of use", "privacy policy", "cookie policy"), _POLICY),
    **dict.fromkeys(("uses cookies", "use of cookies", "use cookies"), _POLICY),
}
_KELVIN = 0x212A
"""The one character beyond ASCII whose lower case is within it."""
_ENDING_BITS = 12
_LINE_GOES = -2


class Spellings(NamedTuple):
    """The phrases that the rules look for, each a row that is filled up with zeros."""

    cited: Int32s
    sought: Int32s
    rules: Int64s
    """The rule of each that is sought."""
    may_end_one: Bytes
    """By the hash of eight bytes: whether a sought phrase may end in them."""

    @classmethod
    def of_c4(cls) -> Self:
        may_end_one = np.zeros(1 << _ENDING_BITS, np.uint8)
        for phrase in _SOUGHT:
            may_end_one[int.from_bytes(phrase[-8:].encode()) * GOLDEN % (1 << 64) >> (64 - _ENDING_BITS)] = True
        cited, sought = (np.array(list(some)).reshape(-1, 1).view(np.int32) for some in (_CITED, _SOUGHT))
        return cls(cited, sought, np.array(list(_SOUGHT.values())), may_end_one)


@subroutine
def c4(english: English, page: Page, limits: Limits, spellings: Spellings) -> int:
    """Judge a text, and move the lines that stay to its start."""
    points, size = page.points, size_of(page)
    sentences = kept_end = at = 0
    while at < size:
        start, end, at = line_at(english.traits, points, at, size)
        pieces, longest = _measure_pieces(english, points, start, end)
        if longest > limits[_LONGEST_WORD] or pieces < limits[_FEWEST_WORDS]:
            continue
        first = kept_end + (sentences > 0)
        last = _move_line(english, points, start, end, first, spellings, limits[_CITATIONS] > 0)
        verdict = _judge_line(points, first, last, limits, spellings)
        if verdict == _LINE_GOES:
            continue
        if verdict != PASSES:
            return verdict
        if sentences:
            put(points, kept_end, NEWLINE)
        kept_end = last
        sentences += count_sentences(english, points, first, last, page.words) if sentences < limits[_SENTENCES] else 1
    start, end = stripped(english.traits, points, 0, kept_end)
    set_size(page, _move_line(english, points, start, end, 0, spellings, False))
    return _SENTENCES if sentences < limits[_SENTENCES] else PASSES


@inlined
def _measure_pieces(english: English, points: Int32s, at: int, end: int) -> tuple[int, int]:
    """The number of pieces between white space, and the length of the longest."""
    count = longest = 0
    while at < end:
        stop = find(english.traits, SPACE, points, at, end)
        count += 1
        longest = max(longest, stop - at)
        at = skip(english.traits, SPACE, points, stop, end)
    return count, longest


@inlined
def _move_line(
    english: English, points: Int32s, at: int, end: int, to: int, spellings: Spellings, drops_citations: bool
) -> int:
    """Move characters to an earlier place, and return their new end."""
    while at < end:
        cited = _citation_size(english, points, at, end, spellings) if drops_citations else 0
        if not cited:
            put(points, to, get(points, at))
            to += 1
        at += max(cited, 1)
    return to


@inlined
def _citation_size(english: English, points: Int32s, at: int, end: int, spellings: Spellings) -> int:
    if get(points, at) != ord("["):
        return 0
    stop = skip(english.traits, DIGIT, points, at + 1, end)
    if stop < end and get(points, stop) == ord("]"):
        return stop + 1 - at
    for row in range(len(spellings.cited)):
        size = _size_of(spellings.cited[row])
        if at + size <= end and _spells(spellings.cited[row], points, at, False):
            return size
    return 0


@inlined
def _judge_line(points: Int32s, start: int, end: int, limits: Limits, spellings: Spellings) -> int:
    if limits[_END_MARK] > 0 and not _has_end_mark(points, start, end):
        return _LINE_GOES
    found = _rules_of_phrases(points, start, end, spellings)
    if limits[_LOREM_IPSUM] > 0 and found & 1 << _LOREM_IPSUM:
        return _LOREM_IPSUM
    if limits[_JAVASCRIPT] > 0 and found & 1 << _JAVASCRIPT:
        return _LINE_GOES
    if limits[_CURLY] > 0 and count_of(ord("{"), points, start, end):
        return _CURLY
    return _LINE_GOES if limits[_POLICY] > 0 and found & 1 << _POLICY else PASSES


@inlined
def _has_end_mark(points: Int32s, start: int, end: int) -> bool:
    last = get(points, end - 1) if start < end else 0
    is_mark = last == ord(".") or last == ord("?") or last == ord("!") or last == ord('"') or last == ord("'")
    return is_mark and not ends_with_dots(points, start, end)


@inlined
def _rules_of_phrases(points: Int32s, start: int, end: int, spellings: Spellings) -> int:
    """A bit for the rule of each phrase that a line holds, in any case."""
    found = ending = 0
    for at in range(start, end):
        ending = ending << 8 | _lower(get(points, at)) & 0xFF
        if not get(spellings.may_end_one, shift_down(times(ending, GOLDEN), 64 - _ENDING_BITS)):
            continue
        for row in range(len(spellings.sought)):
            first = at + 1 - _size_of(spellings.sought[row])
            if first >= start and _spells(spellings.sought[row], points, first, True):
                found |= 1 << get(spellings.rules, row)
    return found


@inlined
def _lower(point: int) -> int:
    return ord("k") if point == _KELVIN else point + 32 * ((point >= ord("A")) & (point <= ord("Z")))


@inlined
def _size_of(phrase: Int32s) -> int:
    return len(phrase) - count_of(0, phrase, 0, len(phrase))


@inlined
def _spells(phrase: Int32s, points: Int32s, at: int, in_any_case: bool) -> bool:
    for place in range(_size_of(phrase)):
        point = get(points, at + place)
        if (_lower(point) if in_any_case else point) != get(phrase, place):
            return False
    return True
