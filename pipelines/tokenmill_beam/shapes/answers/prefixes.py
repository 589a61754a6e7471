"""Rows that end with an earlier answer: one for each, or the last that fits. They are made as they are encoded."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from tokenmill.chat import Refused
from tokenmill.chat.composer import ChatSpec, Composer, composer_for
from tokenmill.chat.conversation import Composed, Conversation
from tokenmill.chat.encoder import Marked, MarkedEncoder
from tokenmill.chat.writing import conversation_of, record_of
from tokenmill.kernels.arrays import arrow, offsets_of, view
from tokenmill.shapes.encoded import Encoded
from tokenmill_beam.offload import offload
from tokenmill_beam.shapes.answers.shape import with_flags
from tokenmill_beam.shapes.shape import list_lengths
from tokenmill_beam.sources.formats import Columns
from tokenmill_beam.sources.formats.loose import json_text


class Whole(NamedTuple):
    """A conversation, with how its source renders it."""

    conversation: Conversation
    spec: ChatSpec

    @classmethod
    def from_json(cls, text: str, spec: ChatSpec) -> Self:
        """`spec` is that of any source of the job."""
        record, of_source = json.loads(text)
        return cls(conversation_of(record), replace(spec, **of_source))

    def to_json(self) -> str:
        of_source = {key: getattr(self.spec, key) for key in ("variables", "train_on", "may_lose_reasoning")}
        return json_text([record_of(self.conversation), of_source])

    def for_each_answer(self) -> Iterator[Composed]:
        indices = self.conversation.trainable_indices or [len(self.conversation.messages) - 1]
        return map(self._through, indices)

    def longest_within(self, length: int, encoder: MarkedEncoder) -> Encoded | None:
        """The longest row that ends with an answer to train on, and fits."""
        conversation = self.conversation
        wanted = conversation.answer_indices if self.spec.train_on == "all" else conversation.trainable_indices
        for index in reversed(self._begun_within(length, encoder)):
            with contextlib.suppress(Refused):
                row = encoder.encode(Marked.of([self._through(index).pieces])) if index in wanted else None
                if row and len(row.ids.values) <= length:
                    return row
        return None

    def _begun_within(self, length: int, encoder: MarkedEncoder) -> list[int]:
        """The answers that may begin within a length, going by the whole. To try all would take long."""
        answers = self.conversation.answer_indices
        all_trained = self.conversation._replace(untrained=frozenset(), prompt_size=None, untrained_parts=())
        try:
            composed = self._composer(replace(self.spec, train_on="assistant")).compose(all_trained)
        except Refused:
            return answers
        trained = encoder.encode(Marked.of([composed.pieces])).trained
        assert trained is not None
        starts = np.flatnonzero(trained[1:] & ~trained[:-1])
        return answers[: np.count_nonzero(starts < length) + max(0, len(answers) - len(starts))]

    def _through(self, index: int) -> Composed:
        return self._composer(self.spec).compose(self.conversation.before(index + 1))

    def _composer(self, spec: ChatSpec) -> Composer:
        return composer_for(spec, bool(self.conversation.tools))


def for_each_answer(spec: ChatSpec, wholes: pa.Array) -> tuple[Marked, list[int]]:
    """The rows of some conversations, and how many each has."""
    each = [[one.pieces for one in Whole.from_json(text, spec).for_each_answer()] for text in wholes.to_pylist()]
    return Marked.of([row for rows in each for row in rows]), list(map(len, each))


def with_turns_cut(encoded: Columns, wholes: pa.Array, spec: ChatSpec, length: int, encoder: MarkedEncoder) -> Columns:
    """The columns of ids and flags, with a shorter row for each conversation that is too long and has one."""
    before = list_lengths(encoded["ids"])
    places = np.arange(len(before))
    shorter: list[Columns] = []
    for index in np.flatnonzero(before > length).tolist():
        text = wholes[index].as_py()
        if text and (row := Whole.from_json(text, spec).longest_within(length, encoder)):
            places[index] = len(before) + len(shorter)
            shorter.append(with_flags(row))
    columns = {
        name: pa.concat_arrays([column, *(row[name] for row in shorter)]).take(arrow(places))
        for name, column in encoded.items()
    }
    return columns | {"lost": arrow(before - list_lengths(columns["ids"]))}


def expanded(columns: Columns, spec: ChatSpec) -> tuple[Columns, pa.Array]:
    """The columns that differ between a record's rows, and the record of each row."""
    has_several = view(columns["each"].is_valid().cast(pa.int8()), np.bool_)
    (texts, edges), sizes = offload(columns["each"].nbytes, for_each_answer, spec, columns["each"].drop_null())
    counts = np.ones(len(has_several), np.int64)
    counts[has_several] = sizes
    owners = np.repeat(np.arange(len(counts)), counts)
    places = owners.copy()
    places[has_several[owners]] = len(counts) + np.arange(len(texts))
    opens_record = np.zeros(len(owners), np.int8)
    opens_record[offsets_of(counts)[:-1]] = 1
    made = {"text": texts, "edges": edges.to_arrow()}
    rows = {name: pa.concat_arrays([columns[name], column]).take(arrow(places)) for name, column in made.items()}
    return rows | {"opens_record": arrow(opens_record)}, arrow(owners)
