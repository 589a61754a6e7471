"""What the compiled engines for a tokenizer.json share.

A new one subclasses CompiledEngine, and gets a line in the table of `tokenmill.loading.pretrained`.
"""

import abc
import functools
import threading
from collections.abc import Sequence

import pyarrow as pa

from tokenmill.engines import Engine, Located, Places, offsets
from tokenmill.engines.decoding import TokenDecoder
from tokenmill.engines.definition import Definition
from tokenmill.engines.excerpts import Excerpts, build_excerpts, is_worth_an_excerpt
from tokenmill.engines.plain_texts import PlainTexts
from tokenmill.engines.reference import Reference
from tokenmill.kernels.arrays import Ragged
from tokenmill.kernels.cache import CachedEncoder
from tokenmill.kernels.spans import Spans, strings


class CompiledEngine(Engine):
    """An Engine that gives the ids of `tokenizers` 0.23. Its constructor raises Unsupported where it might not."""

    holds_gil = False
    _encoder: CachedEncoder
    """The encoder of chunks, which each engine's constructor sets."""

    def __init__(self, definition: Definition, parse_special: bool) -> None:
        self._definition = definition
        self._parse_special = parse_special
        self._excerpts: Excerpts | None = None
        self._excerpts_made = 0
        self._loading = threading.Lock()

    def encode(self, texts: pa.Array) -> Ragged:
        return self._encoder.encode(self.prepared(Spans.of(texts)))

    @abc.abstractmethod
    def prepared(self, spans: Spans) -> Spans:
        """The texts as the encoder of chunks takes them."""

    @abc.abstractmethod
    def _triggers(self) -> list[str]:
        """Those of the steps that prepare a text."""

    @functools.cached_property
    def _plain(self) -> PlainTexts:
        return PlainTexts(self._triggers(), self.prepared)

    def encode_one(self, text: str) -> list[int]:
        prefix = self._plain.prefix(text)
        if prefix is not None:
            try:
                return self._encoder.encode_one((prefix + text).encode())
            except UnicodeEncodeError:
                pass  # The other way says what is wrong with it.
        return super().encode_one(text)

    def decode(self, ids: Sequence[int]) -> str:
        return self._decoder.decode(ids)

    @functools.cached_property
    def _decoder(self) -> TokenDecoder:
        return TokenDecoder(self._library, self._definition)

    @abc.abstractmethod
    def _locate_untrimmed(self, text: str) -> list[Located]:
        """Each token's place, before the post-processor has its say."""

    def locate(self, text: str) -> list[Located]:
        return self._trimmer.located(self._locate_untrimmed(text), text)

    def places(self, text: str) -> Places:
        prefix = self._plain.prefix(text)
        found = None if prefix is None else self._plain_places(self.encode_one(text), text, len(prefix))
        return super().places(text) if found is None else self._trimmer.trimmed(found, text)

    def _plain_places(self, ids: list[int], text: str, spaces_before: int) -> Places | None:
        """The untrimmed places of a plain text's tokens, if their sizes alone tell those."""
        return self._ruler.places(ids, text, spaces_before)

    def _source(self, id_: int) -> bytes:
        """The bytes of a plain text that a token stands for, or none where only `locate` can tell."""
        return b""

    @functools.cached_property
    def _ruler(self) -> offsets.Ruler:
        return offsets.Ruler(self._source)

    @functools.cached_property
    def _trimmer(self) -> offsets.Trimmer:
        return offsets.Trimmer(self._definition)

    def reference_ids(self, texts: Sequence[str]) -> list[list[int]]:
        """The library's ids for a few texts. Of a large vocabulary it may get only the tokens that occur in them."""
        arrow = strings(texts)
        if not is_worth_an_excerpt(self._definition, self._excerpts_made):
            return list(self._library.encode(arrow).to_arrow().to_pylist())
        with self._loading:
            self._excerpts_made += 1
            if self._excerpts is None:
                build = functools.partial(build_excerpts, self._definition, self._bytes_in_text)
                self._excerpts = self._definition.tables.get(f"excerpts {self.name}", build)
        excerpt, our_ids = self._excerpts.covering(self._as_modelled(Spans.of(arrow)), self._definition)
        theirs = Reference(excerpt, self._parse_special).encode(arrow)
        return [our_ids[theirs.row(index)].tolist() for index in range(len(texts))]

    def _as_modelled(self, spans: Spans) -> Spans:
        """The texts in which the model looks for its tokens."""
        return self.prepared(spans)

    @staticmethod
    def _bytes_in_text(token: str) -> bytes:
        """The bytes that a token of the model stands for in those texts, or none if it can't be found there."""
        return token.encode()

    def is_disputed(self, text: str) -> bool:
        """Whether versions of the library disagree on the text's ids."""
        return False

    @functools.cached_property
    def _library(self) -> Engine:
        return Reference(self._definition, self._parse_special)
