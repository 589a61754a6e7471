"""Cutting text into chunks wherever a chain's proofs allow, 64 bytes at a step.

The kernel sorts characters into eight kinds, and a table says between which two it may cut. A few more rules look
one character further. Each entry and each rule is on only if it is proved for every character of its kinds.
"""

import string
from typing import NamedTuple

import numpy as np

from tokenmill.engines.splitting.chain import Chain
from tokenmill.engines.splitting.characters import EDGE, EVERY_CHAR, class_numbers, listed, named, span, touched
from tokenmill.engines.splitting.proofs import safe_cuts
from tokenmill.engines.unicode import Members
from tokenmill.kernels.chunks import boundaries
from tokenmill.kernels.jit import Bytes, Int64s, implementing, inlined
from tokenmill.kernels.machine import adjacent, before_end, between, equal_to, get, lowest_bit, shift_down
from tokenmill.kernels.utf8 import FIRST_LEAD, FIRST_TRAILING, read_char

# The kinds are named after their members in ASCII. Any character that behaves as a letter or a symbol does joins
# that kind. Letters and ASCII symbols that do neither, such as Han where a step splits it off, are the kind _OTHER.
# Quotes and slashes are apart because patterns often give them a part of their own.
_LETTER, _SYMBOL, _OTHER, _DIGIT, _QUOTE, _SLASH, _BLANK, _NEWLINE = range(8)
_PLAIN_SYMBOLS = string.punctuation.replace("'", "").replace("/", "")
_IN_ASCII = (string.ascii_letters, _PLAIN_SYMBOLS, "", string.digits, "'", "/", " \t", "\r\n")
_BEYOND_ASCII = EVERY_CHAR ^ span(0, 0x7F)

# The further rules. These cut before the last character of a run of white space, by what it is and what follows.
_BLANK_WORD, _BLANK_DIGIT, _NEWLINE_WORD, _NEWLINE_DIGIT = range(4)
_LEADING_SPACE = 4
"""The rule that cuts before a space that a letter follows, whatever comes before it."""
_LONE_WHITE = 5
"""The rule that cuts after a tab or a line break that begins a chunk."""
_TAKEN_SYMBOL = 6
"""The rule that cuts between a symbol and a letter, where the symbol follows one of _TAKERS and can't lead the word."""
_TAKERS = " '" + _PLAIN_SYMBOLS

_UPPER_A, _UPPER_Z, _LOWER_A, _LOWER_Z, _ZERO, _NINE = b"AZaz09"
_SPACE, _TAB, _LINE_FEED, _RETURN, _APOSTROPHE, _SOLIDUS = b" \t\n\r'/"
_FIRST_VISIBLE, _LAST_VISIBLE = b"!~"


class ProvedCutter(NamedTuple):
    """A cutter at the places that are proved safe. A permission is a mask of all bits or none."""

    kinds: Bytes
    """The bit of the kind of each plain symbol and code point beyond ASCII, or 0 for one not to cut beside."""
    mixed_symbols: int
    """All bits if the plain symbols are of several kinds and must be looked up, or else none."""
    pairs: Int64s
    """The permission to cut between two kinds, by the left and the right one."""
    rules: Int64s
    """The permission for each further rule."""


def build_cutter(chain: Chain) -> ProvedCutter:
    judge = _Judge(chain)
    members, kinds = _sort_into_kinds(chain.classes, judge)
    are_mixed = (kinds[touched(chain.classes, listed(_PLAIN_SYMBOLS))] != 1 << _SYMBOL).any()
    pairs, rules = np.split(np.where(judge.permissions(members), -1, 0), [len(members) ** 2])
    # _TAKEN_SYMBOL counts on the symbol's chunk holding its taker, so there must be no cut between them.
    between_symbols = pairs.reshape(len(members), -1)[np.ix_([_BLANK, _SYMBOL, _QUOTE], [_SYMBOL, _QUOTE, _SLASH])]
    if are_mixed or between_symbols.any():
        rules[_TAKEN_SYMBOL] = 0
    return ProvedCutter(kinds[class_numbers(chain.classes)], -1 if are_mixed else 0, pairs, rules)


def _sort_into_kinds(classes: list[int], judge: "_Judge") -> tuple[Members, Bytes]:
    """The classes that each kind holds, and by class, the bit of the kind that the kernel looks up for it.

    A class joins a kind only if no cut is lost by that.
    """
    members = np.array([touched(classes, listed(chars)) for chars in _IN_ASCII])
    symbols = listed(_PLAIN_SYMBOLS)
    usual_symbol = np.argmax([(chars & symbols).bit_count() for chars in classes])
    members[_SYMBOL] = np.arange(len(classes)) == usual_symbol
    wanted = judge.permissions(members)
    kinds = np.zeros(len(classes), np.uint8)
    is_letter = touched(classes, named("letter") | named("mark"))
    for number in np.flatnonzero(touched(classes, _BEYOND_ASCII | symbols)):
        for kind in (_LETTER, _SYMBOL) if is_letter[number] else (_SYMBOL, _LETTER):
            widened = members.copy()
            widened[kind, number] = True
            if np.array_equal(judge.permissions(widened), wanted):
                members = widened
                kinds[number] = 1 << kind
                break
    members[_OTHER] = (is_letter | touched(classes, symbols)) & (kinds == 0)
    kinds[members[_OTHER]] = 1 << _OTHER
    return members, kinds


