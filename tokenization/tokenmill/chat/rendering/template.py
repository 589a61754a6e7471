"""A chat template, run in Jinja's sandbox with the settings and the functions that `transformers` gives it."""

import datetime
import functools
import json
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tokenmill.chat import Refused
from tokenmill.chat.messages import Conversation, Message
from tokenmill.chat.rendering.constants import Constants
from tokenmill.errors import SettingError

_MARKS = "tokenmill_marks"
_PROBE = "probe"
_LONGEST_REASON = 200
_REFUSES = "the chat template refuses it"


class _Generation(Extension):
    """A `generation` block prints its text between the two strings in the variable _MARKS."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Any) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(["name:endgeneration"], drop_needle=True)
        return nodes.CallBlock(self.call_method("_enclose", [nodes.Name(_MARKS, "load")]), [], [], body).set_lineno(
            line
        )

    def _enclose(self, marks: tuple[str, str], caller: Callable[[], str]) -> str:
        return marks[0] + caller() + marks[1]


class _Sandbox(ImmutableSandboxedEnvironment):
    def getattr(self, owner: Any, name: str) -> Any:
        """For a dict's key, the sandbox would come to the same after a failed look for an attribute."""
        if type(owner) is dict and name in owner and not hasattr(dict, name):
            return owner[name]
        return super().getattr(owner, name)


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Jinja's own filter escapes HTML and sorts keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


class ChatTemplate:
    def __init__(self, source: str, variables: Mapping[str, Any], date: datetime.date) -> None:
        sandbox = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols])
        sandbox.filters["tojson"] = _to_json
        now = datetime.datetime.combine(date, datetime.time())
        sandbox.globals |= {"raise_exception": _raise, "strftime_now": lambda format_: now.strftime(format_)}
        try:
            tree = sandbox.parse(source)
            self._template = sandbox.from_string(source)
        except jinja2.TemplateSyntaxError as error:
            raise SettingError(f"line {error.lineno} of the chat template: {error.message}", "chat_template") from None
        self._variables = variables
        self.constants = Constants.of(tree)
        self.has_marks = any(node.name == _MARKS for node in tree.find_all(nodes.Name))

    def render(self, conversation: Conversation, opens_turn: bool = False, marks: tuple[str, str] = ("", "")) -> str:
        """`opens_turn` asks for the generation prompt. `marks` go around each `generation` block."""
        messages = conversation.messages
        if self._needs_parts:
            messages = list(map(_with_parts, messages))
        variables = {"tools": conversation.tools, "documents": None, **self._variables, **(conversation.options or {})}
        variables |= {"add_generation_prompt": opens_turn, _MARKS: marks}
        try:
            return self._run(messages, variables)
        except Refused as refusal:
            if not any("tool_calls" in message for message in messages):
                raise
            try:
                return self._run(list(map(_with_arguments_as_text, messages)), variables)
            except Refused:
                raise refusal from None

    def _run(self, messages: list[Message], variables: Mapping[str, Any]) -> str:
        try:
            return self._template.render(variables, messages=messages)
        except Exception as error:  # A template is a program, and can fail in any way.
            raise self._refusal(str(error)) from None

    def _refusal(self, complaint: str) -> Refused:
        """A complaint may quote the record, unless it stands in the template word for word."""
        in_full = f"{_REFUSES}: {' '.join(complaint.split())[:_LONGEST_REASON].rstrip('.')}"
        return Refused(in_full if complaint in self.constants.all_texts else _REFUSES, in_full)

    @functools.cached_property
    def _needs_parts(self) -> bool:
        """Some templates for models that see images print only content that is a list."""

        def prints(message: Message) -> bool:
            try:
                return _PROBE in self._run([message], {**self._variables, _MARKS: ("", "")})
            except Refused:
                return False

        message = {"role": "user", "content": _PROBE}
        return not prints(message) and prints(_with_parts(message))


def _with_parts(message: Message) -> Message:
    return message | {"content": [{"type": "text", "text": message["content"]}]}


def _with_arguments_as_text(message: Message) -> Message:
    """DeepSeek V3's templates take no other form."""
    calls = [
        call | {"function": call["function"] | {"arguments": _to_json(call["function"]["arguments"])}}
        for call in message.get("tool_calls", ())
    ]
    return message | {"tool_calls": calls} if calls else message
