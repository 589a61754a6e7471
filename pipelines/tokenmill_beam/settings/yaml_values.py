"""YAML as lists, maps and text, with the line of every key.

Scalars stay text, for the schema to read by the type that it expects. So `no` is false for a switch and a name
for a field, and `007` keeps its zeros. Only a chat template's options have no schema, and are typed by their looks.
"""

import contextlib
import json
import re
import warnings
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML, MappingNode, ScalarNode
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent
from ruamel.yaml.reader import ReaderError

from tokenmill.errors import SettingError
from tokenmill_beam.settings.values import Bracketed

Key = tuple[str, ...]
"""The parts of a dotted key, such as `("layout", "length")`."""
MAX_DEPTH = 20
MAX_VALUES = 100_000

_NO_BREAK_SPACE = "\xa0"
_MERGE_KEY = "<<"
_UNKNOWN_VERSION = re.compile(r"^%YAML +(?!1\.[12]\b)", re.MULTILINE)
_WITHOUT_SCHEMA = ("tokenizer", "chat_options")
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?")
_QUOTES_HINT = "Text with symbols in it needs 'single quotes'"


class YamlError(SettingError):
    def __init__(self, line: int, reason: str) -> None:
        super().__init__(reason)
        self.line = line


def read_yaml(text: str, key: Key = ()) -> tuple[Any, dict[Key, int]]:
    """The document's value, and the line of each of its keys. `key` is where it stands, if it is a part of a job."""
    _check_depth(text)
    with _loading(text) as yaml:
        root = yaml.composer.get_single_node()
    if root is None:
        return None, {}
    reader = _NodeReader(text)
    return reader.value(root, key), reader.lines


def plain_value(text: str, key: Key) -> Any:
    """The value of a scalar without quotes. To a template, the text `false` would be true."""
    if key[:2] != _WITHOUT_SCHEMA:
        return text
    return json.loads(text) if _NUMBER.fullmatch(text) else _SWITCHES.get(text.lower(), text)


def _check_depth(text: str) -> None:
    """Refuse deep nesting. ruamel composes nodes by recursion, so this looks at its flat stream of events."""
    depth = 0
    with _loading(text) as yaml:
        while yaml.parser.check_event():
            event = yaml.parser.get_event()
            if isinstance(event, CollectionStartEvent):
                depth += 1
            elif isinstance(event, CollectionEndEvent):
                depth -= 1
            if depth > MAX_DEPTH:
                raise YamlError(_line_of(event), f"it nests deeper than {MAX_DEPTH} levels")


@contextlib.contextmanager
def _loading(text: str) -> Iterator[YAML]:
    """ruamel at the start of the text. Its warnings are dropped, and whatever it raises becomes a YamlError.

    Callers drive its parser and composer themselves, as `YAML.parse` and `YAML.compose` forget where they failed.
    """
    yaml = YAML(typ="safe", pure=True)
    try:
        with warnings.catch_warnings(action="ignore"):
            yaml.get_constructor_parser(text)
            yield yaml
    except YamlError:
        raise
    except MarkedYAMLError as error:
        raise _explain(error, text) from None
    except ReaderError as error:
        first_line = str(error).splitlines()[0]
        raise YamlError(_line_at(text, error.position), f"it is not valid YAML: {first_line}") from None
    except Exception as error:
        raise _explain_unexpected(text, yaml.reader.index) from error


def _explain(error: MarkedYAMLError, text: str) -> YamlError:
    mark = error.problem_mark or error.context_mark
    if text.startswith("\t", mark.index):
        return YamlError(mark.line + 1, "YAML does not allow a tab here. Use spaces")
    if _NO_BREAK_SPACE in text:
        line = _line_at(text, text.index(_NO_BREAK_SPACE))
        return YamlError(line, "it has a no-break space, which YAML does not take for a space")
    reason = ", ".join(part for part in (error.context, error.problem) if part)
    return YamlError(mark.line + 1, f"it is not valid YAML: {reason}. {_QUOTES_HINT}")


def _explain_unexpected(text: str, stopped_at: int) -> YamlError:
    """The error for input that trips an assertion or a conversion in ruamel, which gives no place or useful words."""
    # ruamel has read past a directive by the time that it looks at the version.
    if directive := _UNKNOWN_VERSION.search(text, 0, stopped_at):
        return YamlError(_line_at(text, directive.start()), "the YAML version must be 1.1 or 1.2")
    return YamlError(_line_at(text, stopped_at), f"it is not valid YAML. {_QUOTES_HINT}")


def _line_at(text: str, index: int) -> int:
    return text.count("\n", 0, index) + 1


def _line_of(node_or_event: Any) -> int:
    return int(node_or_event.start_mark.line) + 1


class _NodeReader:
    """A reader that turns ruamel's nodes into values, and notes the line of each key."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._count = 0
        self.lines: dict[Key, int] = {}

    def value(self, node: Any, key: Key) -> Any:
        self._count += 1
        if self._count > MAX_VALUES or len(key) > MAX_DEPTH:
            limits = f"{MAX_VALUES:,} values or {MAX_DEPTH} levels"
            raise YamlError(_line_of(node), f"with its aliases expanded, it has more than {limits}")
        tag = str(node.tag)
        if not tag.startswith("tag:yaml.org"):
            raise YamlError(_line_of(node), "text that begins with ! needs 'single quotes'")
        if isinstance(node, ScalarNode):
            if tag.endswith(":null"):
                return None
            return node.value if node.style else plain_value(node.value, key)
        if isinstance(node, MappingNode):
            return self._mapping(node, key)
        return self._list(node, key)

    def _list(self, node: Any, key: Key) -> list[Any]:
        items = [self.value(item, (*key, str(index))) for index, item in enumerate(node.value)]
        if not node.flow_style:
            return items
        bracketed = Bracketed(items)
        bracketed.typed = self._text[node.start_mark.index : node.end_mark.index]
        return bracketed

    def _mapping(self, node: Any, key: Key) -> dict[str, Any]:
        own: dict[str, Any] = {}
        for name_node, value_node in node.value:
            name = name_node.value
            line = _line_of(name_node)
            if not isinstance(name, str):
                raise YamlError(line, "a key must be plain text")
            inner_key = (*key, name)
            if name in own:
                raise YamlError(line, f"{'.'.join(inner_key)} is set twice, first on line {self.lines[inner_key]}")
            self.lines[inner_key] = line
            own[name] = self.value(value_node, inner_key)
        return self._merged(own, key)

    def _merged(self, own: dict[str, Any], key: Key) -> dict[str, Any]:
        """A map with what it inherits from those under `<<`. Its own keys win, and then those of the earlier map."""
        parents = own.pop(_MERGE_KEY, [])
        if not isinstance(parents, list):
            parents = [parents]
        for parent in parents:
            if not isinstance(parent, dict):
                raise YamlError(self.lines[*key, _MERGE_KEY], "only maps can be merged")
            own = parent | own
        return own
