"""Engines turn text into ids. Each family has a module of its own, and all have one base class."""

import abc
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

import pyarrow as pa

from tokenmill.kernels.arrays import Ragged
from tokenmill.kernels.spans import strings


class Located(NamedTuple):
    """A token's id, and the characters of the original text that it came from."""

    id: int
    start: int
    end: int


Places = tuple[Sequence[int], Iterable[int], Iterable[int]]
"""The ids, the starts and the ends of a text's tokens."""


def places_of(tokens: Sequence[Located]) -> Places:
    return [token.id for token in tokens], [token.start for token in tokens], [token.end for token in tokens]


class Engine(abc.ABC):
    """A thread-safe encoder of texts. Templates, padding and argument checks are the Tokenizer's business."""

    name: str
    holds_gil: bool
    """Whether threads would only take turns at it, so that a local run needs processes."""

    @abc.abstractmethod
    def encode(self, texts: pa.Array) -> Ragged:
        """The ids of each text, with nothing around them."""

    @abc.abstractmethod
    def decode(self, ids: Sequence[int]) -> str: ...

    @abc.abstractmethod
    def locate(self, text: str) -> list[Located]:
        """The same ids as `encode` gives, each with its place in the text."""

    def encode_one(self, text: str) -> list[int]:
        ids: list[int] = self.encode(strings([text])).row(0).tolist()
        return ids

    def places(self, text: str) -> Places:
        """What `locate` gives, as columns."""
        strings([text])  # Refuses what is not valid text, for every engine alike.
        return places_of(self.locate(text))


class SecondOpinion(Protocol):
    """The `tokenizers` library, as a check on another engine."""

    def reference_ids(self, texts: Sequence[str]) -> list[list[int]]:
        """The library's ids for a few texts, with nothing around them."""

    def is_disputed(self, text: str) -> bool:
        """Whether its versions disagree on the text's ids."""


class Unsupported(Exception):
    """An engine's error for a tokenizer on which it can't promise the reference's ids.

    Its message names the cause for users, in a phrase such as "its Lowercase normalizer".
    """
