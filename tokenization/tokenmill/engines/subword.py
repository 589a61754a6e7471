"""What the WordPiece and Unigram engines share. Both normalize inside their kernel, on the cache's miss path."""

import abc
import functools
from collections.abc import Iterable, Sequence

import pyarrow as pa

from tokenmill.engines import Engine, Located, Unsupported, offsets
from tokenmill.engines.added import Matcher
from tokenmill.engines.compiled import CompiledEngine
from tokenmill.engines.definition import Definition
from tokenmill.engines.reference import Reference
from tokenmill.kernels.arrays import Ragged
from tokenmill.kernels.cache import CachedEncoder
from tokenmill.kernels.jit import Int32s
from tokenmill.kernels.spans import Spans
from tokenmill.kernels.trie import build_trie


class SubwordEngine(CompiledEngine):
    _encoder: CachedEncoder
    """Each engine's constructor sets it."""

    def __init__(self, definition: Definition, parse_special: bool) -> None:
        super().__init__(definition, parse_special)
        # Added tokens are found before the kernel runs, so they can't be looked for in normalized text.
        if any(token.normalized and (parse_special or not token.special) for token in definition.added):
            raise Unsupported
        self._added = Matcher(definition.added, parse_special)

    def encode(self, texts: pa.Array) -> Ragged:
        return self._encoder.encode(self._added.cut(Spans.of(texts)))

    def decode(self, ids: Sequence[int]) -> str:
        return self._decoder.decode(ids)

    @abc.abstractmethod
    def _place(self, text: str, ids: list[int]) -> Iterable[Located]:
        """Given a text without added tokens and its ids, where each lies."""

    def _locate_untrimmed(self, text: str) -> list[Located]:
        def between_added(part: str) -> Iterable[Located]:
            return self._place(part, self._encoder.encode(Spans.of_text(part)).values.tolist())

        return offsets.around_added(text, self._added, between_added)

    def _trie_of_pieces(self) -> Int32s:
        hidden = () if self._parse_special else self._definition.control_pieces
        pieces = self._definition.model_ids
        return build_trie({piece.encode(): id_ for piece, id_ in pieces.items() if piece not in hidden})

    @functools.cached_property
    def _decoder(self) -> Engine:
        """Decoding is never the slow part, so the library's own rules for spaces are used as they are."""
        return Reference(self._definition, parse_special=True)
