"""A prompt alone, as a record for reinforcement learning."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.chat.conversation import Conversation
from tokenmill.chat.reading.prompts import read_prompt, with_history
from tokenmill.chat.writing import Fields
from tokenmill_beam.settings.formats import ShardKind
from tokenmill_beam.settings.layout import LayoutSettings
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.shapes.answers import chat_fields
from tokenmill_beam.shapes.answers.chat_fields import ChatKeys, PromptKeys
from tokenmill_beam.shapes.answers.conversations import Conversations
from tokenmill_beam.shapes.cards import trl
from tokenmill_beam.shapes.labels import Labels
from tokenmill_beam.shapes.shape import PendingRecords, Setup, Shape
from tokenmill_beam.sources.formats import Columns, Kind, Role
from tokenmill_beam.sources.formats.reasons import mark
from tokenmill_beam.sources.planning.source import Source


class Prompts(Shape):
    sections = (PromptKeys, ChatKeys)
    fields = {"prompt": Kind.TEXT_OR_JSON}
    chosen_by = ("prompt",)
    other_keys = ("tokenizer.chat_options", "tokenizer.chat_date")
    advice_on_mixing = f". {chat_fields.AS_MESSAGES}"
    texts = ("prompt",)
    trainer_of_records = trl.GRPO

    @classmethod
    def is_chosen(cls, keys: Mapping[str, Any]) -> bool:
        return bool(keys.get("prompt")) and not keys.get("completion")

    @classmethod
    def roles(cls, keys: Any) -> dict[str, Role]:
        return chat_fields.with_usual_fields(super().roles(keys), keys)

    @classmethod
    def layout_for(cls, layout: LayoutSettings, shard_kind: ShardKind) -> LayoutSettings:
        raise JobError("input.completion", "is required: the two go together. Prompts alone are for layout: records")

    @classmethod
    def of(cls, source: Source, labels: Labels | None, setup: Setup) -> Shape:
        texts = chat_fields.texts_among_messages(source, cls.fields, setup)
        return cls() if texts is None else replace(_ChatPrompts.of(source, labels, setup), plain=texts)

    def compose(self, records: PendingRecords) -> Columns:
        chat_fields.refuse_what_precedes(records)
        mark(records.bad, pc.equal(records.columns["prompt"], ""), "its prompt is empty")
        return {"prompt": records.columns["prompt"]}


@dataclass(frozen=True)
class WithPrompt(Conversations):
    """Conversations that are read from a prompt, and from any fields that follow it."""

    plain: frozenset[str] = frozenset()
    """The keys whose fields hold a text that stands for one message."""

    def messages_in(self, record: Fields, key: str) -> Any:
        if key not in record:
            return []
        role = "user" if key == "prompt" else "assistant"
        messages = [{"role": role, "content": record[key]}] if key in self.plain else record[key]
        return with_history(record.get("history"), messages) if key == "prompt" else messages


class _ChatPrompts(WithPrompt):
    chosen_by = Prompts.chosen_by
    ending = "generation prompt"
    has_loss_mask = False

    def as_records(self, columns: Columns) -> pa.Table:
        table = super().as_records(columns)
        return table.set_column(0, table.field(0).with_name("prompt"), table[0])

    def _read(self, record: Fields) -> Conversation:
        return read_prompt(self.messages_in(record, "prompt"), chat_fields.context_of(record))
