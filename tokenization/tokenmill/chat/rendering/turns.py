"""Where the assistant's turns lie in a rendered conversation.

Many templates print an earlier turn otherwise once a later one follows, so the lengths of shorter renders don't tell.
Instead the other speakers' texts get tags, and the assistant's text is what lies between them: from the end of what
a generation prompt would have printed there, to its stop before the next speaker.
"""

import functools
from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

from tokenmill.chat import Refused
from tokenmill.chat.conversation import ASSISTANT, Conversation, Message
from tokenmill.chat.rendering.probes import CALL, QUESTION, RESULT
from tokenmill.chat.rendering.stops import StopTokens
from tokenmill.chat.rendering.tags import UNCLEAR, Span, Untagged, tagged
from tokenmill.chat.rendering.template import ChatTemplate
from tokenmill.chat.units import Units


class Scene(NamedTuple):
    """A conversation with tags, and its render."""

    conversation: Conversation
    whole: Untagged
    sign: str


class _Lead(NamedTuple):
    """What a generation prompt prints after the last tag in it."""

    tag: str
    text: str


_KnownLeads = dict[tuple[str, ...], tuple[str, set[int]]]
"""For the roles before an answer: the text of the last lead after such, and how far renders have gone along with it."""


class TurnFinder:
    def __init__(self, template: ChatTemplate, units: Units, stop_tokens: StopTokens) -> None:
        self._template = template
        self._units = units
        self._stop_tokens = stop_tokens
        self._stop = stop_tokens.stop

    def scene(self, conversation: Conversation, text: str, sign: str) -> Scene | None:
        """The render of a conversation that has tags. None if they change its `text`."""
        try:
            whole = Untagged(self._rendered(conversation), sign)
        except Refused:
            return None
        return Scene(conversation, whole, sign) if whole.text == text else None

    def find(self, scene: Scene, later_stops: Callable[[int], int]) -> dict[int, list[Span]]:
        """The spans of each of the assistant's messages. `later_stops` tells how many after one are not its own."""
        indices = scene.conversation.answer_indices
        deferred = {index: turn for index in indices if (turn := self._deferred(scene, index))}
        resumed = {turn.start: turn.end for turn in deferred.values()}
        leads: _KnownLeads = {}
        starts = [self._start(scene, index, leads) for index in indices]
        starts = [resumed.get(start, start) for start in starts]
        if starts != sorted(set(starts)):
            raise Refused(UNCLEAR)
        turns = {}
        for index, start, following in zip(indices, starts, [*starts[1:], len(scene.whole.text)], strict=False):
            opening = bisect_left(scene.whole.openings, start)
            limit = min([following, *scene.whole.openings[opening : opening + 1]])
            turns[index] = [Span(start, self._end(scene, index, Span(start, limit), later_stops(index)))]
        for index, turn in deferred.items():
            turns[index].append(turn)
        return turns

    def marked(self, conversation: Conversation, text: str, sign: str) -> list[Span]:
        """The template's own `generation` blocks, with any stop and line break that it has left out."""
        whole = Untagged(self._rendered(conversation, marks=(f"{sign}<{sign}", f"{sign}>{sign}")), sign)
        if whole.text != text or len(whole.openings) != len(whole.closings):
            raise Refused(UNCLEAR)
        turns = []
        for start, (_, end) in zip(whole.openings, whole.closings, strict=True):
            inside = [stop for stop in self._stop.finditer(text, start, end + 1) if stop.start() < end]
            stop = inside[-1] if inside else self._stop.match(text, end)
            turns.append(
                Span(
                    min(self._after_header(self._stop_tokens.header, text, start), end),
                    max(stop.end(), end) if stop else end,
                )
            )
        return turns

    def _rendered(self, conversation: Conversation, marks: tuple[str, str] = ("", "")) -> str:
        return self._template.render(conversation, marks=marks) + self._stop_tokens.unprinted_stop(conversation)

    def _after_header(self, header: str, text: str, start: int) -> int:
        """Move a start that lies within a header to its end, as the model is given that and never writes it."""
        header = header.lstrip()
        if not header:
            return start
        first = self._units.of(header)[0]
        place = text.rfind(first, 0, start + len(first))
        return start if place < 0 else max(start, self._units.shared_end(header, text, place))

    def _start(self, scene: Scene, index: int, leads: _KnownLeads) -> int:
        lead = self._lead_before(scene, index, leads) if index else None
        if lead is None:
            return self._start_of_greeting(scene, index)
        start = self._after(lead, scene.whole)
        if scene.whole.text.endswith(lead.text, 0, start):
            return start
        # Before its header, the generation prompt may have text that only ever ends a conversation.
        return self._after_header(self._stop_tokens.stored_header, scene.whole.text, start)

    def _lead_before(self, scene: Scene, index: int, leads: _KnownLeads) -> _Lead | None:
        """An answer's lead. It is that of an earlier one after the same roles, if the render parts from it as there."""
        whole = scene.whole
        roles = tuple(message["role"] for message in scene.conversation.messages[max(0, index - 2) : index])
        text, reaches = leads.get(roles, ("", set()))
        known = _Lead(f">{index - 1}", text)
        if reaches and whole.prints(index - 1) and self._reach(known, whole) in reaches:
            return known
        before = _shortened(scene.conversation, index)
        if roles[-1] == "tool" and whole.prints(index - 1):
            before = _without_callers_text(before)
        lead = self._lead(before, scene.sign)
        if lead and lead.tag == known.tag:
            leads[roles] = lead.text, {self._reach(lead, whole), *(reaches if lead == known else ())}
        return lead

    def _reach(self, lead: _Lead, whole: Untagged) -> int:
        return self._after(lead, whole) - whole.closing(lead.tag)

    def _lead(self, before: Conversation, sign: str) -> _Lead | None:
        """The lead after some messages, or None if the template prints none of their texts."""
        prompt = Untagged(self._template.render(before, opens_turn=True), sign)
        if not prompt.closings:
            return None
        tag, place = prompt.closings[-1]
        return _Lead(tag, prompt.text[place:])

    def _after(self, lead: _Lead, whole: Untagged) -> int:
        """Where the render parts from a lead. The lead may end an answer with another stop, as it is the last there."""
        anchor = whole.closing(lead.tag)
        end = self._units.shared_end(lead.text, whole.text, anchor)
        own = self._stop.match(lead.text, end - anchor)
        printed = self._stop.match(whole.text, end)
        if own and printed:
            return self._units.shared_end(lead.text[own.end() :], whole.text, printed.end())
        return end

    def _start_of_greeting(self, scene: Scene, index: int) -> int:
        """Where an answer begins that no text comes before. A stand-in shows what the template prints up to there."""
        stand_in = {"role": ASSISTANT, "content": f"{scene.sign}>{index}{scene.sign}ANSWER"}
        probe = Untagged(self._template.render(scene.conversation.with_message(index, stand_in)), scene.sign)
        opening = probe.text[: probe.end_of(index)]
        header = self._stop_tokens.stored_header.strip()
        has_header = bool(header) and header in opening
        place = opening.rindex(header) if has_header else len(opening)
        if not scene.whole.text.startswith(opening[:place] + (header if has_header else "")):
            raise Refused(UNCLEAR)
        return (
            self._units.shared_end(self._stop_tokens.header.lstrip(), scene.whole.text, place) if has_header else place
        )

    def _deferred(self, scene: Scene, index: int) -> Span | None:
        """The span of a caller's text that is printed after the results, as Gemma 4 does."""
        messages = scene.conversation.messages
        if not (is_caller_with_text(messages[index]) and self._defers_text):
            return None
        after = next((at for at in range(index + 1, len(messages)) if messages[at]["role"] != "tool"), len(messages))
        if after == index + 1 or not scene.whole.prints(after - 1):
            return None
        before = _shortened(scene.conversation, after)
        with_text = self._lead(before, scene.sign)
        without = self._lead(_without_callers_text(before), scene.sign)
        if with_text is None or without is None or with_text == without:
            return None
        start = self._after(without, scene.whole)
        end = self._after(with_text, scene.whole)
        if end <= start:
            return None
        stops = list(self._stop.finditer(scene.whole.text, start, end))
        return Span(start, stops[-1].end() if stops else end)

    @functools.cached_property
    def _defers_text(self) -> bool:
        probe = self._template.probe(QUESTION, CALL | {"content": "ANSWER"}, RESULT, opens_turn=True)
        return not probe or "ANSWER" in probe.partition("RESULT")[2]

    def _end(self, scene: Scene, index: int, within: Span, later_stops: int) -> int:
        text = scene.whole.text
        start, limit = within
        stops = list(self._stop.finditer(text, start, limit))
        if len(stops) > later_stops:
            return stops[-1 - later_stops].end()
        if limit == len(text):
            return limit
        # Nothing ends the turn but the next speaker's name.
        end = self._end_of_text(scene, index)
        if not start <= end <= limit or "tool_calls" in scene.conversation.messages[index]:
            raise Refused(UNCLEAR)
        return end + 1 if end < limit and text.startswith("\n", end) else end

    def _end_of_text(self, scene: Scene, index: int) -> int:
        if scene.whole.prints(index):
            return scene.whole.end_of(index)
        answer = tagged(scene.conversation.messages[index], index, scene.sign)
        probe = self.scene(scene.conversation.with_message(index, answer), scene.whole.text, scene.sign)
        if probe is None:
            raise Refused(UNCLEAR)
        return probe.whole.end_of(index)

    def by_prefixes(self, conversation: Conversation, index: int, text: str) -> Span:
        """An answer's span by shorter renders, which must begin the whole, for a template that tags would upset."""
        before = conversation.before(index)
        through = self._template.render(conversation.before(index + 1))
        prompt = self._template.render(before, opens_turn=True)
        closed = self._template.render(before)
        shared = closed if prompt.startswith(closed) else prompt
        if not text.startswith(through) or not through.startswith(shared):
            raise Refused(UNCLEAR)
        stop = None if self._stop_tokens.closes_turns else self._stop.match(text, len(through))
        end = stop.end() if stop else len(through)
        return Span(self._units.shared_end(prompt[len(shared) :], text, len(shared)), end)


def is_caller_with_text(message: Message) -> bool:
    return "tool_calls" in message and bool(message["content"].strip())


def _shortened(conversation: Conversation, end: int) -> Conversation:
    """The messages before an index, without those from the first answer up to the last, on which no lead depends."""
    messages = conversation.messages
    first = next((index for index in range(end) if messages[index]["role"] == ASSISTANT), end)
    last = next((index for index in reversed(range(end)) if messages[index]["role"] == ASSISTANT), end)
    return conversation._replace(messages=messages[:first] + messages[last:end])


def _without_callers_text(conversation: Conversation) -> Conversation:
    """The conversation without callers' text, which is the assistant's even after the results, and so in no prompt."""
    messages = [message | {"content": ""} if "tool_calls" in message else message for message in conversation.messages]
    return conversation._replace(messages=messages)