class _Judge:
    """A judge of cuts. They go left to right, so each may count on all the text after it, but only its chunk before."""

    def __init__(self, chain: Chain) -> None:
        self._any_char = touched(chain.classes, EVERY_CHAR)
        self._space = touched(chain.classes, listed(" "))
        self._symbols = touched(chain.classes, listed(string.punctuation))
        self._unspaced_white = touched(chain.classes, listed("\t\r\n"))
        self._anywhere = safe_cuts(chain, np.ones(len(chain.classes), np.bool_))
        self._always = _whatever_follows(self._anywhere)
        self._at_start = _whatever_follows(safe_cuts(chain, touched(chain.classes, EDGE)))
        self._after_taker = _whatever_follows(safe_cuts(chain, touched(chain.classes, listed(_TAKERS))))

    def permissions(self, members: Members) -> Members:
        """The permission for each pair of kinds and then each further rule, given the classes that each kind holds."""
        unsafe_before = np.array([~self._always[left].all(axis=0) for left in members])
        pairs = ~(unsafe_before @ members.T)
        white = members[_BLANK] | members[_NEWLINE]
        word = members[_LETTER] | members[_SYMBOL] | members[_QUOTE] | members[_SLASH]
        rules = [
            self._anywhere[np.ix_(white, members[last], following)].all()
            for last in (_BLANK, _NEWLINE)
            for following in (word, members[_DIGIT])
        ]
        rules.append(self._anywhere[np.ix_(self._any_char, self._space, members[_LETTER])].all())
        rules.append(self._at_start[np.ix_(self._unspaced_white, word | members[_DIGIT])].all())
        rules.append(self._after_taker[np.ix_(self._symbols, members[_LETTER])].all())
        return np.concatenate((pairs.reshape(-1), rules))


def _whatever_follows(safe: Members) -> Members:
    """Whether a cut is safe whatever comes later, by left and right class."""
    return np.asarray(safe.all(axis=2))


@implementing(boundaries, ProvedCutter)
def _where_proved(cutter: ProvedCutter, data: Bytes, at: int, end: int) -> int:
    """A mask of the safe cuts in a window.

    Each kind is a mask of the window's bytes. `x << 1` marks those after one of x, `shift_down(x, 1)` before.
    """
    inside = before_end(at, end)
    letter = between(data, at, _UPPER_A, _UPPER_Z) | between(data, at, _LOWER_A, _LOWER_Z)
    digit = between(data, at, _ZERO, _NINE)
    quote = equal_to(data, at, _APOSTROPHE)
    slash = equal_to(data, at, _SOLIDUS)
    space = equal_to(data, at, _SPACE)
    blank = space | equal_to(data, at, _TAB)
    newline = equal_to(data, at, _LINE_FEED) | equal_to(data, at, _RETURN)
    ascii_symbol = between(data, at, _FIRST_VISIBLE, _LAST_VISIBLE) & ~letter & ~digit
    symbol = ascii_symbol & ~quote & ~slash
    other = 0
    trailing = 0
    leads = (between(data, at, FIRST_LEAD, 0xFF) | (symbol & cutter.mixed_symbols)) & inside
    if leads:
        trailing = between(data, at, FIRST_TRAILING, FIRST_LEAD - 1)
        more_letters, more_symbols, other = _look_up_kinds(cutter, data, at, leads, trailing)
        letter |= more_letters
        symbol = (symbol & ~leads) | more_symbols
    cuts = adjacent((letter, symbol, other, digit, quote, slash, blank, newline), cutter.pairs)

    rules = cutter.rules
    white = blank | newline
    word = letter | symbol | quote | slash
    before_word = (blank & get(rules, _BLANK_WORD)) | (newline & get(rules, _NEWLINE_WORD))
    before_digit = (blank & get(rules, _BLANK_DIGIT)) | (newline & get(rules, _NEWLINE_DIGIT))
    last_white = (before_word & shift_down(word & inside, 1)) | (before_digit & shift_down(digit & inside, 1))
    cuts |= (white << 1) & last_white
    cuts |= space & shift_down(letter & inside, 1) & get(rules, _LEADING_SPACE)
    cuts |= ((cuts & white & ~space) << 1) & (word | digit) & get(rules, _LONE_WHITE)
    taker = space | (ascii_symbol & ~slash)
    cuts |= (taker << 2) & (ascii_symbol << 1) & letter & get(rules, _TAKEN_SYMBOL)
    return cuts & inside & ~trailing


@inlined
def _look_up_kinds(cutter: ProvedCutter, data: Bytes, at: int, leads: int, trailing: int) -> tuple[int, int, int]:
    """The masks of letters, symbols and others among the characters that begin at `leads`."""
    letter = 0
    symbol = 0
    other = 0
    while leads:
        lead = leads & -leads  # The lowest bit.
        kind = get(cutter.kinds, read_char(data, at + lowest_bit(leads))[0])
        letter |= lead if kind == 1 << _LETTER else 0
        symbol |= lead if kind == 1 << _SYMBOL else 0
        other |= lead if kind == 1 << _OTHER else 0
        leads ^= lead
    return _whole(letter, trailing), _whole(symbol, trailing), _whole(other, trailing)


@inlined
def _whole(leads: int, trailing: int) -> int:
    """The mask with the trailing bytes of these characters, of which each has up to three."""
    for _ in range(3):
        leads |= (leads << 1) & trailing
    return leads
