"""Applying some sets of rules to a batch of texts."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokenmill.kernels.arrays import allocate
from tokenmill.kernels.jit import Bytes, Int64s, inlined, kernel
from tokenmill.kernels.machine import get, put
from tokenmill.kernels.spans import SLACK, Spans, string_array
from tokenmill.kernels.utf8 import read_char, write_char
from tokenmill_beam.web.rules import c4, fineweb_quality, gopher_quality, gopher_repetition
from tokenmill_beam.web.rules.english import English, Phrases, english, phrases_of
from tokenmill_beam.web.rules.page import PASSES, Limits, Page, set_size, size_of


class RuleSet(NamedTuple):
    rules: Mapping[str, float]
    """The rules that take out a text, in order, with their thresholds."""
    for_lines: Mapping[str, float] = {}
    """Its other settings."""

    @property
    def defaults(self) -> dict[str, float]:
        return {**self.rules, **self.for_lines}


SETS = {
    "gopher_repetition": RuleSet(gopher_repetition.RULES),
    "gopher_quality": RuleSet(gopher_quality.RULES),
    "c4": RuleSet(c4.RULES, c4.FOR_LINES),
    "fineweb_quality": RuleSet(fineweb_quality.RULES, fineweb_quality.FOR_LINES),
}
_REPETITION, _QUALITY, _C4, _FINEWEB = range(len(SETS))
_MOST_SETTINGS = max(len(one.defaults) for one in SETS.values())

Thresholds = Mapping[str, Mapping[str, float | None]]
"""For each set that applies, in order: those of its settings that are not the default. None turns one off."""


class _Recipe(NamedTuple):
    sets: Int64s
    first_rules: Int64s
    """How many rules the sets before each have."""
    limits: Limits
    stop_words: Phrases
    spellings: c4.Spellings


def rules_of(thresholds: Thresholds) -> list[str]:
    return [rule for name in thresholds for rule in SETS[name].rules]


def judge(texts: pa.Array, thresholds: Thresholds, stop_words: Sequence[str]) -> tuple[Int64s, pa.Array]:
    """For each text, the place among `rules_of` of the first rule that it fails, or PASSES. And those that pass."""
    limits = np.zeros((len(thresholds), _MOST_SETTINGS))
    for row, (name, own) in zip(limits, thresholds.items(), strict=True):
        settings = {**SETS[name].defaults, **own}
        row[: len(settings)] = np.array(list(settings.values()), np.float64)
    sets = np.array([list(SETS).index(name) for name in thresholds])
    first_rules = np.cumsum([0, *(len(SETS[name].rules) for name in thresholds)])
    recipe = _Recipe(sets, first_rules, limits, phrases_of(stop_words), c4.Spellings.of_c4())
    spans = Spans.of(texts)
    page = Page.with_room(int((spans.ends - spans.starts).max(initial=0)))
    verdicts = np.empty(len(texts), np.int64)
    data, offsets = allocate(spans.size + SLACK, np.uint8), np.zeros(len(texts) + 1, np.int64)
    count = _judge(spans, english(), recipe, page, verdicts, data, offsets)
    return verdicts, string_array(data, offsets[: count + 1])


@kernel
def _judge(
    texts: Spans, english: English, recipe: _Recipe, page: Page, verdicts: Int64s, data: Bytes, offsets: Int64s
) -> int:
    count = 0
    for text in range(len(verdicts)):
        _decode(texts.data, texts.starts[text], texts.ends[text], page)
        verdicts[text] = _first_failure(english, recipe, page)
        if verdicts[text] == PASSES:
            end = offsets[count]
            for at in range(size_of(page)):
                end = write_char(data, end, get(page.points, at))
            count += 1
            offsets[count] = end
    return count


@inlined
def _decode(data: Bytes, at: int, end: int, page: Page) -> None:
    size = 0
    while at < end:
        point, width = read_char(data, at)
        put(page.points, size, point)
        at += width
        size += 1
    set_size(page, size)


@inlined
def _first_failure(english: English, recipe: _Recipe, page: Page) -> int:
    for place in range(len(recipe.sets)):
        limits = recipe.limits[place]
        if recipe.sets[place] == _REPETITION:
            rule = gopher_repetition.gopher_repetition(english, page, limits)
        elif recipe.sets[place] == _QUALITY:
            rule = gopher_quality.gopher_quality(english, page, limits, recipe.stop_words)
        elif recipe.sets[place] == _C4:
            rule = c4.c4(english, page, limits, recipe.spellings)
        else:
            rule = fineweb_quality.fineweb_quality(english, page, limits)
        if rule != PASSES:
            return get(recipe.first_rules, place) + rule
    return PASSES
