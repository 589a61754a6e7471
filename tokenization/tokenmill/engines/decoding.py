"""Decoding by the library's rules for spaces, which is asked only once about each token."""

import functools
import re
from collections.abc import Sequence

from tokenmill.engines import Engine
from tokenmill.engines.definition import Definition, Json

_PART_OF_A_CHARACTER = re.compile(r"<0x[89a-fA-F][0-9a-fA-F]>")


class TokenDecoder:
    """A decoder that remembers each token's bytes, as the first of a row and after another."""

    def __init__(self, library: Engine, definition: Definition) -> None:
        steps = definition.steps("decoder")
        self._library = library
        self._tokens = definition.tokens
        self._goes_by_token = _goes_by_token(steps)
        self._joins_bytes = any(step["type"] == "ByteFallback" for step in steps)
        self._as_first = functools.cache(self._bytes_as_first)
        self._as_later = functools.cache(self._bytes_as_later)

    def decode(self, ids: Sequence[int]) -> str:
        if ids and self._goes_by_token:
            pieces = list(map(self._as_later, ids))
            pieces[0] = self._as_first(ids[0])
            try:
                return b"".join(pieces).decode()
            except UnicodeDecodeError:
                pass  # The library has a rule of its own for broken characters.
        return self._library.decode(ids)

    def _bytes_as_first(self, id_: int) -> bytes:
        return self._unspelled(id_) or self._library.decode([id_]).encode()

    def _bytes_as_later(self, id_: int) -> bytes:
        return self._unspelled(id_) or self._library.decode([id_, id_]).encode().removeprefix(self._as_first(id_))

    def _unspelled(self, id_: int) -> bytes:
        """The byte of a token that is a part of a character, one that breaks the text for no token, or else none."""
        token = self._tokens[id_]
        if not token:
            return b"\xff"
        return bytes.fromhex(token[3:5]) if self._joins_bytes and _PART_OF_A_CHARACTER.fullmatch(token) else b""


def _goes_by_token(steps: Sequence[Json]) -> bool:
    """Whether a decoder makes each token's text by itself, and treats at most the first differently."""
    match steps:
        case [] | [{"type": "Metaspace" | "WordPiece"}]:
            return True
        case [{"type": "Replace", "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"}, *rest]:
            return rest in ([], [{"type": "Strip", "content": " ", "start": 1, "stop": 0}])
    return False
