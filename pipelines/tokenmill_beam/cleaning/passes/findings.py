"""What a step did, in figures and in a few examples, as it is gathered from batch after batch."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tokenmill.kernels.jit import Int64s
from tokenmill.shapes.encoded import Flags
from tokenmill_beam.cleaning.step import Scores
from tokenmill_beam.store.manifest import StepFigures

MOST_EXAMPLES = 3
_MOST_CHARS = 2000
_CONTEXT_CHARS = 200

Quote = Callable[[int], str]
"""Gives the text of a record, by its place among those at hand."""


@dataclass(frozen=True)
class Example:
    number: int
    text: str
    rewritten: str | None = None
    score: float | None = None
    distance: float = 0
    """From the nearest threshold."""


@dataclass
class Findings:
    removed: int = 0
    removed_bytes: int = 0
    rewritten: int = 0
    bytes_cut: int = 0
    scores: Counter[float] = field(default_factory=Counter)
    limits: Sequence[float] = ()
    examples: dict[str, list[Example]] = field(default_factory=dict)
    """By the kind of example."""

    def note_removals(self, numbers: Int64s, goes: Flags, sizes: Int64s, quote: Quote) -> None:
        self.removed += int(goes.sum())
        self.removed_bytes += int(sizes[goes].sum())
        firsts = np.flatnonzero(goes)[: self._room("removed")].tolist()
        self._keep("removed", [Example(int(numbers[place]), quote(place)[:_MOST_CHARS]) for place in firsts])

    def note_rewrites(self, numbers: Int64s, differs: Flags, bytes_cut: int, before: Quote, after: Quote) -> None:
        self.rewritten += int(differs.sum())
        self.bytes_cut += bytes_cut
        for place in np.flatnonzero(differs)[: self._room("rewritten")].tolist():
            old, new = before(place), after(place)
            start = max(0, len(os.path.commonprefix([old, new])) - _CONTEXT_CHARS)  # noqa: RUF071
            self._keep(
                "rewritten", [Example(int(numbers[place]), old[start:][:_MOST_CHARS], new[start:][:_MOST_CHARS])]
            )

    def note_scores(self, numbers: Int64s, goes: Flags, scores: Scores, limits: Sequence[float], quote: Quote) -> None:
        """Count scores, to two digits, and keep the records on either side of a threshold."""
        self.limits = limits
        is_scored = np.isfinite(scores)
        found, counts = np.unique(_to_two_digits(scores[is_scored]), return_counts=True)
        self.scores.update({float(f"{score:.2g}"): int(count) for score, count in zip(found, counts, strict=True)})
        if not limits:
            return
        distances = np.abs(scores[:, None] - np.array(limits)).min(axis=1)
        for kind, side in (("barely removed", goes), ("barely kept", ~goes)):
            places = np.flatnonzero(side & is_scored)
            nearest = places[np.argsort(distances[places], kind="stable")[:MOST_EXAMPLES]].tolist()
            examples = [
                Example(
                    int(numbers[at]), quote(at)[:_MOST_CHARS], score=float(scores[at]), distance=float(distances[at])
                )
                for at in nearest
            ]
            self._keep(kind, examples)

    def add(self, other: "Findings", first_number: int) -> None:
        """Take in those of a later part, whose records count from a number."""
        self.removed += other.removed
        self.removed_bytes += other.removed_bytes
        self.rewritten += other.rewritten
        self.bytes_cut += other.bytes_cut
        self.scores.update(other.scores)
        self.limits = other.limits or self.limits
        for kind, examples in other.examples.items():
            self._keep(kind, [replace(one, number=first_number + one.number) for one in examples])

    def figures(self) -> StepFigures:
        return StepFigures(
            removed=self.removed,
            removed_bytes=self.removed_bytes,
            rewritten=self.rewritten,
            bytes_cut=self.bytes_cut,
            scores=sorted(self.scores.items()),
            limits=list(self.limits),
        )

    @classmethod
    def of(cls, figures: StepFigures) -> "Findings":
        counts = figures.model_dump(exclude={"scores"})
        return cls(scores=Counter(dict(figures.scores)), **counts)

    def _room(self, kind: str) -> int:
        return MOST_EXAMPLES - len(self.examples.get(kind, ()))

    def _keep(self, kind: str, examples: Sequence[Example]) -> None:
        if examples:
            both = [*self.examples.get(kind, ()), *examples]
            self.examples[kind] = sorted(both, key=lambda one: (one.distance, one.number))[:MOST_EXAMPLES]


def _to_two_digits(scores: Scores) -> Scores:
    unit = 10.0 ** (np.floor(np.log10(np.abs(scores) + 1e-300)) - 1)
    return np.asarray(np.round(scores / unit) * unit)
