"""Conversations as data sets hold them, in the one form that templates expect."""

import contextlib
import json
from typing import Any, NamedTuple

from tokenmill.chat import Refused

Message = dict[str, Any]

ASSISTANT = "assistant"
ROLES = ("system", "developer", "user", ASSISTANT, "tool")
_INSTRUCTING_ROLES = ("system", "developer")
_OTHER_ROLES = {"human": "user", "gpt": ASSISTANT, "function": "tool", "observation": "tool", "ipython": "tool"}
_CALLING_ROLE = "function_call"
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
_ARGUMENT_KEYS = ("arguments", "parameters", "input", "args")
_CALL_KEYS = ("id", "call_id", "index")
_TEXT_PARTS = ("text", "input_text", "output_text")
_MEDIA_PARTS = ("image", "audio", "video", "input_image", "input_audio", "input_video")
_MOST_SHOWN_CHARS = 39


class Conversation(NamedTuple):
    messages: list[Message]
    untrained: frozenset[int] = frozenset()
    """The messages with `weight: 0`."""
    tools: list[Any] | None = None
    options: dict[str, Any] | None = None
    """Its own variables for the template."""
    prompt_size: int | None = None
    """For a prompt with its completion: how many of the messages are the prompt."""

    @property
    def answer_indices(self) -> list[int]:
        return [index for index, message in enumerate(self.messages) if message["role"] == ASSISTANT]

    def said(self, *, as_instructions: bool) -> str:
        """All that the system and the developer say, or else all that the others do, a line for each thing."""
        said: list[Any] = []
        for message in self.messages:
            if (message["role"] in _INSTRUCTING_ROLES) == as_instructions:
                reasoning = next(filter(None, map(message.get, _REASONING_KEYS)), None)
                calls = (call.get("function") for call in message.get("tool_calls") or ())
                said += filter(None, (reasoning, message.get("content"), *calls))
        return "\n".join(
            one if isinstance(one, str) else json.dumps(one, ensure_ascii=False, default=str) for one in said
        )

    def before(self, index: int) -> "Conversation":
        return self._replace(messages=self.messages[:index])

    def with_message(self, index: int, message: Message) -> "Conversation":
        return self._replace(messages=[*self.messages[:index], message, *self.messages[index + 1 :]])


def read_conversation(messages: Any, tools: Any = None, options: Any = None, system: str | None = None) -> Conversation:
    """Each of the first three may also be JSON text."""
    given = _listed(messages, "its messages")
    if not given:
        raise Refused("it has no messages")
    if system:
        given = [{"role": "system", "content": system}, *given]
    read = [_read_message(message, number) for number, message in enumerate(given, 1)]
    untrained = frozenset(index for index, message in enumerate(read) if _takes_weight_0(message, index + 1))
    options = _loaded(options, "its chat_template_kwargs") if options else None
    if not isinstance(options, dict | None):
        raise Refused("its chat_template_kwargs are not an object")
    described = [_read_tool(tool) for tool in _listed(tools or [], "its tools")]
    return Conversation(read, untrained, described or None, options or None)


def read_completion(prompt: Any, completion: Any, *others: Any) -> Conversation:
    """`others` are as for `read_conversation`."""
    before = _listed(prompt, "its prompt's messages")
    after = _listed(completion, "its completion's messages")
    conversation = read_conversation([*before, *after], *others)
    size = len(conversation.messages) - len(after)
    if not after or conversation.messages[size]["role"] != ASSISTANT:
        raise Refused("its completion does not begin with a message of the assistant")
    return conversation._replace(prompt_size=size)


def is_conversation(value: Any) -> bool:
    with contextlib.suppress(Refused):
        messages = _listed(value, "")
        return bool(messages) and all(isinstance(one, dict) and ("role" in one or "from" in one) for one in messages)
    return False


def reasonings_of(message: Message) -> set[str]:
    """Under each of its names, of which a template reads one."""
    return {message[key] for key in _REASONING_KEYS if isinstance(message.get(key), str)}


def _loaded(value: Any, what: str) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        raise Refused(f"{what} are text that is not JSON") from None


def _listed(value: Any, what: str) -> list[Any]:
    value = _loaded(value, what)
    if not isinstance(value, list | tuple):
        raise Refused(f"{what} are not a list")
    return list(value)


def _read_message(given: Any, number: int) -> Message:
    if type(given) is not dict:
        raise Refused(f"message {number} is not an object")
    if len(given) == 2 and given.get("role") in ROLES and type(given.get("content")) is str:
        return given
    message = {key: value for key, value in given.items() if value is not None}
    if "role" not in message and "from" in message:
        message = {"role": message.pop("from"), "content": message.pop("value", None), **message}
    role = message.get("role")
    if role == _CALLING_ROLE:
        calls = _loaded(message.pop("content", None), f"the calls of message {number}")
        message["tool_calls"] = calls if isinstance(calls, list) else [calls]
        role = ASSISTANT
    if not isinstance(role, str) or _OTHER_ROLES.get(role, role) not in ROLES:
        raise _unknown_role(role, number)
    message["role"] = _OTHER_ROLES.get(role, role)
    _read_calls(message, number)
    _read_reasoning(message)
    message["content"] = _read_content(message, number)
    return message


