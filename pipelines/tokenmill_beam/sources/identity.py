"""What makes two records the same, what makes them alike, and what makes them share a split.

All three follow from what a record says. None depends on how it was stored, or on what a chat template prints.
"""

import unicodedata
from collections.abc import Collection
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.kernels.arrays import one_array
from tokenmill.kernels.spans import strings
from tokenmill_beam.records.batch import (
    ANSWERS,
    DIALOGUE,
    FORM,
    INSTRUCTIONS,
    LABEL,
    LAST_ANSWER,
    MEANING,
    OPENING,
    PROMPT,
    QUERY,
    SPLIT_KEY,
    TAGS,
    TARGET,
    TEXT,
    TEXT_PAIR,
    TEXTS,
    WORDS,
    joined_texts,
)

_FEWEST_OF_A_COMMON_KEY = 20
_COMMON_SHARE = 0.1


def identities(table: pa.Table) -> pa.Array:
    """For each record, a text that is another's just if the two would train a model in the same way."""
    names = table.column_names
    if MEANING in names:
        return one_array(table[MEANING])
    if PROMPT in names:
        table = table.set_column(names.index(PROMPT), PROMPT, pc.binary_length(table[PROMPT]))
    return joined_texts(table, (*TEXTS, PROMPT, LABEL, TAGS), "\0")


class Aspects(NamedTuple):
    """What near copies have in common."""

    similar: list[pa.Array]
    """Texts that must each be similar: the record's own, and then those that are trained on."""
    same_words: list[pa.Array]
    """Without these, one long system prompt or passage would make all records alike."""
    same: list[pa.Array]


def aspects_of(table: pa.Table) -> Aspects:
    def each(*wanted: str) -> list[pa.Array]:
        return [joined_texts(table, [name], " ") for name in wanted if name in table.column_names]

    own = each(DIALOGUE) or each(TEXT, WORDS)
    # A tag goes with its word, so a near copy can only have the same ones.
    same = each(FORM, LABEL, TAGS)
    return Aspects(own + each(ANSWERS, LAST_ANSWER), each(INSTRUCTIONS, QUERY, TEXT_PAIR, TARGET), same)


def similar_texts_in(columns: Collection[str]) -> int:
    """How many `Aspects.similar` has."""
    return 1 + len({ANSWERS, LAST_ANSWER}.intersection(columns))


def openings(table: pa.Table) -> pa.Array:
    """Each record's first user message, prompt or query, or else its text."""
    name = next(name for name in (OPENING, PROMPT, QUERY, WORDS, TEXT) if name in table.column_names)
    return joined_texts(table, [name], " ")


def split_keys(table: pa.Table) -> pa.Array:
    """For each record, the text that it shares with all those which must be in its split."""
    if SPLIT_KEY in table.column_names:
        return one_array(table[SPLIT_KEY])
    keys = openings(table)
    if {OPENING, PROMPT}.isdisjoint(table.column_names) or pc.all(pc.string_is_ascii(keys)).as_py():
        return keys
    return strings(unicodedata.normalize("NFC", key or "") for key in keys.to_pylist())


def is_its_own_key(columns: Collection[str]) -> bool:
    """Whether records with these columns share a split key only if they are the same."""
    return {SPLIT_KEY, OPENING, PROMPT, QUERY, TEXT_PAIR, TARGET, LABEL, TAGS}.isdisjoint(columns)


def most_of_a_rare_key(records: int) -> float:
    """How many of some records a split key may have before it says nothing of them, as "Hi" says nothing."""
    return max(_FEWEST_OF_A_COMMON_KEY, _COMMON_SHARE * records)
