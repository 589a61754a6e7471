"""The element that flows through every transform."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from tokenmill.kernels.arrays import Ragged, one_array
from tokenmill_beam.job.paths import TRAIN
from tokenmill_beam.sources.tally import Tally

OURS = "tokenmill:"
"""The names of our own columns begin with this. Any other column is a kept one."""

TEXT = f"{OURS}text"
QUERY = f"{OURS}query"
MESSAGES = f"{OURS}messages"
TOOLS = f"{OURS}tools"
FUNCTIONS = f"{OURS}functions"
SYSTEM = f"{OURS}system"
OPTIONS = f"{OURS}options"
PROMPT = f"{OURS}prompt"
COMPLETION = f"{OURS}completion"
EDGES = f"{OURS}edges"
"""For a rendered conversation: the bytes of its text at which training begins and ends, in turn."""
TEXT_PAIR = f"{OURS}text_pair"
TARGET = f"{OURS}target"
WORDS = f"{OURS}words"
TAGS = f"{OURS}tags"
POSITIVES = f"{OURS}positives"
NEGATIVES = f"{OURS}negatives"
LABEL = f"{OURS}label"
TEXTS = (TEXT, QUERY, TEXT_PAIR, TARGET, WORDS)
"""The columns that are encoded."""
IDS = f"{OURS}ids"
PAIR_IDS = f"{OURS}pair_ids"
TARGET_IDS = f"{OURS}target_ids"
WORD_SIZES = f"{OURS}word_sizes"
"""How many ids each word has."""
TRAINED = f"{OURS}trained"
QUERY_IDS = f"{OURS}query_ids"
ORIGIN = f"{OURS}origin"
NUMBER = f"{OURS}number"
SPLIT = f"{OURS}split"
ORDER = f"{OURS}order"
DOCUMENT_INDEX = f"{OURS}document_index"


@dataclass(frozen=True, order=True)
class PartId:
    """A part of a task: the records that go into one shard of each split."""

    task: int
    part: int = 0
    is_final: bool = True

    @property
    def name(self) -> str:
        return f"{self.task:06}-{self.part:05}"


@dataclass(frozen=True)
class Batch:
    """A few megabytes of documents or rows, as an Arrow table.

    The batches of a part come in order, and the last one says so. Any of them may be empty.
    """

    part: PartId
    index: int
    is_last: bool
    table: pa.Table
    tally: Tally
    split: str = TRAIN
    """For rows: the split that they all belong to."""
    lookalikes: tuple[int, ...] = ()
    """For packed rows: those whose last segment only looks like padding."""

    def __len__(self) -> int:
        return len(self.table)

    @property
    def texts(self) -> pa.Array:
        """The text of each document."""
        return one_array(self.table[TEXT])

    @property
    def kept(self) -> pa.Table:
        """The columns of `input.keep`."""
        return self.table.select([name for name in self.table.column_names if not name.startswith(OURS)])

    def filter(self, keep: Iterable[Any] | pa.Array) -> "Batch":
        """The documents for which `keep` is true. The others are counted as dropped."""
        mask = keep if isinstance(keep, pa.Array | pa.ChunkedArray) else pa.array(np.fromiter(keep, bool))
        table = self.table.filter(mask)
        left_out = Tally(dropped=len(self) - len(table), filtered_ids=_count_ids(self.table) - _count_ids(table))
        return replace(self, table=table, tally=self.tally.plus(left_out))

    def with_texts(self, texts: Iterable[str] | pa.Array) -> "Batch":
        """The same documents with other text."""
        column = texts if isinstance(texts, pa.Array | pa.ChunkedArray) else pa.array(texts, pa.string())
        place = self.table.column_names.index(TEXT)
        return replace(self, table=self.table.set_column(place, TEXT, column.cast(pa.large_string())))


def texts_in(table: pa.Table) -> Iterator[pa.Array]:
    """Each column of the texts that a vocabulary has to cover."""
    for name in (TEXT, TEXT_PAIR, TARGET, WORDS):
        if name in table.column_names:
            column = one_array(table[name])
            yield column.flatten() if pa.types.is_list(column.type) else column


def _count_ids(table: pa.Table) -> int:
    names = {IDS, QUERY_IDS, PAIR_IDS}.intersection(table.column_names)
    return sum(int(Ragged.from_arrow(table[name]).lengths.sum()) for name in names)
