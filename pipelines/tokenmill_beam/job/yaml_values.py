"""YAML as lists, maps and text, with the line of every key.

Scalars stay text, for the schema to read by the type that it expects. So `no` is false for a switch and a name
for a field, and `007` keeps its zeros.
"""

from typing import Any

from ruamel.yaml import YAML, MappingNode, ScalarNode
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent

from tokenmill.errors import SettingError
from tokenmill_beam.job.values import Bracketed

MAX_DEPTH, MAX_VALUES = 20, 100_000
Key = tuple[str, ...]


class YamlError(SettingError):
    def __init__(self, line: int, reason: str) -> None:
        super().__init__(reason)
        self.line = line


def read_yaml(text: str) -> tuple[Any, dict[Key, int]]:
    try:
        depth = 0
        for event in YAML(typ="safe", pure=True).parse(text):
            depth += isinstance(event, CollectionStartEvent) - isinstance(event, CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise YamlError(event.start_mark.line + 1, f"it nests deeper than {MAX_DEPTH} levels")
        root = YAML(typ="safe", pure=True).compose(text)
    except MarkedYAMLError as error:
        raise _explain(error, text) from None
    except YAMLError as error:
        raise YamlError(1, f"it is not valid YAML: {str(error).splitlines()[0]}") from None
    reader = _Reader(text)
    return None if root is None else reader.value(root, ()), reader.lines


def _explain(error: MarkedYAMLError, text: str) -> YamlError:
    mark = error.problem_mark or error.context_mark
    found = text[mark.index : mark.index + 1]
    if found == "\t":
        return YamlError(mark.line + 1, "YAML does not allow a tab here. Use spaces")
    if "\xa0" in text:
        line = text.count("\n", 0, text.index("\xa0")) + 1
        return YamlError(line, "it has a no-break space, which YAML does not take for a space")
    reason = ", ".join(filter(None, (error.context, error.problem)))
    return YamlError(mark.line + 1, f"it is not valid YAML: {reason}. Text with symbols in it needs 'single quotes'")


class _Reader:
    def __init__(self, text: str) -> None:
        self._text, self._values = text, 0
        self.lines: dict[Key, int] = {}

    def value(self, node: Any, key: Key) -> Any:
        self._values += 1
        if self._values > MAX_VALUES or len(key) > MAX_DEPTH:
            limits = f"{MAX_VALUES:,} values or {MAX_DEPTH} levels"
            raise YamlError(node.start_mark.line + 1, f"with its aliases expanded, it has more than {limits}")
        if not str(node.tag).startswith("tag:yaml.org"):
            raise YamlError(node.start_mark.line + 1, "text that begins with ! needs 'single quotes'")
        if isinstance(node, ScalarNode):
            return None if str(node.tag).endswith(":null") else node.value
        if isinstance(node, MappingNode):
            return self._mapping(node, key)
        items = [self.value(item, (*key, str(index))) for index, item in enumerate(node.value)]
        if node.flow_style:
            items = Bracketed(items)
            items.typed = self._text[node.start_mark.index : node.end_mark.index]
        return items

    def _mapping(self, node: Any, key: Key) -> dict[str, Any]:
        own: dict[str, Any] = {}
        for name_node, value_node in node.value:
            name, line = name_node.value, name_node.start_mark.line + 1
            if not isinstance(name, str):
                raise YamlError(line, "a key must be plain text")
            if name in own:
                raise YamlError(line, f"{'.'.join((*key, name))} is set twice, first on line {self.lines[*key, name]}")
            self.lines[*key, name] = line
            own[name] = self.value(value_node, (*key, name))
        merged = own.pop("<<", [])
        for inherited in merged if isinstance(merged, list) else [merged]:
            if not isinstance(inherited, dict):
                raise YamlError(self.lines[*key, "<<"], "only maps can be merged")
            own = inherited | own
        return own
