"""A conversation as the fields of a record, from which it is read back as it was."""

from collections.abc import Iterator
from typing import Any

from tokenmill.chat.conversation import Conversation, Message, UntrainedPart


def record_of(conversation: Conversation) -> dict[str, Any]:
    messages = [_with_flags(conversation, index) for index in range(len(conversation.messages))]
    size = conversation.prompt_size
    said = {"messages": messages} if size is None else {"prompt": messages[:size], "completion": messages[size:]}
    return said | {"tools": conversation.tools, "chat_template_kwargs": conversation.options}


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
