"""What the SentencePiece engines share."""

from collections.abc import Iterator

import pyarrow as pa

from tokenmill.engines import Located
from tokenmill.engines.compiled import CompiledEngine
from tokenmill.engines.definition import Definition
from tokenmill.engines.sentencepiece.marking import Marking
from tokenmill.engines.sentencepiece.spelling import Speller
from tokenmill.kernels.arrays import Ragged
from tokenmill.kernels.cache import CachedEncoder
from tokenmill.kernels.spans import Spans


class MarkedEngine(CompiledEngine):
    # Each engine's constructor sets these.
    _encoder: CachedEncoder
    _speller: Speller

    def __init__(self, definition: Definition, parse_special: bool) -> None:
        super().__init__(definition, parse_special)
        self._marking = Marking(definition, parse_special)

    def encode(self, texts: pa.Array) -> Ragged:
        return self._encoder.encode(self._marking.apply(texts))

    def _locate_untrimmed(self, text: str) -> list[Located]:
        def in_marked(part: str) -> Iterator[Located]:
            return self._speller.place(part, self._encoder.encode(Spans.of_text(part)).values.tolist())

        return self._marking.locate(text, in_marked)
