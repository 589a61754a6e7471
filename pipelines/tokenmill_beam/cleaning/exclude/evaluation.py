"""The texts of a job's evaluation sets, as the hashes of their words. No text of theirs goes near the output."""

import hashlib
import threading
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.chat.meaning import values_in
from tokenmill.kernels.arrays import Ragged, arrow, list_array, one_array, view
from tokenmill.kernels.jit import Int32s, Int64s
from tokenmill.kernels.spans import Spans, strings
from tokenmill_beam.cleaning.exclude.reading import read_evaluation_sets
from tokenmill_beam.cleaning.exclude.runs import SHORTEST_RUN, RunIndex
from tokenmill_beam.cleaning.words import words_of
from tokenmill_beam.settings.files import FileSettings

_LONGEST_SHORT_TEXT = 400
"""The most bytes in a short text. A longer one has too many words to be one of those that make no run."""
_MANY = 10
_FEWEST_THAT_ARE_MANY = 3


class EvaluationTexts:
    def __init__(self, table: pa.Table, sha256: str = "") -> None:
        """Wrap a table with a row for each text: its words, file, line and set, and whether it is to be looked for."""
        self.table = table
        self.sha256 = sha256
        self._index: RunIndex | None = None
        self._indexing = threading.Lock()

    @classmethod
    def read(cls, sets: Sequence[FileSettings]) -> Self:
        digest = hashlib.sha256()
        tables = []
        for place, of_set in groupby(read_evaluation_sets(sets), key=lambda one: one[0]):
            own = []
            for _, table in of_set:
                for text in table["text"]:
                    digest.update(hashlib.sha256(text.as_buffer()).digest())
                own.append(_as_words(table))
            tables.append(_judged(pa.concat_tables(own), place))
        return cls(pa.concat_tables(tables).combine_chunks(), digest.hexdigest())

    @property
    def too_short(self) -> int:
        return int(np.count_nonzero(Ragged.from_arrow(self.table["words"]).lengths < SHORTEST_RUN))

    def find(self, contents: Iterable[pa.Array], openings: pa.Array) -> Int32s:
        """For each record: the text that it shares a run of words with, or that its opening is. Or else NO_TEXT."""
        with self._indexing:
            if self._index is None:
                columns = (view(self.table[name], np.int32) for name in ("set", "many", "is_sought"))
                self._index = RunIndex.of(Ragged.from_arrow(self.table["words"]), *columns)
        is_short = pc.less_equal(pc.binary_length(openings), _LONGEST_SHORT_TEXT)
        found = self._index.find_whole(_words(pc.if_else(is_short, openings, strings([""])[0])))
        for texts in contents:
            self._index.find_runs(_words(texts), found)
        return found


def texts_at(sets: Sequence[FileSettings], places: Iterable[int]) -> dict[int, str]:
    """Some of the texts, by their places among all. The sets are read again for them."""
    wanted = set(places)
    found: dict[int, str] = {}
    first = 0
    for _, table in read_evaluation_sets(sets) if wanted else ():
        found |= {place: table["text"][place - first].as_py() for place in wanted if 0 <= place - first < len(table)}
        first += len(table)
    return found


def _words(texts: pa.Array | pa.ChunkedArray) -> Ragged:
    """The words of some texts, each as half of its hash. That is enough to compare words that stand in a row."""
    hashes, offsets = words_of(texts)
    return Ragged(hashes[: offsets[-1]].astype(np.int32), offsets)


def _as_words(table: pa.Table) -> pa.Table:
    """The table with words for texts. JSON in a text, such as a call's arguments, gives its values, as in a record."""
    texts = one_array(table["text"])
    if pc.any(pc.match_substring_regex(texts, r'^[\[{"]')).as_py():
        texts = strings("\n".join(values_in(text)).encode(errors="replace").decode() for text in texts.to_pylist())
    hashes = arrow(Spans.of(texts).hashes().view(np.int64))
    return table.drop_columns("text").append_column("words", list_array(*_words(texts))).append_column("hash", hashes)


def _judged(table: pa.Table, place: int) -> pa.Table:
    """Mark which of a set's texts to look for: each once, and none that many records have, such as a system prompt."""
    hashes = view(table["hash"], np.int64)
    files = view(one_array(table["file"]).dictionary_encode().indices, np.int32)
    is_new_record = (np.diff(view(table["line"], np.int64), prepend=-1) != 0) | (np.diff(files, prepend=0) != 0)
    records = np.zeros(np.count_nonzero(is_new_record), np.int64)
    owners = np.cumsum(is_new_record) - 1
    np.add.at(records, owners, hashes)
    many = min(_MANY, max(_FEWEST_THAT_ARE_MANY, len(set(records.tolist())) // 2 + 1))
    _, firsts = np.unique(hashes, return_index=True)
    is_sought = np.zeros(len(table), np.int32)
    is_sought[firsts] = _counts_of_distinct(hashes, records[owners]) < many
    columns = {"set": np.full(len(table), place, np.int32), "many": np.full(len(table), many, np.int32)}
    for name, column in (columns | {"is_sought": is_sought}).items():
        table = table.append_column(name, arrow(column))
    return table.drop_columns("hash")


def _counts_of_distinct(keys: Int64s, values: Int64s) -> Int64s:
    """For each key in order: how many different values it comes with."""
    distinct = np.unique(np.column_stack((keys, values)), axis=0)
    return np.unique(distinct[:, 0], return_counts=True)[1]
