"""A chat template, and the form in which it takes messages."""

import contextlib
import copy
import datetime
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jinja2

from tokenmill.chat import Refused
from tokenmill.chat.conversation import Conversation, Message
from tokenmill.chat.reading.calls import with_results_in_order
from tokenmill.chat.rendering.constants import Constants
from tokenmill.chat.rendering.probes import CALL, CALL_ID, QUESTION, RESULT, RULES, TOOL
from tokenmill.chat.rendering.sandbox import MARKS, Sandbox, to_json
from tokenmill.errors import SettingError

_LONGEST_REASON = 200
_REFUSES = "the chat template refuses it"

Adapter = Callable[[Message], Message]


class ChatTemplate:
    def __init__(self, source: str, variables: Mapping[str, Any], date: datetime.date, has_tools: bool) -> None:
        """Compile a template. `has_tools` is for conversations with tools, which its probes then have too."""
        try:
            self.constants, self._render = _compiled(source, date)
        except jinja2.TemplateSyntaxError as error:
            raise SettingError(f"line {error.lineno} of the chat template: {error.message}", "chat_template") from None
        self.source = source
        self.date = date
        self.has_marks = MARKS in self.constants.variables
        self._variables = variables
        self._probed_tools = [TOOL] if has_tools else None
        self._no_tools: list[Any] | None = None
        self._adapters: list[Adapter] = []
        self._find_adapters()

    @property
    def fixed_texts(self) -> list[str]:
        """All that it can print beside a conversation."""
        return [self.source, *self.constants.all_texts, repr(self._variables)]

    def compiled_in(self, sandbox: Sandbox) -> "ChatTemplate":
        template = copy.copy(self)
        template._render = sandbox.limited(self.source)
        return template

    def fitted(self, conversation: Conversation) -> Conversation:
        """The conversation with the roles that this template knows, and its results where they can't be mistaken."""
        roles = {message["role"] for message in conversation.messages}
        known = self.constants.all_texts
        if "developer" in roles and "developer" not in known and "system" in known:
            conversation = conversation._replace(messages=list(map(_as_system, conversation.messages)))
        return with_results_in_order(conversation) if "tool" in roles and not self._prints_ids else conversation

    def render(self, conversation: Conversation, opens_turn: bool = False, marks: tuple[str, str] = ("", "")) -> str:
        """Render a conversation. `opens_turn` adds the generation prompt, and `marks` go around `generation` blocks."""
        messages = conversation.messages
        for adapt in self._adapters:
            messages = list(map(adapt, messages))
        tools = conversation.tools or self._no_tools
        variables = {"tools": tools, "documents": None, **self._variables, **(conversation.options or {})}
        variables |= {"messages": messages, "add_generation_prompt": opens_turn, MARKS: marks}
        try:
            return self._render(variables)
        except SettingError:
            raise
        except Exception as error:  # A template is a program, and can fail in any way.
            raise self._refusal(str(error)) from None

    def probe(self, *messages: Message, opens_turn: bool = False) -> str:
        """What it prints for some messages, after a system message if it insists. It is empty if it refuses them."""
        for opening in ([], [RULES]):
            with contextlib.suppress(Refused):
                return self.render(Conversation([*opening, *messages], tools=self._probed_tools), opens_turn)
        return ""

    def _refusal(self, complaint: str) -> Refused:
        """The refusal for a complaint, which may quote the record unless it stands in the template word for word."""
        in_full = f"{_REFUSES}: {' '.join(complaint.split())[:_LONGEST_REASON].rstrip('.')}"
        return Refused(in_full if complaint in self.constants.all_texts else _REFUSES, in_full)

    def _find_adapters(self) -> None:
        """Find the form of messages that the template prints.

        Some templates for models that see images print only parts. DeepSeek V3's print a call in one form only.
        """
        self._adapt("QUESTION", [QUESTION], [_with_parts])
        if not self.probe(QUESTION):
            self._no_tools = []  # It may loop over them.
        both: list[Adapter] = [_with_arguments_as_text, _with_null_content]
        self._adapt("FUNCTION", [QUESTION, CALL], both[:1], both[1:], both)

    def _adapt(self, wanted: str, messages: list[Message], *choices: list[Adapter]) -> None:
        """Add the first choice with which the template prints a text, unless it does so already."""
        before = self._adapters
        for adapters in ([], *choices):
            self._adapters = [*before, *adapters]
            if wanted in self.probe(*messages):
                return
        self._adapters = before

    @functools.cached_property
    def _prints_ids(self) -> bool:
        """Whether a call and its result both show their id."""
        return self.probe(QUESTION, CALL, RESULT).count(CALL_ID) > 1


@functools.lru_cache(maxsize=8)
def _compiled(source: str, date: datetime.date) -> tuple[Constants, Callable[[Mapping[str, Any]], str]]:
    sandbox = Sandbox(date)
    return Constants.of(sandbox.parse(source)), sandbox.limited(source)


def _as_system(message: Message) -> Message:
    return message | {"role": "system"} if message["role"] == "developer" else message


def _with_parts(message: Message) -> Message:
    return message | {"content": [{"type": "text", "text": message["content"]}]}


def _with_null_content(message: Message) -> Message:
    return message | {"content": None} if "tool_calls" in message and not message["content"] else message


def _with_arguments_as_text(message: Message) -> Message:
    calls = [
        call | {"function": call["function"] | {"arguments": to_json(call["function"]["arguments"])}}
        for call in message.get("tool_calls", ())
    ]
    return message | {"tool_calls": calls} if calls else message
