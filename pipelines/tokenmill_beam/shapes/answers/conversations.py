"""A list of messages, as the tokenizer's chat template prints it, with the loss on the answers.

Only rendering tells whether a record is good. So that is done as its document is made, and the text goes along in a
column that only encoding reads. Filters, duplicates and splits go by what the messages say.
"""

import datetime
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.chat import meaning
from tokenmill.chat.conversation import Composed, Conversation
from tokenmill.chat.reading.messages import read_conversation
from tokenmill.chat.rewriting import with_texts_rewritten
from tokenmill.chat.writing import Fields, conversation_of, record_of
from tokenmill.errors import SettingError
from tokenmill.kernels.arrays import Ragged, arrow, view
from tokenmill.kernels.spans import strings_of_bytes
from tokenmill.shapes.encoded import Encoded
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.encoding.encoder import TextEncoder
from tokenmill_beam.settings import Section
from tokenmill_beam.settings.layout import LayoutSettings
from tokenmill_beam.settings.values import JobError, Text
from tokenmill_beam.shapes.answers import chat_fields
from tokenmill_beam.shapes.answers.chat_fields import OPTIONS, ChatKeys, LossKeys
from tokenmill_beam.shapes.answers.each_record import of_each, offloaded
from tokenmill_beam.shapes.answers.shape import Answers, train_on_of, with_flags, wrapping_of
from tokenmill_beam.shapes.labels import Labels
from tokenmill_beam.shapes.shape import OF_SHAPE, Aspects, PendingRecords, Setup, columns_of, joined
from tokenmill_beam.sources.formats import Columns, Kind, Role
from tokenmill_beam.sources.formats.loose import as_json, json_field, json_lists, json_text
from tokenmill_beam.sources.planning.source import Source
from tokenmill_beam.store.counters import Counters

# A job of another shape is spared the import of Jinja.
if TYPE_CHECKING:
    from tokenmill.chat.composer import ChatSpec

SAID: dict[str, Callable[[Conversation], str]] = {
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
AS_READ = "as_read"
"""The column with each record's JSON, for the steps that rewrite it."""
_KEY_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,39}")
_MOST_KEYS_NAMED = 32


class MessageKeys(Section):
    messages: Text | None = None
    """In place of `text`: the field with a conversation."""


