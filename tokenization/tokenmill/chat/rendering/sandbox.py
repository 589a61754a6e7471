"""Jinja's sandbox with what `transformers` gives a chat template, and with limits on the work that one may do."""

import datetime
import functools
import json
import threading
from collections.abc import Callable, Iterable, Mapping, Sized
from typing import Any, ClassVar, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.ext import Extension, loopcontrols
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from tokenmill.errors import SettingError

MARKS = "tokenmill_marks"
"""The variable with the two strings that go around each `generation` block."""

# What any render may take. One that needs more gets a further allowance by the size of its conversation.
_STEPS = 1 << 17
_LENGTH = 1 << 22
_FOR_EACH_CHAR = 16
_as_json = json.JSONEncoder(ensure_ascii=False).encode
_GROWING_FILTERS = ("center", "format", "indent", "join", "replace")


class _Allowance(threading.local):
    """What the render on this thread may still do: turns of loops and calls, and the length of any one value."""

    def begin(self, variables: Mapping[str, Any]) -> None:
        self._steps = _STEPS
        self._length = _LENGTH
        self._unmeasured: Mapping[str, Any] | None = variables

    def spend(self, steps: int) -> None:
        self._steps -= steps
        while self._steps < 0:
            self._extend("loops without end")

    def check(self, length: int) -> None:
        while length > self._length:
            self._extend("makes a text that grows without end")

    def _extend(self, fault: str) -> None:
        if self._unmeasured is None:
            raise SettingError(f"the chat template {fault}, or nearly so", "chat_template")
        chars = len(repr(self._unmeasured))
        # Some templates go through all messages for each message.
        self._steps += _FOR_EACH_CHAR * (chars + len(self._unmeasured.get("messages", ())) ** 2)
        self._length += _FOR_EACH_CHAR * chars
        self._unmeasured = None


_allowance = _Allowance()


def _counted(items: Iterable[Any]) -> Any:
    items = items if isinstance(items, Sized) else list(items)
    _allowance.spend(len(items))
    return items


def _bounded(value: Any) -> Any:
    if isinstance(value, str | list | tuple):
        _allowance.check(len(value))
    return value


def _bounding(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function with its result checked, and any number that it may take for a width."""

    @functools.wraps(function)
    def bounded(*arguments: Any, **keywords: Any) -> Any:
        _allowance.check(max((one for one in (*arguments[1:], *keywords.values()) if type(one) is int), default=0))
        return _bounded(function(*arguments, **keywords))

    return bounded


class _Limiting(NodeTransformer):
    """A transformer that puts a filter on what each loop goes through, and on each value that is assigned."""

    def visit_For(self, node: nodes.For) -> nodes.Node:
        node.iter = filtered(node.iter, "tokenmill_counted")
        return self.generic_visit(node)

    def visit_Assign(self, node: nodes.Assign) -> nodes.Node:
        node.node = filtered(node.node, "tokenmill_bounded")
        return self.generic_visit(node)


def filtered(value: nodes.Node, name: str, *arguments: nodes.Node) -> nodes.Filter:
    return nodes.Filter(
        value, name, list(arguments), [], None, None, lineno=value.lineno, environment=value.environment
    )


class _Generation(Extension):
    """The `generation` block, which prints its text between the two strings in the variable MARKS."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Any) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(["name:endgeneration"], drop_needle=True)
        enclose = self.call_method("_enclose", [nodes.Name(MARKS, "load")])
        return nodes.CallBlock(enclose, [], [], body).set_lineno(line)

    def _enclose(self, marks: tuple[str, str], caller: Callable[[], str]) -> str:
        return marks[0] + caller() + marks[1]


class _Compiler(CodeGenerator):
    def visit_Getattr(self, node: nodes.Getattr, frame: Frame) -> None:
        """Get a dict's key at once. The sandbox would come to the same after a failed look, in five times as long."""
        if hasattr(dict, node.attr) or not isinstance(node.node, nodes.Name):
            super().visit_Getattr(node, frame)
            return
        for code in ("(", f"[{node.attr!r}] if type(", f") is dict and {node.attr!r} in "):
            self.write(code)
            self.visit(node.node, frame)
        self.write(" else ")
        super().visit_Getattr(node, frame)
        self.write(")")


class Sandbox(ImmutableSandboxedEnvironment):
    code_generator_class = _Compiler
    intercepted_binops = frozenset(("*", "**"))

    def __init__(self, date: datetime.date) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols], optimized=False)
        self.filters |= {"tojson": to_json, "tokenmill_counted": _counted, "tokenmill_bounded": _bounded}
        self.filters |= {name: _bounding(self.filters[name]) for name in _GROWING_FILTERS}
        self._verdicts: dict[tuple[type, str], bool] = {}
        now = datetime.datetime.combine(date, datetime.time())
        self.globals |= {"raise_exception": _raise, "strftime_now": lambda format_: now.strftime(format_)}

    def limited(self, source: str) -> Callable[[Mapping[str, Any]], str]:
        """Compile a template into a function from its variables to its text."""
        _allowance.begin({})  # The compiler works out constants.
        template = self.from_string(_Limiting().visit(self.parse(source)))

        def render(variables: Mapping[str, Any]) -> str:
            _allowance.begin(variables)
            return template.render(variables)

        return render

    def is_safe_attribute(self, owner: Any, name: str, value: Any) -> bool:
        """Whether the sandbox allows it. That takes many checks, and follows from the owner's type and the name."""
        key = (type(owner), name)
        if key not in self._verdicts:
            self._verdicts[key] = super().is_safe_attribute(owner, name, value)
        return self._verdicts[key]

    def call(self, context: Any, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        _allowance.spend(1)
        is_of_a_text = isinstance(getattr(function, "__self__", None), str)
        for argument in arguments:
            if is_of_a_text and type(argument) is int:
                _allowance.check(argument)
            _bounded(argument)
        return _bounded(super().call(context, function, *arguments, **keywords))

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        """Refuse a product or a power by the size that it would have, in items or in bits."""
        if type(left) is int and type(right) is int:
            bits = left.bit_length() * right if operator == "**" else left.bit_length() + right.bit_length()
            _allowance.check(bits * 64)
        elif operator == "*":
            items, times = (right, left) if type(left) is int else (left, right)
            _allowance.check(len(items) * times if isinstance(items, Sized) and type(times) is int else 0)
        return super().call_binop(context, operator, left, right)

    @staticmethod
    def concat(pieces: Iterable[str]) -> str:
        held = []
        length = 0
        for piece in pieces:
            held.append(piece)
            length += len(piece)
            if length > _LENGTH:
                _allowance.check(length)
        return "".join(held)


def to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """A value as JSON. Jinja's own filter escapes HTML and sorts keys."""
    if not (ensure_ascii or separators or sort_keys) and indent is None:
        return _as_json(value)
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
