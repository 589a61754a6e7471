"""A parsed pattern. Its sets of characters are those of `characters`."""

from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Char:
    """One character of a set."""

    among: int
    caseless: str = " "
    """The case folding of a literal that was written where case is ignored. A space stands for any other."""


@dataclass(frozen=True)
class Between:
    """A place whose two neighbours are in these sets. It takes no character."""

    before: int
    after: int


@dataclass(frozen=True)
class Series:
    parts: tuple["Node", ...]


@dataclass(frozen=True)
class Choice:
    """The first part that lets the whole pattern match."""

    parts: tuple["Node", ...]


@dataclass(frozen=True)
class Repeat:
    body: "Node"
    least: int
    most: int | None
    is_lazy: bool = False


Node = Char | Between | Series | Choice | Repeat


def sets_in(node: Node) -> Iterator[int]:
    match node:
        case Char(among):
            yield among
        case Between(before, after):
            yield from (before, after)
        case Repeat(body):
            yield from sets_in(body)
        case Series(parts) | Choice(parts):
            for part in parts:
                yield from sets_in(part)


def may_be_empty(node: Node) -> bool:
    match node:
        case Series(parts):
            return all(map(may_be_empty, parts))
        case Choice(parts):
            return any(map(may_be_empty, parts))
        case Repeat(body, least):
            return least == 0 or may_be_empty(body)
    return isinstance(node, Between)
