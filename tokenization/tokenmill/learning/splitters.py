"""Splitters cut text into the tokens of a counted vocabulary. This holds the protocol, and those that run in Python."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Protocol

import numpy as np
import regex

from tokenmill.errors import RecordError, SettingError
from tokenmill.kernels.arrays import Ragged
from tokenmill.kernels.spans import TEXT, Spans, strings
from tokenmill.learning.counts import Counts

UNKNOWN = 1
"""The id of `<unk>`."""
# How long a pattern may take on one document.
_SECONDS = 3
_SECONDS_PER_CHAR = 3e-6

PreTokenizer = Callable[[str], Iterable[str]]
Piece = tuple[str, int, int]


class Countable(Protocol):
    holds_gil: bool

    def count(self, spans: Spans, counts: Counts) -> None:
        """Add the text's tokens to `counts`, or stretches of several tokens, for `token_counts` to take apart."""

    def token_counts(self, counts: Counts) -> Counts:
        """The counts of the tokens themselves."""


class TokenSplitter(Countable, Protocol):
    joiner: str
    """What decoding puts between tokens."""

    def encoder(self, ids: Mapping[str, int]) -> Callable[[Spans], Ragged]: ...

    def locate(self, text: str) -> Iterable[Piece]:
        """Each token with its start and end."""


class FunctionSplitter:
    """A user's own function from a text to its tokens."""

    holds_gil = True
    joiner = " "

    def __init__(self, split: PreTokenizer) -> None:
        self._split = split

    def count(self, spans: Spans, counts: Counts) -> None:
        found: Counter[str] = Counter()
        for tokens in self._tokens(spans):
            found.update(tokens)
        counts.add(Spans.of(strings(found)), np.fromiter(found.values(), np.int64, len(found)))

    def token_counts(self, counts: Counts) -> Counts:
        return counts

    def encoder(self, ids: Mapping[str, int]) -> Callable[[Spans], Ragged]:
        def encode(spans: Spans) -> Ragged:
            rows = []
            for id_, tokens in zip(spans.ids.tolist(), self._tokens(spans), strict=True):
                row = [ids.get(token, UNKNOWN) for token in tokens] if id_ == TEXT else [id_]
                rows.append(np.array(row, np.int32))
            by_span = Ragged.of_arrays(rows)
            return Ragged(by_span.values, by_span.offsets[spans.bounds])

        return encode

    def locate(self, text: str) -> Iterator[Piece]:
        """Each token with its start and end. One that is not a stretch of the text gets an empty range."""
        end = 0
        for token in filter(None, self._split(text)):
            start = text.find(token, end)
            if start < 0:
                start = end
            else:
                end = start + len(token)
            yield token, start, end

    def _tokens(self, spans: Spans) -> Iterator[list[str]]:
        """For each span its tokens, of which an added token has none."""
        for index, id_ in enumerate(spans.ids.tolist()):
            try:
                yield list(filter(None, self._split(spans.text(index)))) if id_ == TEXT else []
            except RecordError as error:
                document = int(np.searchsorted(spans.bounds, index, side="right")) - 1
                raise RecordError(document, error.reason) from None


class RegexSplitter(FunctionSplitter):
    """A splitter whose tokens are the non-empty whole matches of a pattern."""

    def __init__(self, pattern: str) -> None:
        try:
            self._pattern = regex.compile(pattern)
        except (regex.error, RecursionError, OverflowError) as error:
            raise SettingError(f"the pattern {pattern!r} is not valid: {error}", "pattern") from None
        super().__init__(self._matches)

    def locate(self, text: str) -> Iterator[Piece]:
        self._matches(text)  # Stops a pattern that runs away.
        return ((match[0], *match.span()) for match in self._pattern.finditer(text) if match[0])

    def _matches(self, text: str) -> list[str]:
        seconds = _SECONDS + _SECONDS_PER_CHAR * len(text)
        try:
            if self._pattern.groups:
                return [match[0] for match in self._pattern.finditer(text, concurrent=False, timeout=seconds)]
            return list(self._pattern.findall(text, concurrent=False, timeout=seconds))
        except (TimeoutError, MemoryError):
            raise RecordError(
                0,
                f"tokenizer.pattern {self._pattern.pattern!r} ran away on these {len(text):,} characters, and was "
                f"stopped after {seconds:.0f} s. Look for repeats that can match the same text in many ways.",
            ) from None
