"""A prompt and the completion to learn. Texts are joined with nothing between, and messages make a conversation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.chat.conversation import ASSISTANT, Conversation
from tokenmill.chat.reading.messages import is_conversation, read_completion
from tokenmill.kernels.arrays import table_of
from tokenmill.kernels.spans import strings
from tokenmill.shapes.completions import Wrapping, with_loss_on_completions
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.encoding.encoder import TextEncoder
from tokenmill_beam.encoding.special_tokens import eos_id_of, template_of
from tokenmill_beam.settings import Section
from tokenmill_beam.settings.fields import TextField
from tokenmill_beam.settings.layout import LayoutSettings
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.shapes import conversations
from tokenmill_beam.shapes.answers import Answers, refuse_spoilt, with_flags
from tokenmill_beam.shapes.conversations import ChatKeys, Conversations
from tokenmill_beam.shapes.labels import Labels
from tokenmill_beam.shapes.shape import Aspects, PendingRecords, Setup, Shape, joined, mapped
from tokenmill_beam.sources.formats import Columns, Kind, Role
from tokenmill_beam.sources.formats.reasons import mark
from tokenmill_beam.sources.planning.source import Source

_AS_MESSAGES = "To make them messages, set tokenizer.chat_template: default"


class CompletionKeys(Section):
    prompt: TextField | None = None
    """In place of `text`, with `completion`: the field with a prompt, which is a text or messages."""
    completion: TextField | None = None
    """The field with what is to be learned after the prompt."""


class Completions(Answers):
    sections = (CompletionKeys, ChatKeys)
    fields = {"prompt": Kind.TEXT_OR_JSON, "completion": Kind.TEXT_OR_JSON}
    chosen_by = ("prompt", "completion")
    compared = ("completion",)

    @classmethod
    def roles(cls, keys: Any) -> dict[str, Role]:
        return conversations.with_usual_fields(super().roles(keys), keys)

    @classmethod
    def recognize(cls, first_values: Mapping[str, object]) -> tuple[str, str] | None:
        are_messages = all(conversations.holds_messages(first_values.get(name)) for name in cls.fields)
        return ("conversations", "`prompt: prompt, completion: completion`") if are_messages else None

    @classmethod
    def of(cls, source: Source, labels: Labels | None, setup: Setup) -> Shape:
        settings = setup.tokenizer_settings
        plain = frozenset(key for key in cls.fields if _is_plain(source, key))
        if len(plain) < len(cls.fields) or settings.chat_template is not None:
            return replace(_AsMessages.of(source, labels, setup), plain=plain)
        keys = cast(ChatKeys, source.request.settings)
        for_chats: dict[str, object] = {
            "tokenizer.chat_options": settings.chat_options,
            "tokenizer.chat_date": settings.chat_date,
            "input.tools": keys.tools,
            "input.system": keys.system,
        }
        if given := [key for key, value in for_chats.items() if value]:
            raise JobError(given[0], f"only applies to conversations, and the prompts are texts. {_AS_MESSAGES}")
        if setup.tokenizer:
            _wrapping(setup.layout, setup.tokenizer)
        return cls()

    @property
    def resolved(self) -> dict[str, dict[str, object]]:
        return {"layout": {"append_eos": False}}

    def compose(self, records: PendingRecords) -> Columns:
        return self._documents({key: records.columns[key] for key in self.fields}, records.bad)

    def rewritten(self, columns: Columns, rewrite: Callable[[str], str]) -> Columns:
        bad: dict[int, str] = {}
        documents = self._documents({key: mapped(columns[key], rewrite) for key in self.fields}, bad)
        refuse_spoilt(bad)
        return documents

    def _documents(self, columns: Columns, bad: dict[int, str]) -> Columns:
        mark(bad, pc.equal(columns["completion"], ""), "its completion is empty")
        return {"text": joined(columns, self.fields, "")} | columns

    def hashed(self, columns: Columns) -> pa.Array:
        return joined(columns, self.fields, "\n")

    def searched(self, columns: Columns) -> list[pa.Array]:
        """The prompt and completion, joined and apart, as a prompt's last word may go on into the completion."""
        return [columns["text"], self.hashed(columns)]

    def aspects(self, columns: Columns) -> Aspects:
        return Aspects([columns["text"], columns["completion"]], [], [])

    def openings(self, columns: Columns) -> pa.Array:
        return columns["prompt"]

    def encode(self, columns: Columns, encoder: TextEncoder, layout: LayoutSettings) -> Columns:
        """Encode the records with their special tokens, before the layout, so that truncation cuts the end."""
        tokenizer = encoder.tokenizer
        wholes = encoder.encode(columns["text"])
        prompts = encoder.ids_of(columns["prompt"])
        documents = with_loss_on_completions(prompts, wholes, _wrapping(layout, tokenizer), tokenizer.spelled_size)
        return with_flags(documents._replace(trained=None) if layout.train_on == "all" else documents)

    def as_records(self, columns: Columns) -> pa.Table:
        completions = map(str.removeprefix, columns["text"].to_pylist(), columns["prompt"].to_pylist())
        return table_of({"prompt": columns["prompt"], "completion": strings(completions)})


@dataclass(frozen=True)
class _AsMessages(Conversations):
    plain: frozenset[str] = frozenset()
    """Which of the prompt and the completion are a text that stands for one message."""

    chosen_by = Completions.chosen_by

    def _read(self, record: dict[str, Any]) -> Conversation:
        prompt, completion = (
            [{"role": role, "content": record[key]}] if key in self.plain else record[key]
            for key, role in (("prompt", "user"), ("completion", ASSISTANT))
        )
        return read_completion(prompt, completion, *conversations.usual_fields_of(record))


def _is_plain(source: Source, key: str) -> bool:
    """Whether a field holds texts, and not messages or the JSON of messages."""
    if source.spec.roles[key].field in source.spec.loose:
        return False
    first = source.first_values(key)
    return 2 * sum(map(is_conversation, first)) <= len(first)


def _wrapping(layout: LayoutSettings, tokenizer: Tokenizer) -> Wrapping:
    eos_id = eos_id_of(layout, tokenizer)
    if eos_id is None:
        raise JobError("layout.eos_token", "is needed to end completions, as the tokenizer's files name no end token")
    return Wrapping.of(template_of(layout, tokenizer), eos_id)
