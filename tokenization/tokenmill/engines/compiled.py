"""What the compiled engines for a tokenizer.json share.

A new one subclasses CompiledEngine, and gets a line in the table of `tokenmill.loading.pretrained`.
"""

import abc
import threading
from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from tokenmill.engines import Engine, Located, offsets
from tokenmill.engines.definition import Definition
from tokenmill.engines.excerpts import Excerpts, build_excerpts
from tokenmill.engines.reference import Reference
from tokenmill.kernels.arrays import Ragged
from tokenmill.kernels.cache import CachedEncoder
from tokenmill.kernels.spans import Spans, strings


class CompiledEngine(abc.ABC):
    """An Engine that gives the ids of `tokenizers` 0.23. Its constructor raises Unsupported where it might not."""

    name: str
    holds_gil = False
    _encoder: CachedEncoder
    """The encoder of chunks, which each engine's constructor sets."""

    def __init__(self, definition: Definition, parse_special: bool) -> None:
        self._definition = definition
        self._parse_special = parse_special
        self._whole_library: Engine | None = None
        self._excerpts: Excerpts | None = None
        self._loading = threading.Lock()

    def encode(self, texts: pa.Array) -> Ragged:
        return self._encoder.encode(self._prepared(Spans.of(texts)))

    @abc.abstractmethod
    def _prepared(self, spans: Spans) -> Spans:
        """The texts as the encoder of chunks takes them."""

    def decode(self, ids: Sequence[int]) -> str:
        """Decode with the library, whose rules for spaces are used as they are. Decoding is never the slow part."""
        return self._library().decode(ids)

    @abc.abstractmethod
    def _locate_untrimmed(self, text: str) -> list[Located]:
        """Each token's place, before the post-processor has its say."""

    def locate(self, text: str) -> list[Located]:
        return offsets.trimmed(self._locate_untrimmed(text), text, self._definition)

    def reference_ids(self, texts: Sequence[str]) -> list[list[int]]:
        """The library's ids for a few texts, from only the tokens that occur in them."""
        with self._loading:
            if self._excerpts is None:
                build = partial(build_excerpts, self._definition, self._bytes_in_text)
                self._excerpts = self._definition.tables.get(f"excerpts {self.name}", build)
        arrow = strings(texts)
        excerpt, our_ids = self._excerpts.covering(self._as_modelled(Spans.of(arrow)), self._definition)
        theirs = Reference(excerpt, self._parse_special).encode(arrow)
        return [our_ids[theirs.row(index)].tolist() for index in range(len(texts))]

    def _as_modelled(self, spans: Spans) -> Spans:
        """The texts in which the model looks for its tokens."""
        return self._prepared(spans)

    @staticmethod
    def _bytes_in_text(token: str) -> bytes:
        """The bytes that a token of the model stands for in those texts, or none if it can't be found there."""
        return token.encode()

    def is_disputed(self, text: str) -> bool:
        """Whether versions of the library disagree on the text's ids."""
        return False

    def _library(self) -> Engine:
        """The library's engine, loaded when it is first asked for."""
        with self._loading:
            if self._whole_library is None:
                self._whole_library = Reference(self._definition, self._parse_special)
        return self._whole_library
