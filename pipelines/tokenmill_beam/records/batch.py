"""The element that flows through every transform."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.errors import SettingError
from tokenmill.kernels.arrays import Ragged, arrow, one_array, view
from tokenmill.kernels.jit import Int64s
from tokenmill.kernels.spans import strings
from tokenmill_beam.records.kept_copies import with_copies_rewritten
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.sources.tasks import PartId
from tokenmill_beam.store.counters import Counters

OURS = "tokenmill:"
"""The names of our own columns begin with this. Any other column is a kept one."""

TEXT = f"{OURS}text"
QUERY = f"{OURS}query"
MESSAGES = f"{OURS}messages"
TOOLS = f"{OURS}tools"
FUNCTIONS = f"{OURS}functions"
SYSTEM = f"{OURS}system"
OPTIONS = f"{OURS}options"
LOSS_MASK = f"{OURS}loss_mask"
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
INSTRUCTIONS = f"{OURS}instructions"
DIALOGUE = f"{OURS}dialogue"
"""What is said in a conversation, without its template: by the system, and by the others."""
ANSWERS = f"{OURS}answers"
LAST_ANSWER = f"{OURS}last_answer"
"""What is said in a completion or in the answers that are trained on, and in the last of those."""
FORM = f"{OURS}form"
MEANING = f"{OURS}meaning"
"""A conversation as JSON that is the same however it was stored: without what is said, and whole."""
SPLIT_KEY = f"{OURS}split_key"
"""The value of the field that `output.split_by` names."""
OPENING = f"{OURS}opening"
"""A conversation's first user message."""
FOR_CLEANING = (UNMET, INSTRUCTIONS, DIALOGUE, ANSWERS, LAST_ANSWER, FORM, MEANING, SPLIT_KEY, OPENING)
DOCUMENT_INDEX = f"{OURS}document_index"


@dataclass(frozen=True)
class Batch:
    """A few megabytes of documents or rows, as an Arrow table.

    The batches of a part come in order, and the last one says so. Any of them may be empty.
    """

    part: PartId
    index: int
    is_last: bool
    table: pa.Table
    counters: Counters
    split: str = TRAIN
    """For rows: the split that they all belong to."""
    ambiguous_padding: tuple[int, ...] = ()
    """For packed rows: those whose last segment only looks like padding."""
    keeps_all: bool = False
    """For documents of a split that is rewritten, but loses no record: `filter` then does nothing."""

    def __len__(self) -> int:
        return len(self.table)

    @property
    def texts(self) -> pa.Array:
        """The text of each document, without any second one. For a conversation or words, it is `contents`."""
        names = self.table.column_names
        return self.contents if DIALOGUE in names or WORDS in names else one_array(self.table[TEXT])

    @property
    def contents(self) -> pa.Array:
        """All the texts of each document, with line breaks between them."""
        return content_of(self.table)

    @property
    def kept(self) -> pa.Table:
        """The columns of `input.keep`."""
        return self.table.select([name for name in self.table.column_names if not name.startswith(OURS)])

    def filter(self, keep: Iterable[Any] | pa.Array) -> "Batch":
        """The documents for which `keep` is true. The others are counted as dropped."""
        if self.keeps_all:
            return self
        mask = keep if isinstance(keep, pa.Array | pa.ChunkedArray) else pa.array(np.fromiter(keep, bool))
        table = self.table.filter(mask)
        left_out = Counters(
            dropped=len(self) - len(table), filtered_ids=int(id_counts(self.table).sum() - id_counts(table).sum())
        )
        return replace(self, table=table, counters=self.counters.plus(left_out))

    def with_texts(self, texts: Iterable[str] | pa.Array) -> "Batch":
        """The same documents with other text."""
        self._check_rewritable()
        column = texts if isinstance(texts, pa.Array | pa.ChunkedArray) else pa.array(texts, pa.string())
        place = self.table.column_names.index(TEXT)
        table = self.table.set_column(place, TEXT, column.cast(pa.large_string()))
        return replace(self, table=with_copies_rewritten(self.table, table))

    def map_texts(self, function: Callable[[str], str]) -> "Batch":
        """The same documents with every one of their texts rewritten: a pair's second, a target or a query too."""
        self._check_rewritable()
        table = self.table
        for place, field in enumerate(self.table.schema):
            if field.name in TEXTS:
                old = table[place].to_pylist()
                new = [list(map(function, one)) if isinstance(one, list) else function(one) for one in old]
                table = table.set_column(place, field, pa.array(new, field.type))
        return replace(self, table=with_copies_rewritten(self.table, table, function))

    def _check_rewritable(self) -> None:
        if not {EDGES, PROMPT, WORDS}.isdisjoint(self.table.column_names):
            raise SettingError("conversations, completions and tagged words can be filtered, but not rewritten")


def texts_in(table: pa.Table) -> Iterator[pa.Array]:
    """Each column of the texts that a vocabulary has to cover."""
    for name in (TEXT, TEXT_PAIR, TARGET, WORDS):
        if name in table.column_names:
            column = one_array(table[name])
            yield column.flatten() if pa.types.is_list(column.type) else column


def whole_text_of(table: pa.Table) -> pa.Array:
    """For hashing: all that is encoded of each record, with a zero between its texts."""
    return joined_texts(table, TEXTS, "\0")


def content_of(table: pa.Table) -> pa.Array:
    """For people and filters: all that each record says."""
    if DIALOGUE in table.column_names:
        return pc.utf8_ltrim(joined_texts(table, (INSTRUCTIONS, DIALOGUE), "\n"), "\n")
    return joined_texts(table, (QUERY, TEXT, TEXT_PAIR, TARGET, WORDS), " " if WORDS in table.column_names else "\n")


def joined_texts(table: pa.Table, names: Iterable[str], separator: str) -> pa.Array:
    """Those of the named columns that the table has, of which there must be one."""
    [between] = strings([separator])
    columns = [one_array(table[name]) for name in names if name in table.column_names]
    texts = [
        pc.binary_join(column.cast(pa.list_(between.type)), between)
        if pa.types.is_list(column.type)
        else column.cast(between.type)
        for column in columns
    ]
    return texts[0] if len(texts) == 1 else pc.binary_join_element_wise(*texts, between)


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
