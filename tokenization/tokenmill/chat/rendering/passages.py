"""The passages of a conversation, and a copy of it in which each passage ends in a marker of its own.

A text may be short, be said twice or be part of the markup, so finding it in a render proves little. Its marker shows
whether the template prints it, and where.
"""

import re
from enum import Enum
from typing import Any, NamedTuple

from tokenmill.chat.conversation import ASSISTANT, REASONING_KEYS, Conversation, Message, reasoning_of

_PAIRS = (("<think>", "</think>"), ("[THINK]", "[/THINK]"), ("<|channel>", "<channel|>"))
THINKING_TAGS = tuple(tag for pair in _PAIRS for tag in pair)
_OPENING = "|".join(re.escape(opening) for opening, _ in _PAIRS)
_CLOSING = "|".join(re.escape(closing) for _, closing in _PAIRS)
_THINKING_TAG = re.compile(f"({_OPENING}|{_CLOSING})")
_CLOSING_TAG = re.compile(_CLOSING)


class PassageKind(Enum):
    TEXT = "text"
    REASONING = "reasoning"
    CALL = "call"
    ARGUMENT = "argument"
    DEFINITION = "definition"


class Passage(NamedTuple):
    message: int
    """The index of its message, or -1 for a tool's definition."""
    kind: PassageKind
    texts: tuple[str, ...]
    """The passage's texts. An argument has any number."""


class Place(NamedTuple):
    marked: int
    plain: int
    """About where that is in a render without the markers."""


class PassageMarks:
    """The markers for the passages of one conversation.

    Attributes:
        passages: By the number in their markers.
        conversation: The copy with the markers.
    """

    def __init__(self, conversation: Conversation, data: str) -> None:
        """Mark a conversation, whose text is `data`. Markers are letters and digits, which no template escapes."""
        self._stem = "zqx"
        data = data.casefold()
        while self._stem in data:
            self._stem += "q"
        self.passages: list[Passage] = []
        messages = [self._message(message, index) for index, message in enumerate(conversation.messages)]
        tools = conversation.tools and list(map(self._definition, conversation.tools))
        self.conversation = conversation._replace(messages=messages, tools=tools)

    def places_in(self, text: str) -> dict[int, Place]:
        """For each passage that a render of the copy holds: where it first ends."""
        places: dict[int, Place] = {}
        of_markers = 0
        for found in re.finditer(rf"{self._stem}(\d+)z", text, re.IGNORECASE):
            of_markers += len(found[0]) + text.endswith(" ", 0, found.start())
            places.setdefault(int(found[1]), Place(found.end(), found.end() - of_markers))
        return places

    def _marker(self, message: int, kind: PassageKind, *texts: str) -> str:
        self.passages.append(Passage(message, kind, texts))
        return f"{self._stem}{len(self.passages) - 1}z"

    def _text(self, text: str, message: int, kind: PassageKind) -> str:
        """A text with its marker, which goes inside the white space at the end, as a template may trim that."""
        core = text.rstrip()
        return f"{core} {self._marker(message, kind, core.lstrip())}{text[len(core) :]}" if core else text

    def _message(self, message: Message, index: int) -> Message:
        if message["role"] != ASSISTANT:
            return message | {"content": self._text(message["content"], index, PassageKind.TEXT)}
        reasoning = self._text(reasoning_of(message), index, PassageKind.REASONING)
        marked = message | {key: reasoning for key in REASONING_KEYS if key in message}
        marked["content"] = self._answer(message["content"], index)
        if "tool_calls" in message:
            marked["tool_calls"] = [self._call(call, index) for call in message["tool_calls"]]
        return marked

    def _answer(self, content: str, index: int) -> str:
        """An answer with markers. Its reasoning ends in a closing tag, and begins with it or after an opening tag."""
        pieces = _THINKING_TAG.split(content)
        for place in range(0, len(pieces), 2):
            is_opened = place == 0 or not _CLOSING_TAG.match(pieces[place - 1])
            is_closed = place + 1 < len(pieces) and _CLOSING_TAG.match(pieces[place + 1])
            pieces[place] = self._text(
                pieces[place], index, PassageKind.REASONING if is_opened and is_closed else PassageKind.TEXT
            )
        return "".join(pieces)

    def _call(self, call: dict[str, Any], index: int) -> dict[str, Any]:
        function = call["function"]
        name = function["name"] + self._marker(index, PassageKind.CALL, function["name"])
        arguments = function["arguments"]
        if isinstance(arguments, dict):
            arguments = {
                f"{key}{self._marker(index, PassageKind.ARGUMENT, *_texts_in(value))}": value
                for key, value in arguments.items()
            }
        return call | {"function": function | {"name": name, "arguments": arguments}}

    def _definition(self, tool: Any) -> Any:
        function = tool.get("function") if isinstance(tool, dict) else None
        if not isinstance(function, dict) or "name" not in function:
            return tool
        return tool | {"function": function | {"name": f"{function['name']}{self._marker(-1, PassageKind.DEFINITION)}"}}


def _texts_in(value: Any) -> list[str]:
    """The strings in a value. Numbers, switches and nulls are left out, as each template spells them in its own way."""
    if isinstance(value, dict | list):
        return [text for item in (value.values() if isinstance(value, dict) else value) for text in _texts_in(item)]
    return [value] if isinstance(value, str) else []
