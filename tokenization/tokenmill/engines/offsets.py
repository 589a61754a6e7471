"""Tracing tokens back to the characters that they came from."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from tokenmill.engines import Located
from tokenmill.engines.added import Matcher
from tokenmill.engines.alignment import Traced
from tokenmill.engines.byte_level import SPACE
from tokenmill.engines.definition import Definition
from tokenmill.kernels.spans import TEXT, Spans

Locate = Callable[[str], Iterable[Located]]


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
