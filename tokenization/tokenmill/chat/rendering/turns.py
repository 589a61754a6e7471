"""Where the assistant's turns lie in a rendered conversation.

Many templates print an earlier turn otherwise once a later one follows, so the lengths of shorter renders don't tell.
Instead the other speakers' texts get tags, and the assistant's text is what lies between them: from the end of what
a generation prompt would have printed there, to the last stop before the next speaker.
"""

from typing import NamedTuple

from tokenmill.chat import Refused
from tokenmill.chat.messages import ASSISTANT, Conversation, Message
from tokenmill.chat.rendering.endings import Endings
from tokenmill.chat.rendering.tags import UNCLEAR, Untagged, tagged, with_tags
from tokenmill.chat.rendering.template import ChatTemplate
from tokenmill.chat.units import Units

_MOST_LEADS = 256
_EARLY_MESSAGES = 3
"""A template may treat its first few messages in ways of their own."""


class Turn(NamedTuple):
    start: int
    end: int


class _Scene(NamedTuple):
    """A conversation with tags, and its render."""

    conversation: Conversation
    whole: Untagged
    sign: str


class _Lead(NamedTuple):
    """What a generation prompt prints after the last tag in it."""

    tag: str
    text: str


class _Setting(NamedTuple):
    """What decides the lead after a user's message."""

    first_roles: tuple[str, ...]
    has_tools: bool
    options: str
    margin: str
    switches: frozenset[tuple[str, str]]
    """Each text that the template seeks, such as `/no_think`, with the role that has said it."""


