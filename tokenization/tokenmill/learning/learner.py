"""What every way of learning a tokenizer offers: what is counted, and how the counts become its files."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from tokenmill.engines.added import AddedToken
from tokenmill.errors import DataError
from tokenmill.kernels.spans import Spans
from tokenmill.learning.counts import Counts
from tokenmill.learning.ranking import Top
from tokenmill.learning.splitters import Countable
from tokenmill.tokenizer_files import CONFIG, DEFINITION, Files


@dataclass(frozen=True)
class Learner(ABC):
    blank: Files = field(default_factory=dict, kw_only=True, compare=False)
    """The files of any tokenizer that it adds to. Only `learn` needs them."""

    @property
    @abstractmethod
    def counter(self) -> Countable: ...

    @property
    def holds_gil(self) -> bool:
        return self.counter.holds_gil

    @abstractmethod
    def prepare(self, texts: pa.Array) -> Spans:
        """Cut at added tokens, and normalize the rest."""

    @abstractmethod
    def best(self, table: pa.Table) -> pa.Table:
        """The tokens that can matter, of a table that holds the whole count of each. It may be applied in steps."""

    @abstractmethod
    def learn(self, top: Top) -> dict[str, bytes]:
        """The tokenizer's files."""

    def check(self, figures: Mapping[str, int]) -> None:
        """Refuse what was learned from a whole corpus, if that was too little."""
        if not figures["counted_tokens"]:
            raise DataError("there is nothing to build a vocabulary from: the training data holds no token")

    def count(self, texts: pa.Array) -> pa.Table:
        counts = Counts()
        counter = self.counter
        counter.count(self.prepare(texts), counts)
        return counter.token_counts(counts).to_table()


def exported(added: Sequence[AddedToken], parts: dict[str, Any], config: Mapping[str, object]) -> dict[str, bytes]:
    """The files that `transformers` reads."""
    return {
        DEFINITION: as_file({"version": "1.0", "added_tokens": [token._asdict() for token in added], **parts}),
        CONFIG: as_file({"tokenizer_class": "PreTrainedTokenizerFast", **config}),
    }


def as_file(content: dict[str, Any]) -> bytes:
    return json.dumps(content, ensure_ascii=False, check_circular=False).encode() + b"\n"
