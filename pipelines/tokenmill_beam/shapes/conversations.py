"""A list of messages, as the tokenizer's chat template prints it, with the loss on the answers.

Only rendering tells whether a record is good. So that is done as its document is made, and the text goes along in a
column that only encoding reads. Filters, duplicates and splits go by what the messages say.
"""

import datetime
import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, cast

import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.chat import Refused, meaning
from tokenmill.chat.conversation import Conversation
from tokenmill.chat.reading.messages import is_conversation, read_conversation
from tokenmill.chat.rewriting import with_texts_rewritten
from tokenmill.chat.writing import Fields, conversation_of, record_of
from tokenmill.errors import SettingError
from tokenmill.kernels.arrays import Ragged
from tokenmill.kernels.spans import strings
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.encoding.encoder import TextEncoder
from tokenmill_beam.offload import offload
from tokenmill_beam.settings import Section
from tokenmill_beam.settings.fields import TextField, names_in
from tokenmill_beam.settings.layout import LayoutSettings
from tokenmill_beam.settings.values import JobError, Text
from tokenmill_beam.shapes.answers import Answers, refuse_spoilt, with_flags
from tokenmill_beam.shapes.labels import Labels
from tokenmill_beam.shapes.shape import Aspects, PendingRecords, Setup, joined
from tokenmill_beam.sources.formats import Columns, Kind, Role, values
from tokenmill_beam.sources.formats.loose import as_json, as_python, json_field, json_lists, json_text
from tokenmill_beam.sources.formats.reasons import Reason
from tokenmill_beam.sources.planning.source import Source
from tokenmill_beam.store.counters import Counters

# A job of another shape is spared the import of Jinja.
if TYPE_CHECKING:
    from tokenmill.chat.composer import ChatSpec, Composed

_OPTIONS = "chat_template_kwargs"
_USUAL_FIELDS = {
    "system": Role("system", Kind.TEXT),
    "tools": Role("tools", Kind.JSON),
    "functions": Role("functions", Kind.JSON),
    "loss_mask": Role("loss_mask", Kind.JSON),
    "options": Role(_OPTIONS, Kind.JSON),
}
"""What a record may have beside its messages, without the job's saying so."""
_SAID: dict[str, Callable[[Conversation], str]] = {
    "opening": meaning.opening,
    "instructions": meaning.instructions,
    "dialogue": meaning.dialogue,
    "answers": meaning.answers,
    "last_answer": meaning.last_answer,
    "form": meaning.form,
    "meaning": meaning.whole,
}
_ALWAYS_SAID = ("opening", "instructions", "dialogue")
"""What the splits and the origins go by."""
_AS_READ = "as_read"
"""The column with each record's JSON, for the steps that rewrite it."""
_LOST_REASONING = "To train without it, set input.on_lost_reasoning: drop. Or choose another tokenizer.chat_template."
_KEY_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,39}")
_MOST_KEYS_NAMED = 32


class MessageKeys(Section):
    messages: Text | None = None
    """In place of `text`: the field with a conversation."""


class ChatKeys(Section):
    tools: Text | None = None
    """For conversations: the field with the tools that may be called. By default `tools`, where there is one.
    `''` reads none."""
    system: TextField | None = None
    """For conversations: the field with a system message to put first, where it is not empty. By default `system`,
    where there is one. `''` reads none."""
    on_lost_reasoning: Literal["fail", "drop"] = "fail"
    """For conversations: with `drop`, reasoning that the chat template never prints is left out and counted."""


