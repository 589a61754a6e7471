"""A chosen and a rejected answer to one prompt. Each side is a completion, with columns of its own."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.chat import Refused, meaning
from tokenmill.chat.conversation import Conversation
from tokenmill.chat.reading.prompts import read_pair
from tokenmill.chat.writing import Fields
from tokenmill.kernels.arrays import arrow, view
from tokenmill.kernels.jit import Int64s
from tokenmill.kernels.spans import strings
from tokenmill.layouts.preferences import PreferenceLayout, longer_sides
from tokenmill.layouts.protocol import Layout, LayoutSpec
from tokenmill.shapes.encoded import Encoded
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.encoding.encoder import StoredTokenizer, TextEncoder
from tokenmill_beam.settings import Section
from tokenmill_beam.settings.fields import TextField
from tokenmill_beam.settings.formats import ShardKind
from tokenmill_beam.settings.layout import LayoutSettings
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.shapes.answers import chat_fields
from tokenmill_beam.shapes.answers.chat_fields import ChatKeys, PromptKeys
from tokenmill_beam.shapes.answers.completions import ChatCompletions, Completions
from tokenmill_beam.shapes.answers.conversations import Conversations
from tokenmill_beam.shapes.answers.each_record import of_each, offloaded
from tokenmill_beam.shapes.answers.shape import wrapping_of
from tokenmill_beam.shapes.cards import trl
from tokenmill_beam.shapes.cards.subject import Subject
from tokenmill_beam.shapes.labels import Labels
from tokenmill_beam.shapes.shape import Aspects, PendingRecords, Setup, Shape, joined, list_lengths
from tokenmill_beam.sources.formats import Columns, Kind, Role
from tokenmill_beam.sources.formats.reasons import mark
from tokenmill_beam.sources.planning.source import Source
from tokenmill_beam.store.counters import Counters
from tokenmill_beam.store.output import Output

_SIDES = ("chosen", "rejected")
_OF_REJECTED = "rejected:"
"""The prefix of the rejected side's columns."""
_EQUAL = "its chosen and its rejected side are the same"
_FIRST_SENTENCE = re.compile(r"\s*.*?(?:[.?!]\s|[\n。？！])|.*\s|.*", re.DOTALL)
_LONGEST_OPENING = 60
_MOST_ADDED_IDS = 8
"""A text has no more ids than bytes, but for these."""


class PreferenceKeys(Section):
    chosen: TextField | None = None
    """In place of `text`, with `rejected`: the field with the better answer to `prompt`, as a text or messages.
    Or with the whole better text or conversation."""
    rejected: TextField | None = None
    """The same for the worse one."""


