"""Decoding by the library's rules for spaces, which is asked only once about each token."""

import functools
import re
from collections.abc import Sequence
from typing import Any

from tokenmill.engines import Engine
from tokenmill.engines.definition import Definition, Json

_PART_OF_A_CHARACTER = re.compile(r"<0x[89a-fA-F].>")


class TokenDecoder:
    """A decoder that remembers each token's text, as the first of a row and after another."""

    def __init__(self, library: Engine, definition: Definition) -> None:
        self._library = library
        self._tokens = definition.tokens
        self._goes_by_token = _goes_by_token(definition.steps("decoder"))
        self._as_first = functools.cache(self._text_as_first)
        self._as_later = functools.cache(self._text_as_later)

    def decode(self, ids: Sequence[int]) -> str:
        if ids and self._goes_by_token:
            texts: list[Any] = list(map(self._as_later, ids))
            if None not in texts:
                texts[0] = self._as_first(ids[0])
                return "".join(texts)
        return self._library.decode(ids)

    def _text_as_first(self, id_: int) -> str:
        return self._library.decode([id_])

    def _text_as_later(self, id_: int) -> str | None:
        """A token's text, or None if that depends on its neighbours, or theirs on it."""
        token = self._tokens[id_]
        if not token or _PART_OF_A_CHARACTER.fullmatch(token):
            return None
        after_itself = self._library.decode([id_, id_])
        return after_itself.removeprefix(self._as_first(id_))


def _goes_by_token(steps: Sequence[Json]) -> bool:
    """Whether a decoder makes each token's text by itself, and treats at most the first differently."""
    match steps:
        case [] | [{"type": "Metaspace" | "WordPiece"}]:
            return True
        case [{"type": "Replace", "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"}, *rest]:
            return rest in ([], [{"type": "Strip", "content": " ", "start": 1, "stop": 0}])
    return False
