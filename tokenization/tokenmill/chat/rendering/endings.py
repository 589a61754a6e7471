"""How a template ends the assistant's turn, learned from a few probes. It need not be with the end token."""

import contextlib
import re

from tokenmill.chat import Refused
from tokenmill.chat.messages import Conversation, Message
from tokenmill.chat.rendering.template import ChatTemplate
from tokenmill.chat.units import Units, any_of

_QUESTION: Message = {"role": "user", "content": "QUESTION"}
_ANSWER: Message = {"role": "assistant", "content": "ANSWER"}
_CALL_ID = "abcde1234"
_CALL: Message = {
    "role": "assistant",
    "content": "",
    "tool_calls": [{"type": "function", "id": _CALL_ID, "function": {"name": "f", "arguments": {"a": "ARGUMENT"}}}],
}
_RESULT: Message = {"role": "tool", "name": "f", "tool_call_id": _CALL_ID, "content": "RESULT"}


class Endings:
    """
    Attributes:
        stops: What can end a turn. It is empty for a template that only goes on to the next speaker's name.
        stop: Finds one, with the line break that belongs to it.
        header: What the generation prompt adds to open the assistant's turn.
        stored_header: As much of it as an answer in the data gets too, so without a prefilled `<think>`.
    """

    def __init__(self, template: ChatTemplate, units: Units) -> None:
        self._template = template
        self._tokens = units.token
        prompt = self._render(_QUESTION, opens_turn=True)
        start = units.shared_end(self._render(_QUESTION), prompt, 0)
        self.header = prompt[start:]
        self.stored_header = prompt[start : units.shared_end(prompt, self._render(_QUESTION, _ANSWER, _QUESTION), 0)]
        # In GLM, a turn is only ended by the token that opens the next.
        self._closes_turns = bool(self._after("ANSWER", _QUESTION, _ANSWER).strip())
        self.stops = frozenset(self._after_answers() + self._after_calls())
        self.stop = re.compile(f"(?:{any_of(self.stops)})" + ("\n?" if self._closes_turns else ""))

    def _after_answers(self) -> list[str]:
        final = self._after("ANSWER", _QUESTION, _ANSWER)
        middle = self._after("ANSWER", _QUESTION, _ANSWER, _QUESTION).partition("QUESTION")[0]
        if final.strip() and not self._tokens.search(final):
            return [final.strip()]  # The tokenizer has no token for it.
        return self._tokens.findall(final)[-1:] + self._tokens.findall(middle)[:1]

    def _after_calls(self) -> list[str]:
        final = self._after("ARGUMENT", _QUESTION, _CALL)
        middle = self._after("ARGUMENT", _QUESTION, _CALL, _RESULT).partition("RESULT")[0]
        if self._closes_turns:
            return self._tokens.findall(final)[-1:]
        return self._tokens.findall(middle.removeprefix(final))[:1]

    def _after(self, text: str, *messages: Message) -> str:
        """What follows a text, without the header that some templates always end in."""
        _, found, rest = self._render(*messages).partition(text)
        always_opens = not self.header and found
        if always_opens and messages[-1]["role"] == "assistant":
            return _without_next_header(rest, self._render(_QUESTION).partition("QUESTION")[2], self._tokens)
        return rest

    def _render(self, *messages: Message, opens_turn: bool = False) -> str:
        with contextlib.suppress(Refused):
            return self._template.render(Conversation(list(messages)), opens_turn)
        return ""


def _without_next_header(after_answer: str, after_question: str, tokens: re.Pattern[str]) -> str:
    """The header is what follows the first token after a question, if an answer is followed by the same."""
    first = tokens.search(after_question)
    header = after_question[first.end() :] if first else ""
    return after_answer.removesuffix(header) if header.strip() else after_answer
