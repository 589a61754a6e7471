"""Extended grapheme clusters, by the rules of Unicode's annex 29."""

import functools

from tokenmill.engines.unicode import class_table, members
from tokenmill.kernels.jit import Bytes, inlined, subroutine
from tokenmill.kernels.machine import get
from tokenmill.kernels.utf8 import read_char

_LINE_FEED, RETURN = b"\n\r"
_JOINER = 0x200D
# Two of these regional indicators make a flag.
_FIRST_FLAG = 0x1F1E6
_LAST_FLAG = 0x1F1FF

# The bits of a character's class. _SPACING marks are among those that attach.
_ATTACHES, _SPACING, _PREPEND, _CONTROL, _PICTURE, _CONSONANT, _LINKER, _IN_CONJUNCT = (1 << bit for bit in range(8))
_SETS = {
    _ATTACHES: "grapheme_extend",
    _SPACING: "grapheme_spacing",
    _PREPEND: "grapheme_prepend",
    _CONTROL: "grapheme_control",
    _PICTURE: "pictographic",
    _CONSONANT: "conjunct_consonant",
    _LINKER: "conjunct_linker",
    _IN_CONJUNCT: "conjunct_extend",
}

# Hangul: the three kinds of jamo, and composed syllables without and with a tail.
_NOT_HANGUL = 0
_LEAD, _VOWEL, _TAIL, _OPEN_SYLLABLE, _CLOSED_SYLLABLE = (1 << bit for bit in range(5))
_FIRST_SYLLABLE = 0xAC00
_LAST_SYLLABLE = 0xD7A3
_TAILS = 28
"""The syllables from one open syllable to the next: itself, and its 27 closed ones."""
_FIRST_JAMO = 0x1100


@functools.cache
def grapheme_classes() -> Bytes:
    return class_table({bit: members(name) for bit, name in _SETS.items()})


@subroutine
def grapheme_end(classes: Bytes, data: Bytes, start: int, end: int) -> int:
    previous, width = read_char(data, start)
    before = get(classes, previous)
    at = start + width
    if before & _CONTROL:
        if previous == RETURN and get(data, at) == _LINE_FEED:
            at += 1
        return min(at, end)
    in_picture = False
    in_conjunct = False
    is_linked = False
    awaits_flag = False
    while at < end:
        # What the cluster so far allows to follow.
        is_joined = in_picture and previous == _JOINER
        extends = (before & (_ATTACHES | _SPACING)) == _ATTACHES
        in_picture = bool(before & _PICTURE) or (in_picture and extends)
        is_consonant = bool(before & _CONSONANT)
        in_conjunct = is_consonant or (in_conjunct and bool(before & (_LINKER | _IN_CONJUNCT)))
        is_linked = in_conjunct and not is_consonant and (is_linked or bool(before & _LINKER))
        awaits_flag = _FIRST_FLAG <= previous <= _LAST_FLAG and not awaits_flag

        point, width = read_char(data, at)
        kind = get(classes, point)
        if kind & _CONTROL or not (
            kind & _ATTACHES
            or before & _PREPEND
            or (is_joined and kind & _PICTURE)
            or (is_linked and kind & _CONSONANT)
            or (awaits_flag and _FIRST_FLAG <= point <= _LAST_FLAG)
            or _continues_syllable(_hangul(previous), _hangul(point))
        ):
            break
        at += width
        previous = point
        before = kind
    return min(at, end)


@inlined
def _hangul(point: int) -> int:
    """The part that a character plays in a syllable. Each kind of jamo has a block, and a later extension."""
    if point < _FIRST_JAMO:
        return _NOT_HANGUL
    if _FIRST_SYLLABLE <= point <= _LAST_SYLLABLE:
        return _CLOSED_SYLLABLE if (point - _FIRST_SYLLABLE) % _TAILS else _OPEN_SYLLABLE
    if point <= 0x115F or 0xA960 <= point <= 0xA97C:
        return _LEAD
    if point <= 0x11A7 or 0xD7B0 <= point <= 0xD7C6:
        return _VOWEL
    if point <= 0x11FF or 0xD7CB <= point <= 0xD7FB:
        return _TAIL
    return _NOT_HANGUL


@inlined
def _continues_syllable(before: int, after: int) -> bool:
    if before == _LEAD:
        return bool(after & ~_TAIL)
    if before & (_VOWEL | _OPEN_SYLLABLE):
        return bool(after & (_VOWEL | _TAIL))
    return before != _NOT_HANGUL and after == _TAIL
