"""Noticing a special token that a template puts together, wholly or partly, from a record's characters.

Such a token begins in the data, ends in it, or has a whole piece of it inside. So the conversation is rendered again
with all those characters in disguise. The template's own tokens are still there then, and a spliced one is not.
"""

import re
from collections import Counter
from collections.abc import Collection
from typing import Any

from tokenmill.chat import Refused
from tokenmill.chat.conversation import Conversation
from tokenmill.chat.rendering.template import ChatTemplate
from tokenmill.chat.units import any_of

_PRIVATE = range(0xF0000, 0xFFFFE)
_CALL_KEYS = ("function", "arguments")


class Splices:
    def __init__(self, template: ChatTemplate, special: Collection[str]) -> None:
        self._template = template
        self._special = re.compile(any_of(special))
        constants = template.constants
        self._names = {*constants.names, *_CALL_KEYS}
        whole = [text for text in constants.sought if not any(text in token and text != token for token in special)]
        self._sought = re.compile(f"({any_of(whole)})")

    def check(self, conversation: Conversation, text: str) -> None:
        """Refuse a conversation whose render, `text`, has a special token that was spliced from its characters."""
        tokens = Counter(self._special.findall(text))
        probe = _Disguise(tokens, self._sought, self._names).of_conversation(conversation)
        if probe != conversation and tokens - Counter(self._special.findall(self._template.render(probe))):
            raise Refused("the chat template would join some of its text into a special token")


class _Disguise:
    """A disguise for texts. What the template seeks and the names that it knows stay, so that it acts as before."""

    def __init__(self, tokens: Collection[str], sought: re.Pattern[str], names: Collection[str]) -> None:
        self._tokens = "\0".join(tokens)
        self._edges = {char for token in tokens for char in (token[0], token[-1])}
        self._sought = sought
        self._names = names

    def of_conversation(self, conversation: Conversation) -> Conversation:
        """Disguise all but the roles, which are few and known, and from which some templates build tokens."""
        messages = [self._of_values(message) | {"role": message["role"]} for message in conversation.messages]
        options = conversation.options and self._of_values(conversation.options)
        return conversation._replace(messages=messages, tools=self._of(conversation.tools), options=options)

    def _of_values(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {key: self._of(value) for key, value in fields.items()}

    def _of(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._of(key): self._of(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._of, value))
        if not isinstance(value, str) or value in self._names:
            return value
        pieces = self._sought.split(value)
        pieces[::2] = map(self._of_piece, pieces[::2])
        return "".join(pieces)

    def _of_piece(self, piece: str) -> str:
        core = piece.strip()
        for char in set(core) if core in self._tokens else self._edges:
            piece = piece.replace(char, chr(_PRIVATE[ord(char) % len(_PRIVATE)]))
        return piece
