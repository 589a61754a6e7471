"""BERT's normalizer, which treats each character apart, as a table."""

import unicodedata
from typing import Any, NamedTuple

import numpy as np

from tokenmill.engines.unicode import lowercase, members
from tokenmill.kernels.jit import Int32s
from tokenmill.kernels.utf8 import CODE_POINTS

POINT = (1 << 21) - 1
CLASS_SHIFT = 21
"""A step is a code point, with its combining class above it if marks are to be put in order."""
NOTHING = POINT
"""A step that writes nothing, but that no mark may move across."""
END = -1
MOST_STEPS_PER_BYTE = 3


class CharMap(NamedTuple):
    places: Int32s
    """For each code point, where its steps begin, or 0 if it stays as it is."""
    steps: Int32s
    """Lists of steps, each closed by END."""

    def apply(self, text: str) -> str:
        """In Python, for offsets, where the order of marks doesn't matter."""
        points = []
        for point in map(ord, text):
            place = int(self.places[point])
            points += [] if place else [point]
            while place and self.steps[place] != END:
                points.append(int(self.steps[place]) & POINT)
                place += 1
        return "".join(chr(point) for point in points if point != NOTHING)


def char_map(options: dict[str, Any] | None) -> CharMap:
    places, steps = np.zeros(CODE_POINTS, np.int32), [END, END]
    if options is None:
        return CharMap(places, np.array(steps, np.int32))
    lower = lowercase() if options["lowercase"] else {}
    strips = options["lowercase"] if options.get("strip_accents") is None else options["strip_accents"]
    decomposing, combining, accents = (
        set(np.flatnonzero(members(name)).tolist()) if strips else set()
        for name in ("decomposes", "combining", "bert_accent")
    )
    for point in {*lower, *decomposing, *combining, *accents}:
        places[point] = len(steps)
        for char in unicodedata.normalize("NFD", chr(point)) if point in decomposing else chr(point):
            order = unicodedata.combining(char) if ord(char) in combining else 0
            if ord(char) not in accents:
                steps += [order << CLASS_SHIFT | ord(lowered) for lowered in char.translate(lower)]
            elif not order:
                steps.append(NOTHING)
        steps.append(END)
    if options["clean_text"]:
        places[members("bert_removed")] = 1
    return CharMap(places, np.array(steps, np.int32))
