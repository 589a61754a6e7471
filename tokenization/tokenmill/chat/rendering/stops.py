"""How a template ends the assistant's turn, learned from a few probes. It need not be with the end token."""

import re
from itertools import takewhile

from tokenmill.chat.conversation import ASSISTANT, Conversation, Message
from tokenmill.chat.rendering.probes import ANSWER, CALL, QUESTION, RESULT
from tokenmill.chat.rendering.template import ChatTemplate
from tokenmill.chat.units import Units, any_of

_MARKUP = re.compile(r"<[^<>\s]*[|｜_][^<>\s]*>|</?s>|<[be]os>|\[/?[A-Z_]+\]")
"""What looks like a special token."""


class StopTokens:
    """The stops of a template, and what it prints around them.

    Attributes:
        stops: What can end a turn. It is empty for a template that only goes on to the next speaker's name.
        stop: Finds one or several in a row, with the line break that belongs to them.
        last_stop: The token that ends a last answer, if it is a token that does.
        closes_turns: False for templates such as GLM's, where a turn is only ended by the token that opens the next.
        header: What the generation prompt adds to open the assistant's turn.
        stored_header: As much of it as an answer in the data gets too, so without a prefilled `<think>`.
        missing_markup: What looks like tokens and is none, if the end of an answer is among that.
    """

    def __init__(self, template: ChatTemplate, units: Units, end_token: str | None) -> None:
        self._template = template
        self._units = units
        self._end_token = end_token
        self._tokens = units.token
        prompt = template.probe(QUESTION, opens_turn=True)
        start = units.shared_end(template.probe(QUESTION), prompt, 0)
        self.header = prompt[start:]
        self.stored_header = self._stored_header()

        middle = self._after("ANSWER", QUESTION, ANSWER, QUESTION).partition("QUESTION")[0]
        self._after_question = self._after("QUESTION", QUESTION)
        first = self._tokens.search(self._after_question)
        self._closer = self._last_closer(first[0], middle, prompt) if first and first[0] in middle else None
        final = self._without_trailer(self._after("ANSWER", QUESTION, ANSWER))
        self.closes_turns = bool(final.strip())
        if self.closes_turns:
            self._of_answers = self._closing_stops(final, middle)
        else:
            self._of_answers = self._tokens.findall(middle)[:1]
        self._of_calls = self._after_calls()

        self.stops = frozenset(self._of_answers + self._of_calls)
        one = f"(?:{any_of(self.stops)})"
        self.stop = re.compile(rf"{one}(?:\s*{one})*\n?" if self.closes_turns else one)
        self.last_stop = next((stop for stop in self._of_answers if stop in units.tokens), None)
        is_last_known = all(markup in units.tokens for markup in _MARKUP.findall(final or middle)[-1:])
        markup = [] if is_last_known else _MARKUP.findall(template.probe(QUESTION, ANSWER))
        self.missing_markup = [one for one in dict.fromkeys(markup) if one not in units.tokens]

    def unprinted_stop(self, conversation: Conversation) -> str:
        """The stop that a conversation's last answer lacks, and without which a model would not learn to stop."""
        last = conversation.messages[-1]
        stops = self._of_calls + self._of_answers if "tool_calls" in last else self._of_answers
        return stops[0] if stops and not self.closes_turns and last["role"] == ASSISTANT else ""

    def _stored_header(self) -> str:
        stored = self._template.probe(QUESTION, ANSWER, QUESTION).partition("ANSWER")[0]
        place = stored.rfind(self._units.of(self.header)[0]) if self.header else -1
        return "" if place < 0 else stored[place : self._units.shared_end(self.header, stored, place)]

    def _last_closer(self, closer: str, middle: str, prompt: str) -> str:
        """The token that closes every message, or one straight after it that only an answer gets."""
        following = self._tokens.match(middle.partition(closer)[2])
        return following[0] if following and following[0] not in prompt else closer

    def _without_trailer(self, ending: str) -> str:
        """Cut what ends a conversation whoever spoke last, such as closing rules or the next header.

        That is all after a token which closes every message, or else what also follows a last question.
        """
        if self._closer and self._closer in ending:
            trailer = ending.partition(self._closer)[2]
        else:
            pairs = zip(*(reversed(self._units.of(text)) for text in (ending, self._after_question)), strict=False)
            trailer = "".join(reversed([unit for unit, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]))
        is_trailer = self._tokens.search(trailer) and trailer.strip() != self._end_token
        return ending.removesuffix(trailer.lstrip()) if is_trailer else ending

    def _closing_stops(self, final: str, middle: str) -> list[str]:
        """The stop of the last answer, and that of an earlier one where it is another."""
        in_final = self._tokens.findall(final)
        in_middle = self._tokens.findall(middle)
        if not in_final:
            return [final.strip()]  # The tokenizer has no token for it.
        return in_final[-1:] if in_middle[: len(in_final)] == in_final else in_final[-1:] + in_middle[:1]

    def _after_calls(self) -> list[str]:
        final = self._without_trailer(self._after("ARGUMENT", QUESTION, CALL))
        middle = self._after("ARGUMENT", QUESTION, CALL, RESULT).partition("RESULT")[0]
        if self.closes_turns:
            return self._tokens.findall(final)[-1:]
        return self._tokens.findall(middle.removeprefix(final))[:1]

    def _after(self, text: str, *messages: Message) -> str:
        return self._template.probe(*messages).partition(text)[2]
