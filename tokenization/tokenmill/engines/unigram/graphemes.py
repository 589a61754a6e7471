"""Extended grapheme clusters, by the rules of Unicode's annex 29."""

import functools

from tokenmill.engines.unicode import class_table, members
from tokenmill.kernels.jit import Bytes, inlined, subroutine
from tokenmill.kernels.machine import get
from tokenmill.kernels.utf8 import read_char

_SETS = (
    "grapheme_extend",
    "grapheme_spacing",
    "grapheme_prepend",
    "grapheme_control",
    "pictographic",
    "conjunct_consonant",
    "conjunct_linker",
    "conjunct_extend",
)
_ATTACHES, _SPACING, _PREPEND, _CONTROL, _PICTURE, _CONSONANT, _LINKER, _IN_CONJUNCT = (1 << bit for bit in range(8))
_JOINER, _FIRST_FLAG, _LAST_FLAG = 0x200D, 0x1F1E6, 0x1F1FF
_LEAD, _VOWEL, _TAIL, _OPEN_SYLLABLE, _CLOSED_SYLLABLE = (1 << bit for bit in range(5))


@functools.cache
def grapheme_classes() -> Bytes:
    return class_table({1 << bit: members(name) for bit, name in enumerate(_SETS)})


@subroutine
def grapheme_end(classes: Bytes, data: Bytes, start: int, end: int) -> int:
    previous, width = read_char(data, start)
    at, before = start + width, get(classes, previous)
    if before & _CONTROL:
        return min(at + (previous == 13 and get(data, at) == 10), end)
    in_picture = in_conjunct = is_linked = is_joined = awaits_flag = False
    while at < end:
        # What the cluster so far allows to follow.
        is_joined = in_picture and previous == _JOINER
        in_picture = before & _PICTURE != 0 or (in_picture and before & (_ATTACHES | _SPACING) == _ATTACHES)
        in_conjunct = before & _CONSONANT != 0 or (in_conjunct and before & (_LINKER | _IN_CONJUNCT) != 0)
        is_linked = in_conjunct and not before & _CONSONANT and (is_linked or before & _LINKER != 0)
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
        at, previous, before = at + width, point, kind
    return min(at, end)


@inlined
def _hangul(point: int) -> int:
    if 0xAC00 <= point <= 0xD7A3:
        return _CLOSED_SYLLABLE if (point - 0xAC00) % 28 else _OPEN_SYLLABLE
    if 0x1100 <= point <= 0x11FF:
        return _LEAD if point < 0x1160 else _VOWEL if point < 0x11A8 else _TAIL
    if 0xA960 <= point <= 0xA97C:
        return _LEAD
    return _VOWEL if 0xD7B0 <= point <= 0xD7C6 else _TAIL if 0xD7CB <= point <= 0xD7FB else 0


@inlined
def _continues_syllable(before: int, after: int) -> bool:
    if before == _LEAD:
        return after & ~_TAIL != 0
    return before != 0 and after & (_VOWEL | _TAIL if before & (_VOWEL | _OPEN_SYLLABLE) else _TAIL) != 0
