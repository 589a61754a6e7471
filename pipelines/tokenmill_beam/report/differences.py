"""Where two similar texts differ, in a few lines."""

import difflib
import operator
import re
from itertools import takewhile
from typing import NamedTuple

# A word with the space after it. From Thai onwards, scripts may have no spaces, so there it is a character.
_PIECE = re.compile(r"[^\W\u0e00-\U0010ffff]{1,40}\s{0,8}|.\s{0,8}", re.DOTALL)
_MOST_COMPARED = 600
_ELLIPSIS = "… "


class Stretch(NamedTuple):
    text: str
    differs: bool = False


def differences(left: str, right: str, context: int, most_pieces: int) -> tuple[list[Stretch], list[Stretch]]:
    """Both texts from just before their first difference, with `context` pieces on each side of a difference."""
    pieces = [_PIECE.findall(left), _PIECE.findall(right)]
    if pieces[0] == pieces[1]:
        opening = [Stretch("".join(pieces[0][:most_pieces]))]
        return opening, opening
    shared = sum(1 for _ in takewhile(bool, map(operator.eq, *pieces)))
    skipped = max(0, shared - context)
    ours, theirs = (one[skipped:][:_MOST_COMPARED] for one in pieces)
    sides = ([Stretch(_ELLIPSIS)], [Stretch(_ELLIPSIS)]) if skipped else ([], [])
    shown = 0
    for kind, start, end, other_start, other_end in difflib.SequenceMatcher(None, ours, theirs, False).get_opcodes():
        if shown >= most_pieces:
            break
        for side, own in zip(sides, (ours[start:end], theirs[other_start:other_end]), strict=True):
            side.append(Stretch(_shortened(own, context), differs=kind != "equal"))
        shown += min(max(end - start, other_end - other_start), 2 * context)
    return sides


def _shortened(pieces: list[str], context: int) -> str:
    return "".join(pieces if len(pieces) <= 2 * context else [*pieces[:context], _ELLIPSIS, *pieces[-context:]])
