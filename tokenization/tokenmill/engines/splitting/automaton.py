"""From a parsed pattern to a deterministic automaton that finds the match that backtracking would.

The pattern first becomes a program. A state of the automaton is then the places in that program that are still
alive, in the order in which backtracking would try them. When one reaches the end, those behind it are dropped,
so the last match that the automaton reports is the preferred one. A match is reported one character late, on
reading the class that follows it, and that is all that a lookahead of one character needs.
"""

import functools
from typing import NamedTuple

import numpy as np

from tokenmill.engines import Unsupported
from tokenmill.engines.splitting.tree import Between, Char, Choice, Node, Repeat, Series
from tokenmill.engines.unicode import Members
from tokenmill.kernels.jit import Int64s

DEAD = 0
"""The state from which nothing matches."""
TOO_INTRICATE = "a split pattern that is too intricate"

_MATCHED = 0
"""The place at which a program ends."""
_MOST_PLACES = 4000
_MOST_STATES = 2000
_MOST_VISITS = 400_000
"""The limit on visits to places while states are worked out. It bounds the time to refuse a monstrous pattern."""


class Automaton(NamedTuple):
    starts: Int64s
    """The first state, by the class before the match."""
    moves: Int64s
    """The next state, by state and class."""
    accepts: Members
    """Whether a match ends before a class, by state and class."""


class _Place(NamedTuple):
    """An instruction. Its sets have a bit for each class."""

    following: list[int]
    """Where to go next, best first."""
    before: int = -1
    after: int = -1
    consumes: bool = False


def build_automaton(node: Node, classes: list[int]) -> Automaton:
    program = _Program(node, classes)
    # A state also holds the class before it, or rather the first class that the pattern can't tell from that one.
    views = [[place.before >> number & 1 for place in program.looks_back] for number in range(len(classes))]
    alike = [views.index(view) for view in views]
    states: list[tuple[tuple[int, ...], int]] = [((), 0)]
    numbers = {states[DEAD]: DEAD}

    def number_of(places: tuple[int, ...], before: int) -> int:
        state = (places, alike[before]) if places else states[DEAD]
        if state not in numbers:
            numbers[state] = len(states)
            states.append(state)
        if len(states) > _MOST_STATES:
            raise Unsupported(TOO_INTRICATE)
        return numbers[state]

    starts = [number_of((program.entry,), before) for before in range(len(classes))]
    moves = []
    accepts = []
    for places, before in states:  # The list grows as states are found.
        outcomes = [program.advance(places, before, after) for after in range(len(classes))]
        moves.append([number_of(alive, after) for after, (alive, _) in enumerate(outcomes)])
        accepts.append([has_matched for _, has_matched in outcomes])
    return Automaton(np.array(starts), np.array(moves), np.array(accepts))


class _Program:
    def __init__(self, node: Node, classes: list[int]) -> None:
        @functools.cache
        def in_classes(chars: int) -> int:
            return sum(1 << number for number, whole in enumerate(classes) if whole & chars)

        self._in_classes = in_classes
        self._places = [_Place([])]
        self._visits = 0
        self.entry = self._compile(node, _MATCHED)
        self.looks_back = [place for place in self._places if place.before != -1]

    def advance(self, places: tuple[int, ...], before: int, after: int) -> tuple[tuple[int, ...], bool]:
        """The places that are alive once the class `after` is read, and whether a match ends before it."""
        alive: dict[int, None] = {}
        seen = set()
        waiting = list(reversed(places))
        while waiting and waiting[-1] != _MATCHED:
            index = waiting.pop()
            place = self._places[index]
            self._visits += 1
            if index not in seen and place.before >> before & 1 and place.after >> after & 1:
                seen.add(index)
                if place.consumes:
                    alive[place.following[0]] = None
                else:
                    waiting += reversed(place.following)
        if self._visits > _MOST_VISITS:
            raise Unsupported(TOO_INTRICATE)
        return tuple(alive), bool(waiting)

    def _add(self, place: _Place) -> int:
        if len(self._places) == _MOST_PLACES:
            raise Unsupported(TOO_INTRICATE)
        self._places.append(place)
        return len(self._places) - 1

    def _compile(self, node: Node, then: int) -> int:
        """The place that matches the node and goes on to `then`. So a program is built from its end."""
        match node:
            case Char(among):
                return self._add(_Place([then], after=self._in_classes(among), consumes=True))
            case Between(before, after):
                return self._add(_Place([then], self._in_classes(before), self._in_classes(after)))
            case Choice(parts):
                return self._add(_Place([self._compile(part, then) for part in parts]))
            case Series(parts):
                for part in reversed(parts):
                    then = self._compile(part, then)
                return then
            case Repeat():
                return self._compile_repeat(node, then)

    def _compile_repeat(self, repeat: Repeat, then: int) -> int:
        def once_more_or_not(after_body: int) -> list[int]:
            body = self._compile(repeat.body, after_body)
            return [then, body] if repeat.is_lazy else [body, then]

        entry = then
        if repeat.most is None:
            entry = self._add(_Place([]))
            self._places[entry].following.extend(once_more_or_not(entry))
        else:
            for _ in range(repeat.most - repeat.least):
                entry = self._add(_Place(once_more_or_not(entry)))
        for _ in range(repeat.least):
            entry = self._compile(repeat.body, entry)
        return entry
