"""Where the assistant's turns lie in a rendered conversation.

Many templates print an earlier turn otherwise once a later one follows, so the lengths of shorter renders don't tell.
Instead the other speakers' texts get tags, and the assistant's text is what lies between them: from the end of what
a generation prompt would have printed there, to the last stop before the next speaker.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tokenmill.chat import Refused
from tokenmill.chat.endings import Endings, any_of
from tokenmill.chat.messages import ASSISTANT, Conversation, Message
from tokenmill.chat.template import ChatTemplate

_UNCLEAR = "the assistant's turns can't be told from the rest of what the chat template prints"
_MOST_LEADS = 64


class Turn(NamedTuple):
    start: int
    end: int


class _Untagged:
    """A render without its tags, and where they stood."""

    def __init__(self, tagged: str, sign: str) -> None:
        """A tag is `<` or `>` and a message's index, between two of the sign."""
        parts = tagged.split(sign)
        self.text = "".join(parts[::2])
        self.openings: list[int] = []
        self.closings: list[tuple[str, int]] = []
        place = 0
        for before, tag in zip(parts[::2], parts[1::2], strict=False):
            place += len(before)
            if tag.startswith("<"):
                self.openings.append(place)
            else:
                self.closings.append((tag, place))

    def closing(self, tag: str) -> int:
        places = [place for found, place in self.closings if found == tag]
        if len(places) != 1:
            raise Refused(_UNCLEAR)
        return places[0]