@dataclass(frozen=True)
class Conversations(Answers):
    chat: "ChatSpec | None" = None
    """How conversations are rendered, or None to leave the text empty."""
    stop_token: str | None = None
    date: datetime.date | None = None
    """The day that the template prints."""
    stays_text: bool = False
    """Whether the job writes records. The JSON of each then goes along, as its text if nothing renders it."""

    sections: ClassVar[tuple[type[Section], ...]] = (MessageKeys, ChatKeys)
    fields = {"messages": Kind.JSON}
    chosen_by: ClassVar[tuple[str, ...]] = ("messages",)
    compared = (*_SAID, _AS_READ)
    is_rendered = True

    @classmethod
    def roles(cls, keys: Any) -> dict[str, Role]:
        return with_usual_fields(super().roles(keys), keys)

    @classmethod
    def recognize(cls, first_values: Mapping[str, object]) -> tuple[str, str] | None:
        names = (name for name, value in first_values.items() if holds_messages(value))
        return next((("conversations", f"`messages: {name}`") for name in names), None)

    @classmethod
    def of(cls, source: Source, labels: Labels | None, setup: Setup) -> Self:
        from tokenmill.chat.composer import composer_for

        tokenizer, settings, layout, first_day = setup
        if tokenizer is None and layout.is_text:
            return cls(stays_text=True)
        if tokenizer is None:
            raise SettingError("conversations need `tokenizer=`, whose chat template renders them")
        if layout.prepend_bos is not None:
            reason = "does not apply to conversations, whose template writes any begin token"
            raise JobError("layout.prepend_bos", reason)
        date = settings.chat_date or (first_day() if _prints_date(tokenizer) else None)
        on_lost_reasoning = cast(ChatKeys, source.request.settings).on_lost_reasoning
        try:
            chat = tokenizer.chat_spec(settings.chat_options, date, layout.train_on or "assistant", on_lost_reasoning)
        except SettingError as error:
            raise JobError(f"tokenizer.{error.setting}", str(error)) from error
        without_tools, with_tools = (composer_for(chat, has_tools).stop_tokens for has_tools in (False, True))
        stops = with_tools if with_tools.last_stop and not without_tools.last_stop else without_tools
        end_token = None if tokenizer.eos_id is None else tokenizer.id_to_token(tokenizer.eos_id)
        if stops.last_stop is None:
            chat = replace(chat, appended=_appended(layout, end_token))
        stop_token = None if end_token in stops.stops else stops.last_stop
        return cls(chat=chat, stop_token=stop_token, date=date, stays_text=layout.is_text)

    @property
    def resolved(self) -> dict[str, dict[str, object]]:
        return {"layout": {"append_eos": bool(self.chat and self.chat.appended)}, "tokenizer": {"chat_date": self.date}}

    def compose(self, records: PendingRecords) -> Columns:
        fields = zip(*map(as_python, records.columns.values()), strict=True)
        return self._documents([dict(zip(records.columns, one, strict=True)) for one in fields], self._read, records)

    def rewritten(self, columns: Columns, rewrite: Callable[[str], str]) -> Columns:
        before = list(map(json.loads, columns[_AS_READ].to_pylist()))
        each = [with_texts_rewritten(one, rewrite) for one in before]
        if each == before:
            return {}
        records = PendingRecords(columns, kept={}, bad={}, counters=Counters(), is_cleaned=True, may_be_rewritten=True)
        documents = self._documents(each, conversation_of, records)
        refuse_spoilt(records.bad)
        return documents

    def _documents(
        self, each: list[Fields], read: Callable[[Fields], Conversation], records: PendingRecords
    ) -> Columns:
        from tokenmill.chat.encoder import Marked

        conversations = {}
        for index, fields in enumerate(each):
            try:
                if index not in records.bad:
                    conversations[index] = read(fields)
            except Refused as refusal:
                records.bad[index] = _reason(refusal)
            except RecursionError:
                records.bad[index] = "it nests too deeply"
        pieces: list[list[bytes]] = [[b""]] * len(each)
        for index, result in self._rendered(conversations):
            if isinstance(result, Refused):
                records.bad[index] = _reason(result)
            else:
                pieces[index] = result.pieces
                _count(result, records.counters)
        texts, edges = Marked.of(pieces)
        good = [None if index in records.bad else conversations[index] for index in range(len(each))]
        said = {name: _column(_SAID[name], good) for name in (_SAID if records.is_cleaned else _ALWAYS_SAID)}
        if records.may_be_rewritten or self.stays_text:
            written = strings(json_text(one and record_of(one)) for one in good)
            said |= {_AS_READ: written} if records.may_be_rewritten else {}
            said |= {"record" if self.chat else "text": written} if self.stays_text else {}
        return {"text": texts, "edges": edges.to_arrow()} | said

    def unrendered(self) -> Self:
        return replace(self, chat=None)

    def main_texts(self, columns: Columns) -> pa.Array:
        return self.contents(columns)

    def contents(self, columns: Columns) -> pa.Array:
        return pc.utf8_ltrim(joined(columns, ("instructions", "dialogue"), "\n"), "\n")

    def identities(self, columns: Columns) -> pa.Array:
        return columns["meaning"]

    def aspects(self, columns: Columns) -> Aspects:
        similar = [columns["dialogue"], columns["answers"], columns["last_answer"]]
        return Aspects(similar, [columns["instructions"]], [columns["form"]])

    def openings(self, columns: Columns) -> pa.Array:
        return columns["opening"]

    def encode(self, columns: Columns, encoder: TextEncoder, layout: LayoutSettings) -> Columns:
        from tokenmill.chat.encoder import Marked

        of_chats = encoder.tokenizer.chat.encoder
        documents = of_chats.encode(Marked(columns["text"], Ragged.from_arrow(columns["edges"])))
        encoder.check(columns["text"], documents.ids, of_chats)
        return with_flags(documents)

    def as_records(self, columns: Columns) -> pa.Table:
        """Each message and each tool as JSON, which is how `datasets` stores objects that differ in their keys."""
        records = list(map(json.loads, columns.get("record", columns["text"]).to_pylist()))
        schema = pa.schema([*(json_lists(key) for key in (*self.chosen_by, "tools")), json_field(_OPTIONS)])
        return pa.table([as_json([record[field.name] for record in records], field) for field in schema], schema=schema)

    def _read(self, record: dict[str, Any]) -> Conversation:
        return read_conversation(record["messages"], *usual_fields_of(record))

    def _rendered(self, conversations: dict[int, Conversation]) -> "Iterable[tuple[int, Composed | Refused]]":
        from tokenmill.chat.composer import compose_each

        if self.chat is None:
            return ()
        size = sum(len(message["content"]) for one in conversations.values() for message in one.messages)
        return zip(conversations, offload(size, compose_each, self.chat, [*conversations.values()]), strict=True)


