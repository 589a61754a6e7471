"""A conversation as the fields of a record, from which it is read back as it was."""

from collections.abc import Iterator
from typing import Any

from tokenmill.chat.conversation import Conversation, Message, UntrainedPart
from tokenmill.chat.reading.messages import Context, read_conversation
from tokenmill.chat.reading.prompts import read_completion

Fields = dict[str, Any]


def record_of(conversation: Conversation) -> Fields:
    messages = [_with_flags(conversation, index) for index in range(len(conversation.messages))]
    size = conversation.prompt_size
    said = {"messages": messages} if size is None else {"prompt": messages[:size], "completion": messages[size:]}
    return said | {"tools": conversation.tools, "chat_template_kwargs": conversation.options}


def conversation_of(record: Fields) -> Conversation:
    context = Context(record["tools"], record["chat_template_kwargs"])
    if "messages" in record:
        return read_conversation(record["messages"], context)
    return read_completion(record["prompt"], record["completion"], context)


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
