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
from tokenmill.kernels.machine import WINDOW, adjacent, between, get, low_bits, lowest_bit, shift_down
from tokenmill.kernels.utf8 import FIRST_LEAD, FIRST_TRAILING, read_char

# Beyond ASCII, a character is a letter or a symbol if it behaves as those in ASCII do. Letters that don't, such as
# Han where a step splits it off, are a kind of their own. Quotes and slashes often have a part to play in patterns.
_LETTER, _SYMBOL, _OTHER_LETTER, _DIGIT, _QUOTE, _SLASH, _BLANK, _NEWLINE = range(8)
_PLAIN_SYMBOLS = string.punctuation.replace("'", "").replace("/", "")
_IN_ASCII = (string.ascii_letters, _PLAIN_SYMBOLS, "", string.digits, "'", "/", " \t", "\r\n")
_BEYOND_ASCII = EVERY_CHAR ^ span(0, 0x7F)

# The further rules. The first four cut before the last character of a run of white space, by what that character
# is and what follows it. The next cuts after a tab or a line break that begins a chunk. The last cuts before a letter
# that follows a symbol, where that symbol follows a space or another and so is not free to lead the word.
_BLANK_WORD, _BLANK_DIGIT, _NEWLINE_WORD, _NEWLINE_DIGIT, _LONE_WHITE, _TAKEN_SYMBOL = range(6)
_TAKERS = " '" + _PLAIN_SYMBOLS

_UPPER_A, _UPPER_Z, _LOWER_A, _LOWER_Z, _ZERO, _NINE = b"AZaz09"
_SPACE, _TAB, _LINE_FEED, _RETURN, _APOSTROPHE, _SOLIDUS = b" \t\n\r'/"
_FIRST_VISIBLE, _LAST_VISIBLE = b"!~"


class ProvedCutter(NamedTuple):
    """A permission is a mask of all bits or none."""

    kinds: Bytes
    """For code points beyond ASCII: the bit of their kind, or 0 for one not to cut beside."""
    pairs: Int64s
    """By the kinds on the left and the right: the permission to cut between them."""
    rules: Int64s
    """The permission for each further rule."""


def build_cutter(chain: Chain) -> ProvedCutter:
    judge = _Judge(chain)
    members = np.array([touched(chain.classes, listed(chars)) for chars in _IN_ASCII])
    in_ascii = judge.permissions(members)
    kinds = np.zeros(len(chain.classes), np.uint8)
    is_letter = touched(chain.classes, named("letter") | named("mark"))
    for number in np.flatnonzero(touched(chain.classes, _BEYOND_ASCII)):
        for kind in (_SYMBOL, _LETTER) if members[_SYMBOL, number] and not is_letter[number] else (_LETTER, _SYMBOL):
            widened = members.copy()
            widened[kind, number] = True
            if np.array_equal(judge.permissions(widened), in_ascii):
                members = widened
                kinds[number] = 1 << kind
                break
    others = is_letter & (kinds == 0)
    members[_OTHER_LETTER] = others
    kinds[others] = 1 << _OTHER_LETTER
    pairs, rules = np.split(np.where(judge.permissions(members), -1, 0), [len(members) ** 2])
    return ProvedCutter(kinds[class_numbers(chain.classes)], pairs, rules)


class _Judge:
    """Cuts are made from left to right, so each may count on all the text after it, but only on its chunk before."""

    def __init__(self, chain: Chain) -> None:
        self._symbols = touched(chain.classes, listed(string.punctuation))
        self._unspaced_white = touched(chain.classes, listed("\t\r\n"))
        self._anywhere = safe_cuts(chain, np.ones(len(chain.classes), np.bool_))
        self._always = _whatever_follows(self._anywhere)
        self._at_start = _whatever_follows(safe_cuts(chain, touched(chain.classes, EDGE)))
        self._after_taker = _whatever_follows(safe_cuts(chain, touched(chain.classes, listed(_TAKERS))))

    def permissions(self, members: Members) -> Members:
        """For each pair of kinds and then each further rule, given the classes that each kind holds."""
        unsafe_before = np.array([~self._always[left].all(axis=0) for left in members])
        pairs = ~(unsafe_before @ members.T)
        white = members[_BLANK] | members[_NEWLINE]
        word = members[_LETTER] | members[_SYMBOL] | members[_QUOTE] | members[_SLASH]
        rules = [
            self._anywhere[np.ix_(white, members[last], following)].all()
            for last in (_BLANK, _NEWLINE)
            for following in (word, members[_DIGIT])
        ]
        rules.append(self._at_start[np.ix_(self._unspaced_white, word | members[_DIGIT])].all())
        # A cut before the symbol would hide what takes it.
        may_hide = pairs[np.ix_([_BLANK, _SYMBOL, _QUOTE], [_SYMBOL, _QUOTE, _SLASH])].any()
        rules.append(not may_hide and self._after_taker[np.ix_(self._symbols, members[_LETTER])].all())
        return np.concatenate((pairs.reshape(-1), rules))


