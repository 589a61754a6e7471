"""What a template leaves out of a conversation without a word."""

import json
import re
from collections.abc import Iterator

from tokenmill.chat.messages import ASSISTANT, Conversation, Message, reasoning_of

_INLINE_REASONING = re.compile(r"<think>(.*?)</think>", re.DOTALL)
_WORD = re.compile(r"[^\W_]+")
_KINDS = {"system": "system messages", "developer": "system messages", "user": "user messages", "tool": "tool results"}


def losses_of(conversation: Conversation, text: str, answers: str) -> frozenset[str]:
    """The kinds of thing that are not in the render. `answers` is the assistant's part of it."""
    found = {kind for message in conversation.messages for kind in _lost(message, text, answers)}
    names = (tool.get("function", tool) for tool in conversation.tools or () if isinstance(tool, dict))
    if any(isinstance(tool, dict) and str(tool.get("name", "")) not in text.replace(answers, "") for tool in names):
        found.add("tool definitions")
    return frozenset(found)


def _lost(message: Message, text: str, answers: str) -> Iterator[str]:
    content = message["content"]
    if message["role"] != ASSISTANT:
        if not _is_in(content, text):
            yield _KINDS[message["role"]]
        return
    inline = "".join(_INLINE_REASONING.findall(content)[:1])
    if not (_is_in(reasoning_of(message), text) and _is_in(inline, text)):
        yield "reasoning"
    if not _is_in(content.rpartition("</think>")[2], text):
        yield "answers"
    if any(call["function"]["name"] not in answers for call in message.get("tool_calls", ())):
        yield "tool calls"


def _is_in(part: str, text: str) -> bool:
    """A template may trim a text, escape it as JSON, or take a switch such as `/no_think` out of it."""
    part = part.strip()
    if part in text or json.dumps(part, ensure_ascii=False)[1:-1] in text:
        return True
    words = _WORD.findall(part)
    return len(words) > 2 and " ".join(words[: len(words) // 2 + 1]) in " ".join(_WORD.findall(text))
