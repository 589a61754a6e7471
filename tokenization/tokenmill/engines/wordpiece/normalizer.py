"""BERT's normalizer, which treats each character apart, as a table."""

import unicodedata
from typing import Any, NamedTuple

import numpy as np

from tokenmill.engines.unicode import code_points, lowercase, members
from tokenmill.kernels.jit import Int32s
from tokenmill.kernels.utf8 import CODE_POINTS

CLASS_SHIFT = 21
"""Where a step has its combining class: above its code point, if marks are to be put in order."""
POINT = (1 << CLASS_SHIFT) - 1
NOTHING = POINT
"""A step that writes nothing, but that no mark may move across."""
END = -1
MOST_STEPS_PER_BYTE = 3
_REMOVED = 1
"""The place of the empty list of steps."""


class CharMap(NamedTuple):
    places: Int32s
    """Where each code point's steps begin, or 0 if it stays as it is."""
    steps: Int32s
    """Lists of steps, each closed by END."""

    def apply(self, char: str) -> str:
        """Normalize a character in Python, for offsets, where the order of marks doesn't matter."""
        place = int(self.places[ord(char)])
        if not place:
            return char
        normalized = ""
        while self.steps[place] != END:
            if self.steps[place] != NOTHING:
                normalized += chr(self.steps[place] & POINT)
            place += 1
        return normalized


def char_map(options: dict[str, Any] | None) -> CharMap:
    """The map for the options of a BertNormalizer. Without any, every character stays as it is."""
    places = np.zeros(CODE_POINTS, np.int32)
    steps = [END, END]  # Place 0 means no steps, and the next is _REMOVED.
    if options is None:
        return CharMap(places, np.array(steps, np.int32))

    lower = lowercase() if options["lowercase"] else {}
    strips_accents = options.get("strip_accents")
    if strips_accents is None:
        strips_accents = options["lowercase"]
    decomposing = set(code_points("decomposes") if strips_accents else ())
    combining = set(code_points("combining") if strips_accents else ())
    accents = set(code_points("bert_accent") if strips_accents else ())

    for point in {*lower, *decomposing, *combining, *accents}:
        places[point] = len(steps)
        parts = unicodedata.normalize("NFD", chr(point)) if point in decomposing else chr(point)
        for char in parts:
            order = unicodedata.combining(char) if ord(char) in combining else 0
            if ord(char) not in accents:
                steps += [(order << CLASS_SHIFT) | ord(lowered) for lowered in char.translate(lower)]
            elif not order:
                steps.append(NOTHING)
        steps.append(END)
    if options["clean_text"]:
        places[members("bert_removed")] = _REMOVED
    return CharMap(places, np.array(steps, np.int32))
