"""A conversation as the fields of a record, from which it is read back as it was."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from tokenmill.chat.conversation import REASONING_KEYS, Conversation, Message, UntrainedPart
from tokenmill.chat.reading.messages import read_completion, read_conversation

Fields = dict[str, Any]
_OF_MESSAGES = {"messages", "prompt", "completion"}
_SAYING = {"content", *REASONING_KEYS}


def record_of(conversation: Conversation) -> Fields:
    messages = [_with_flags(conversation, index) for index in range(len(conversation.messages))]
    size = conversation.prompt_size
    said = {"messages": messages} if size is None else {"prompt": messages[:size], "completion": messages[size:]}
    return said | {"tools": conversation.tools, "chat_template_kwargs": conversation.options}


def conversation_of(record: Fields) -> Conversation:
    others = record["tools"], record["chat_template_kwargs"]
    if "messages" in record:
        return read_conversation(record["messages"], *others)
    return read_completion(record["prompt"], record["completion"], *others)


def with_texts_rewritten(record: Fields, rewrite: Callable[[str], str]) -> Fields:
    """The record with other contents, reasoning and arguments. Roles, names and the tools' definitions stay."""

    def in_value(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: in_value(one) for key, one in value.items()}
        if isinstance(value, list):
            return list(map(in_value, value))
        return rewrite(value) if isinstance(value, str) else value

    def in_message(message: Message) -> Message:
        changed: Message = {
            key: rewrite(one) for key, one in message.items() if key in _SAYING and isinstance(one, str)
        }
        if isinstance(message["content"], list):
            changed["content"] = [part | {"text": rewrite(part["text"])} for part in message["content"]]
        elif message["role"] == "tool":
            changed["content"] = in_result(message["content"])
        calls = [call | {"function": in_function(call["function"])} for call in message.get("tool_calls", ())]
        return message | changed | ({"tool_calls": calls} if calls else {})

    def in_result(content: str) -> str:
        """A tool's result. One that is JSON stays valid, as its values are rewritten and not its escapes."""
        try:
            value = json.loads(content)
        except (ValueError, RecursionError):
            return rewrite(content)
        rewritten = in_value(value)
        return content if rewritten == value else json.dumps(rewritten, ensure_ascii=False)

    def in_function(function: Fields) -> Fields:
        return function | {"arguments": in_value(function["arguments"])}

    return record | {key: list(map(in_message, record[key])) for key in record.keys() & _OF_MESSAGES}


def _with_flags(conversation: Conversation, index: int) -> Message:
    message = conversation.messages[index]
    if index in conversation.untrained:
        return message | {"weight": 0}
    untrained = [part for part in conversation.untrained_parts if part.message == index]
    return message | {"content": list(_parts(message["content"], untrained))} if untrained else message


def _parts(content: str, untrained: list[UntrainedPart]) -> Iterator[dict[str, Any]]:
    done = 0
    for _, start, end in untrained:
        yield {"type": "text", "text": content[done:start]}
        yield {"type": "text", "text": content[start:end], "weight": 0}
        done = end
    yield {"type": "text", "text": content[done:]}
