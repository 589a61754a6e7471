"""What each character is to the rules, and the lines of a text as Python has them."""

import re
import string
import unicodedata
from collections.abc import Iterable

import numpy as np

from tokenmill.kernels.jit import Int32s, inlined
from tokenmill.kernels.machine import get
from tokenmill.kernels.utf8 import CODE_POINTS

# The bits of a character's traits.
SPACE = 1 << 0
LINE_BREAK = 1 << 1
LETTER = 1 << 2
DIGIT = 1 << 3
PUNCTUATION = 1 << 4
"""By Unicode's categories."""
NO_SYMBOL = 1 << 5
"""By Gopher's rules, for which a word of symbols alone doesn't count."""
ENDS_LINE = 1 << 6
ENDS_SENTENCE = 1 << 7
IN_SCHEME = 1 << 8
IN_TOP_DOMAIN = 1 << 9
PLAIN = 1 << 10
"""A piece of only these has no affix."""

NEWLINE = ord("\n")
_RETURN = ord("\r")

_LINE_BREAKS = "\n\v\f\r\x1c\x1d\x1e\x85\u2028\u2029"
_LATER_END_MARKS = (
    "\u061d\u061e\u0837\u0839\u083d\u083e\u17d4-\u17d6\u17d9\u17da\u1b7d\u1b7e\u2e53\u2e54\U00010f55-\U00010f59"
    "\U00010f86-\U00010f89\U00011944\U00011946\U00011ef7\U00011ef8\U00011f43\U00011f44\U00016e98"
)
"""The marks that end a line for FineWeb, beside those that end a sentence for spaCy."""
_CONTROLS = "\0-\x08\x0b-\x1f\x7f-\x9f"
_WIDER_SYMBOLS = "«´»–—’“”„…∶━►、〈〉《》「」【】％（），１：；～"
"""FineWeb's symbols beyond ASCII. One of them is a digit."""


def traits_of_all(sentence_marks: Iterable[str], lower_case: str) -> Int32s:
    """The traits of every code point, given spaCy's marks, and its class of lower-case letters."""
    characters = np.arange(CODE_POINTS, dtype=np.int32).tobytes().decode("utf-32-le", "surrogatepass")
    marks = re.escape("".join(sentence_marks))
    classes = {
        SPACE: r"\s",
        LINE_BREAK: _LINE_BREAKS,
        DIGIT: r"\d",
        NO_SYMBOL: f"^{re.escape(string.punctuation)}{_CONTROLS}{_WIDER_SYMBOLS}{marks}{_LATER_END_MARKS}",
        ENDS_LINE: marks + _LATER_END_MARKS,
        ENDS_SENTENCE: marks,
        IN_SCHEME: r"\w+\-.",
        IN_TOP_DOMAIN: lower_case,
        PLAIN: string.ascii_letters,
    }
    traits = np.zeros(CODE_POINTS, np.int32)
    for trait, members in classes.items():
        for run in re.finditer(f"[{members}]+", characters):
            traits[run.start() : run.end()] |= trait
    categories = np.array(list(map(unicodedata.category, characters)), "U1")
    traits[categories == "L"] |= LETTER
    traits[categories == "P"] |= PUNCTUATION
    return traits


@inlined
def has(traits: Int32s, trait: int, points: Int32s, at: int) -> bool:
    return get(traits, get(points, at)) & trait != 0


@inlined
def skip(traits: Int32s, trait: int, points: Int32s, at: int, end: int) -> int:
    """The end of the run of characters with a trait."""
    while at < end and has(traits, trait, points, at):
        at += 1
    return at


@inlined
def find(traits: Int32s, trait: int, points: Int32s, at: int, end: int) -> int:
    """The first character with a trait, or the end."""
    while at < end and not has(traits, trait, points, at):
        at += 1
    return at


@inlined
def stripped(traits: Int32s, points: Int32s, start: int, end: int) -> tuple[int, int]:
    start = skip(traits, SPACE, points, start, end)
    while end > start and has(traits, SPACE, points, end - 1):
        end -= 1
    return start, end


@inlined
def line_at(traits: Int32s, points: Int32s, at: int, end: int) -> tuple[int, int, int]:
    """A line of `str.splitlines`, stripped: its start and its end, and where the next one begins."""
    stop = find(traits, LINE_BREAK, points, at, end)
    is_crlf = stop + 1 < end and get(points, stop) == _RETURN and get(points, stop + 1) == NEWLINE
    first, last = stripped(traits, points, at, stop)
    return first, last, stop + 1 + is_crlf


@inlined
def count_of(point: int, points: Int32s, start: int, end: int) -> int:
    count = 0
    for at in range(start, end):
        count += get(points, at) == point
    return count


@inlined
def ends_with_dots(points: Int32s, start: int, end: int) -> bool:
    return end - start >= 3 and count_of(ord("."), points, end - 3, end) == 3
