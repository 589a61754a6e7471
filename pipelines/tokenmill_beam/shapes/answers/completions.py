"""A prompt and the completion to learn. Texts are joined with nothing between, and messages make a conversation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.chat.conversation import Conversation
from tokenmill.chat.reading.prompts import read_completion
from tokenmill.chat.writing import Fields
from tokenmill.kernels.arrays import table_of, view
from tokenmill.kernels.spans import strings
from tokenmill.shapes.completions import with_loss_on_completions
from tokenmill_beam.encoding.encoder import TextEncoder
from tokenmill_beam.settings import Section
from tokenmill_beam.settings.fields import TextField
from tokenmill_beam.settings.layout import LayoutSettings
from tokenmill_beam.shapes.answers import chat_fields
from tokenmill_beam.shapes.answers.chat_fields import ChatKeys, LossKeys, PromptKeys
from tokenmill_beam.shapes.answers.prompts import WithPrompt
from tokenmill_beam.shapes.answers.shape import Answers, train_on_of, with_flags, wrapping_of
from tokenmill_beam.shapes.labels import Labels
from tokenmill_beam.shapes.shape import Aspects, PendingRecords, Setup, Shape, joined, mapped
from tokenmill_beam.sources.formats import Columns, Kind, Role
from tokenmill_beam.sources.formats.reasons import mark
from tokenmill_beam.sources.planning.source import Source

_TEXTS = ("prompt", "completion")


class CompletionKeys(Section):
    completion: TextField | None = None
    """The field with what is to be learned after `prompt`."""


class ChatCompletions(WithPrompt):
    chosen_by = record_keys = _TEXTS

    def _read(self, record: Fields) -> Conversation:
        prompt, completion = (self.messages_in(record, key) for key in _TEXTS)
        return read_completion(prompt, completion, chat_fields.context_of(record))


@dataclass(frozen=True)
class Completions(Answers):
    trains_all: bool | None = None
    """It is None where a pipeline leaves that to its `LayOut`."""

    sections = (PromptKeys, CompletionKeys, ChatKeys, LossKeys)
    fields: ClassVar[Mapping[str, Kind]] = dict.fromkeys(_TEXTS, Kind.TEXT_OR_JSON)
    chosen_by = _TEXTS
    compared = ("completion",)
    as_messages: ClassVar[type[ChatCompletions]] = ChatCompletions

    @classmethod
    def roles(cls, keys: Any) -> dict[str, Role]:
        return chat_fields.with_usual_fields(super().roles(keys), keys)

    @classmethod
    def recognize(cls, first_values: Mapping[str, object]) -> tuple[str, str] | None:
        if "instruction" in first_values and "output" in first_values:
            return "instructions", '`prompt: {format: "{instruction}\\n\\n{input?}"}, completion: output`'
        are_messages = all(chat_fields.holds_messages(first_values.get(name)) for name in _TEXTS)
        return ("conversations", "`prompt: prompt, completion: completion`") if are_messages else None

    @classmethod
    def of(cls, source: Source, labels: Labels | None, setup: Setup) -> Shape:
        texts = chat_fields.texts_among_messages(source, _TEXTS, setup)
        if texts is not None:
            return replace(cls.as_messages.of(source, labels, setup), plain=texts)
        if setup.tokenizer:
            wrapping_of(setup.layout, setup.tokenizer)
        train_on = train_on_of(source, setup.layout)
        return cls(trains_all=train_on == "all" if setup.layout.train_on else None)

    @property
    def resolved(self) -> dict[str, dict[str, object]]:
        return {"layout": {"append_eos": False}}

    def compose(self, records: PendingRecords) -> Columns:
        chat_fields.refuse_what_precedes(records)
        return self._documents({key: records.columns[key] for key in _TEXTS}, records.bad)

    def rewritten(self, columns: Columns, rewrite: Callable[[str], str], bad: dict[int, str]) -> Columns:
        return self._documents({key: mapped(columns[key], rewrite) for key in _TEXTS}, bad)

    def _documents(self, columns: Columns, bad: dict[int, str]) -> Columns:
        mark(bad, pc.equal(columns["completion"], ""), "its completion is empty")
        trains_all = pa.repeat(pa.scalar(self.trains_all, pa.bool_()), len(columns["prompt"]))
        return {"text": joined(columns, _TEXTS, ""), "trains_all": trains_all} | columns

    def hashed(self, columns: Columns) -> pa.Array:
        return joined(columns, _TEXTS, "\n")

    def searched(self, columns: Columns) -> list[pa.Array]:
        """The prompt and completion, joined and apart, as a prompt's last word may go on into the completion."""
        return [columns["text"], self.hashed(columns)]

    def identities(self, columns: Columns) -> pa.Array:
        return joined(columns, ("text", *_TEXTS), "\0")

    def aspects(self, columns: Columns) -> Aspects:
        return Aspects([columns["text"], columns["completion"]], [], [])

    def openings(self, columns: Columns) -> pa.Array:
        return columns["prompt"]

    def encode(self, columns: Columns, encoder: TextEncoder, layout: LayoutSettings) -> Columns:
        """Encode the records with their special tokens, before the layout, so that truncation cuts the end."""
        tokenizer = encoder.tokenizer
        wholes = encoder.encode(columns["text"])
        prompts = encoder.ids_of(columns["prompt"])
        documents = with_loss_on_completions(prompts, wholes, wrapping_of(layout, tokenizer), tokenizer.spelled_size)
        trains_all = view(columns["trains_all"].fill_null(layout.train_on == "all").cast(pa.int8()), np.bool_)
        return with_flags(documents._replace(trained=documents.trained | trains_all.repeat(documents.ids.lengths)))

    def as_records(self, columns: Columns) -> pa.Table:
        completions = map(str.removeprefix, columns["text"].to_pylist(), columns["prompt"].to_pylist())
        return table_of({"prompt": columns["prompt"], "completion": strings(completions)})
