"""A sandbox that follows what a template does with a skeleton's placeholders.

It lets a template pass a text on, join it, strip its white space, make JSON of it and look for a constant in it.
Any other use raises `Unmodelled`. Each way in which Jinja can reach into a value goes through a method here.
"""

import datetime
import functools
import operator
from collections.abc import Callable, Collection
from itertools import pairwise
from typing import Any

from jinja2 import nodes
from jinja2.ext import Extension
from jinja2.runtime import Macro
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from tokenmill.chat.rendering.sandbox import Sandbox, filtered, to_json
from tokenmill.chat.skeletons import Unmodelled, placeholders
from tokenmill.chat.skeletons.placeholders import HIDDEN, PLACEHOLDER, depends_on_texts

Derivation = tuple[int, Callable[[str], str]]
"""The number of a text, and what makes a new one of it."""

_STRIPS = ("strip", "lstrip", "rstrip")
_SEARCHES = ("startswith", "endswith", "split", "rsplit", "partition", "rpartition", "count")
_EDITS = ("replace", "removeprefix", "removesuffix")
_OF_ANY_VALUE = ("default", "d", "string", "tokenmill_bounded")
_OF_LISTS = ("length", "count", "first", "last", "list", "reverse", "join", "tokenmill_counted")
_OF_ITEMS = ("map", "select", "reject", "selectattr", "rejectattr")
"""Filters that look at items only through the sandbox."""
_OF_TYPES = ("defined", "undefined", "none", "string", "mapping", "iterable", "sequence", "number", "boolean")
_OF_SWITCHES = ("true", "false", "integer", "float")
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "lteq": operator.le,
    "gt": operator.gt,
    "gteq": operator.ge,
    "in": lambda item, items: item in items,
    "notin": lambda item, items: item not in items,
}


