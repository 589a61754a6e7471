"""spaCy's tables for English, in the form that kernels take. They are cached, so a machine imports spaCy once."""

import functools
from collections.abc import Sequence
from importlib.metadata import version
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tokenmill.kernels.arrays import offsets_of
from tokenmill.kernels.jit import Int32s, Int64s, inlined, kernel
from tokenmill.kernels.machine import get
from tokenmill.kernels.own_code import digest_of
from tokenmill.kernels.table_cache import TableCache
from tokenmill.kernels.utf8 import CODE_POINTS
from tokenmill_beam.web.rules.affixes import Affixes
from tokenmill_beam.web.rules.characters import traits_of_all
from tokenmill_beam.web.rules.repeats import ABSENT, Seen, emptied, first_with, hash_of, slot_of


class Phrases(NamedTuple):
    """A set of short texts, each known by its place."""

    seen: Seen
    bits: int
    longest: int


class English(NamedTuple):
    traits: Int32s
    affixes: Affixes
    exceptions: Phrases
    """The pieces that are not cut by their affixes, such as "don't" and "e.g."."""
    cuts: Int64s
    """For each exception: a bit for each character that begins a word."""
    affix_cuts: Int64s
    """The same, had it been cut by its affixes."""
    most_affix_cuts: int


@functools.cache
def english() -> English:
    name = f"english {digest_of('tokenmill_beam')} {version('spacy')}"
    return TableCache(bytes(CODE_POINTS)).get(name, _from_spacy)


def phrases_of(texts: Sequence[str]) -> Phrases:
    seen = Seen(*map(np.zeros_like, Seen.with_room(len(texts))))
    points = np.array(list(map(ord, "".join(texts))), np.int32)
    bits = _fill(seen, points, offsets_of(list(map(len, texts))))
    return Phrases(seen, bits, max(map(len, texts), default=0))


@inlined
def place_among(phrases: Phrases, points: Int32s, start: int, end: int) -> int:
    """A text's place among some phrases, or ABSENT."""
    if end - start > phrases.longest:
        return ABSENT
    return get(phrases.seen.numbers, slot_of(phrases.seen, phrases.bits, hash_of(points, start, end)))


def _from_spacy() -> English:
    from spacy import blank
    from spacy.lang.char_classes import ALPHA_LOWER
    from spacy.pipeline import Sentencizer
    from spacy.symbols import ORTH

    language = blank("en")
    defaults = language.Defaults
    tokenizer = language.tokenizer
    exceptions = {piece: [word[ORTH] for word in words] for piece, words in tokenizer.rules.items()}
    tokenizer.rules = {}
    by_affixes = [[word.text for word in tokenizer(piece)] for piece in exceptions]
    return English(
        traits_of_all(Sentencizer.default_punct_chars, ALPHA_LOWER),
        Affixes.of(defaults.prefixes, defaults.suffixes, defaults.infixes),
        phrases_of(list(exceptions)),
        np.array(list(map(_as_bits, exceptions.values()))),
        np.array(list(map(_as_bits, by_affixes))),
        max(map(len, by_affixes)),
    )


def _as_bits(words: Sequence[str]) -> int:
    return sum(1 << start for start in accumulate(map(len, words[:-1]), initial=0))


@kernel
def _fill(seen: Seen, points: Int32s, offsets: Int64s) -> int:
    bits = emptied(seen, len(offsets) - 1)
    for place in range(len(offsets) - 1):
        first_with(seen, bits, hash_of(points, offsets[place], offsets[place + 1]), place)
    return bits
