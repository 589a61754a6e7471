"""Engines turn text into ids. Each family has a module of its own, and all follow one protocol."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import pyarrow as pa

from tokenmill.kernels.arrays import Ragged


class Located(NamedTuple):
    """A token's id, and the characters of the original text that it came from."""

    id: int
    start: int
    end: int


class Engine(Protocol):
    """A thread-safe encoder of texts. Templates, padding and argument checks are the Tokenizer's business."""

    name: str
    holds_gil: bool
    """Whether threads would only take turns at it, so that a local run needs processes."""

    def encode(self, texts: pa.Array) -> Ragged:
        """The ids of each text, with nothing around them."""

    def decode(self, ids: Sequence[int]) -> str: ...

    def locate(self, text: str) -> list[Located]:
        """The same ids as `encode` gives, each with its place in the text."""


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