@dataclass(frozen=True)
class Preferences(Shape):
    side: Completions | ChatCompletions = field(default_factory=Completions)
    has_prompt: bool = True
    """Whether its prompts are known apart from the sides, as those of conversations always are."""
    truncation: tuple[Tokenizer | StoredTokenizer, LayoutSettings] | None = None
    """What it takes to tell the pairs that would be cut before their sides part."""

    sections = (PromptKeys, PreferenceKeys, ChatKeys)
    fields = dict.fromkeys(("prompt", *_SIDES), Kind.TEXT_OR_JSON)
    optional_fields = ("prompt",)
    chosen_by = _SIDES
    other_keys = ("tokenizer.chat_options", "tokenizer.chat_date")
    advice_on_mixing = f". {chat_fields.AS_MESSAGES}"
    has_own_rows = True
    can_be_split = False
    texts = ("text", f"{_OF_REJECTED}text")
    compared = tuple(
        prefix + name for prefix in ("", _OF_REJECTED) for name in (*Conversations.compared, *Completions.compared)
    )
    has_plain_text = False
    is_its_own_key = False
    may_spell_edges = False
    trainer_of_records = trl.DPO

    @classmethod
    def roles(cls, keys: Any) -> dict[str, Role]:
        return chat_fields.with_usual_fields(super().roles(keys), keys)

    @classmethod
    def recognize(cls, first_values: Mapping[str, object]) -> tuple[str, str] | None:
        prompt = next((name for name in ("prompt", "question", "instruction") if name in first_values), "")
        for names in ((prompt, *_SIDES), ("input.messages", "preferred_output", "non_preferred_output")):
            keys = [f"{key}: {name}" for key, name in zip(cls.fields, names, strict=True) if name in first_values]
            if all(name in first_values for name in names[1:]):
                return "preferences", f"`{', '.join(keys)}`"
        return None

    @classmethod
    def layout_for(cls, layout: LayoutSettings, shard_kind: ShardKind) -> LayoutSettings:
        if layout.kind != "ragged":
            raise JobError("layout.kind", "must be ragged or records for input.chosen")
        if layout.attention_mask:
            raise JobError("layout.attention_mask", "does not apply to input.chosen, whose rows have two sides")
        return super().layout_for(layout, shard_kind)

    @classmethod
    def of(cls, source: Source, labels: Labels | None, setup: Setup) -> Self:
        tokenizer, settings, layout, _ = setup
        is_truncated = layout.overflow == "truncate" and not settings.is_learned
        truncation = (tokenizer, layout) if tokenizer and is_truncated else None
        texts = chat_fields.texts_among_messages(source, cls.fields, setup)
        if texts is not None:
            return cls(side=replace(_ChatSide.of(source, labels, setup), plain=texts), truncation=truncation)
        if tokenizer:
            wrapping_of(layout, tokenizer)
        return cls(has_prompt="prompt" in source.spec.roles, truncation=truncation)

    @property
    def resolved(self) -> dict[str, dict[str, object]]:
        return self.side.resolved

    @property
    def is_rendered(self) -> bool:  # type: ignore[override]
        return self.side.is_rendered

    @property
    def stop_token(self) -> str | None:
        return self.side.stop_token

    def shared(self, output: Output) -> Self:
        return replace(self, truncation=self.truncation and (StoredTokenizer(output), self.truncation[1]))

    def unrendered(self) -> Self:
        return replace(self, side=self.side.unrendered(), truncation=None)

    def compose(self, records: PendingRecords) -> Columns:
        if isinstance(self.side, _ChatSide):
            columns = offloaded(self.side.of_pairs, records)
        else:
            columns = self._of_texts(records)
        self._mark_cut_alike(columns, records.bad)
        return columns

    def _of_texts(self, records: PendingRecords) -> Columns:
        given = records.columns
        mark(records.bad, pc.equal(*(given[key] for key in _SIDES)), _EQUAL)
        for key in _SIDES:
            mark(records.bad, pc.equal(given[key], ""), f"its {key} side is empty")
        shared = {"prompt": strings([""] * len(given["chosen"]))} | given
        return _together(
            *(self.side.compose(records._replace(columns=shared | {"completion": given[key]})) for key in _SIDES)
        )

    def _mark_cut_alike(self, columns: Columns, bad: dict[int, str]) -> None:
        if self.truncation is None:
            return
        tokenizer, layout = self.truncation
        sizes = np.minimum(*(view(pc.binary_length(columns[name].fill_null("")), np.int64) for name in self.texts))
        places = np.setdiff1d(np.flatnonzero(sizes + _MOST_ADDED_IDS >= (layout.length or 0)), list(bad)).astype(int)
        if len(places):
            long = {name: column.take(arrow(places)) for name, column in columns.items()}
            documents = self.encoded(self.encode(long, TextEncoder(tokenizer, seed=None), layout))
            for index in places[PreferenceLayout(layout.length, "truncate").would_be_equal(documents)].tolist():
                bad[index] = f"its sides are the same in their first {layout.length:,} tokens, where they would be cut"

    def rewritten(self, columns: Columns, rewrite: Callable[[str], str], bad: dict[int, str]) -> Columns:
        changed = _together(*(self.side.rewritten(side, rewrite, bad) for side in _apart(columns)))
        if changed:
            mark(bad, pc.equal(*map(self.side.identities, _apart(columns | changed))), _EQUAL)
            self._mark_cut_alike(columns | changed, bad)
        return changed

    def column_of(self, key: str) -> str:
        return {"rejected": self.texts[1]}.get(key, "text" if key in (*self.fields, "system") else key)

    def main_texts(self, columns: Columns) -> pa.Array:
        return self.contents(columns)

    def contents(self, columns: Columns) -> pa.Array:
        return joined(dict(zip(_SIDES, self.bounded_texts(columns), strict=True)), _SIDES, "\n")

    def bounded_texts(self, columns: Columns) -> list[pa.Array]:
        return list(map(self.side.contents, _apart(columns)))

    def bounded_ids(self, columns: Columns) -> list[Int64s]:
        return [list_lengths(columns[name]) for name in self.input_ids]

    def searched(self, columns: Columns) -> list[pa.Array]:
        return [texts for side in _apart(columns) for texts in self.side.searched(side)]

    def identities(self, columns: Columns) -> pa.Array:
        return joined(dict(zip(_SIDES, map(self.side.identities, _apart(columns)), strict=True)), _SIDES, "\0")

    def aspects(self, columns: Columns) -> Aspects:
        return Aspects._make(map(list.__add__, *map(self.side.aspects, _apart(columns))))

    def openings(self, columns: Columns) -> pa.Array:
        """The prompt. Where whole texts don't tell its end, it is the start of the first sentence that they share."""
        if self.has_prompt:
            return self.side.openings(columns)
        pairs = zip(*(columns[name].to_pylist() for name in self.texts), strict=True)
        shared = (os.path.commonprefix(pair) or pair[0] for pair in pairs)  # noqa: RUF071
        return strings(_FIRST_SENTENCE.findall(text)[0][:_LONGEST_OPENING] for text in shared)

    def split_keys(self, columns: Columns, as_in_format_2: bool = False) -> pa.Array:
        return self.side.split_keys(columns | {"prompt": self.openings(columns)})

    def plain_texts(self, columns: Columns) -> list[pa.Array]:
        return [texts for side in _apart(columns) for texts in self.side.plain_texts(side)]

    def encode(self, columns: Columns, encoder: TextEncoder, layout: LayoutSettings) -> Columns:
        chosen, rejected = (self.side.encode(side, encoder, layout)["ids"] for side in _apart(columns))
        return {"ids": chosen, "second": rejected}

    def lengths(self, documents: Encoded) -> Int64s:
        return longer_sides(documents)

    def layout(self, spec: LayoutSpec, settings: LayoutSettings, tokenizer: Tokenizer) -> Layout:
        return PreferenceLayout(spec.length, spec.overflow)

    def as_records(self, columns: Columns) -> pa.Table:
        chosen, rejected = map(self.side.as_records, _apart(columns))
        table = chosen.add_column(2, rejected.field("completion").with_name("rejected"), rejected["completion"])
        table = table.set_column(1, chosen.field("completion").with_name("chosen"), chosen["completion"])
        return table if self.has_prompt else table.drop_columns("prompt")

    def card(self, subject: Subject) -> list[str | None]:
        return [trl.reward_section(subject)]


