"""An index of the runs of words by which a record is known to hold an evaluation text.

A run that many of a set's texts share, such as an instruction, identifies none of them. So runs are taken from the
stretches between such words. A text that is left without a stretch of its own is looked for whole.
"""

from typing import NamedTuple, Self

import numpy as np

from tokenmill.kernels.arrays import Ragged
from tokenmill.kernels.hashing import GOLDEN, mix
from tokenmill.kernels.jit import Bytes, Int32s, Int64s, inlined, kernel
from tokenmill.kernels.machine import get, shift_down, times
from tokenmill_beam.cleaning.words import extended, hash_of_run

SHORTEST_TEXT = 4
SHORTEST_RUN = 8
LONGEST_RUN = 13
NO_TEXT = -1

_PLACE_BITS = 27
"""The low bits of an entry, which hold a run's place among the words of all texts. The rest is its hash's top."""
_PLACE = (1 << _PLACE_BITS) - 1
_SIEVE_BITS_PER_RUN = 16
_MOST_SIEVE_BITS = 29
_MOST_COUNTED = 255


class RunIndex(NamedTuple):
    words: Int32s
    offsets: Int64s
    is_whole: Bytes
    """For each text: whether a record has to hold all of it."""
    entries: Int64s
    """The entries of the runs, in order."""
    sieve: Bytes
    """A bit for the first words of each run. It only saves a search: a record goes for words that were compared."""
    sieve_shift: int

    @classmethod
    def of(cls, texts: Ragged, sets: Int32s, many: Int32s, is_sought: Int32s) -> Self:
        """Index texts, given for each its set, how many texts of that are many, and whether it is looked for."""
        entries = np.empty(len(texts.values), np.int64)
        openings = entries[: _list_openings(texts, is_sought, entries)]
        openings.sort()
        sharers = np.zeros(len(texts.values), np.uint8)
        _count_sharers(texts.offsets, sets, openings, sharers)

        sieve_bits = min(max(8, (len(entries) * _SIEVE_BITS_PER_RUN).bit_length()), _MOST_SIEVE_BITS)
        sieve = np.zeros(1 << (sieve_bits - 3), np.uint8)
        index = cls(texts.values, texts.offsets, np.zeros(len(sets), np.uint8), entries, sieve, 64 - sieve_bits)
        runs = entries[: _list_runs(index, sharers, many, is_sought)]
        runs.sort()
        return index._replace(entries=runs)

    def find_whole(self, texts: Ragged) -> Int32s:
        """For each text: the evaluation text of too few words for a run that it is, or NO_TEXT."""
        found = np.full(len(texts.starts), NO_TEXT, np.int32)
        _find_whole(texts, self, found)
        return found

    def find_runs(self, texts: Ragged, found: Int32s) -> None:
        """Put in `found`, where it has NO_TEXT, the evaluation text with which a text shares its first run, if any."""
        _find_runs(texts, self, found)


@inlined
def _entry(run: int, place: int) -> int:
    return mix(run) & ~_PLACE | place


@inlined
def _first_from(values: Int64s, least: int) -> int:
    """The place of the first of some ordered values that is at least so large."""
    low = 0
    high = len(values)
    while low < high:
        middle = (low + high) >> 1
        if values[middle] < least:
            low = middle + 1
        else:
            high = middle
    return low


@inlined
def _text_at(offsets: Int64s, place: int) -> int:
    return _first_from(offsets, place + 1) - 1


@inlined
def _sieve_place(opening: int, shift: int) -> tuple[int, int]:
    """The byte and the bit for the hash of a run's first words."""
    place = shift_down(times(opening, GOLDEN), shift)
    return place >> 3, 1 << (place & 7)


@kernel
def _list_openings(texts: Ragged, is_sought: Int32s, entries: Int64s) -> int:
    """Write an entry for every run of the shortest length. Returns their number."""
    count = 0
    for text in range(len(is_sought)):
        if is_sought[text]:
            for start in range(texts.offsets[text], texts.offsets[text + 1] - SHORTEST_RUN + 1):
                entries[count] = _entry(hash_of_run(texts.values, start, SHORTEST_RUN), start)
                count += 1
    return count


