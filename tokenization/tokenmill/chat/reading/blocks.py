"""Anthropic's messages, whose content has reasoning, calls and their results as blocks."""

from typing import Any

from tokenmill.chat import Refused
from tokenmill.chat.conversation import Message

_THINKING, _REDACTED, _CALL, _RESULT = _BLOCKS = ("thinking", "redacted_thinking", "tool_use", "tool_result")


def without_blocks(message: Message, number: int) -> list[Message]:
    """The messages that one stands for in OpenAI's form: one for each result, and then one with all else.

    Redacted thinking is encrypted, and is left out.
    """
    content = message.get("content")
    kinds = [isinstance(part, dict) and part.get("type") for part in content] if isinstance(content, list) else []
    if message.get("role") == "tool" or not any(kind in _BLOCKS for kind in kinds):
        return [message]

    def blocks(*wanted: str) -> list[Any]:
        return [part for part, kind in zip(message["content"], kinds, strict=True) if kind in wanted]

    parts = [part for part, kind in zip(message["content"], kinds, strict=True) if kind not in _BLOCKS]
    rest = message | {"content": parts}
    if blocks(_RESULT) if message.get("role") == "assistant" else blocks(_THINKING, _REDACTED, _CALL):
        raise Refused(f"message {number} has a part that belongs to another role")
    if thoughts := [block.get("thinking") for block in blocks(_THINKING)]:
        if message.get("reasoning_content") or not all(isinstance(one, str) for one in thoughts):
            raise Refused(f"the reasoning of message {number} is not one text")
        rest["reasoning_content"] = "\n\n".join(thoughts)
    if calls := blocks(_CALL):
        rest["tool_calls"] = [*(message.get("tool_calls") or ()), *map(_as_call, calls)]
    results = list(map(_as_result, blocks(_RESULT)))
    return results if results and not parts else [*results, rest]


def _as_call(block: dict[str, Any]) -> dict[str, Any]:
    return {key: block[key] for key in ("id", "name", "input") if block.get(key) is not None}


def _as_result(block: dict[str, Any]) -> Message:
    others = {key: value for key, value in block.items() if key not in ("type", "tool_use_id", "cache_control")}
    return others | {"role": "tool", "content": block.get("content") or "", "tool_call_id": block.get("tool_use_id")}
