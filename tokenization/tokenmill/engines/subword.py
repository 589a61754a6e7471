"""What the WordPiece and Unigram engines share. Both normalize inside their kernel, on the cache's miss path."""

import abc
from collections.abc import Iterable

from tokenmill.engines import Located, Unsupported, offsets
from tokenmill.engines.added import Matcher
from tokenmill.engines.compiled import CompiledEngine
from tokenmill.engines.definition import Definition
from tokenmill.kernels.spans import Spans


class SubwordEngine(CompiledEngine):
    def __init__(self, definition: Definition, parse_special: bool) -> None:
        super().__init__(definition, parse_special)
        # Added tokens are found before the kernel runs, so they can't be looked for in normalized text.
        if any(token.normalized and (parse_special or not token.special) for token in definition.added):
            raise Unsupported("added tokens that are looked for in normalized text")
        self._added = Matcher(definition.added, parse_special)

    def prepared(self, spans: Spans) -> Spans:
        return self._added.cut(spans)

    def _triggers(self) -> list[str]:
        return [self._added.trigger]

    @abc.abstractmethod
    def _place(self, text: str, ids: list[int]) -> Iterable[Located]:
        """Locate each of the ids of a text without added tokens."""

    def _locate_untrimmed(self, text: str) -> list[Located]:
        def between_added(part: str) -> Iterable[Located]:
            return self._place(part, self._encoder.encode(Spans.of_text(part)).values.tolist())

        return offsets.around_added(text, self._added, between_added)
