"""What the SentencePiece engines share."""

from collections.abc import Iterator

from tokenmill.engines import Located
from tokenmill.engines.compiled import CompiledEngine
from tokenmill.engines.definition import Definition
from tokenmill.engines.sentencepiece.marking import Marking
from tokenmill.engines.sentencepiece.spelling import Speller, with_spaces
from tokenmill.kernels.spans import Spans


class MarkedEngine(CompiledEngine):
    _speller: Speller
    """Each engine's constructor sets it."""
    _bytes_in_text = staticmethod(with_spaces)

    def __init__(self, definition: Definition, parse_special: bool) -> None:
        super().__init__(definition, parse_special)
        self._marking = Marking(definition, parse_special)

    def prepared(self, spans: Spans) -> Spans:
        return self._marking.apply(spans)

    def _triggers(self) -> list[str]:
        return self._marking.triggers

    def _source(self, id_: int) -> bytes:
        return self._speller.source(id_)

    def _locate_untrimmed(self, text: str) -> list[Located]:
        def in_marked(part: str) -> Iterator[Located]:
            return self._speller.place(part, self._encoder.encode(Spans.of_text(part)).values.tolist())

        return self._marking.locate(text, in_marked)
