"""Tags round the texts of messages, which show where a template prints them.

A tag is `<` or `>` and a message's index, between two of a sign that the conversation does not hold.
"""

from typing import NamedTuple

from tokenmill.chat import Refused
from tokenmill.chat.conversation import ASSISTANT, Conversation, Message

UNCLEAR = "the assistant's turns can't be told from the rest of what the chat template prints"


class Span(NamedTuple):
    start: int
    end: int


class Untagged:
    """A render without its tags, and where they stood."""

    def __init__(self, tagged: str, sign: str) -> None:
        parts = tagged.split(sign)
        self.text = "".join(parts[::2])
        self.openings: list[int] = []
        self.closings: list[tuple[str, int]] = []
        self.enclosed: list[Span] = []
        self._places: dict[str, list[int]] = {}
        opened: dict[str, int] = {}
        place = 0
        for before, tag in zip(parts[::2], parts[1::2], strict=False):
            place += len(before)
            if tag.startswith("<"):
                self.openings.append(place)
                opened[tag[1:]] = place
            else:
                self.closings.append((tag, place))
                self._places.setdefault(tag, []).append(place)
                self.enclosed.append(Span(opened.pop(tag[1:], place), place))

    def prints(self, index: int) -> bool:
        return f">{index}" in self._places

    def end_of(self, index: int) -> int:
        return self.closing(f">{index}")

    def closing(self, tag: str) -> int:
        places = self._places.get(tag, [])
        if len(places) != 1:
            raise Refused(UNCLEAR)
        return places[0]


def with_tags(conversation: Conversation, sign: str) -> Conversation:
    """The conversation with tags. Templates split and test an answer, so it gets one only if another follows."""
    roles = [message["role"] for message in conversation.messages]
    messages = [
        message
        if roles[index] == ASSISTANT and ASSISTANT not in roles[index + 1 : index + 2]
        else tagged(message, index, sign)
        for index, message in enumerate(conversation.messages)
    ]
    return conversation._replace(messages=messages)


def tagged(message: Message, index: int, sign: str) -> Message:
    """A message with tags, inside its outer white space, which a template may trim. An answer gets no opening one."""
    content = message["content"]
    start = len(content) - len(content.lstrip())
    end = max(start, len(content.rstrip()))
    opening = "" if message["role"] == ASSISTANT else f"{sign}<{index}{sign}"
    return message | {"content": f"{content[:start]}{opening}{content[start:end]}{sign}>{index}{sign}{content[end:]}"}
