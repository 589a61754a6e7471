"""Comparing texts in whole tokens, tags and words, so that `<think>` and `</think>` share nothing."""

import re
from collections.abc import Collection


def any_of(texts: Collection[str]) -> str:
    """A pattern for the longest of them. With none, it never matches."""
    return "|".join(map(re.escape, sorted(texts, key=lambda text: (-len(text), text)))) or "(?!)"


class Units:
    """The units in which texts are compared: added tokens, tags, words and single characters.

    Attributes:
        tokens: The added tokens that are more than white space.
        token: Finds one.
    """

    def __init__(self, added_tokens: Collection[str]) -> None:
        self.tokens = frozenset(token for token in added_tokens if token.strip(" \t\r\n▁"))
        self.token = re.compile(any_of(self.tokens))
        self._unit = re.compile(rf"{self.token.pattern}|<[^<>\s]*>|\w+|.", re.DOTALL)

    def of(self, text: str) -> list[str]:
        return self._unit.findall(text)

    def shared_end(self, lead: str, text: str, start: int) -> int:
        """How far from `start` the text goes on as the lead does."""
        end = start
        for unit in self.of(lead):
            token = self.token.match(text, end)
            if not text.startswith(unit, end) or (token and len(token[0]) > len(unit)):
                break
            end += len(unit)
        return end