class Recorder(Sandbox):
    """It records one render at a time.

    Attributes:
        sought: What the render has taken the texts not to hold.
        derived: The number of each text that it has made of another.
    """

    intercepted_binops = Sandbox.intercepted_binops | {"%"}

    def __init__(self, date: datetime.date, keys: Collection[str]) -> None:
        """Make a sandbox for skeletons whose messages have all of their `keys`."""
        super().__init__(date)
        self._keys = keys
        self.begin(0)
        passing = dict.fromkeys([*_OF_LISTS, *_OF_ITEMS], _of_list) | dict.fromkeys(_OF_ANY_VALUE, lambda one: one)
        self.filters = {name: passing.get(name, _of_constants)(one) for name, one in self.filters.items()}
        self.filters |= {"trim": self._trim, "tojson": self._to_json, "tokenmill_compare": self._compare}
        self.filters |= {"tokenmill_constant": _constant, "tokenmill_list": _list, "tokenmill_some": _some}
        of_types = (*_OF_TYPES, *_OF_SWITCHES)
        tests: dict[str, Any] = self.tests
        tests |= {name: _of_constants(one) for name, one in tests.items() if name not in of_types}

    def begin(self, texts: int) -> None:
        self._texts = texts
        self.sought: set[str] = set()
        self.derived: dict[tuple[int, str, str | None], int] = {}

    @property
    def derivations(self) -> list[Derivation]:
        return [
            (source, _escaped if how == "escape" else operator.methodcaller(how, chars))
            for source, how, chars in self.derived
        ]

    def parse(self, *arguments: Any, **keywords: Any) -> nodes.Template:
        tree: nodes.Template = _Intercepting().visit(super().parse(*arguments, **keywords))
        return tree

    def getattr(self, owner: Any, name: str) -> Any:
        if isinstance(owner, dict):
            self._look_up(owner, name)
        elif isinstance(owner, str) and name in ("format", "format_map"):
            _constant(owner)  # The sandbox wraps these, so `call` would not see whose they are.
        return super().getattr(owner, name)

    def getitem(self, owner: Any, key: Any) -> Any:
        if isinstance(owner, dict):
            self._look_up(owner, key)
        else:
            _constant((key, isinstance(owner, str) and owner))
        return super().getitem(owner, key)

    def call(self, context: Any, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        owner = getattr(function, "__self__", None)
        name = getattr(function, "__name__", "")
        if isinstance(owner, str) and depends_on_texts(owner):
            return self._call_method(owner, name, arguments, _without_ours(keywords))
        if isinstance(owner, dict) and name == "get" and arguments:
            self._look_up(owner, arguments[0])
        elif function is Namespace:
            _constant(arguments)
        elif not (isinstance(function, Macro) or isinstance(owner, Extension)):
            _constant((owner, arguments, _without_ours(keywords)))
            return _not_forged(super().call(context, function, *arguments, **keywords))
        return super().call(context, function, *arguments, **keywords)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        return _not_forged(super().call_binop(context, operator, _constant(left), _constant(right)))

    def _look_up(self, owner: dict[Any, Any], key: Any) -> None:
        is_known = key in self._keys or key == "get" if HIDDEN in owner else not placeholders.is_object(owner)
        if not is_known or depends_on_texts(key):
            raise Unmodelled

    def _compare(self, left: Any, how: str, right: Any) -> Any:
        is_a_word = type(left) is str and left in self._keys
        if is_a_word and (HIDDEN in right if type(right) is dict else type(right) is str and right in self._keys):
            return _COMPARISONS[how](left, right)  # Most are of a role, or of a message's key.
        are_strings = isinstance(left, str), isinstance(right, str)
        if how in ("in", "notin") and isinstance(right, dict):
            self._look_up(right, left)
        elif how in ("in", "notin") and all(are_strings):
            self._seek(left, right)
        elif how in ("eq", "ne") and all(are_strings):
            constant, text = (right, left) if depends_on_texts(left) else (left, right)
            if constant.strip():
                self._seek(constant, text)
        elif not (how in ("eq", "ne") and (any(are_strings) or left is None or right is None)):
            _constant((left, right))
        return _COMPARISONS[how](left, right)

    def _seek(self, wanted: Any, text: str) -> None:
        """Note what the texts must not hold. A match that could lie across the edge of one is not modelled."""
        _constant(wanted)
        if not depends_on_texts(text):
            return
        if not (wanted and isinstance(wanted, str)):
            raise Unmodelled
        literals = PLACEHOLDER.split(text)
        starts, ends = zip(("\0", "\0"), *((wanted[:cut], wanted[cut:]) for cut in range(1, len(wanted))), strict=True)
        may_cross = any(before.endswith(starts) or after.startswith(ends) for before, after in pairwise(literals))
        if may_cross or (len(wanted) > 1 and any(between in wanted[1:-1] for between in literals[1:-1])):
            raise Unmodelled
        self.sought.add(wanted)

    def _call_method(self, text: str, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if name in _STRIPS and not keywords:
            return self._stripped(text, name, *arguments)
        if keywords or not arguments or name not in (*_SEARCHES, *_EDITS):
            raise Unmodelled
        if len(arguments) > 1 and not name.endswith(("split", "replace")):  # The others then take places.
            raise Unmodelled
        self._seek(arguments[0], text)
        return getattr(text, name)(*_constant(arguments))

    def _trim(self, value: Any, chars: str | None = None) -> str:
        return self._stripped(str(value), "strip", chars)

    def _stripped(self, text: str, how: str, chars: str | None = None) -> str:
        """Strip a string. Where that reaches a placeholder, it goes on in its text, and ends there."""
        stripped: str = getattr(text, how)(_constant(chars))
        if not depends_on_texts(text):
            return stripped
        if chars and chars.strip():
            raise Unmodelled
        if len(stripped) == 1:
            return self._derive(stripped, how, chars)
        if how != "rstrip" and PLACEHOLDER.match(stripped):
            stripped = self._derive(stripped[0], "lstrip", chars) + stripped[1:]
        if how != "lstrip" and PLACEHOLDER.match(stripped[-1]):
            stripped = stripped[:-1] + self._derive(stripped[-1], "rstrip", chars)
        return stripped

    def _to_json(self, value: Any, *arguments: Any, **keywords: Any) -> str:
        if arguments or keywords not in ({}, {"ensure_ascii": False}):
            return to_json(_constant(value), *_constant(arguments), **_constant(keywords))
        if isinstance(value, str):
            depends_on_texts(value)  # Its JSON would no longer show what has leaked into it.
        escaped = PLACEHOLDER.sub(lambda found: self._derive(found[0], "escape"), to_json(value))
        return placeholders.with_objects_as_texts(escaped)

    def _derive(self, placeholder: str, how: str, chars: str | None = None) -> str:
        key = (placeholders.number_of(placeholder), how, chars)
        return placeholders.for_text(self.derived.setdefault(key, self._texts + len(self.derived)))


class _Intercepting(NodeTransformer):
    """A transformer that puts a filter wherever compiled code would use a value without asking the sandbox."""

    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:
        self.generic_visit(node)
        [first, *others] = node.ops
        if others:
            for operand in (node, *node.ops):
                operand.expr = filtered(operand.expr, "tokenmill_constant")  # type: ignore[attr-defined]
            return node
        is_length = isinstance(node.expr, nodes.Filter) and node.expr.name in ("length", "count")
        if is_length and isinstance(first.expr, nodes.Const) and first.expr.value == 0:
            node.expr.name = "tokenmill_some"  # type: ignore[attr-defined]
        return filtered(node.expr, "tokenmill_compare", nodes.Const(first.op), first.expr)

    def visit_Getitem(self, node: nodes.Getitem) -> nodes.Node:
        if isinstance(node.arg, nodes.Slice):
            node.node = filtered(node.node, "tokenmill_list")
        return self.generic_visit(node)

    def visit_Pair(self, node: nodes.Pair) -> nodes.Node:
        node.key = filtered(node.key, "tokenmill_constant")
        return self.generic_visit(node)

    def generic_visit(self, node: nodes.Node, *arguments: Any, **keywords: Any) -> nodes.Node:
        if isinstance(node, nodes.With | nodes.EvalContextModifier):
            raise Unmodelled
        unpacked = ["dyn_args", "dyn_kwargs"]
        if isinstance(getattr(node, "target", None), nodes.Tuple):
            unpacked += ["iter", "node"]
        for field in unpacked:
            if value := getattr(node, field, None):
                setattr(node, field, filtered(value, "tokenmill_constant"))
        return super().generic_visit(node, *arguments, **keywords)


def _constant(value: Any) -> Any:
    if depends_on_texts(value):
        raise Unmodelled
    return value


def _list(value: Any) -> Any:
    """The value, if its items are the same in number and order for the real texts."""
    return _constant(value) if isinstance(value, str | dict) else value


def _some(value: Any) -> int:
    """A length that is only compared with 0. No placeholder stands for an empty value."""
    return len(value)


def _not_forged(result: Any) -> Any:
    """What was made of constants, unless it looks like a placeholder, or is markup that would escape one."""
    if hasattr(result, "__html__") or (isinstance(result, str) and depends_on_texts(result)):
        raise Unmodelled
    return result


def _of_constants(function: Callable[..., Any]) -> Callable[..., Any]:
    return _checking(function, _constant, _not_forged)


def _of_list(function: Callable[..., Any]) -> Callable[..., Any]:
    return _checking(function, _list, lambda result: result)


def _checking(
    function: Callable[..., Any], check_value: Callable[[Any], Any], check_result: Callable[[Any], Any]
) -> Callable[..., Any]:
    """A filter or a test with checks. Jinja may pass it a context before its value."""
    place = int(hasattr(function, "jinja_pass_arg"))

    @functools.wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        check_value(arguments[place])
        if keywords or len(arguments) > place + 1:
            _constant((arguments[place + 1 :], keywords))
        return check_result(function(*arguments, **keywords))

    return checked


def _without_ours(keywords: dict[str, Any]) -> dict[str, Any]:
    """A call's keywords, without the variables that Jinja passes along."""
    return {key: value for key, value in keywords.items() if key not in ("_loop_vars", "_block_vars")}


def _escaped(text: str) -> str:
    return to_json(text)[1:-1]
