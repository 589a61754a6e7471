"""Rewriting all that a conversation's record says, and none of its structure."""

import json
import re
from collections.abc import Callable
from typing import Any

from tokenmill.chat.conversation import Message
from tokenmill.chat.writing import Fields

Rewrite = Callable[[str], str]

_OF_MESSAGES = {"messages", "prompt", "completion"}
_STRUCTURE = {"role", "name", "id", "tool_call_id", "type"}
"""The keys of a message, of its parts and of its calls that say nothing."""
_NAME = re.compile(r"[\w-]*")
"""A key such as this names an argument or a field. Any other is data."""
_LITERAL = re.compile(r'(?P<text>"(?:[^"\\]|\\.)*+")(?P<colon>\s*:)?')


def with_texts_rewritten(record: Fields, rewrite: Rewrite) -> Fields:
    """The record with its messages rewritten. The tools' definitions and the template's options stay."""
    return record | {key: [_in_message(one, rewrite) for one in record[key]] for key in record.keys() & _OF_MESSAGES}


def _in_message(message: Message, rewrite: Rewrite) -> Message:
    """A message, or one of its parts or calls."""

    def changed(key: str, value: Any) -> Any:
        if key in _STRUCTURE:
            return value
        if key == "function":
            return _in_message(value, rewrite)
        if key in ("content", "tool_calls") and isinstance(value, list):
            return [_in_message(one, rewrite) for one in value]
        is_said = isinstance(value, str) and key != "arguments" and message.get("role") != "tool"
        return rewrite(value) if is_said else _in_data(value, rewrite)

    return {key: changed(key, value) for key, value in message.items()}


def _in_data(value: Any, rewrite: Rewrite) -> Any:
    if isinstance(value, dict):
        return {_in_key(key, rewrite): _in_data(one, rewrite) for key, one in value.items()}
    if isinstance(value, list):
        return [_in_data(one, rewrite) for one in value]
    if not isinstance(value, str):
        return value
    if _is_json(value) or (value and all(map(_is_json, value.strip().split("\n")))):
        return _LITERAL.sub(lambda found: _in_literal(found, rewrite), value)
    return rewrite(value)


def _in_key(key: str, rewrite: Rewrite) -> str:
    return key if _NAME.fullmatch(key) else rewrite(key)


def _in_literal(found: re.Match[str], rewrite: Rewrite) -> str:
    """A string of some JSON, which is rewritten without its escapes. What doesn't change keeps its spelling."""
    old = json.loads(found["text"])
    new = _in_key(old, rewrite) if found["colon"] else _in_data(old, rewrite)
    return found[0] if new == old else json.dumps(new, ensure_ascii=False) + (found["colon"] or "")


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict | list | str)
    except (ValueError, RecursionError):
        return False
