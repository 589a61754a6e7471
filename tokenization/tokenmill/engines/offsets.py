"""Tracing tokens back to the characters that they came from."""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, chain, compress, count, repeat

from tokenmill.engines import Located, Places, places_of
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


class ByCharacter(dict[int, str]):
    """A table for `str.translate` that fills itself from a function."""

    def __init__(self, function: Callable[[str], str]) -> None:
        self._function = function

    def __missing__(self, point: int) -> str:
        self[point] = self._function(chr(point))
        return self[point]


def origins_of(widths: str) -> list[int]:
    """Where each character of a normalized text came from. `widths` has how many each gave, as a code point."""
    counts = widths.encode("latin-1")
    if counts.translate(None, b"\0\1"):
        return list(chain.from_iterable(map(repeat, count(), counts)))
    return list(compress(count(), counts))


def spelling_out(ids: list[int], sizes: list[int], origins: list[int]) -> Places:
    """The places of tokens that are so many normalized characters each. One of none gets the next character."""
    starts, ends = [], []
    done = 0
    for size in sizes:
        starts.append(origins[done])
        ends.append(origins[done + size - 1 if size else done] + 1)
        done += size
    return ids, starts, ends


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


class Trimmer:
    """Takes the spaces at tokens' ends out of their ranges, where the post-processor says so, as RoBERTa's does."""

    def __init__(self, definition: Definition) -> None:
        steps = definition.steps("post_processor")
        self._keeps_prefix = [bool(step.get("add_prefix_space")) for step in steps if step.get("trim_offsets")]
        """For each step that trims: whether a text's first space is taken for the one that was put before it."""
        self._added = {token.id for token in definition.added}
        self._spaces = functools.cache(lambda id_: _outer_spaces(definition.tokens[id_] or ""))

    def located(self, tokens: Sequence[Located], text: str) -> list[Located]:
        return list(map(Located, *self.trimmed(places_of(tokens), text)))

    def trimmed(self, places: Places, text: str) -> Places:
        for keeps_prefix in self._keeps_prefix:
            starts, ends = [], []
            for id_, start, end in zip(*places, strict=True):
                # An added token holds the white space that it stripped.
                leading, trailing = _outer_spaces(text[start:end]) if id_ in self._added else self._spaces(id_)
                if leading and not (keeps_prefix and start == 0 and leading == 1):
                    start = start + leading if start + leading < end else end
                if 0 < trailing <= end:
                    end = max(end - trailing, start)
                starts.append(start)
                ends.append(end)
            places = places[0], starts, ends
        return places


def _outer_spaces(spelling: str) -> tuple[int, int]:
    spelling = spelling.replace(SPACE, " ")
    return len(spelling) - len(spelling.lstrip()), len(spelling) - len(spelling.rstrip())
