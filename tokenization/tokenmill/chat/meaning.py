"""What a conversation says, as texts that depend neither on how it was stored nor on a template."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from typing import Any

from tokenmill.chat import Refused
from tokenmill.chat.conversation import INSTRUCTING_ROLES, Conversation, Message, functions_of, reasoning_of
from tokenmill.chat.reading.calls import with_results_in_order


def opening(conversation: Conversation) -> str:
    """A conversation's first user message, or else its dialogue."""
    first = next((message for message in conversation.messages if message["role"] == "user"), None)
    return dialogue(conversation) if first is None else str(first["content"])


def instructions(conversation: Conversation) -> str:
    return _said(message for message in conversation.messages if message["role"] in INSTRUCTING_ROLES)


def dialogue(conversation: Conversation) -> str:
    return _said(message for message in conversation.messages if message["role"] not in INSTRUCTING_ROLES)


def answers(conversation: Conversation) -> str:
    """The answers that the record leaves in the loss."""
    return _said(conversation.messages[index] for index in conversation.trainable_indices)


def last_answer(conversation: Conversation) -> str:
    return _said(conversation.messages[index] for index in conversation.trainable_indices[-1:])


def form(conversation: Conversation) -> str:
    """All but what is said: who speaks, what is trained on, the tools and the options."""
    roles = ["system" if one["role"] in INSTRUCTING_ROLES else one["role"] for one in conversation.messages]
    trained = [conversation.trainable_indices, conversation.untrained_parts]
    return _as_json([roles, trained, conversation.tools, conversation.options])


def whole(conversation: Conversation) -> str:
    """A conversation's form and all that is said. The ids of calls only tie results to them."""
    with contextlib.suppress(Refused):
        conversation = with_results_in_order(conversation)
    said = [
        (one["content"], reasoning_of(one), functions_of(one), None if one["role"] == "tool" else one.get("name"))
        for one in conversation.messages
    ]
    return form(conversation) + _as_json(said)


def are_the_same(one: Conversation, other: Conversation) -> bool:
    return one.messages[-1]["content"] == other.messages[-1]["content"] and whole(one) == whole(other)


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)


def _said(messages: Iterable[Message]) -> str:
    return "\n".join(filter(None, map(_said_in, messages)))


def _said_in(message: Message) -> str:
    """All that a message says, a line for each thing. JSON gives its values, without its keys and escapes."""
    content = message["content"]
    if len(message) == 2 and message["role"] != "tool":
        return str(content)
    calls = [[function["name"], function["arguments"]] for function in functions_of(message)]
    contents = values_in(content) if message["role"] == "tool" else [content]
    return "\n".join(filter(None, [reasoning_of(message), *contents, *values_in(calls)]))


def values_in(value: Any) -> Iterator[str]:
    """The texts and numbers in nested lists and objects, also where those are written as JSON."""
    if isinstance(value, str) and value.startswith(("[", "{", '"')):
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from values_in(item)
    elif value is not None:
        yield value if isinstance(value, str) else json.dumps(value)