class TurnFinder:
    def __init__(self, template: ChatTemplate, added_tokens: frozenset[str]) -> None:
        self._template = template
        tokens = any_of([token for token in added_tokens if token.strip(" \t\r\n▁")])
        self._tokens = re.compile(tokens)
        self._units = re.compile(rf"{tokens}|<[^<>\s]*>|\w+|.", re.DOTALL)
        self.endings = Endings(template, self._tokens)
        self._stop = self.endings.stop
        self._leads: dict[str, str] = {}

    def find(self, conversation: Conversation, text: str, sign: str) -> list[Turn]:
        """A turn for each message of the assistant. `text` is the plain render, and holds no `sign`."""
        answers = [index for index, message in enumerate(conversation.messages) if message["role"] == ASSISTANT]
        tagged = conversation._replace(messages=list(_with_tags(conversation.messages, sign)))
        try:
            whole = _Untagged(self._template.render(tagged), sign)
        except Refused:
            whole = None
        if whole is None or whole.text != text:
            return [self._by_prefixes(conversation, index, text) for index in answers]
        starts = [self._start(tagged, index, whole, sign) for index in answers]
        if starts != sorted(set(starts)):
            raise Refused(_UNCLEAR)
        turns = []
        for index, start, following in zip(answers, starts, [*starts[1:], len(text)], strict=False):
            limit = min([following, *(place for place in whole.openings if place >= start)])
            turns.append(Turn(start, self._end(conversation.messages[index], text, start, limit)))
        return turns

    def marked(self, conversation: Conversation, text: str, sign: str) -> list[Turn]:
        """The template's own `generation` blocks, with any stop and line break that it has left out."""
        whole = _Untagged(self._template.render(conversation, marks=(f"{sign}<{sign}", f"{sign}>{sign}")), sign)
        if whole.text != text or len(whole.openings) != len(whole.closings):
            raise Refused(_UNCLEAR)
        turns = []
        for start, (_, end) in zip(whole.openings, whole.closings, strict=True):
            inside = [stop for stop in self._stop.finditer(text, start, end + 1) if stop.start() < end]
            stop = inside[-1] if inside else self._stop.match(text, end)
            turns.append(Turn(min(self._after_header(text, start), end), max(stop.end(), end) if stop else end))
        return turns

    def _after_header(self, text: str, start: int) -> int:
        """A block may hold some of the generation prompt, which the model is given and never writes."""
        header = self.endings.header
        first = self._units.match(header.lstrip())
        place = text.rfind(first[0], 0, start + len(first[0])) if first else -1
        return start if place < 0 else max(start, place + self._shared_size(header.lstrip(), text, place))

    def _start(self, tagged: Conversation, index: int, whole: _Untagged, sign: str) -> int:
        if index == 0:
            return self._after_first_header(whole.text)
        # After a user's message, the generation prompt is usually the same as last time.
        previous = tagged.messages[index - 1]
        usual = f"{min(index, 3)} {bool(tagged.tools)} {tagged.options} {previous['content'].rpartition(sign)[2]}"
        if previous["role"] == "user" and (lead := self._leads.get(usual)):
            anchor = whole.closing(f">{index - 1}")
            if whole.text.startswith(lead, anchor):
                return anchor + self._shared_size(lead, whole.text, anchor)
        before = tagged._replace(messages=tagged.messages[:index])
        if previous["role"] == "tool" and any(tag == f">{index - 1}" for tag, _ in whole.closings):
            before = before._replace(messages=_without_callers_text(before.messages))
        prompt = _Untagged(self._template.render(before, opens_turn=True), sign)
        if not prompt.closings:
            return self._after_first_header(whole.text)
        tag, place = prompt.closings[-1]
        if previous["role"] == "user" and tag == f">{index - 1}" and len(self._leads) < _MOST_LEADS:
            self._leads[usual] = prompt.text[place:]
        anchor = whole.closing(tag)
        return anchor + self._shared_size(prompt.text[place:], whole.text, anchor)

    def _after_first_header(self, text: str) -> int:
        header = self.endings.header
        place = text.find(header)
        if not header or place < 0:
            raise Refused(_UNCLEAR)
        return place + len(header)

    def _shared_size(self, lead: str, text: str, start: int) -> int:
        """How much of the lead the text has, in whole tokens, tags and words: `<think>` and `</think>` share none."""
        size = 0
        for unit in self._units.findall(lead):
            token = self._tokens.match(text, start + size)
            if not text.startswith(unit, start + size) or (token and len(token[0]) > len(unit)):
                break
            size += len(unit)
        return size

    def _end(self, message: Message, text: str, start: int, limit: int) -> int:
        stops = list(self._stop.finditer(text, start, limit))
        if stops:
            return stops[-1].end()
        if limit == len(text):
            return limit
        # Nothing ends the turn but the next speaker's name.
        content = message["content"].strip()
        place = text.find(content, start, limit)
        if place < 0 or "tool_calls" in message:
            raise Refused(_UNCLEAR)
        end = place + len(content)
        return end + 1 if text.startswith("\n", end) else end

    def _by_prefixes(self, conversation: Conversation, index: int, text: str) -> Turn:
        """For a template that looks at the texts that would get tags. Shorter renders must then begin the whole."""
        before = conversation._replace(messages=conversation.messages[:index])
        through = self._template.render(conversation._replace(messages=conversation.messages[: index + 1]))
        prompt = self._template.render(before, opens_turn=True)
        closed = self._template.render(before)
        settled = closed if prompt.startswith(closed) else prompt
        if not text.startswith(through) or not through.startswith(settled):
            raise Refused(_UNCLEAR)
        return Turn(len(settled) + self._shared_size(prompt[len(settled) :], text, len(settled)), len(through))


def _with_tags(messages: list[Message], sign: str) -> Iterator[Message]:
    """Tags go inside the white space at a text's ends, which a template may trim.

    Templates split and test the assistant's text, so that gets a tag only where another of its messages follows.
    """
    for index, message in enumerate(messages):
        is_answer = message["role"] == ASSISTANT
        if is_answer and (index + 1 == len(messages) or messages[index + 1]["role"] != ASSISTANT):
            yield message
            continue
        content = message["content"]
        start = len(content) - len(content.lstrip())
        end = max(start, len(content.rstrip()))
        opening = "" if is_answer else f"{sign}<{index}{sign}"
        yield message | {
            "content": f"{content[:start]}{opening}{content[start:end]}{sign}>{index}{sign}{content[end:]}"
        }


def _without_callers_text(messages: list[Message]) -> list[Message]:
    """Gemma 4 prints a caller's text after the results. It is the assistant's, so the prompt must not hold it."""
    return [message | {"content": ""} if "tool_calls" in message else message for message in messages]
