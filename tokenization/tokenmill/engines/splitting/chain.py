"""A byte-level pre-tokenizer as a chain of steps, each of which splits the pieces of the one before.

A step sees a piece as segments: the matches of its pattern, and the gaps between them. Its behaviour comes down
to which neighbouring segments it joins, and which it drops.
"""

from typing import Any, NamedTuple

from tokenmill.engines import Unsupported
from tokenmill.engines.splitting.automaton import TOO_INTRICATE, Automaton, build_automaton
from tokenmill.engines.splitting.characters import divide, listed, named
from tokenmill.engines.splitting.syntax import parse
from tokenmill.engines.splitting.tree import Char, Node, Series, may_be_empty, sets_in

GAP, MATCH = range(2)

BYTE_LEVEL_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
"""GPT-2's pattern, which is built into the ByteLevel step."""

_MOST_STEPS = 16
_MOST_MOVES = 50_000
"""The limit on the moves of all the automata together. The proofs take time in proportion."""
_LONGEST_STRING = 500


class SplitStep(NamedTuple):
    automaton: Automaton
    joins: set[tuple[int, int]]
    """The kinds of segment, left and right, that stay in one piece."""
    drops: set[int]
    reads_bytes: bool
    """Whether it follows ByteLevel, and so sees each byte as the character that spells it in the vocabulary."""


class Chain(NamedTuple):
    classes: list[int]
    steps: list[SplitStep]
    prefix_space: bool


class _Split(NamedTuple):
    pattern: Node
    behavior: str
    invert: bool = False


def read_chain(components: list[dict[str, Any]]) -> Chain:
    """Build the chain from the components of a tokenizer.json's `pre_tokenizer`."""
    kinds = [component["type"] for component in components]
    if kinds.count("ByteLevel") != 1:
        raise Unsupported("a pre-tokenizer without exactly one ByteLevel step")
    if len(components) > _MOST_STEPS:
        raise Unsupported("a pre-tokenizer of very many steps")
    byte_level = kinds.index("ByteLevel")
    prefix_space = bool(components[byte_level].get("add_prefix_space"))
    if prefix_space and byte_level > 0:
        raise Unsupported("a space put before each piece of an earlier split")
    splits = {index: split for index, component in enumerate(components) if (split := _read_split(component))}
    classes = divide(chars for split in splits.values() for chars in sets_in(split.pattern))
    steps = []
    for index, split in splits.items():
        steps.append(_step(split, classes, reads_bytes=index > byte_level))
        if sum(step.automaton.moves.size for step in steps) > _MOST_MOVES:
            raise Unsupported(TOO_INTRICATE)
    return Chain(classes, steps, prefix_space)


def _read_split(component: dict[str, Any]) -> _Split | None:
    match component:
        case {"type": "ByteLevel", "add_prefix_space": bool()}:
            return _Split(parse(BYTE_LEVEL_PATTERN), "Isolated") if component.get("use_regex", True) else None
        case {"type": "Split", "pattern": {"Regex": str(pattern)}, "behavior": behavior, "invert": bool(invert)}:
            return _Split(parse(pattern), behavior, invert)
        case {"type": "Split", "pattern": {"String": str(text)}, "behavior": behavior, "invert": bool(invert)}:
            if len(text) > _LONGEST_STRING:
                raise Unsupported("a very long split pattern")
            return _Split(Series(tuple(Char(listed(char)) for char in text)), behavior, invert)
        case {"type": "Digits", "individual_digits": bool(are_alone)}:
            return _Split(Char(named("digit")), "Isolated" if are_alone else "Contiguous")
        case {"type": "Punctuation"}:
            return _Split(Char(named("bert_punctuation")), component.get("behavior", "Isolated"))
        case {"type": "WhitespaceSplit"}:
            return _Split(Char(named("space")), "Removed")
    raise Unsupported(f"a {component['type']} step in its pre-tokenizer")


def _step(split: _Split, classes: list[int], reads_bytes: bool) -> SplitStep:
    if may_be_empty(split.pattern):
        raise Unsupported("a split pattern that may match no text at all")
    delimiter, content = (GAP, MATCH) if split.invert else (MATCH, GAP)
    joins: dict[str, set[tuple[int, int]]] = {
        "Isolated": set(),
        "Removed": set(),
        "MergedWithPrevious": {(content, delimiter)},
        "MergedWithNext": {(delimiter, content)},
        "Contiguous": {(MATCH, MATCH)},
    }
    if split.behavior not in joins:
        raise Unsupported(f"the split behaviour {split.behavior}")
    drops = {delimiter} if split.behavior == "Removed" else set()
    # The characters of a gap are always together, which lets each count as a segment.
    return SplitStep(build_automaton(split.pattern, classes), joins[split.behavior] | {(GAP, GAP)}, drops, reads_bytes)
