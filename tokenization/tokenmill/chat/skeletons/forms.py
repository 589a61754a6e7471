"""Taking a conversation apart into its form and its texts, and making a form's skeleton."""

import re
from collections.abc import Collection, Iterator
from itertools import count
from typing import Any, NamedTuple

from tokenmill.chat.conversation import REASONING_KEYS, Conversation, Message
from tokenmill.chat.rendering.sandbox import to_json
from tokenmill.chat.skeletons import Unmodelled, placeholders

ValueForm = tuple[Any, ...]
"""A kind of value, and then what it holds beside texts: for a text, the literals around its placeholders."""

_ONE_TEXT = ("text", "", "")
_ARGUMENTS = ("arguments",)
_OWN_KEYS = frozenset(("role", "content", *REASONING_KEYS))


class Form(NamedTuple):
    """All that a conversation holds beside its texts."""

    messages: tuple[tuple[str, ValueForm, tuple[tuple[str, ValueForm], ...]], ...]
    """For each: its role, its content, and the other keys that the template may read."""
    reasoning: tuple[tuple[int, bool, ValueForm], ...]
    """For each message with any: its index, and whether it has the key `reasoning` too. These texts come last."""
    untrained: frozenset[int]
    prompt_size: int | None
    settings: str
    """Its tools and its options."""


def outline(conversation: Conversation, keys: Collection[str], cuts: re.Pattern[str] | None) -> tuple[Form, list[str]]:
    """A conversation's form and its texts. The matches of `cuts` in a content belong to the form."""
    texts: list[str] = []
    messages: list[Any] = []
    reasoned = []
    for message in conversation.messages:
        content = _text_form(message["content"], texts, cuts)
        others: tuple[Any, ...] = ()
        if len(message) > 2:
            if "reasoning_content" in message:
                reasoned.append((len(messages), message))
            if not _OWN_KEYS.issuperset(message):
                read = (key for key in message if key in keys and key not in _OWN_KEYS)
                others = tuple([(key, _value_form(key, message[key], texts)) for key in read])
        messages.append((message["role"], content, others))
    reasoning = [(index, "reasoning" in one, _text_form(one["reasoning_content"], texts)) for index, one in reasoned]
    _, untrained, tools, options, prompt_size, *_ = conversation
    settings = repr((tools, options)) if tools or options else ""
    return Form(tuple(messages), tuple(reasoning), untrained, prompt_size, settings), texts


def _text_form(text: str, texts: list[str], cuts: re.Pattern[str] | None = None) -> ValueForm:
    if not text or text.isspace():
        return ("text", text)
    if cuts is None or not cuts.search(text):
        texts.append(text)
        return _ONE_TEXT
    literals = [""]
    for place, piece in enumerate(cuts.split(text)):
        core = "" if place % 2 else piece.strip()
        before, _, after = piece.partition(core) if core else (piece, "", "")
        literals[-1] += before
        if core:
            texts.append(core)
            literals.append(after)
    return ("text", *literals)


def _value_form(key: str, value: Any, texts: list[str]) -> ValueForm:
    if key == "arguments" and value and isinstance(value, dict):
        texts.append(to_json(value))
        return _ARGUMENTS
    if isinstance(value, str) and key != "type":
        return _text_form(value, texts)
    if isinstance(value, dict):
        return ("object", *[(name, _value_form(name, one, texts)) for name, one in value.items()])
    if isinstance(value, list):
        return ("list", *[_value_form("", one, texts) for one in value])
    if not isinstance(value, str | int | None):
        raise Unmodelled
    return (type(value).__name__, value)


def skeleton_of(form: Form, example: Conversation) -> Conversation:
    """A conversation of a form, with a placeholder for each text."""
    if placeholders.depends_on_texts(repr(form)):
        raise Unmodelled
    numbers = count()
    messages: list[Message] = []
    for role, content, others in form.messages:
        messages.append({"role": role, "content": _value(content, numbers)})
        messages[-1].update((key, _value(one, numbers)) for key, one in others)
    for index, has_third_key, reasoning in form.reasoning:
        messages[index] |= dict.fromkeys(REASONING_KEYS[: 2 + has_third_key], _value(reasoning, numbers))
    return example._replace(messages=messages)


def _value(form: ValueForm, numbers: Iterator[int]) -> Any:
    kind, *parts = form
    if kind == "text":
        return parts[0] + "".join(placeholders.for_text(next(numbers)) + literal for literal in parts[1:])
    if kind == "arguments":
        return placeholders.for_object(next(numbers))
    if kind == "object":
        return {key: _value(one, numbers) for key, one in parts}
    return [_value(one, numbers) for one in parts] if kind == "list" else parts[0]
