"""A record's messages: their roles, their content and their reasoning."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from tokenmill.chat import Refused
from tokenmill.chat.conversation import (
    ASSISTANT,
    INSTRUCTING_ROLES,
    REASONING_KEYS,
    Conversation,
    Message,
    UntrainedPart,
    reasoning_of,
)
from tokenmill.chat.reading.blocks import without_blocks
from tokenmill.chat.reading.calls import read_calls, read_tool
from tokenmill.chat.reading.loss_flags import FLAG_KEYS, is_untrained, untrained_by_mask
from tokenmill.chat.reading.values import as_list, listed, loaded, plain

ROLES = (*INSTRUCTING_ROLES, "user", ASSISTANT, "tool")
_OTHER_ROLES = {"human": "user", "gpt": ASSISTANT, "function": "tool", "observation": "tool", "ipython": "tool"}
_CALLING_ROLE = "function_call"
_KNOWN_KEYS = {"role", "content", "tool_calls", "tool_call_id", "name", "type", "text", *REASONING_KEYS, *FLAG_KEYS}
_TEXT_PARTS = ("text", "input_text", "output_text")
_MEDIA_PARTS = ("image", "audio", "video", "input_image", "input_audio", "input_video")
_MOST_SHOWN_CHARS = 39


class Context(NamedTuple):
    """What a record has beside its messages. Each may also be JSON text."""

    tools: Any = None
    options: Any = None
    system: Any = None
    loss_mask: Any = None


NO_CONTEXT = Context()


def read_conversation(messages: Any, context: Context = NO_CONTEXT, prompt_size: int | None = None) -> Conversation:
    """The conversation in a record's fields. `prompt_size` is how many of the given messages are a prompt."""
    tools, options, system, loss_mask = context
    given = listed(messages, "its messages")
    if not given:
        raise Refused("it has no messages")
    reader = _MessageReader(system and _system_text(system))
    starts = [reader.add(message, number) for number, message in enumerate(given, 1)]
    if loss_mask:
        own = [reader.messages[start] for start in starts]
        reader.untrained.update(starts[index] for index in untrained_by_mask(loss_mask, own))
    options = plain(loaded(options, "its chat_template_kwargs")) if options else None
    if not isinstance(options, dict | None):
        raise Refused("its chat_template_kwargs are not an object")
    return Conversation(
        reader.messages,
        frozenset(reader.untrained),
        (tools and list(map(read_tool, listed(tools, "its tools")))) or None,
        options or None,
        None if prompt_size is None else [*starts, len(reader.messages)][prompt_size],
        tuple(reader.untrained_parts),
        frozenset(reader.other_keys),
    )


def _system_text(system: Any) -> str:
    """A record's system message, which Anthropic's may have as parts."""
    with contextlib.suppress(Refused):
        parts = loaded(system, "") if isinstance(system, list) or str(system).startswith("[") else None
        if parts == [] or _are_text_parts(parts):
            return "".join(part["text"] for part in parts or ())
    if not isinstance(system, str):
        raise Refused("its system message is neither text nor a list of text parts")
    return system


def is_conversation(value: Any) -> bool:
    """Whether a value is some messages, or one."""
    with contextlib.suppress(Refused):
        messages = as_list(value, "")
        return bool(messages) and all(isinstance(one, dict) and ("role" in one or "from" in one) for one in messages)
    return False


class _MessageReader:
    """Gathers the messages of one conversation, and what they say of the loss."""

    def __init__(self, system: str | None) -> None:
        self._system = system
        self.messages: list[Message] = [{"role": "system", "content": system}] if system else []
        self.untrained: set[int] = set()
        self.untrained_parts: list[UntrainedPart] = []
        self.other_keys: set[str] = set()

    def add(self, given: Any, number: int) -> int:
        """Add one of a record's messages, and give its index. Anthropic's may make several."""
        if type(given) is not dict:
            raise Refused(f"message {number} is not an object")
        content = given.get("content")
        is_usual = type(content) is str and given.get("role") in ROLES
        if is_usual and len(given) == 2:
            messages = [given]
        elif is_usual and len(given) == 3 and type(reasoning := given.get("reasoning_content")) is str:
            messages = [given | {"thinking": reasoning}]
        else:
            is_usual = False
            messages = [_with_usual_keys(one, number) for one in without_blocks(given, number)]
        if number == 1 and self._repeats_system(messages[0]):
            self.messages.clear()
        for message in messages:
            self.messages.append(message if is_usual else self._without_flags(message, number))
            if message["role"] == ASSISTANT and _is_empty(self.messages[-1]):
                raise Refused(f"message {number} is an empty answer")
        return len(self.messages) - len(messages)

    def _repeats_system(self, message: Message) -> bool:
        if not self._system or message["role"] not in INSTRUCTING_ROLES:
            return False
        return _read_content(message, 1).strip() == self._system.strip()

    def _without_flags(self, message: Message, number: int) -> Message:
        """The message with its content as one text. Its flags leave it, as no template reads them."""
        parts = message["content"] if _are_text_parts(message.get("content")) else []
        content = _read_content(message, number)
        self.other_keys.update(str(key) for one in (message, *parts) for key in one.keys() - _KNOWN_KEYS)
        if message["role"] == ASSISTANT:
            index = len(self.messages)
            masked = list(_untrained_parts(parts, index, number))
            is_all_masked = bool(masked) and len(masked) == len(parts) and "tool_calls" not in message
            if is_untrained(message, f"message {number}") or is_all_masked:
                self.untrained.add(index)
            else:
                self.untrained_parts += masked
        return {key: value for key, value in message.items() if key not in FLAG_KEYS} | {"content": content}


