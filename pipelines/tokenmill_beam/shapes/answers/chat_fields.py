"""The keys and the fields that a record has beside its messages, and telling messages from texts."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, cast

import pyarrow as pa

from tokenmill.chat.reading.messages import Context, is_conversation
from tokenmill.chat.writing import Fields
from tokenmill_beam.settings import Section
from tokenmill_beam.settings.fields import TextField, names_in
from tokenmill_beam.settings.layout import TrainOn
from tokenmill_beam.settings.values import JobError, Text
from tokenmill_beam.shapes.shape import PendingRecords, Setup
from tokenmill_beam.sources.formats import Columns, Kind, Role, values
from tokenmill_beam.sources.formats.loose import as_python
from tokenmill_beam.sources.formats.reasons import Reason
from tokenmill_beam.sources.planning.source import Source

OPTIONS = "chat_template_kwargs"
AS_MESSAGES = "To make them messages, set tokenizer.chat_template: default"
_USUAL_FIELDS = {key: key for key in ("system", "tools", "functions", "loss_mask")} | {"options": OPTIONS}
"""What a record may have beside its messages, without the job's saying so."""


class ChatKeys(Section):
    tools: Text | None = None
    """For conversations: the field with the tools that may be called. By default `tools`, where there is one.
    `''` reads none."""
    system: TextField | None = None
    """For conversations: the field with a system message to put first, where it is not empty. By default `system`,
    where there is one. `''` reads none."""
    on_lost_reasoning: Literal["fail", "drop"] = "fail"
    """For conversations: with `drop`, reasoning that the chat template never prints is left out and counted."""
    chat_options: dict[str, Any] = {}
    """For one source: variables for the chat template, over those of `tokenizer.chat_options`."""


class LossKeys(Section):
    train_on: TrainOn | None = None
    """For one source: in place of `layout.train_on`."""


class PromptKeys(Section):
    prompt: TextField | None = None
    """In place of `text`: the field with a prompt, which is a text or messages. Alone, it is for `layout: records`."""
    history: Text | None = None
    """The field with the questions and answers before the prompt. By default `history`, where there is one.
    `''` reads none."""


def with_usual_fields(roles: dict[str, Role], keys: Any) -> dict[str, Role]:
    """The roles with the usual fields: each as the job names it, or else by its usual name if that is not taken."""
    usual = _USUAL_FIELDS | ({"history": "history"} if "prompt" in roles else {})
    first = next(iter(roles.values())).field
    if isinstance(first, str) and "." in first and keys.tools is None:
        usual["tools_within"] = f"{first.rpartition('.')[0]}.tools"  # As in OpenAI's preferences.
    named = {key: field for key in usual if (field := getattr(keys, key, None)) is not None}
    roles = roles | {key: _usual_role(key, field, keys) for key, field in named.items() if field}
    taken = {name for role in roles.values() for name in names_in(role.field)}
    # A kept field is read too, unless it can't be both and the job has no key to settle that with.
    taken |= keys.keep.keys() - {"system", "tools"}
    implied = {key: field for key, field in usual.items() if key not in named and field not in taken}
    return {key: _usual_role(key, field, keys)._replace(is_implied=True) for key, field in implied.items()} | roles


def _usual_role(key: str, field: TextField, keys: Any) -> Role:
    is_text = key == "system" and (not isinstance(field, str) or field in keys.keep)
    return Role(field, Kind.TEXT if is_text else Kind.JSON, is_optional=True)


def context_of(record: Fields) -> Context:
    tools = record.get("tools") or record.get("functions") or record.get("tools_within")
    return Context(tools, record.get("options"), record.get("system"), record.get("loss_mask"))


def each_record(columns: Columns) -> Iterator[Fields]:
    filled = {key: as_python(column) for key, column in columns.items()}
    return (dict(zip(filled, one, strict=True)) for one in zip(*filled.values(), strict=True))


def holds_messages(value: Any) -> bool:
    """Whether a field's value, or its type, is that of some messages, or of one."""
    if not isinstance(value, pa.DataType):
        return is_conversation(value)
    item = value.value_type if values.is_list(value) else value
    return pa.types.is_struct(item) and any(field.name in ("role", "from") for field in item)


def field_with_messages(first_values: Mapping[str, object], *names: str) -> str | None:
    return next((name for name in names if holds_messages(first_values.get(name))), None)


def texts_among_messages(source: Source, keys: Iterable[str], setup: Setup) -> frozenset[str] | None:
    """Which keys read texts that each stand for a message. It is None if the records are to stay plain texts."""
    given = [key for key in keys if key in source.spec.roles]
    texts = frozenset(key for key in given if _is_plain(source, key))
    if len(texts) < len(given) or setup.tokenizer_settings.chat_template is not None:
        return texts
    for_chats = {f"tokenizer.{key}": getattr(setup.tokenizer_settings, key) for key in ("chat_options", "chat_date")}
    own = cast(Any, source.request.settings)
    for_chats |= {f"input.{key}": getattr(own, key) for key in ("tools", "system", "chat_options", "history")}
    for_chats["layout.overflow"] = setup.layout.overflow == "turns"
    for key in (key for key, value in for_chats.items() if value):
        raise JobError(key, f"only applies to conversations, and the prompts are texts. {AS_MESSAGES}")
    return None


def _is_plain(source: Source, key: str) -> bool:
    """Whether a field holds texts, and not messages or the JSON of messages."""
    if source.spec.roles[key].field in source.spec.loose:
        return False
    first = source.first_values(key)
    return 2 * sum(map(is_conversation, first)) <= len(first)


def refuse_what_precedes(records: PendingRecords) -> None:
    """Stop at a record whose plain prompt would lose the system message or the turns before it."""
    for key, what in {"history": "a history", "system": "a system message"}.items():
        remedy = f"{AS_MESSAGES}. To ignore the field, set input.{key}: ''."
        is_lost = key in records.columns and key not in records.kept
        for index, value in enumerate(as_python(records.columns[key]) if is_lost else ()):
            if value not in (None, [], "[]", "", '""'):
                records.bad.setdefault(index, Reason.of(f"it has {what}, and its prompt is a text", remedy=remedy))
