"""Quotation marks after a backslash, as Spark writes them."""

import re
from collections.abc import Iterable, Iterator

BACKSLASH_HINT = "If the file has a backslash before each quotation mark in a value, set input.escape: backslash"

_MARKS = re.compile(r'\\["\\]|"')
_WITHIN_QUOTES = {'\\"': '""', "\\\\": "\\"}


def with_doubled_quotes(lines: Iterable[str], delimiters: str, is_spaced: bool) -> Iterator[str]:
    """Turn escaped quotes into doubled ones. The library's `escapechar` would also drop backslashes outside quotes."""
    is_within_quotes = False
    closed_at = None

    def rewritten(mark: re.Match[str]) -> str:
        nonlocal is_within_quotes, closed_at
        if mark[0] != '"':
            return _WITHIN_QUOTES[mark[0]] if is_within_quotes else mark[0]
        if is_within_quotes:
            is_within_quotes = False
            closed_at = mark.end()
        else:
            is_doubled = mark.start() == closed_at
            is_within_quotes = is_doubled or _begins_a_value(mark, delimiters, is_spaced)
        return '"'

    for line in lines:
        closed_at = None
        yield _MARKS.sub(rewritten, line)


def _begins_a_value(mark: re.Match[str], delimiters: str, is_spaced: bool) -> bool:
    """Whether a quotation mark is at the start of a value. Anywhere else, as in `5" nail`, it is text."""
    at = mark.start()
    while is_spaced and at and mark.string[at - 1] == " ":
        at -= 1
    return at == 0 or mark.string[at - 1] in delimiters


class Watched:
    """Lines that are passed on, with a note of when one has a quotation mark after a backslash."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines = lines
        self.has_escaped_quote = False

    def __iter__(self) -> Iterator[str]:
        for line in self._lines:
            if '\\"' in line:
                self.has_escaped_quote = True
            yield line
