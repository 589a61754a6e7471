"""What a template leaves out of a conversation without a word."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tokenmill.chat import Refused
from tokenmill.chat.messages import ASSISTANT, Conversation, Message, reasonings_of
from tokenmill.chat.rendering.template import ChatTemplate

_INLINE_REASONING = re.compile(r"<think>(.*?)</think>", re.DOTALL)
_WORD = re.compile(r"[^\W_]+")
_KINDS = {"system": "system messages", "developer": "system messages", "user": "user messages", "tool": "tool results"}


def losses_of(template: ChatTemplate, conversation: Conversation, text: str) -> frozenset[str]:
    """The kinds of thing that are not in `text`, the conversation's render."""
    found = {kind for message in conversation.messages for kind in _lost_texts(message, text)}
    return frozenset(found | _lost_functions(template, conversation, text))


def _lost_functions(template: ChatTemplate, conversation: Conversation, text: str) -> set[str]:
    """A function's name is in its definition and in each call, so they get names of their own for a second render."""
    named: list[tuple[str, str, str]] = []

    def renamed(one: Any, kind: str) -> Any:
        function = one.get("function") if isinstance(one, dict) else None
        if not isinstance(function, dict) or "name" not in function:
            return one
        new_name = f"tokenmill_{len(named)}_"
        named.append((kind, str(function["name"]), new_name))
        return one | {"function": function | {"name": new_name}}

    tools = [renamed(tool, "tool definitions") for tool in conversation.tools or ()]
    messages = [
        message | {"tool_calls": [renamed(call, "tool calls") for call in message["tool_calls"]]}
        if "tool_calls" in message
        else message
        for message in conversation.messages
    ]
    if not named:
        return set()
    try:
        probe = template.render(conversation._replace(messages=messages, tools=tools or None))
    except Refused:
        return {kind for kind, name, _ in named if name not in text}
    return {kind for kind, _, new_name in named if new_name not in probe}


def _lost_texts(message: Message, text: str) -> Iterator[str]:
    content = message["content"]
    if message["role"] != ASSISTANT:
        if not _is_in(content, text):
            yield _KINDS[message["role"]]
        return
    inline = "".join(_INLINE_REASONING.findall(content)[:1])
    if not all(_is_in(reasoning, text) for reasoning in (inline, *reasonings_of(message))):
        yield "reasoning"
    if not _is_in(content.rpartition("</think>")[2], text):
        yield "answers"


def _is_in(part: str, text: str) -> bool:
    """A template may trim a text, escape it as JSON, or take a switch such as `/no_think` out of it."""
    part = part.strip()
    if part in text or json.dumps(part, ensure_ascii=False)[1:-1] in text:
        return True
    words = _WORD.findall(part)
    return len(words) > 2 and " ".join(words[: len(words) // 2 + 1]) in " ".join(_WORD.findall(text))
