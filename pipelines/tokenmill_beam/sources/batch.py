"""The element that flows through every transform."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.errors import SettingError
from tokenmill.kernels.arrays import Ragged, arrow, one_array, view
from tokenmill.kernels.jit import Int64s
from tokenmill.kernels.spans import strings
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
SOURCE = f"{OURS}source"
INDEX = f"{OURS}index"
"""A record's place, for a step that has to know it again after another has had the table."""
COPIES = f"{OURS}copies"
UNMET = f"{OURS}unmet"
"""Which of the conditions of `clean.where` it fails."""
CONTENT = f"{OURS}content"
"""What is said in a conversation, without its template."""
FOR_CLEANING = (UNMET, CONTENT)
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
        """The text of each document. For a conversation, or for words, it is all that they say."""
        names = self.table.column_names
        return content_of(self.table) if CONTENT in names or WORDS in names else one_array(self.table[TEXT])

    @property
    def kept(self) -> pa.Table:
        """The columns of `input.keep`."""
        return self.table.select([name for name in self.table.column_names if not name.startswith(OURS)])

    def filter(self, keep: Iterable[Any] | pa.Array) -> "Batch":
        """The documents for which `keep` is true. The others are counted as dropped."""
        mask = keep if isinstance(keep, pa.Array | pa.ChunkedArray) else pa.array(np.fromiter(keep, bool))
        table = self.table.filter(mask)
        left_out = Tally(
            dropped=len(self) - len(table), filtered_ids=int(id_counts(self.table).sum() - id_counts(table).sum())
        )
        return replace(self, table=table, tally=self.tally.plus(left_out))

    def with_texts(self, texts: Iterable[str] | pa.Array) -> "Batch":
        """The same documents with other text."""
        if not {EDGES, PROMPT, WORDS}.isdisjoint(self.table.column_names):
            raise SettingError("conversations, completions and tagged words can be filtered, but not rewritten")
        column = texts if isinstance(texts, pa.Array | pa.ChunkedArray) else pa.array(texts, pa.string())
        place = self.table.column_names.index(TEXT)
        return replace(self, table=self.table.set_column(place, TEXT, column.cast(pa.large_string())))


def texts_in(table: pa.Table) -> Iterator[pa.Array]:
    """Each column of the texts that a vocabulary has to cover."""
    for name in (TEXT, TEXT_PAIR, TARGET, WORDS):
        if name in table.column_names:
            column = one_array(table[name])
            yield column.flatten() if pa.types.is_list(column.type) else column


def whole_text_of(table: pa.Table) -> pa.Array:
    """All that is encoded of each record, as one text. Words have a space between them, and other texts a zero."""
    space, zero = strings([" ", "\0"])
    texts = []
    for name in (name for name in TEXTS if name in table.column_names):
        column = one_array(table[name])
        is_list = pa.types.is_list(column.type)
        texts.append(pc.binary_join(column, space if name == WORDS else zero) if is_list else column)
    return texts[0] if len(texts) == 1 else pc.binary_join_element_wise(*texts, zero)


def content_of(table: pa.Table) -> pa.Array:
    return one_array(table[CONTENT]) if CONTENT in table.column_names else whole_text_of(table)


def text_sizes(table: pa.Table) -> Int64s:
    """The bytes of each record's texts, and one more."""
    sizes = np.ones(len(table), np.int64)
    for name in set(TEXTS).intersection(table.column_names):
        column = one_array(table[name])
        if pa.types.is_list(column.type):
            owners = view(pc.list_parent_indices(column), np.int64)
            sizes += np.bincount(owners, view(pc.binary_length(column.flatten()), np.int64), len(table)).astype(int)
        else:
            sizes += view(pc.binary_length(column), np.int64)
    return sizes


def id_counts(table: pa.Table, names: Iterable[str] = (IDS, QUERY_IDS, PAIR_IDS)) -> Int64s:
    """Those of each row. By default a target's are left out, as they are labels."""
    counts = np.zeros(len(table), np.int64)
    for name in set(names).intersection(table.column_names):
        counts += Ragged.from_arrow(table[name]).lengths
    return counts


def numbered(table: pa.Table) -> pa.Table:
    return table.append_column(INDEX, arrow(np.arange(len(table))))
