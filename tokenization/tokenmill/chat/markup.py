"""Keeping a template's special tokens apart from the same text in a message.

Before rendering, special-token text in the data is broken up by a character that occurs nowhere else. What is whole
afterwards is the template's, and is replaced by an alias. The engine knows the aliases, and leaves the rest as text.
"""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from tokenmill.chat import Refused
from tokenmill.chat.conversation import ASSISTANT, Conversation
from tokenmill.chat.units import any_of

ALIAS = "\ufdd0\ufdef"
"""The two noncharacters that make an alias of the token after them."""
_PRIVATE = range(0x10FF00, 0x10FFFE)


def unused_chars(text: str) -> Iterator[str]:
    yield from (char for char in map(chr, _PRIVATE) if char not in text)
    raise Refused("it holds too many characters for private use")


def all_text(value: Any) -> str:
    """The strings and the keys in nested lists and dicts."""
    if isinstance(value, dict):
        return "\n".join([all_text(one) for item in value.items() for one in item])
    if isinstance(value, list | tuple):
        return "\n".join(map(all_text, value))
    return value if isinstance(value, str) else ""


class Markup:
    def __init__(self, special: Collection[str], meaningful: Collection[str]) -> None:
        """Make the patterns. The template seeks the `meaningful` texts in answers, so there they stay whole."""
        self._special = re.compile(any_of(special))
        kept = [text for text in meaningful if self._special.search(text)]
        self._in_answers = re.compile(f"(?P<kept>{any_of(kept)})|{any_of(special)}")

    def is_in(self, text: str) -> bool:
        return self._special.search(text) is not None

    def broken(self, conversation: Conversation, breaker: str) -> Conversation:
        messages = [
            self._broken(message, self._in_answers if message["role"] == ASSISTANT else self._special, breaker)
            for message in conversation.messages
        ]
        tools, options = self._broken([conversation.tools, conversation.options], self._special, breaker)
        return conversation._replace(messages=messages, tools=tools, options=options)

    def aliased(self, text: str, breaker: str) -> str:
        """The text with an alias for each special token, and without the breaker, which a template may have escaped."""
        text = self._special.sub(rf"{ALIAS}\g<0>", text)
        for spelled in (breaker, ascii(breaker)[1:-1], json.dumps(breaker)[1:-1]):
            text = text.replace(spelled, "")
        return text

    def _broken(self, value: Any, pattern: re.Pattern[str], breaker: str) -> Any:
        def break_up(found: re.Match[str]) -> str:
            return found[0] if found.lastgroup else breaker.join(found[0])

        if isinstance(value, dict):
            return dict(self._broken(list(value.items()), pattern, breaker))
        if isinstance(value, list | tuple):
            return [self._broken(one, pattern, breaker) for one in value]
        return pattern.sub(break_up, value) if isinstance(value, str) else value
