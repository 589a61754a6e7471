"""Parsing a split pattern as the reference does: by Oniguruma's Ruby syntax. Whatever is in doubt is refused."""

import re
from typing import NoReturn

from tokenmill.engines import Unsupported
from tokenmill.engines.splitting.characters import (
    ANYTHING,
    EDGE,
    EVERY_CHAR,
    in_any_case,
    listed,
    long_foldings,
    named,
    span,
)
from tokenmill.engines.splitting.tree import Between, Char, Choice, Node, Repeat, Series, may_be_empty
from tokenmill.engines.unicode import property_set

_LONGEST = 4000
_DEEPEST = 30

_LINE_FEED = listed("\n")
_CONTROLS = dict(zip("tnrfvae", "\t\n\r\f\v\a\x1b", strict=True))
_SIMPLE_REPEATS = {"?": (0, 1), "*": (0, None), "+": (1, None)}
_COUNTS = r"\{(?=,?[0-9])([0-9]{0,5})(,?)([0-9]{0,5})\}"
_HEXADECIMAL = r"x\{([0-9a-fA-F]{1,6})\}|x([0-7][0-9a-fA-F])|u([0-9a-fA-F]{4})"
_ANCHORS: dict[str, Node] = {
    # No line begins after a text's last line feed.
    "^": Choice((Between(EDGE, ANYTHING), Between(_LINE_FEED, EVERY_CHAR))),
    "$": Between(ANYTHING, _LINE_FEED | EDGE),
    r"\A": Between(EDGE, ANYTHING),
    r"\z": Between(ANYTHING, EDGE),
}


def parse(pattern: str) -> Node:
    if len(pattern) > _LONGEST:
        raise Unsupported("a very long split pattern")
    parser = _Parser(pattern)
    node = parser.choice(ignores_case=False)
    if parser.take(r"\)"):
        _refuse("an unmatched parenthesis")
    return node


def _refuse(what: str) -> NoReturn:
    raise Unsupported(f"{what} in its split pattern")


class _Parser:
    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._at = 0
        self._depth = 0

    def take(self, expected: str) -> re.Match[str] | None:
        """Move past what an expression matches here, if it does."""
        found = re.compile(expected, re.DOTALL).match(self._pattern, self._at)
        if found:
            self._at = found.end()
        return found

    def choice(self, ignores_case: bool) -> Node:
        self._descend()
        parts = [self._series(ignores_case)]
        while self.take(r"\|"):
            parts.append(self._series(ignores_case))
        self._depth -= 1
        return parts[0] if len(parts) == 1 else Choice(tuple(parts))

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > _DEEPEST:
            _refuse("very deep nesting")

    def _next_char(self) -> str:
        found = self.take(".") or _refuse("an unfinished escape or class")
        return found[0]

    def _series(self, ignores_case: bool) -> Node:
        parts: list[Node] = []
        while not self.take(r"(?=[|)]|\Z)"):
            if switch := self.take(r"\(\?(-?)i\)"):
                # It opens a group that runs to the end of the one around it: `a(?i)b|c` is `a(?i:b|c)`.
                node = self.choice(ignores_case=not switch[1])
            else:
                node = self._repeated(self._atom(ignores_case))
            parts += node.parts if isinstance(node, Series) else [node]
        _check_foldings(parts)
        return parts[0] if len(parts) == 1 else Series(tuple(parts))

    def _repeated(self, node: Node) -> Node:
        depth = self._depth
        while repeated := self._repeat_of(node):
            if may_be_empty(node):
                _refuse("a repeat of something that may be empty")
            self._descend()
            node = repeated
        self._depth = depth
        return node

    def _repeat_of(self, node: Node) -> Node | None:
        if simple := self.take(r"([?*+])([?+]?)"):
            least, most = _SIMPLE_REPEATS[simple[1]]
            if simple[2] == "+":
                return _possessive(node, least, most)
            return _repeat(node, least, most, is_lazy=simple[2] == "?")
        # After braces, `+` repeats again rather than makes possessive, and so does `?` after an exact count.
        if counts := self.take(_COUNTS):
            least = int(counts[1] or 0)
            if not counts[2]:
                return _repeat(node, least, least, is_lazy=False)
            most = int(counts[3]) if counts[3] else None
            return _repeat(node, least, most, is_lazy=bool(self.take(r"\?")))
        return None

    def _atom(self, ignores_case: bool) -> Node:
        if self.take(r"\("):
            node = self._group(ignores_case)
            return node if self.take(r"\)") else _refuse("an unmatched parenthesis")
        if self.take(r"\["):
            return Char(self._brackets(ignores_case))
        if self.take(r"\."):
            return Char(EVERY_CHAR ^ _LINE_FEED)
        if anchor := self.take(r"[$^]|\\[Az]"):
            return _ANCHORS[anchor[0]]
        if boundary := self.take(r"\\[bB]"):
            return _word_boundary(is_wanted=boundary[0] == r"\b")
        if self.take(r"[?*+]|\{,?[0-9]"):
            _refuse("a malformed repeat")
        if (chars := self._escaped_set(word="word")) is not None:
            return Char(chars)
        char = self._literal()
        return Char(in_any_case(listed(char)), char.casefold()) if ignores_case else Char(listed(char))

    def _group(self, ignores_case: bool) -> Node:
        if look := self.take(r"\?(<?)([=!])"):
            return _look_around(self.choice(ignores_case), is_behind=bool(look[1]), is_negative=look[2] == "!")
        if switch := self.take(r"\?(-?)i:"):
            return self.choice(ignores_case=not switch[1])
        if self.take(r"\?>"):
            _refuse("an atomic group")
        if self.take(r"\?:|\?<[A-Za-z_]\w*>|(?![?*])"):
            return self.choice(ignores_case)
        _refuse("an unusual group or option")

    def _brackets(self, ignores_case: bool) -> int:
        """Parse a class. Case is folded after intersections and inner classes, but before its own negation."""
        self._descend()
        is_negated = self.take(r"\^")
        chars = self._union()
        while self.take("&&"):
            chars &= self._union()
        self.take(r"\]")
        self._depth -= 1
        if ignores_case:
            chars = in_any_case(chars)
            if not is_negated and chars & listed("".join(long_foldings())):
                _refuse("a letter whose other case is several letters")
        return EVERY_CHAR ^ chars if is_negated else chars

    def _union(self) -> int:
        chars = self._member()
        while not self.take(r"(?=\]|&&)"):
            chars |= self._member()
        return chars

    def _member(self) -> int:
        if self.take(r"\[:"):
            _refuse("a POSIX class")
        if self.take(r"\]|&&|--"):
            _refuse("an ambiguous class")
        chars = self._brackets(ignores_case=False) if self.take(r"\[") else self._escaped_set(word="word_in_brackets")
        if chars is not None:
            return _refuse("an ambiguous class") if self.take(r"-(?!\])") else chars
        first = self._literal()
        if not self.take(r"-(?!\]|&&)"):
            return listed(first)
        if self.take(r"\[") or (last := self._literal()) < first:
            _refuse("a malformed range")
        return span(ord(first), ord(last))

    def _escaped_set(self, word: str) -> int | None:
        """Parse an escape for a set. `word` names that of `\\w`, which is a little larger outside brackets."""
        if found := self.take(r"\\([pP])\{(\^?)([ -|]*?)\}"):
            chars = named(property_set(found[3]) or _refuse(f"the property {found[3]}"))
            is_negated = (found[1] == "P") != bool(found[2])
        elif found := self.take(r"\\([sSdDwWhH])"):
            sets = {"s": "space", "d": "property_decimalnumber", "w": word}
            letter = found[1].lower()
            chars = listed("0123456789abcdefABCDEF") if letter == "h" else named(sets[letter])
            is_negated = found[1].isupper()
        else:
            return None
        return EVERY_CHAR ^ chars if is_negated else chars

    def _literal(self) -> str:
        char = self._next_char()
        if char != "\\":
            return char
        if number := self.take(_HEXADECIMAL):
            point = int(number[1] or number[2] or number[3], 16)
            is_char = point < 0xD800 or 0xE000 <= point <= 0x10FFFF
            return chr(point) if is_char else _refuse("a code point that is no character")
        char = self._next_char()
        if char.isascii() and char.isalnum():
            return _CONTROLS.get(char) or _refuse(f"the escape \\{char}")
        return char


