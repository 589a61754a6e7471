"""Tracing tokens back to the characters that they came from."""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate

from tokenmill.engines import Located, Places
from tokenmill.engines.added import Matcher
from tokenmill.engines.alignment import Traced
from tokenmill.engines.byte_level import SPACE
from tokenmill.engines.definition import Definition
from tokenmill.kernels.spans import TEXT, Spans
from tokenmill.kernels.utf8 import FIRST_LEAD, FIRST_TRAILING

Locate = Callable[[str], Iterable[Located]]
_TOO_MANY = 1 << 62
"""The size of a token that has none to tell. With it, sizes add up to no text's."""


class Ruler:
    """A locator of tokens that spell out all of a text, by their sizes alone."""

    def __init__(self, source: Callable[[int], bytes]) -> None:
        """`source` gives the bytes that a token stands for, or none if it can't be located this way."""
        self._chars_begun = functools.cache(lambda id_: _chars_begun(source(id_)) if source(id_) else _TOO_MANY)
        self._begins_inside = functools.cache(lambda id_: 1 - _chars_begun(source(id_)[:1]))

    def places(self, ids: list[int], text: str, spaces_before: int) -> Places | None:
        """The tokens' places, or None if their sizes don't add up to the text's."""
        starts = list(accumulate(map(self._chars_begun, ids), initial=-spaces_before))
        if starts[-1] != len(text):
            return None
        ends = starts[1:]
        del starts[-1]
        if spaces_before:  # That space comes from the first character.
            starts[0] = 0
            ends[0] = ends[0] or 1
        if text.isascii():
            return ids, starts, ends
        return ids, map(operator.sub, starts, map(self._begins_inside, ids)), ends


def _chars_begun(content: bytes) -> int:
    return sum(not FIRST_TRAILING <= byte < FIRST_LEAD for byte in content)


def around_added(text: str, added: Matcher, locate: Locate) -> list[Located]:
    """Locate the added tokens here, and leave the text between them to `locate`."""
    spans = added.cut(Spans.of_text(text))
    char_at = [*chars_of_bytes(text), len(text)]
    found = []
    for index, id_ in enumerate(spans.ids.tolist()):
        start = char_at[spans.starts[index]]
        end = char_at[spans.ends[index]]
        if id_ == TEXT:
            found += [Located(token.id, start + token.start, start + token.end) for token in locate(text[start:end])]
        else:
            found.append(Located(id_, start, end))
    return found


def through(text: str, steps: Sequence[Callable[[str], Traced]], locate: Locate) -> list[Located]:
    """Let `locate` work on the normalized text, and translate its answers to the original."""
    if not steps:
        return list(locate(text))
    normalized = steps[0](text)
    return list(traced_back(through(normalized.text, steps[1:], locate), normalized))


def traced_back(tokens: Iterable[Located], normalized: Traced) -> Iterator[Located]:
    """Translate places in a normalized text to places in the original."""
    origins = normalized.origins
    text_end = origins[-1][1] if origins else 0
    for id_, start, end in tokens:
        first = origins[start][0] if start < len(origins) else text_end
        last = origins[end - 1][1] if end > start else first
        yield Located(id_, first, last)


def chars_of_bytes(text: str) -> list[int]:
    """The character that each byte of the text belongs to, in UTF-8."""
    return [index for index, char in enumerate(text) for _ in char.encode()]


def trimmed(tokens: list[Located], text: str, definition: Definition) -> list[Located]:
    """Leave the spaces at each token's ends out of its range, where the post-processor says so, as RoBERTa's does."""
    added = {token.id for token in definition.added}

    def spelling(token: Located) -> str:
        """A token's text. An added token holds the white space that it stripped."""
        return text[token.start : token.end] if token.id in added else definition.tokens[token.id] or ""

    for step in definition.steps("post_processor"):
        if step.get("trim_offsets"):
            tokens = [_trim(token, spelling(token), bool(step.get("add_prefix_space"))) for token in tokens]
    return tokens


def _trim(token: Located, spelling: str, keeps_prefix: bool) -> Located:
    spelling = spelling.replace(SPACE, " ")
    leading = len(spelling) - len(spelling.lstrip())
    trailing = len(spelling) - len(spelling.rstrip())
    if keeps_prefix and token.start == 0 and leading == 1:
        leading = 0  # That space is taken for the one that was put before the text.
    start = min(token.start + leading, token.end)
    end = max(token.end - trailing, start) if token.end >= trailing else token.end
    return Located(token.id, start, end)
