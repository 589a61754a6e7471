"""What all sets of rules share: the text at hand, and room to work in."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tokenmill.kernels.arrays import allocate
from tokenmill.kernels.jit import Int32s, Int64s, inlined
from tokenmill.kernels.machine import get, put
from tokenmill_beam.web.rules.english import English
from tokenmill_beam.web.rules.repeats import Seen
from tokenmill_beam.web.rules.words import Words, cut_words

PASSES = -1
"""What a set gives in place of the number of the first rule that a text fails."""
Limits = NDArray[np.float64]
"""A set's thresholds, by the numbers of its rules. One that is off has NaN, which no comparison holds for."""

_SIZE, _WORD_COUNT = range(2)
_UNKNOWN = -1


class Page(NamedTuple):
    points: Int32s
    counts: Int64s
    words: Words
    seen: Seen
    tallies: Int32s
    """A number for each word."""

    @classmethod
    def with_room(cls, characters: int) -> Self:
        return cls(
            allocate(characters + 1, np.int32),
            np.zeros(2, np.int64),
            Words.with_room(characters),
            Seen.with_room(characters + 1),
            allocate(characters + 1, np.int32),
        )


@inlined
def size_of(page: Page) -> int:
    return get(page.counts, _SIZE)


@inlined
def set_size(page: Page, size: int) -> None:
    """Note that the page has a new text."""
    put(page.counts, _SIZE, size)
    put(page.counts, _WORD_COUNT, _UNKNOWN)


@inlined
def word_count(english: English, page: Page) -> int:
    """The number of its words, which are cut when they are first needed."""
    if get(page.counts, _WORD_COUNT) == _UNKNOWN:
        put(page.counts, _WORD_COUNT, cut_words(english, page.points, 0, size_of(page), page.words))
    return get(page.counts, _WORD_COUNT)


@inlined
def share(part: int, whole: int) -> float:
    return part / max(whole, 1)