def _whatever_follows(safe: Members) -> Members:
    """By left and right class."""
    return np.asarray(safe.all(axis=2))


@implementing(boundaries, ProvedCutter)
def _where_proved(cutter: ProvedCutter, data: Bytes, at: int, end: int) -> int:
    """Each kind is a mask of the window's bytes. `x << 1` marks those after one of x, `shift_down(x, 1)` before."""
    inside = -1 if end - at >= WINDOW else low_bits(end - at)
    letter = between(data, at, _UPPER_A, _UPPER_Z) | between(data, at, _LOWER_A, _LOWER_Z)
    digit = between(data, at, _ZERO, _NINE)
    quote = between(data, at, _APOSTROPHE, _APOSTROPHE)
    slash = between(data, at, _SOLIDUS, _SOLIDUS)
    space = between(data, at, _SPACE, _SPACE)
    blank = space | between(data, at, _TAB, _TAB)
    newline = between(data, at, _LINE_FEED, _LINE_FEED) | between(data, at, _RETURN, _RETURN)
    ascii_symbol = between(data, at, _FIRST_VISIBLE, _LAST_VISIBLE) & ~letter & ~digit
    symbol = ascii_symbol & ~quote & ~slash
    other_letter = 0
    trailing = 0
    leads = between(data, at, FIRST_LEAD, 0xFF) & inside
    if leads:
        trailing = between(data, at, FIRST_TRAILING, FIRST_LEAD - 1)
        wide_letter, wide_symbol, other_letter = _kinds_beyond_ascii(cutter, data, at, leads, trailing)
        letter |= wide_letter
        symbol |= wide_symbol
    cuts = adjacent((letter, symbol, other_letter, digit, quote, slash, blank, newline), cutter.pairs)

    rules = cutter.rules
    white = blank | newline
    word = letter | symbol | ascii_symbol
    before_word = (blank & get(rules, _BLANK_WORD)) | (newline & get(rules, _NEWLINE_WORD))
    before_digit = (blank & get(rules, _BLANK_DIGIT)) | (newline & get(rules, _NEWLINE_DIGIT))
    last_white = (before_word & shift_down(word & inside, 1)) | (before_digit & shift_down(digit & inside, 1))
    cuts |= (white << 1) & last_white
    cuts |= ((cuts & white & ~space) << 1) & (word | digit) & get(rules, _LONE_WHITE)
    taker = space | (ascii_symbol & ~slash)
    cuts |= (taker << 2) & (ascii_symbol << 1) & letter & get(rules, _TAKEN_SYMBOL)
    return cuts & inside & ~trailing


@inlined
def _kinds_beyond_ascii(cutter: ProvedCutter, data: Bytes, at: int, leads: int, trailing: int) -> tuple[int, int, int]:
    """The masks of letters, symbols and other letters among the characters that begin at `leads`."""
    letter = 0
    symbol = 0
    other_letter = 0
    while leads:
        lead = leads & -leads  # The lowest bit.
        kind = get(cutter.kinds, read_char(data, at + lowest_bit(leads))[0])
        letter |= lead if kind == 1 << _LETTER else 0
        symbol |= lead if kind == 1 << _SYMBOL else 0
        other_letter |= lead if kind == 1 << _OTHER_LETTER else 0
        leads ^= lead
    return _whole(letter, trailing), _whole(symbol, trailing), _whole(other_letter, trailing)


@inlined
def _whole(leads: int, trailing: int) -> int:
    """With the trailing bytes of these characters, of which each has up to three."""
    for _ in range(3):
        leads |= (leads << 1) & trailing
    return leads
