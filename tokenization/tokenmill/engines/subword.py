"""What the WordPiece and Unigram engines share. Both normalize inside their kernel, on the cache's miss path."""

import functools
from collections.abc import Callable, Iterable, Sequence

import pyarrow as pa

from tokenmill.engines import Engine, Located, Unsupported, offsets
from tokenmill.engines.added import Matcher
from tokenmill.engines.definition import Definition
from tokenmill.kernels.arrays import Ragged
from tokenmill.kernels.cache import CachedEncoder
from tokenmill.kernels.spans import Spans, strings


class SubwordEngine:
    holds_gil = False
    _encoder: CachedEncoder
    _normalize: Callable[[str], str]
    _place: Callable[[str, list[int]], Iterable[Located]]
    """Given a normalized text and its ids, where each lies."""

    def __init__(self, definition: Definition, parse_special: bool) -> None:
        if any(token.normalized and (parse_special or not token.special) for token in definition.added):
            raise Unsupported
        self._definition, self._added = definition, Matcher(definition.added, parse_special)
        hidden = () if parse_special else definition.control_pieces
        self._pieces = {piece.encode(): id_ for piece, id_ in definition.model_ids.items() if piece not in hidden}

    def encode(self, texts: pa.Array) -> Ragged:
        return self._encoder.encode(self._added.cut(Spans.of(texts)))

    def decode(self, ids: Sequence[int]) -> str:
        return self._decoder.decode(ids)

    def locate(self, text: str) -> list[Located]:
        def between_added(part: str) -> list[Located]:
            ids = self._encoder.encode(Spans.of(strings([part]))).values.tolist()
            return offsets.through(part, [self._normalize], lambda normalized: self._place(normalized, ids))

        return offsets.around_added(text, self._added, between_added)

    @functools.cached_property
    def _decoder(self) -> Engine:
        """Decoding is never the slow part, so the library's own rules for spaces are used as they are."""
        from tokenmill.engines.reference import Reference

        return Reference(self._definition, parse_special=True)