def with_usual_fields(roles: dict[str, Role], keys: Any) -> dict[str, Role]:
    """The roles with the usual fields: each as the job names it, or else by its usual name if that is not taken."""
    named = {key: field for key in _USUAL_FIELDS if (field := getattr(keys, key, None)) is not None}
    roles = roles | {key: Role(field, _USUAL_FIELDS[key].kind, True) for key, field in named.items() if field}
    taken = {name for role in roles.values() for name in names_in(role.field)}
    # A kept field is read too, unless it can't be both and the job has no key to settle that with.
    taken |= keys.keep.keys() - ChatKeys.model_fields.keys()
    usual = {key: role for key, role in _USUAL_FIELDS.items() if key not in named and role.field not in taken}
    return {key: role._replace(is_optional=True, is_implied=True) for key, role in usual.items()} | roles


def usual_fields_of(record: Mapping[str, Any]) -> tuple[Any, ...]:
    return record.get("tools") or record.get("functions"), *map(record.get, ("options", "system", "loss_mask"))


def holds_messages(value: Any) -> bool:
    """Whether a field's value, or its type, is that of a conversation."""
    if not isinstance(value, pa.DataType):
        return is_conversation(value)
    is_objects = values.is_list(value) and pa.types.is_struct(value.value_type)
    return is_objects and any(field.name in ("role", "from") for field in value.value_type)


def _prints_date(tokenizer: Tokenizer) -> bool:
    return tokenizer.has_chat_template and any("strftime_now" in one for one in tokenizer.chat.templates.values())


def _appended(layout: LayoutSettings, end_token: str | None) -> str:
    """What follows a conversation whose template has no token to stop with."""
    if layout.append_eos is None:
        raise JobError(
            "layout.append_eos",
            "must be set, as the chat template ends an answer with no token, and a model would not learn to stop. "
            "With true, the end token follows the last answer. Or name the template's stop in tokenizer.add_tokens",
        )
    if layout.append_eos and end_token is None:
        raise JobError("layout.eos_token", "is needed, as the tokenizer's files name no end token")
    return (layout.append_eos and end_token) or ""


def _reason(refusal: Refused) -> Reason:
    return Reason.of(refusal.reason, str(refusal), remedy=_LOST_REASONING if refusal.setting else None)


def _column(describe: Callable[[Conversation], str], conversations: list[Conversation | None]) -> pa.Array:
    """A text for each conversation. Lone surrogates are replaced, as JSON within a text may hold the escape of one."""
    return strings(describe(one).encode(errors="replace").decode() if one else "" for one in conversations)


def _count(composed: "Composed", counters: Counters) -> None:
    """Count what rendering found. A key must look like a name, as the output may hold no other text of a record."""
    if composed.has_special_text:
        counters.special_text += 1
    counters.left_out.update(composed.left_out)
    if len(counters.unread_keys) < _MOST_KEYS_NAMED:
        counters.unread_keys.update(sorted(filter(_KEY_NAME.fullmatch, composed.unread_keys)))
