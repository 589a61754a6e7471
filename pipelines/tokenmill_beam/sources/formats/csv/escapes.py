"""Quotation marks after a backslash, as Spark writes them."""

import re
from collections.abc import Iterator

BACKSLASH_HINT = "If the file has a backslash before each quotation mark in a value, set input.escape: backslash"

_MARKS = re.compile(r'\\["\\]|"')
_WITHIN_QUOTES = {'\\"': '""', "\\\\": "\\"}


def with_doubled_quotes(lines: Iterator[str]) -> Iterator[str]:
    """The standard library's own `escapechar` would also take the backslashes out of values that have no quotes."""
    is_within_quotes = False

    def rewritten(mark: re.Match[str]) -> str:
        nonlocal is_within_quotes
        if mark[0] == '"':
            is_within_quotes = not is_within_quotes
            return '"'
        return _WITHIN_QUOTES[mark[0]] if is_within_quotes else mark[0]

    return (_MARKS.sub(rewritten, line) for line in lines)


class Watched:
    """Passes lines on, and notes when one has a quotation mark after a backslash."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines = lines
        self.has_escaped_quote = False

    def __iter__(self) -> Iterator[str]:
        for line in self._lines:
            if '\\"' in line:
                self.has_escaped_quote = True
            yield line
