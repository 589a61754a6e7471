"""The pre-tokenizer patterns that the kernel knows, each as a scanner that finds where one piece ends."""

import functools

from tokenmill.engines.unicode import among, class_table, members
from tokenmill.kernels import chunks
from tokenmill.kernels.chunks import Cutter
from tokenmill.kernels.jit import Bytes, inlined, subroutine
from tokenmill.kernels.machine import get
from tokenmill.kernels.utf8 import read_char, skip_run

WHOLE, GPT2, LLAMA3, QWEN2, O200K = range(5)
DIGITS_JOINED, DIGITS_IN_RUNS, DIGITS_ALONE = range(3)

_SUFFIX = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_HEAD = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_TAIL = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_WHITE = r"\s*[\r\n]+|\s+(?!\S)|\s+"
PATTERNS = {
    GPT2: r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
    LLAMA3: _SUFFIX + "|" + _LEAD + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + _WHITE,
    QWEN2: _SUFFIX + "|" + _LEAD + r"\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + _WHITE,
    O200K: f"{_LEAD}{_HEAD}*{_TAIL}+{_SUFFIX}?|{_LEAD}{_HEAD}+{_TAIL}*{_SUFFIX}?|"
    + r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|"
    + _WHITE,
}

# The bits of a character's class. HEAD and TAIL are the two parts of a word in o200k. DIGIT is what the Digits
# pre-tokenizer splits off, which knows another version of Unicode than the patterns' NUMBER.
LETTER, NUMBER, SPACE, OTHER, NEWLINE, HEAD, TAIL, DIGIT = (1 << bit for bit in range(8))
_BLANK, _QUOTE, _SLASH, _LINE_FEED, _RETURN = b" '/\n\r"
_S, _T, _M, _D, _R, _V, _L, _E = b"stmdrvle"
_LONG_S = ord("ſ")
"""It matches `s` where case is ignored, and takes two bytes."""
_LOWER_CASE_BIT = 0x20


@functools.cache
def classes() -> Bytes:
    letter = members("letter")
    number = members("number")
    space = members("space")
    mark = members("mark")
    return class_table(
        {
            LETTER: letter,
            NUMBER: number,
            SPACE: space,
            OTHER: ~(letter | number | space),
            NEWLINE: among("\r\n"),
            HEAD: (letter & ~members("lower")) | mark,
            TAIL: (letter & ~members("upper")) | mark,
            DIGIT: members("digit"),
        }
    )


def cutter(pattern: int, digits: int) -> Cutter:
    if pattern == WHOLE:
        rule = chunks.NEVER
    elif pattern != GPT2:
        rule = chunks.LIKE_LLAMA
    elif digits == DIGITS_JOINED:
        rule = chunks.LIKE_GPT2
    else:
        rule = chunks.LIKE_GPT2_AFTER_DIGITS
    letters = (classes() & (LETTER | DIGIT)) == LETTER
    symbols = classes() == OTHER
    return Cutter(rule, class_table({chunks.LETTER: letters, chunks.SYMBOL: symbols}))


@inlined
def digits_end(digits: int, table: Bytes, data: Bytes, start: int, end: int) -> int:
    """Where the first part ends, once digits are split from the rest."""
    if digits == DIGITS_JOINED:
        return end
    point, width = read_char(data, start)
    kind = get(table, point) & DIGIT
    at = start + width
    if kind and digits == DIGITS_ALONE:
        return min(at, end)
    while at < end:
        point, width = read_char(data, at)
        if (get(table, point) & DIGIT) != kind:
            break
        at += width
    return min(at, end)


@subroutine
def piece_end(pattern: int, table: Bytes, data: Bytes, start: int, end: int) -> int:
    """Where the pattern's match at `start` ends."""
    point, width = read_char(data, start)
    kind = get(table, point)
    second = start + width
    if pattern == WHOLE or second >= end:
        return end
    following = get(table, read_char(data, second)[0])
    if point == _QUOTE and pattern != O200K:
        stop = _contraction_end(data, start, end, pattern != GPT2)
        if stop > start:
            return stop
    if pattern == GPT2:
        run = (following if point == _BLANK else kind) & (LETTER | NUMBER | OTHER)
        if run:
            return skip_run(table, run, data, second, end)
        return _space_end(table, 0, data, start, end)

    may_lead = not kind & (LETTER | NUMBER | NEWLINE)
    if pattern == O200K:
        stop = _cased_word_end(table, data, start, second if may_lead else start, end)
        if stop > start:
            return _contraction_end(data, stop, end, True)
    elif kind & LETTER or (may_lead and following & LETTER):
        return skip_run(table, LETTER, data, second, end)
    if kind & NUMBER:
        more_digits = 0 if pattern == QWEN2 else 2
        for _ in range(more_digits):
            point, width = read_char(data, second)
            if second < end and get(table, point) & NUMBER:
                second = min(second + width, end)
        return second
    if kind & OTHER or (point == _BLANK and following & OTHER):
        stop = skip_run(table, OTHER, data, second, end)
        while stop < end and _trails_symbols(pattern, get(data, stop)):
            stop += 1
        return stop
    return _space_end(table, NEWLINE, data, start, end)


@inlined
def _trails_symbols(pattern: int, byte: int) -> bool:
    """Whether a run of symbols takes this byte after it."""
    return byte in (_LINE_FEED, _RETURN) or (pattern == O200K and byte == _SLASH)


@subroutine
def _contraction_end(data: Bytes, start: int, end: int, any_case: bool) -> int:
    """The end of an `'s`, `'t`, `'re`, `'ve`, `'m`, `'ll` or `'d` at `start`; without one, `start`."""
    if start + 2 > end or data[start] != _QUOTE:
        return start
    fold = _LOWER_CASE_BIT if any_case else 0
    first = get(data, start + 1) | fold
    second = get(data, start + 2) | fold
    if first in (_S, _T, _M, _D):
        return start + 2
    long_s = any_case and read_char(data, start + 1)[0] == _LONG_S
    matched = long_s or (first in (_R, _V) and second == _E) or (first == _L and second == _L)
    return start + 3 if matched and start + 3 <= end else start


@subroutine
def _space_end(table: Bytes, breaks: int, data: Bytes, start: int, end: int) -> int:
    """White space runs to its last character of the class `breaks`, or else leaves its last one to the next piece."""
    at = start
    last = start
    after_break = start
    while at < end:
        point, width = read_char(data, at)
        if not get(table, point) & SPACE:
            break
        last = at
        at = min(at + width, end)
        if get(table, point) & breaks:
            after_break = at
    if after_break > start:
        return after_break
    return at if at == end or last == start else last


@subroutine
def _cased_word_end(table: Bytes, data: Bytes, start: int, after_lead: int, end: int) -> int:
    """o200k's two alternatives for words, in the order in which a regular expression tries them."""
    at = after_lead
    after_tail = after_lead
    kind = 0
    while at < end:
        point, width = read_char(data, at)
        kind = get(table, point)
        if not kind & HEAD:
            break
        at = min(at + width, end)
        if kind & TAIL:
            after_tail = at
    if at < end and kind & TAIL:
        return skip_run(table, TAIL, data, at, end)
    if after_tail > after_lead:
        return after_tail
    if after_lead > start and get(table, read_char(data, start)[0]) & TAIL:
        return after_lead  # A mark, which is a word of its own when it has no lower case to lead.
    return at if at > after_lead else start