class _ChatSide(ChatCompletions):
    """A side as a reward model will get it, which is without a stop that the template leaves out."""

    ending = "as printed"

    def of_pairs(self, records: PendingRecords) -> Columns:
        pairs = of_each(self._read_pair, chat_fields.each_record(records.columns), records.bad)
        chosen = self.documents([pair[0] if pair else None for pair in pairs], records)
        uncounted = records._replace(counters=Counters())
        columns = _together(chosen, self.documents([pair[1] if pair else None for pair in pairs], uncounted))
        if self.chat:
            mark(records.bad, pc.equal(*(columns[name] for name in Preferences.texts)), f"{_EQUAL} once it is printed")
        return columns

    def _read_pair(self, record: Fields) -> list[Conversation]:
        prompt, chosen, rejected = (self.messages_in(record, key) for key in Preferences.fields)
        pair = read_pair(prompt, chosen, rejected, chat_fields.context_of(record))
        if meaning.are_the_same(*pair):
            raise Refused(_EQUAL)
        return pair


def _together(chosen: Columns, rejected: Columns) -> Columns:
    return chosen | {_OF_REJECTED + name: column for name, column in rejected.items()}


def _apart(columns: Columns) -> tuple[Columns, Columns]:
    own = (name for name in columns if name.startswith(_OF_REJECTED))
    rejected = {name.removeprefix(_OF_REJECTED): columns[name] for name in own}
    return ({name: columns[name] for name in rejected}, rejected) if columns else (columns, columns)