def _untrained_parts(parts: list[dict[str, Any]], index: int, number: int) -> Iterator[UntrainedPart]:
    start = 0
    for part in parts:
        end = start + len(part["text"])
        if is_untrained(part, f"a part of message {number}"):
            yield UntrainedPart(index, start, end)
        start = end


def _is_empty(answer: Message) -> bool:
    return not (answer["content"].strip() or "tool_calls" in answer or reasoning_of(answer).strip())


def _with_usual_keys(given: dict[str, Any], number: int) -> Message:
    message = {key: value for key, value in given.items() if value is not None}
    if "role" not in message and "from" in message:
        message = {"role": message.pop("from"), "content": message.pop("value", None), **message}
    role = message.get("role")
    if role == _CALLING_ROLE:
        calls = loaded(message.pop("content", None), f"the calls of message {number}")
        message["tool_calls"] = calls if isinstance(calls, list) else [calls]
        role = ASSISTANT
    if not isinstance(role, str) or _OTHER_ROLES.get(role, role) not in ROLES:
        raise _unknown_role(role, number)
    message["role"] = _OTHER_ROLES.get(role, role)
    read_calls(message, number)
    _read_reasoning(message, number)
    return message


def _unknown_role(role: Any, number: int) -> Refused:
    subject = f"the role of message {number}"
    known = f"The roles are {', '.join(ROLES)}, human and gpt"
    in_full = f"{subject} is {role[:_MOST_SHOWN_CHARS]!r}. {known}" if isinstance(role, str) else None
    return Refused(f"{subject} is none that is known. {known}", in_full)


def _read_reasoning(message: Message, number: int) -> None:
    """Put a message's reasoning under both of the names by which templates look for it."""
    given = [message[key] for key in REASONING_KEYS if key in message]
    if not given:
        return
    reasoning = next(filter(None, given), "")
    if not isinstance(reasoning, str):
        raise Refused(f"the reasoning of message {number} is not text")
    if any(other and other != reasoning for other in given):
        raise Refused(f"message {number} has two kinds of reasoning, of which a template would print one")
    message.update({key: reasoning for key in REASONING_KEYS if key in message or key != "reasoning"})


def _read_content(message: Message, number: int) -> str:
    content = message.get("content")
    if isinstance(content, str):
        return content
    if _are_text_parts(content):
        return "".join(part["text"] for part in message["content"])
    if content is None:
        if "tool_calls" in message or "reasoning_content" in message:
            return ""
        raise Refused(f"message {number} has no content")
    if message["role"] == "tool" and not (isinstance(content, list) and any(map(_is_part, content))):
        return json.dumps(plain(content), ensure_ascii=False)
    if content == []:
        return ""
    raise _not_text(content, number)


def _not_text(content: Any, number: int) -> Refused:
    subject = f"the content of message {number}"
    if not isinstance(content, list):
        return Refused(f"{subject} is neither text nor a list of parts")
    kinds = [_type_of(part) for part in content if not _is_text_part(part)]
    if any(kind.startswith(_MEDIA_PARTS) for kind in kinds):
        return Refused(f"{subject} is not only text. Images and other media can't be tokenized")
    if "reasoning" in kinds:
        return Refused(f"{subject} has reasoning as a part. Give it as the message's reasoning_content")
    reason = f"{subject} has a part that is not text"
    return Refused(reason, f"{reason}, of the type {kinds[0][:_MOST_SHOWN_CHARS]!r}" if kinds[0] else None)


def _type_of(part: Any) -> str:
    return str(part.get("type", "")) if isinstance(part, dict) else ""


def _is_part(part: Any) -> bool:
    return _type_of(part).startswith((*_TEXT_PARTS, *_MEDIA_PARTS, "input_"))


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in _TEXT_PARTS and isinstance(part.get("text"), str)


def _are_text_parts(content: Any) -> bool:
    return isinstance(content, list) and bool(content) and all(map(_is_text_part, content))
