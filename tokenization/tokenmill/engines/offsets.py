"""Tracing tokens back to the characters that they came from."""

import difflib
from collections.abc import Callable, Iterable, Iterator, Sequence

import regex

from tokenmill.engines import Located
from tokenmill.engines.added import Matcher
from tokenmill.kernels.spans import TEXT, Spans, strings

_Step = Callable[[str], str]
Range = tuple[int, int]

_CLUSTER = regex.compile(r"\s{2,}|\X")


def around_added(text: str, added: Matcher, locate: Callable[[str], Iterable[Located]]) -> list[Located]:
    """Locate the added tokens here, and leave the text between them to `locate`."""
    spans, found = added.cut(Spans.of(strings([text]))), []
    char_at = _chars_of_bytes(text)
    for index, id_ in enumerate(spans.ids.tolist()):
        start, end = char_at[spans.starts[index]], char_at[spans.ends[index]]
        inner = locate(text[start:end]) if id_ == TEXT else [Located(id_, 0, end - start)]
        found += [Located(token.id, start + token.start, start + token.end) for token in inner]
    return found


def through(text: str, steps: Sequence[_Step], locate: Callable[[str], Iterable[Located]]) -> list[Located]:
    """Let `locate` work on the normalized text, and translate its answers to the original."""
    if not steps:
        return list(locate(text))
    changed = steps[0](text)
    sources = [*_sources(text, changed, steps[0]), (len(text), len(text))]
    return [
        Located(id_, sources[start][0], sources[end - 1][1] if end > start else sources[start][0])
        for id_, start, end in through(changed, steps[1:], locate)
    ]


def by_spelling(text: str, ids: Sequence[int], spell: Callable[[int], bytes | None]) -> Iterator[Located]:
    """Find each token's bytes in turn. A token without a spelling covers the gap between its neighbours."""
    data, char_at, at = text.encode(), _chars_of_bytes(text), 0
    spellings = [spell(id_) for id_ in ids]
    for index, (id_, spelling) in enumerate(zip(ids, spellings, strict=True)):
        if spelling is None:
            start = at
            while data[start : start + 1].isspace():
                start += 1
            upcoming = spellings[index + 1] if index + 1 < len(ids) else None
            end = data.find(upcoming, start + 1) if upcoming else -1
            end = start + len(data[start : end if end > 0 else len(data)].rstrip())
        else:
            start = data.find(spelling, at)
            start, end = (at, at) if start < 0 else (start, start + len(spelling))
        yield Located(id_, char_at[start], char_at[end - 1] + 1 if end > start else char_at[start])
        at = end


def _chars_of_bytes(text: str) -> list[int]:
    return [index for index, char in enumerate(text) for _ in char.encode()] + [len(text)]


def _sources(text: str, changed: str, step: _Step) -> list[Range]:
    """For each character of `changed`, the characters of `text` that it came from."""
    if changed == text:
        return [(index, index + 1) for index in range(len(text))]
    sources: list[Range] = []
    for cluster in _CLUSTER.finditer(text):
        whole, parts = step(cluster[0]), [step(char) for char in cluster[0]]
        if all(parts) and "".join(parts) == whole:
            sources += [(at, at + 1) for at, part in enumerate(parts, cluster.start()) for _ in part]
        else:
            sources += [cluster.span()] * len(whole)
    if len(sources) == len(changed):
        return sources
    # A user's normalizer may look beyond one cluster.
    sources = []
    for action, start, end, new_start, new_end in difflib.SequenceMatcher(None, text, changed).get_opcodes():
        same = [(at, at + 1) for at in range(start, end)]
        sources += same if action == "equal" else [(start, end)] * (new_end - new_start)
    return sources
