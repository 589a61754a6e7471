"""What the compiled engines for a tokenizer.json share.

A new one subclasses CompiledEngine, and gets a line in the table of `tokenmill.loading.pretrained`.
"""

import abc
import threading
from collections.abc import Sequence

import pyarrow as pa

from tokenmill.engines import Engine, Located, offsets
from tokenmill.engines.definition import Definition
from tokenmill.engines.reference import Reference
from tokenmill.kernels.arrays import Ragged
from tokenmill.kernels.spans import strings


class CompiledEngine(abc.ABC):
    """An Engine that gives the ids of `tokenizers` 0.23. Its constructor raises Unsupported where it might not."""

    name: str
    holds_gil = False

    def __init__(self, definition: Definition, parse_special: bool) -> None:
        self._definition = definition
        self._parse_special = parse_special
        self._whole_library: Engine | None = None
        self._loading = threading.Lock()

    @abc.abstractmethod
    def encode(self, texts: pa.Array) -> Ragged: ...

    def decode(self, ids: Sequence[int]) -> str:
        """Decode with the library, whose rules for spaces are used as they are. Decoding is never the slow part."""
        return self._library().decode(ids)

    @abc.abstractmethod
    def _locate_untrimmed(self, text: str) -> list[Located]:
        """Each token's place, before the post-processor has its say."""

    def locate(self, text: str) -> list[Located]:
        return offsets.trimmed(self._locate_untrimmed(text), text, self._definition)

    def reference_ids(self, texts: Sequence[str]) -> list[list[int]]:
        """The library's ids for a few texts."""
        return list(self._library().encode(strings(texts)).to_arrow().to_pylist())

    def is_disputed(self, text: str) -> bool:
        """Whether versions of the library disagree on the text's ids."""
        return False

    def _library(self) -> Engine:
        """The library's engine, loaded when it is first asked for."""
        with self._loading:
            if self._whole_library is None:
                self._whole_library = Reference(self._definition, self._parse_special)
        return self._whole_library