@kernel
def _count_sharers(offsets: Int64s, sets: Int32s, openings: Int64s, sharers: Bytes) -> None:
    """Note how many texts of its set have each run, at the place of any that is not the only one of its kind."""
    first = 0
    while first < len(openings) - 1:
        end = first + 1
        if (openings[end] ^ openings[first]) & ~_PLACE == 0:
            latest = _text_at(offsets, openings[first] & _PLACE)
            count = 1
            while end < len(openings) and (openings[end] ^ openings[first]) & ~_PLACE == 0:
                text = _text_at(offsets, openings[end] & _PLACE)
                if sets[text] != sets[latest]:
                    break
                count += text != latest
                latest = text
                end += 1
            for member in range(first, end):
                sharers[openings[member] & _PLACE] = min(count, _MOST_COUNTED)
        first = end


@inlined
def _add_run(index: RunIndex, count: int, start: int, length: int) -> int:
    index.entries[count] = _entry(hash_of_run(index.words, start, length), start)
    if length >= SHORTEST_RUN:
        byte, bit = _sieve_place(hash_of_run(index.words, start, SHORTEST_RUN), index.sieve_shift)
        index.sieve[byte] |= bit
    return count + 1


@inlined
def _add_stretch(index: RunIndex, count: int, start: int, end: int) -> int:
    length = min(end - start, LONGEST_RUN)
    if length >= SHORTEST_RUN:
        for at in range(start, end - length + 1):
            count = _add_run(index, count, at, length)
    return count


@kernel
def _list_runs(index: RunIndex, sharers: Bytes, many: Int32s, is_sought: Int32s) -> int:
    """Write the entries to look up, and return their number. A text that is sought whole gets its rarest run."""
    count = 0
    for text in range(len(is_sought)):
        first = index.offsets[text]
        end = index.offsets[text + 1]
        if not is_sought[text] or end - first < SHORTEST_TEXT:
            continue
        before = count
        start = rarest = first
        for at in range(first, end - SHORTEST_RUN + 1):
            if sharers[at] >= many[text]:
                count = _add_stretch(index, count, start, at)
                start = at + SHORTEST_RUN
            if sharers[at] < sharers[rarest]:
                rarest = at
        count = _add_stretch(index, count, start, end)
        if count == before:
            index.is_whole[text] = 1
            count = _add_run(index, count, rarest, min(end - first, SHORTEST_RUN))
    return count


@inlined
def _are_the_same(words: Int32s, start: int, others: Int32s, other_start: int, length: int) -> bool:
    place = 0
    while place < length and words[start + place] == others[other_start + place]:
        place += 1
    return place == length


@inlined
def _text_with(index: RunIndex, run: int, words: Int32s, start: int, length: int, first: int, end: int) -> int:
    """The text that has a run of a record's words. The record's are those from `first` up to `end`."""
    entry = _first_from(index.entries, _entry(run, 0))
    while entry < len(index.entries) and index.entries[entry] & ~_PLACE == _entry(run, 0):
        place = index.entries[entry] & _PLACE
        text = _text_at(index.offsets, place)
        before = place - index.offsets[text] if index.is_whole[text] else 0
        left = index.offsets[text + 1] - place + before
        size = left if index.is_whole[text] else min(length, left)
        is_within = first <= start - before and start - before + size <= end
        if is_within and _are_the_same(words, start - before, index.words, place - before, size):
            return text
        entry += 1
    return NO_TEXT


@inlined
def _first_match(words: Int32s, first: int, end: int, index: RunIndex) -> int:
    for start in range(first, end - SHORTEST_RUN + 1):
        run = hash_of_run(words, start, SHORTEST_RUN)
        byte, bit = _sieve_place(run, index.sieve_shift)
        if not get(index.sieve, byte) & bit:
            continue
        for length in range(SHORTEST_RUN, min(LONGEST_RUN, end - start) + 1):
            if length > SHORTEST_RUN:
                run = extended(run, get(words, start + length - 1))
            text = _text_with(index, run, words, start, length, first, end)
            if text != NO_TEXT:
                return text
    return NO_TEXT


@kernel
def _find_runs(texts: Ragged, index: RunIndex, found: Int32s) -> None:
    for text in range(len(found)):
        if found[text] == NO_TEXT:
            found[text] = _first_match(texts.values, texts.offsets[text], texts.offsets[text + 1], index)


@kernel
def _find_whole(texts: Ragged, index: RunIndex, found: Int32s) -> None:
    for text in range(len(found)):
        first = texts.offsets[text]
        end = texts.offsets[text + 1]
        if SHORTEST_TEXT <= end - first < SHORTEST_RUN:
            run = hash_of_run(texts.values, first, end - first)
            found[text] = _text_with(index, run, texts.values, first, end - first, first, end)
