"""What a template may look for in a message, going by the constants in its code."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from jinja2 import nodes

_SEARCHES = ("startswith", "endswith", "split", "rsplit", "partition", "rpartition", "find", "rfind", "index", "count")
_EDITS = ("replace", "removeprefix", "removesuffix", "strip", "lstrip", "rstrip", "trim")


class Constants(NamedTuple):
    sought: frozenset[str]
    """The constants that the template searches a text for."""
    all_texts: frozenset[str]
    names: frozenset[str]
    """The words among its constants, and the attributes that it reads. Any of these may be a key that it looks up."""
    variables: frozenset[str]

    @classmethod
    def of(cls, tree: nodes.Template) -> "Constants":
        assigned: dict[str, list[nodes.Node]] = {}
        bindings = [(node.target, node.node) for node in tree.find_all(nodes.Assign)]
        for target, value in bindings + [(node.target, node.iter) for node in tree.find_all(nodes.For)]:
            if isinstance(target, nodes.Name):
                assigned.setdefault(target.name, []).append(value)
        sought = {value for operand in _operands(tree) for value in _values(operand, assigned)}
        values = [node.value for node in tree.find_all(nodes.Const)]
        attributes = [node.attr for node in tree.find_all(nodes.Getattr)]
        return cls(
            sought=frozenset(value for value in sought if isinstance(value, str) and value),
            all_texts=frozenset(value for value in values if isinstance(value, str)),
            names=frozenset(name for name in values + attributes if isinstance(name, str) and name.isidentifier()),
            variables=frozenset(node.name for node in tree.find_all(nodes.Name) if node.ctx == "load"),
        )


def _operands(tree: nodes.Template) -> Iterator[nodes.Node]:
    for compare in tree.find_all(nodes.Compare):
        if compare.ops[0].op in ("in", "notin"):
            yield compare.expr
    for call in tree.find_all(nodes.Call):
        if isinstance(call.node, nodes.Getattr) and call.node.attr in (*_SEARCHES, *_EDITS):
            yield from call.args[:1]
    for filter_ in tree.find_all(nodes.Filter):
        if filter_.name in _EDITS:
            yield from filter_.args[:1]


def _values(node: nodes.Node, assigned: dict[str, list[nodes.Node]]) -> Iterator[Any]:
    """The constants that an expression may stand for, through lists and variables."""
    if isinstance(node, nodes.Const):
        yield node.value
    elif isinstance(node, nodes.Name):
        others = {name: found for name, found in assigned.items() if name != node.name}
        for value in assigned.get(node.name, ()):
            yield from _values(value, others)
    elif isinstance(node, nodes.List | nodes.Tuple | nodes.Add | nodes.Concat | nodes.CondExpr):
        for child in node.iter_child_nodes(exclude=("test",)):
            yield from _values(child, assigned)
