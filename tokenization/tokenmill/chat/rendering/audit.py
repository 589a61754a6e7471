"""The check of a render and its mask against the conversation that they are for."""

import bisect
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from tokenmill.chat import Refused
from tokenmill.chat.conversation import ASSISTANT, Conversation
from tokenmill.chat.rendering.passages import Passage, PassageKind, PassageMarks
from tokenmill.chat.rendering.stops import StopTokens
from tokenmill.chat.rendering.tags import Span, Untagged, with_tags
from tokenmill.chat.rendering.template import ChatTemplate
from tokenmill.chat.units import any_of

_WORD = re.compile(r"[^\W_]+|[\U00100000-\U0010dfff]")
"""A word, or a placeholder of a skeleton."""
_MOST_MARKUP = 200
_NAMES = {
    PassageKind.TEXT: "the text of",
    PassageKind.CALL: "a call in",
    PassageKind.ARGUMENT: "an argument of a call in",
}


class Audit:
    """What a template has printed of one conversation."""

    def __init__(
        self,
        template: ChatTemplate,
        stop_tokens: StopTokens,
        conversation: Conversation,
        text: str,
        data: str,
        sign: str,
    ) -> None:
        """Audit `text`, the conversation's render. `data` is all that it holds, among which there is no `sign`."""
        self._template = template
        self._stop_tokens = stop_tokens
        self._conversation = conversation
        self._text = text
        self._marking = PassageMarks(conversation, data)
        self._probe = Untagged(template.render(with_tags(self._marking.conversation, sign)), sign)
        self._places = self._marking.places_in(self._probe.text)
        self._printed: dict[int, list[int]] = defaultdict(list)
        self._lost: list[int] = []
        for number, passage in enumerate(self._marking.passages):
            is_printed = number in self._places and (
                self._holds(_around(self._places[number].plain, text, passage), passage) or self._holds(text, passage)
            )
            (self._printed[passage.message] if is_printed else self._lost).append(number)

    def left_out(self, may_lose_reasoning: bool) -> frozenset[str]:
        """The kinds of thing that the template leaves out by design. Any other loss is refused."""
        kinds = set()
        for number in self._lost:
            passage = self._marking.passages[number]
            if passage.kind == PassageKind.REASONING:
                kinds.add("reasoning")
            elif passage.kind == PassageKind.DEFINITION:
                kinds.add("tool definitions")
            elif passage.kind == PassageKind.ARGUMENT and not self._reads_arguments():
                kinds.add("call arguments")
            else:
                role = self._conversation.messages[passage.message]["role"]
                raise Refused(f"the chat template loses {_NAMES[passage.kind]} message {passage.message + 1} ({role})")
        if "reasoning" in kinds and not may_lose_reasoning:
            self._check_reasoning()
        return frozenset(kinds)

    def later_stops(self, index: int) -> int:
        """How many stops the template prints of its own, between that of an answer and whoever speaks next."""
        places = sorted(self._places[number].marked for number in self._printed[index])
        if not places:
            return 0
        next_opening = bisect.bisect_left(self._probe.openings, places[0])
        limit = min([len(self._probe.text), *self._probe.openings[next_opening : next_opening + 1]])
        limit = min([limit, *(self._places[number].marked for number in self._printed[index + 1])])
        last = max((place for place in places if place <= limit), default=limit)
        return max(0, len(self._stop_tokens.stop.findall(self._probe.text, last, limit)) - 1)

    def fault_in(self, turns: Mapping[int, Sequence[Span]], of_others: Sequence[Span] | None) -> str | None:
        """What is wrong with the spans of the answers to train on, if anything.

        `of_others` are the places of what the other speakers wrote, if those are known.
        """
        is_of_others = bytearray(len(self._text))
        for start, end in of_others or ():
            is_of_others[start:end] = b"\1" * (end - start)
        for index, spans in turns.items():
            pieces = [self._text[start:end] for start, end in spans]
            trained = "\n".join(pieces)
            passages = [self._marking.passages[number] for number in self._printed[index]]
            if not passages:
                return f"the chat template prints nothing of message {index + 1}"
            if not all(self._holds(trained, passage) for passage in passages):
                return f"message {index + 1} would not be trained on in full"
            if not self._stops(index, pieces):
                return f"the chat template puts no stop after message {index + 1}"
            overlaps = any(is_of_others.find(1, start, end) >= 0 for start, end in spans)
            if self._quotes_others(trained, passages) if of_others is None else overlaps:
                return f"the chat template prints another speaker's text within the turn of message {index + 1}"
        return None

    def _reads_arguments(self) -> bool:
        return "arguments" in self._template.constants.names

    def _check_reasoning(self) -> None:
        """Refuse reasoning that the template would not print even in the last turn.

        One render tells for each form: as a field or within the content, and with calls or without.
        """
        last_of_form = {}
        for number in self._lost:
            passage = self._marking.passages[number]
            if passage.kind == PassageKind.REASONING:
                message = self._conversation.messages[passage.message]
                last_of_form[passage.texts[0] in message["content"], "tool_calls" in message] = number
        for number in last_of_form.values():
            passage = self._marking.passages[number]
            text = self._template.render(self._marking.conversation.before(passage.message + 1))
            if number not in self._marking.places_in(text) or not self._holds(text, passage):
                reason = f"the chat template never prints reasoning such as that of message {passage.message + 1}"
                raise Refused(reason, setting="on_lost_reasoning")

    def _holds(self, text: str, passage: Passage) -> bool:
        return all(own in text or self._holds_words(text, own) for own in passage.texts)

    def _holds_words(self, text: str, own: str) -> bool:
        """Whether a text holds another's words. A template may escape it, change its case, or drop a `/no_think`."""
        if json.dumps(own)[1:-1] in text:
            return True
        text = text.casefold()
        at = 0
        for word in _WORD.findall(re.sub(any_of(self._template.constants.sought), " ", own).casefold()):
            at = text.find(word, at)
            if at < 0:
                return False
            at += len(word)
        return True

    def _stops(self, index: int, pieces: Iterable[str]) -> bool:
        """Whether a turn ends in a stop. Some templates join the assistant's messages in a row into one turn."""
        following = self._conversation.messages[index + 1 : index + 2]
        if not self._stop_tokens.stops or any(message["role"] == ASSISTANT for message in following):
            return True
        return any(piece.rstrip().endswith(tuple(self._stop_tokens.stops)) for piece in pieces)

    def _quotes_others(self, trained: str, own: Sequence[Passage]) -> bool:
        """Whether a turn holds another speaker's text, which neither the answer nor the template accounts for."""
        explained = "\n".join([self._template.source, *(text for passage in own for text in passage.texts)])
        messages = self._conversation.messages
        others = (message["content"].strip() for message in messages if message["role"] != ASSISTANT)
        return any(text in trained and text not in explained for text in others)


def _around(place: int, text: str, passage: Passage) -> str:
    """The stretch of a text in which a passage is likely to be. To search all of it for each would take long."""
    reach = _MOST_MARKUP + 2 * sum(map(len, passage.texts))
    return text[max(0, place - reach) : place + reach]