@dataclass(frozen=True)
class Conversations(Answers):
    chat: "ChatSpec | None" = None
    """How conversations are rendered, or None to leave the text empty."""
    stop_token: str | None = None
    date: datetime.date | None = None
    """The day that the template prints."""
    options: Mapping[str, Any] | None = None
    """The variables that the job and the source give the template."""
    stays_text: bool = False
    """Whether the job writes records. The JSON of each then goes along, as its text if nothing renders it."""
    made_again: Literal["each", "turns"] | None = None
    """The column in which the conversations go along, to be rendered in part when they are encoded."""

    sections: ClassVar[tuple[type[Section], ...]] = (MessageKeys, ChatKeys, LossKeys)
    fields: ClassVar[Mapping[str, Kind]] = {"messages": Kind.JSON}
    chosen_by: ClassVar[tuple[str, ...]] = ("messages",)
    compared = (*SAID, AS_READ)
    is_rendered = True
    may_expand = True
    ending: ClassVar[Literal["stop", "as printed", "generation prompt"]] = "stop"
    record_keys: ClassVar[tuple[str, ...]] = ("messages",)
    """The fields of a written record that hold messages."""

    @classmethod
    def roles(cls, keys: Any) -> dict[str, Role]:
        return chat_fields.with_usual_fields(super().roles(keys), keys)

    @classmethod
    def recognize(cls, first_values: Mapping[str, object]) -> tuple[str, str] | None:
        name = chat_fields.field_with_messages(first_values, *first_values)
        return None if name is None else ("conversations", f"`messages: {name}`")

    @classmethod
    def of(cls, source: Source, labels: Labels | None, setup: Setup) -> Self:
        from tokenmill.chat.composer import composer_for

        tokenizer, settings, layout, first_day = setup
        keys = cast(ChatKeys, source.request.settings)
        options = settings.chat_options | keys.chat_options
        train_on = train_on_of(source, layout) if cls.ending == "stop" else "all"
        if tokenizer is None and layout.is_text:
            return cls(stays_text=True, options=options)
        if tokenizer is None:
            raise SettingError("conversations need `tokenizer=`, whose chat template renders them")
        if layout.prepend_bos is not None:
            reason = "does not apply to conversations, whose template writes any begin token"
            raise JobError("layout.prepend_bos", reason)
        date = settings.chat_date or (first_day() if _prints_date(tokenizer) else None)
        try:
            chat = tokenizer.chat_spec(
                options, date, "last" if train_on == "each" else train_on, keys.on_lost_reasoning
            )
        except SettingError as error:
            section = "input" if error.setting == "chat_options" and keys.chat_options else "tokenizer"
            raise JobError(f"{section}.{error.setting}", str(error)) from error
        without_tools, with_tools = (composer_for(chat, has_tools).stop_tokens for has_tools in (False, True))
        stops = with_tools if with_tools.last_stop and not without_tools.last_stop else without_tools
        end_token = None if tokenizer.eos_id is None else tokenizer.id_to_token(tokenizer.eos_id)
        appended = _appended(layout, end_token) if stops.last_stop is None and cls.ending == "stop" else ""
        return cls(
            chat=replace(chat, appended=appended, ending=cls.ending),
            stop_token=None if end_token in stops.stops else stops.last_stop,
            date=date,
            options=options,
            stays_text=layout.is_text,
            made_again="each" if train_on == "each" else "turns" if layout.overflow == "turns" else None,
        )

    @property
    def resolved(self) -> dict[str, dict[str, object]]:
        return {"layout": {"append_eos": bool(self.chat and self.chat.appended)}, "tokenizer": {"chat_date": self.date}}

    @property
    def is_cut_at_turns(self) -> bool:
        return self.made_again is not None

    def not_read_for(self, layout: LayoutSettings) -> list[str]:
        train_on = "each" if self.made_again == "each" else self.chat and self.chat.train_on
        differs = {
            "train_on": layout.train_on not in (None, train_on),
            "overflow": layout.overflow == "turns" and not self.made_again,
        }
        return [key for key in differs if differs[key]]

    def compose(self, records: PendingRecords) -> Columns:
        return offloaded(self._composed, records)

    def _composed(self, records: PendingRecords) -> Columns:
        return self.documents(of_each(self._read, chat_fields.each_record(records.columns), records.bad), records)

    def _read(self, record: Fields) -> Conversation:
        return read_conversation(record["messages"], chat_fields.context_of(record))

    def rewritten(self, columns: Columns, rewrite: Callable[[str], str], bad: dict[int, str]) -> Columns:
        before = list(map(json.loads, columns[AS_READ].to_pylist()))
        each = [with_texts_rewritten(one, rewrite) for one in before]
        places = np.flatnonzero([new != old for new, old in zip(each, before, strict=True)])
        if not len(places):
            return {}
        own = {name: column.take(places) for name, column in columns.items()}
        records = PendingRecords(own, kept={}, bad={}, counters=Counters(), is_cleaned=True, may_be_rewritten=True)
        changed = self.documents(of_each(conversation_of, [each[place] for place in places], records.bad), records)
        for index, reason in records.bad.items():
            bad.setdefault(int(places[index]), reason)
        order = np.arange(len(each))
        order[places] = len(each) + np.arange(len(places))
        return {name: pa.concat_arrays([columns[name], column]).take(order) for name, column in changed.items()}

    def documents(self, conversations: Sequence[Conversation | None], records: PendingRecords) -> Columns:
        """The columns for some conversations, with None for each record that is bad already."""
        composed = of_each(lambda one: self._render(one, records.counters), conversations, records.bad)
        good = [None if index in records.bad else one for index, one in enumerate(conversations)]
        columns = rendered([one.pieces if one else [b""] for one in composed])
        columns |= {name: _column(SAID[name], good) for name in names_said(records)}
        if records.may_be_rewritten:
            columns[AS_READ] = _column(lambda one: json_text(record_of(one)), good)
        if self.stays_text:
            columns["record" if self.chat else "text"] = _column(self._as_written, good)
        if self.chat and self.made_again:
            from tokenmill_beam.shapes.answers.prefixes import Whole

            columns[self.made_again] = _column(lambda one: Whole(one, cast("ChatSpec", self.chat)).to_json(), good)
        return columns

    def _render(self, conversation: Any, counters: Counters) -> Composed | None:
        """Render a conversation, and count what that found. A key that is named must look like a name."""
        if self.chat is None:
            return None
        from tokenmill.chat.composer import composer_for

        composer = composer_for(self.chat, bool(conversation.tools))
        composed = composer.compose(conversation)
        left_out = composed.left_out
        if self.made_again == "each":
            from tokenmill_beam.shapes.answers.prefixes import Whole

            rows = Whole(conversation, self.chat).for_each_answer()
            left_out = frozenset().union(*(row.left_out for row in rows))
            left_out -= set() if self.chat.may_lose_reasoning else {"reasoning"}  # Each row has its own answer's.
        counters.special_text += composed.has_special_text
        for kind in left_out:
            counters.left_out[kind] += 1
        if (conversation.other_keys or conversation.options) and len(counters.unread_keys) < _MOST_KEYS_NAMED:
            counters.unread_keys.update(sorted(filter(_KEY_NAME.fullmatch, composer.unread_keys(conversation))))
        return composed

    def _as_written(self, conversation: Conversation) -> str:
        """A record's JSON. It has the job's options too, as a trainer will render it."""
        return json_text(record_of(conversation) | {OPTIONS: {**(self.options or {}), **(conversation.options or {})}})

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

    def plain_texts(self, columns: Columns) -> list[pa.Array]:
        """What is printed between the template's special tokens."""
        from tokenmill.chat.markup import ALIAS

        tokens = sorted(self.chat.special_tokens if self.chat else (), key=len, reverse=True)
        aliases = "|".join(rf"\Q{token}\E" for token in tokens)
        return [pc.split_pattern_regex(columns["text"], f"{ALIAS}(?:{aliases})").flatten()]

    def expanded(self, table: pa.Table, counters: Counters, layout: LayoutSettings) -> pa.Table:
        """A row for each answer, of the sources that ask for that."""
        if self.chat is None or layout.train_on is None or table[f"{OF_SHAPE}each"].null_count == len(table):
            return table
        from tokenmill_beam.shapes.answers import prefixes

        columns, owners = prefixes.expanded(columns_of(table), self.chat)
        table = table.drop_columns([OF_SHAPE + name for name in ("text", "edges", "each")]).take(owners)
        for name, column in columns.items():
            table = table.append_column(OF_SHAPE + name, column)
        return table

    def encode(self, columns: Columns, encoder: TextEncoder, layout: LayoutSettings) -> Columns:
        from tokenmill.chat.encoder import Marked
        from tokenmill_beam.shapes.answers.prefixes import with_turns_cut

        of_chats = encoder.tokenizer.chat.encoder
        documents = of_chats.encode(Marked(columns["text"], Ragged.from_arrow(columns["edges"])))
        encoder.check(columns["text"], documents.ids, of_chats)
        if (is_text := view(columns["is_text"], np.bool_)).any():
            assert documents.trained is not None
            documents = wrapping_of(layout, encoder.tokenizer).around(documents.ids, documents.trained, is_text)
        encoded = with_flags(documents)
        if self.chat and layout.length and layout.overflow == "turns":
            encoded = with_turns_cut(encoded, columns["turns"], self.chat, layout.length, of_chats)
        return encoded | {name: columns[name] for name in columns if name == "opens_record"}

    def encoded(self, columns: Columns) -> Encoded:
        opens_record = view(columns["opens_record"], np.bool_) if "opens_record" in columns else None
        lost = view(columns["lost"], np.int64) if "lost" in columns else None
        return super().encoded(columns)._replace(opens_record=opens_record, lost=lost)

    def as_records(self, columns: Columns) -> pa.Table:
        """Each message and each tool as JSON, which is how `datasets` stores objects that differ in their keys."""
        records = list(map(json.loads, columns.get("record", columns["text"]).to_pylist()))
        schema = pa.schema([*(json_lists(key) for key in (*self.record_keys, "tools")), json_field(OPTIONS)])
        return pa.table([as_json([record[field.name] for record in records], field) for field in schema], schema=schema)


def names_said(records: PendingRecords) -> Iterable[str]:
    return SAID if records.is_cleaned else _ALWAYS_SAID


def rendered(pieces: Sequence[list[bytes]], are_texts: bool = False) -> Columns:
    """The columns that encoding reads."""
    from tokenmill.chat.encoder import Marked

    texts, edges = Marked.of(pieces)
    is_text = arrow(np.full(len(pieces), are_texts, np.int8))
    no_wholes = dict.fromkeys(("each", "turns"), pa.nulls(len(pieces), pa.large_string()))
    return {"text": texts, "edges": edges.to_arrow(), "is_text": is_text} | no_wholes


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


def _column(describe: Callable[[Conversation], str], conversations: list[Conversation | None]) -> pa.Array:
    """A text for each conversation. Lone surrogates are replaced, as JSON within a text may hold the escape of one."""
    return strings_of_bytes([describe(one).encode(errors="replace") if one else b"" for one in conversations])