class TurnFinder:
    def __init__(self, template: ChatTemplate, added_tokens: frozenset[str]) -> None:
        self._template = template
        self.units = Units(added_tokens)
        self.endings = Endings(template, self.units)
        self._stop = self.endings.stop
        self._leads: dict[_Setting, str] = {}

    def find(self, conversation: Conversation, text: str, sign: str) -> dict[int, list[Turn]]:
        """The stretches of each of the assistant's messages. `text` is the plain render, and holds no `sign`."""
        indices = conversation.answer_indices
        scene = self._scene(with_tags(conversation, sign), text, sign)
        if scene is None:
            return {index: [self._by_prefixes(conversation, index, text)] for index in indices}
        deferred = {index: turn for index in indices if (turn := self._deferred(scene, index))}
        resumed = {turn.start: turn.end for turn in deferred.values()}
        starts = [self._start(scene, index) for index in indices]
        starts = [resumed.get(start, start) for start in starts]
        if starts != sorted(set(starts)):
            raise Refused(UNCLEAR)
        turns = {}
        for index, start, following in zip(indices, starts, [*starts[1:], len(text)], strict=False):
            limit = min([following, *(place for place in scene.whole.openings if place >= start)])
            turns[index] = [Turn(start, self._end(scene, index, start, limit))]
        for index, turn in deferred.items():
            turns[index].append(turn)
        return turns

    def marked(self, conversation: Conversation, text: str, sign: str) -> list[Turn]:
        """The template's own `generation` blocks, with any stop and line break that it has left out."""
        whole = Untagged(self._template.render(conversation, marks=(f"{sign}<{sign}", f"{sign}>{sign}")), sign)
        if whole.text != text or len(whole.openings) != len(whole.closings):
            raise Refused(UNCLEAR)
        turns = []
        for start, (_, end) in zip(whole.openings, whole.closings, strict=True):
            inside = [stop for stop in self._stop.finditer(text, start, end + 1) if stop.start() < end]
            stop = inside[-1] if inside else self._stop.match(text, end)
            turns.append(Turn(min(self._after_header(text, start), end), max(stop.end(), end) if stop else end))
        return turns

    def _scene(self, conversation: Conversation, text: str, sign: str) -> _Scene | None:
        """None if the tags change what the template prints."""
        try:
            whole = Untagged(self._template.render(conversation), sign)
        except Refused:
            return None
        return _Scene(conversation, whole, sign) if whole.text == text else None

    def _after_header(self, text: str, start: int) -> int:
        """A block may hold some of the generation prompt, which the model is given and never writes."""
        header = self.endings.header.lstrip()
        if not header:
            return start
        first = self.units.of(header)[0]
        place = text.rfind(first, 0, start + len(first))
        return start if place < 0 else max(start, self.units.shared_end(header, text, place))

    def _start(self, scene: _Scene, index: int) -> int:
        before = scene.conversation.before(index)
        match before.messages[-1]["role"] if index else None:
            case None:
                lead = None
            case "user":
                lead = self._lead_after_user(scene, before)
            case "tool" if scene.whole.prints(index - 1):
                lead = self._lead(_without_callers_text(before), scene.sign)
            case _:
                lead = self._lead(before, scene.sign)
        return self._after(lead, scene.whole) if lead else self._start_of_greeting(scene, index)

    def _lead(self, before: Conversation, sign: str) -> _Lead | None:
        """None if the template prints none of the texts so far."""
        prompt = Untagged(self._template.render(before, opens_turn=True), sign)
        if not prompt.closings:
            return None
        tag, place = prompt.closings[-1]
        return _Lead(tag, prompt.text[place:])

    def _lead_after_user(self, scene: _Scene, before: Conversation) -> _Lead | None:
        """It is usually the same as last time, which spares a render."""
        tag = f">{len(before.messages) - 1}"
        setting = self._setting(before, scene.sign)
        known = self._leads.get(setting)
        if known and scene.whole.text.startswith(known, scene.whole.closing(tag)):
            return _Lead(tag, known)
        lead = self._lead(before, scene.sign)
        if lead and lead.tag == tag and len(self._leads) < _MOST_LEADS:
            self._leads[setting] = lead.text
        return lead

    def _setting(self, before: Conversation, sign: str) -> _Setting:
        others = [message for message in before.messages if message["role"] != ASSISTANT]
        sought = self._template.constants.sought
        return _Setting(
            first_roles=tuple(message["role"] for message in before.messages[:_EARLY_MESSAGES]),
            has_tools=bool(before.tools),
            options=repr(before.options),
            margin=others[-1]["content"].rpartition(sign)[2],
            switches=frozenset((one["role"], text) for one in others for text in sought if text in one["content"]),
        )

    def _after(self, lead: _Lead, whole: Untagged) -> int:
        """Where the render parts from a lead. The lead may end an answer with another stop, as it is the last there."""
        anchor = whole.closing(lead.tag)
        end = self.units.shared_end(lead.text, whole.text, anchor)
        own = self._stop.match(lead.text, end - anchor)
        printed = self._stop.match(whole.text, end)
        if own and printed:
            return self.units.shared_end(lead.text[own.end() :], whole.text, printed.end())
        return end

    def _start_of_greeting(self, scene: _Scene, index: int) -> int:
        """No text comes before it, so a stand-in shows what the template prints up to there."""
        stand_in = {"role": ASSISTANT, "content": f"{scene.sign}>{index}{scene.sign}ANSWER"}
        probe = Untagged(self._template.render(scene.conversation.with_message(index, stand_in)), scene.sign)
        opening = probe.text[: probe.end_of(index)]
        header = self.endings.stored_header.strip()
        has_header = bool(header) and header in opening
        place = opening.rindex(header) if has_header else len(opening)
        if not scene.whole.text.startswith(opening[:place] + (header if has_header else "")):
            raise Refused(UNCLEAR)
        return self.units.shared_end(self.endings.header.lstrip(), scene.whole.text, place) if has_header else place

    def _deferred(self, scene: _Scene, index: int) -> Turn | None:
        """Gemma 4 prints a caller's text after the results."""
        messages = scene.conversation.messages
        if not is_caller_with_text(messages[index]):
            return None
        after = next((at for at in range(index + 1, len(messages)) if messages[at]["role"] != "tool"), len(messages))
        if after == index + 1 or not scene.whole.prints(after - 1):
            return None
        before = scene.conversation.before(after)
        with_text = self._lead(before, scene.sign)
        without = self._lead(_without_callers_text(before), scene.sign)
        if with_text is None or without is None or with_text == without:
            return None
        start = self._after(without, scene.whole)
        end = self._after(with_text, scene.whole)
        if end <= start:
            return None
        stops = list(self._stop.finditer(scene.whole.text, start, end))
        return Turn(start, stops[-1].end() if stops else end)

    def _end(self, scene: _Scene, index: int, start: int, limit: int) -> int:
        text = scene.whole.text
        stops = list(self._stop.finditer(text, start, limit))
        if stops:
            return stops[-1].end()
        if limit == len(text):
            return limit
        # Nothing ends the turn but the next speaker's name.
        end = self._end_of_text(scene, index)
        if not start <= end <= limit or "tool_calls" in scene.conversation.messages[index]:
            raise Refused(UNCLEAR)
        return end + 1 if end < limit and text.startswith("\n", end) else end

    def _end_of_text(self, scene: _Scene, index: int) -> int:
        if scene.whole.prints(index):
            return scene.whole.end_of(index)
        answer = tagged(scene.conversation.messages[index], index, scene.sign)
        probe = self._scene(scene.conversation.with_message(index, answer), scene.whole.text, scene.sign)
        if probe is None:
            raise Refused(UNCLEAR)
        return probe.whole.end_of(index)

    def _by_prefixes(self, conversation: Conversation, index: int, text: str) -> Turn:
        """For a template that looks at the texts that would get tags. Shorter renders must then begin the whole."""
        before = conversation.before(index)
        through = self._template.render(conversation.before(index + 1))
        prompt = self._template.render(before, opens_turn=True)
        closed = self._template.render(before)
        settled = closed if prompt.startswith(closed) else prompt
        if not text.startswith(through) or not through.startswith(settled):
            raise Refused(UNCLEAR)
        return Turn(self.units.shared_end(prompt[len(settled) :], text, len(settled)), len(through))


def is_caller_with_text(message: Message) -> bool:
    return "tool_calls" in message and bool(message["content"].strip())


def _without_callers_text(conversation: Conversation) -> Conversation:
    """Where it comes after the results, it is still the assistant's, so a prompt must not hold it."""
    messages = [message | {"content": ""} if "tool_calls" in message else message for message in conversation.messages]
    return conversation._replace(messages=messages)