def _repeat(body: Node, least: int, most: int | None, is_lazy: bool) -> Node:
    if most is not None and most < max(least, 1):
        _refuse("a malformed repeat")
    if least == most == 1:
        return body
    # Oniguruma rewrites a repeat of a repeat as one, which for lazy ones can change what matches.
    if isinstance(body, Repeat) and (is_lazy or body.is_lazy):
        _refuse("a lazy repeat beside another")
    return Repeat(body, least, most, is_lazy)


def _possessive(body: Node, least: int, most: int | None) -> Node:
    """A repeat of one character that gives nothing back, since it may stop only where no other follows."""
    if not isinstance(body, Char):
        _refuse("a possessive repeat of a group")
    stop = Between(ANYTHING, ANYTHING ^ body.among)
    return Choice((body, stop)) if most == 1 else Series((Repeat(body, least, most), stop))


def _look_around(body: Node, is_behind: bool, is_negative: bool) -> Node:
    chars = _neighbours(body, is_behind)
    if is_negative:
        chars ^= ANYTHING
    return Between(chars, ANYTHING) if is_behind else Between(ANYTHING, chars)


def _neighbours(body: Node, is_behind: bool) -> int:
    """The neighbours that a lookahead or a lookbehind accepts."""
    match body:
        case Char(among):
            return among
        case Between(before, after) if before == ANYTHING and not is_behind:
            return after
        case Choice(parts):
            chars = 0
            for part in parts:
                chars |= _neighbours(part, is_behind)
            return chars
    _refuse(f"a {'lookbehind' if is_behind else 'lookahead'} of more than one character")


def _word_boundary(is_wanted: bool) -> Node:
    word = named("word")
    other = ANYTHING ^ word
    if is_wanted:
        return Choice((Between(word, other), Between(other, word)))
    return Choice((Between(word, word), Between(other, other)))


def _check_foldings(parts: list[Node]) -> None:
    """Refuse literals that ignore case and could match a different number of characters, as `ss` matches `ß`."""
    folded = "".join(part.caseless if isinstance(part, Char) else " " for part in parts)
    if folded.strip() and any(folding in folded for folding in long_foldings().values()):
        _refuse("a letter whose other case is several letters")
