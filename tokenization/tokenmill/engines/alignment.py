"""Working out which characters of a text each character of its normalized form came from.

This is for normalizers that don't say so themselves. It takes time in near proportion to the texts' length.
"""

import functools
import unicodedata
from collections.abc import Callable, Iterator
from typing import NamedTuple

import regex

Range = tuple[int, int]
_Keys = tuple[str, ...]

_CLUSTER = regex.compile(r"\s{2,}|\X")
"""What the usual normalizers treat apart: a run of white space, or a character with its marks."""
_WORD = regex.compile(r"[\w--\p{Han}]+|\S", regex.VERSION1)

# How many words, and then characters, in a row must agree for two texts to be in step again. Long runs are tried
# first, as they seldom agree by chance.
_WORD_RUNS = (32, 8, 3, 1)
_CHAR_RUNS = (8, 3, 1)


class Traced(NamedTuple):
    """A normalized text."""

    text: str
    origins: list[Range]
    """The characters that each of its characters came from. The range is empty for one that was put in."""


def trace(normalize: Callable[[str], str], text: str) -> Traced:
    """Normalize a text with any function."""
    normalized = normalize(text)
    if normalized == text:
        return Traced(text, each_alone(range(len(text))))
    by_cluster = _trace_clusters(normalize, text)
    return by_cluster if by_cluster.text == normalized else align(text, normalized)


def align(old: str, new: str) -> Traced:
    """Trace `new` to `old` by comparing them: word by word, and then within and between the words that match."""
    old_words = list(_WORD.finditer(old))
    new_words = list(_WORD.finditer(new))
    old_keys = tuple(_folded(word[0]) for word in old_words)
    new_keys = tuple(_folded(word[0]) for word in new_words)
    origins: list[Range] = []
    done = 0
    for old_index, new_index in _Matching(old_keys, new_keys).pairs(_WORD_RUNS):
        old_word = old_words[old_index]
        new_word = new_words[new_index]
        origins += _align_chars(old[done : old_word.start()], new[len(origins) : new_word.start()], done)
        origins += _align_chars(old_word[0], new_word[0], old_word.start())
        done = old_word.end()
    origins += _align_chars(old[done:], new[len(origins) :], done)
    return Traced(new, origins)


def each_alone(places: range) -> list[Range]:
    """The origins of characters that stay as they are."""
    return [(place, place + 1) for place in places]


def _trace_clusters(normalize: Callable[[str], str], text: str) -> Traced:
    """Normalize each cluster alone. That is right unless the function looks beyond one."""
    normalize = functools.cache(normalize)
    parts = []
    origins: list[Range] = []
    for cluster in _CLUSTER.finditer(text):
        whole = normalize(cluster[0])
        parts.append(whole)
        by_char = [normalize(char) for char in cluster[0]]
        if all(by_char) and "".join(by_char) == whole:
            for place, part in enumerate(by_char, cluster.start()):
                origins += [(place, place + 1)] * len(part)
        else:
            origins += [cluster.span()] * len(whole)
    return Traced("".join(parts), origins)


def _align_chars(old: str, new: str, offset: int) -> list[Range]:
    """Trace characters to `old`, which begins at `offset`. Unmatched ones come from all between the matches around."""
    if old == new:
        return each_alone(range(offset, offset + len(old)))
    new_keys = tuple(map(_folded, new))
    origins: list[Range] = []
    done = offset

    def fill_gap(old_end: int, new_end: int) -> None:
        for key in new_keys[len(origins) : new_end]:
            is_split_off_mark = not key and done == old_end and origins
            origins.append(origins[-1] if is_split_off_mark else (done, old_end))

    for old_index, new_index in _Matching(tuple(map(_folded, old)), new_keys).pairs(_CHAR_RUNS):
        place = offset + old_index
        fill_gap(place, new_index)
        origins.append((place, place + 1))
        done = place + 1
    fill_gap(offset + len(old), len(new))
    return origins


def _folded(text: str) -> str:
    """A text without the differences of case, accent, width and white space that normalizers commonly remove."""
    if text.isspace():
        return " "
    if text.isascii():
        return text.lower()
    decomposed = unicodedata.normalize("NFKD", text).casefold()
    return "".join(char for char in decomposed if not unicodedata.combining(char))


class _Matching(NamedTuple):
    """A pairing of the items of two sequences, in order. `difflib` would take quadratic time on ordinary text."""

    old: _Keys
    new: _Keys

    def pairs(self, runs: tuple[int, ...]) -> Iterator[tuple[int, int]]:
        return self._pairs(range(len(self.old)), range(len(self.new)), runs)

    def _pairs(self, olds: range, news: range, runs: tuple[int, ...]) -> Iterator[tuple[int, int]]:
        """Pair what agrees. Skip what doesn't, up to the next common run, and search that for shorter runs."""
        if not runs:
            return
        if runs == (1,) and len(olds) == len(news):
            # One item that agrees says less than that each item has another in its place.
            yield from zip(olds, news, strict=True)
            return
        while olds and news:
            same = self._agreeing(olds, news)
            yield from zip(olds[:same], news[:same], strict=True)
            olds = olds[same:]
            news = news[same:]
            old_gap, new_gap = self._next_common_run(olds, news, runs[0])
            yield from self._pairs(olds[:old_gap], news[:new_gap], runs[1:])
            olds = olds[old_gap:]
            news = news[new_gap:]

    def _agreeing(self, olds: range, news: range) -> int:
        """How many items agree from the start."""
        for count, (old_index, new_index) in enumerate(zip(olds, news, strict=False)):
            if self.old[old_index] != self.new[new_index]:
                return count
        return min(len(olds), len(news))

    def _next_common_run(self, olds: range, news: range, run: int) -> tuple[int, int]:
        """How many items of each come before the nearest `run` items that agree, or all if there are none.

        Each side is searched at a pace in proportion to its length, as more of the longer must be without a match.
        """
        seen_in_old: dict[_Keys, int] = {}
        seen_in_new: dict[_Keys, int] = {}
        old_starts = len(olds) - run + 1
        new_starts = len(news) - run + 1
        old_gap = 0
        new_gap = 0
        while min(old_starts, new_starts) > 0 and (old_gap < old_starts or new_gap < new_starts):
            old_is_behind = old_gap * new_starts < new_gap * old_starts
            if old_is_behind:
                items = self.old[olds[old_gap] : olds[old_gap] + run]
                if items in seen_in_new:
                    return old_gap, seen_in_new[items]
                seen_in_old.setdefault(items, old_gap)
                old_gap += 1
            else:
                items = self.new[news[new_gap] : news[new_gap] + run]
                if items in seen_in_old:
                    return seen_in_old[items], new_gap
                seen_in_new.setdefault(items, new_gap)
                new_gap += 1
        return len(olds), len(news)