def _unknown_role(role: Any, number: int) -> Refused:
    subject = f"the role of message {number}"
    known = f"The roles are {', '.join(ROLES)}, human and gpt"
    in_full = f"{subject} is {role[:_MOST_SHOWN_CHARS]!r}. {known}" if isinstance(role, str) else None
    return Refused(f"{subject} is none that is known. {known}", in_full)


def _read_calls(message: Message, number: int) -> None:
    calls = _listed(message.pop("tool_calls", None) or [], f"the calls of message {number}")
    if older := message.pop("function_call", None):
        calls.append(older)
    if calls:
        message["tool_calls"] = [_read_call(call, number) for call in calls]


def _read_call(call: Any, number: int) -> dict[str, Any]:
    if isinstance(call, dict) and "function" not in call:
        outer = {key: value for key, value in call.items() if key in _CALL_KEYS}
        function = {key: value for key, value in call.items() if key not in (*_CALL_KEYS, "type")}
        call = {"type": "function", **outer, "function": function}
    if not isinstance(call, dict) or not _has_name(call["function"]):
        raise Refused(f"a call in message {number} names no function")
    rest = {key: value for key, value in call["function"].items() if key not in _ARGUMENT_KEYS[1:]}
    return call | {"function": rest | {"arguments": _read_arguments(call["function"], number)}}


def _read_arguments(function: dict[str, Any], number: int) -> Any:
    given = [function[key] for key in _ARGUMENT_KEYS if function.get(key)]
    if len(given) > 1:
        raise Refused(f"a call in message {number} has arguments under two names")
    if not any(key in function for key in _ARGUMENT_KEYS) and any(function[key] for key in function.keys() - {"name"}):
        raise Refused(
            f"a call in message {number} has keys that are not known, and none of {', '.join(_ARGUMENT_KEYS)}"
        )
    return _loaded(given[0], f"the arguments in message {number}") if given else {}


def _read_tool(tool: Any) -> Any:
    """A function's bare schema gets the wrapper that templates expect."""
    tool = _loaded(tool, "its tools")
    if not _has_name(tool) or "function" in tool or tool.get("type", "function") != "function":
        return tool
    function = {"parameters" if key == "input_schema" else key: value for key, value in tool.items() if key != "type"}
    return {"type": "function", "function": function}


def _has_name(function: Any) -> bool:
    return isinstance(function, dict) and isinstance(function.get("name"), str)


def _read_reasoning(message: Message) -> None:
    """Templates look for it under either of two names."""
    for key in _REASONING_KEYS:
        if key in message:
            message["reasoning_content"] = message[key]
            message.setdefault("thinking", message[key])
            return


def _read_content(message: Message, number: int) -> str:
    content = message.get("content")
    if isinstance(content, str):
        return content
    if content is None:
        if "tool_calls" in message or "reasoning_content" in message:
            return ""
        raise Refused(f"message {number} has no content")
    if isinstance(content, list) and all(map(_is_text_part, content)):
        return "".join(part["text"] for part in content)
    if message["role"] == "tool" and not (isinstance(content, list) and any(map(_is_part, content))):
        return json.dumps(content, ensure_ascii=False, default=str)
    raise _not_text(content, number)


def _not_text(content: Any, number: int) -> Refused:
    subject = f"the content of message {number}"
    if not isinstance(content, list):
        return Refused(f"{subject} is neither text nor a list of parts")
    kinds = [_type_of(part) for part in content if not _is_text_part(part)]
    if any(kind.startswith(_MEDIA_PARTS) for kind in kinds):
        return Refused(f"{subject} is not only text. Images and other media can't be tokenized")
    if "thinking" in kinds or "reasoning" in kinds:
        return Refused(f"{subject} has reasoning as a part. Give it as the message's reasoning_content")
    reason = f"{subject} has a part that is not text"
    return Refused(reason, f"{reason}, of the type {kinds[0][:_MOST_SHOWN_CHARS]!r}" if kinds[0] else None)


def _type_of(part: Any) -> str:
    return str(part.get("type", "")) if isinstance(part, dict) else ""


def _is_part(part: Any) -> bool:
    return _type_of(part).startswith((*_TEXT_PARTS, *_MEDIA_PARTS, "input_"))


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in _TEXT_PARTS and isinstance(part.get("text"), str)


def _takes_weight_0(message: Message, number: int) -> bool:
    """The weight leaves the message, as no template reads it."""
    if "weight" not in message:
        return False
    weight = message.pop("weight")
    if weight not in (0, 1):
        raise Refused(f"the weight of message {number} is neither 0 nor 1")
    return bool(weight == 0)
