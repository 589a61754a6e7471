"""The characters that stand for a conversation's texts in its skeleton. Each text is some that is not blank."""

import re
from collections.abc import ItemsView, KeysView, ValuesView
from typing import Any

from jinja2 import Undefined

from tokenmill.chat.skeletons import Unmodelled

_TEXTS = range(0x100000, 0x107000)
_OBJECTS = range(0x107000, 0x10E000)
HIDDEN = chr(_OBJECTS.stop)
"""A key and a value in place of all that a skeleton leaves out of a message, and of the order of its keys."""

PLACEHOLDER = re.compile(f"[{chr(_TEXTS[0])}-{chr(_TEXTS[-1])}]")
_OBJECT_AS_JSON = re.compile(rf'\{{"([{chr(_OBJECTS[0])}-{chr(_OBJECTS[-1])}])": "\1"\}}')
_LEAKED = re.compile(rf"[{chr(_OBJECTS[0])}-{HIDDEN}]|\\U0010")
"""What is left in a text of a placeholder that was printed by `repr`, or of an object's that was not made JSON."""


def for_text(number: int) -> str:
    if number >= len(_TEXTS):
        raise Unmodelled
    return chr(_TEXTS[number])


def for_object(number: int) -> dict[str, str]:
    """The stand-in for a call's arguments, whose JSON is the text with a number."""
    name = chr(_OBJECTS[number_of(for_text(number))])
    return {name: name}


def number_of(placeholder: str) -> int:
    return ord(placeholder) - _TEXTS.start


def with_objects_as_texts(text: str) -> str:
    """The text with a placeholder for the JSON of each object."""
    return _OBJECT_AS_JSON.sub(lambda found: for_text(ord(found[1]) - _OBJECTS.start), text)


def is_object(value: dict[Any, Any]) -> bool:
    return len(value) == 1 and depends_on_texts(list(value))


def holds_texts(text: str) -> bool:
    """Whether a string has placeholders. It refuses one that can't be filled in."""
    if _LEAKED.search(text):
        raise Unmodelled
    return PLACEHOLDER.search(text) is not None


def depends_on_texts(value: Any) -> bool:
    """Whether a value may be another where the texts are the real ones. An object of any other type may."""
    if isinstance(value, str):
        return not (value.isascii() and "\\" not in value) and holds_texts(value)
    if isinstance(value, dict):
        return any(map(depends_on_texts, value.items()))
    if isinstance(value, list | tuple | KeysView | ValuesView | ItemsView):
        return any(map(depends_on_texts, value))
    return not isinstance(value, int | float | range | Undefined | None)
