"""Where a SentencePiece model's tokens lie in the text that it was given."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from tokenmill.engines import Located, offsets
from tokenmill.engines.definition import Definition, byte_piece
from tokenmill.engines.sentencepiece.rewrites import MARKER
from tokenmill.kernels.jit import Int32s

NO_ID = -1


def with_spaces(token: str) -> bytes:
    """A token's bytes, with a space for each marker. One with a real space has none, as it matches no text."""
    return b"" if " " in token else token.replace(MARKER, " ").encode()


def byte_ids(definition: Definition) -> Int32s:
    """The id that each byte falls back to, or NO_ID."""
    pieces = definition.model_ids if definition.model.get("byte_fallback") else {}
    return np.array([pieces.get(byte_piece(byte), NO_ID) for byte in range(256)], np.int32)


class Speller:
    """A locator of tokens that spell out the text, which has a space or a marker for each marker."""

    def __init__(self, definition: Definition, fallback: Int32s) -> None:
        self._tokens = definition.tokens
        self._unknown = definition.unknown_id
        self._bytes = {id_: byte for byte, id_ in enumerate(fallback.tolist())}
        self._is_unigram = definition.kind == "Unigram"
        self._fuses_unknown = self._is_unigram or definition.model.get("fuse_unk")

    def place(self, text: str, ids: Sequence[int]) -> Iterator[Located]:
        """Locate the tokens. As in the library, a Unigram model's byte gets its whole run of unknown characters."""
        for is_byte, run in groupby(self._walk(text.replace(MARKER, " "), ids), lambda found: found[1]):
            tokens = [token for token, _ in run]
            if is_byte and self._is_unigram:
                tokens = [Located(token.id, tokens[0].start, tokens[-1].end) for token in tokens]
            yield from tokens

    def source(self, id_: int) -> bytes:
        """The bytes of the text that a token stands for, or none where that takes a look at the text."""
        if id_ == self._unknown or (id_ in self._bytes and self._is_unigram):
            return b""
        return bytes([self._bytes[id_]]) if id_ in self._bytes else self._spelling(id_)

    def _walk(self, text: str, ids: Sequence[int]) -> Iterator[tuple[Located, bool]]:
        """Each token, and whether it is a byte."""
        data = text.encode()
        char_at = offsets.chars_of_bytes(text)
        start = 0
        for index, id_ in enumerate(ids):
            is_byte = id_ in self._bytes and not data.startswith(self._spelling(id_), start)
            if is_byte:
                end = start + 1
            elif id_ == self._unknown:
                end = self._end_of_unknown(data, start + len(text[char_at[start]].encode()), ids[index + 1 : index + 2])
            else:
                end = start + len(self._spelling(id_))
            yield Located(id_, char_at[start], char_at[end - 1] + 1), is_byte
            start = end

    def _end_of_unknown(self, data: bytes, least: int, following: Sequence[int]) -> int:
        if not self._fuses_unknown:
            return least
        return data.index(self._spelling(following[0]), least) if following else len(data)

    def _spelling(self, id_: int) -> bytes:
        return (self._tokens[id_] or "").replace(MARKER, " ").encode()
