"""A job's cleaning steps in their order, and the rounds into which the steps for the whole corpus cut them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from tokenmill_beam.cleaning import STEPS
from tokenmill_beam.cleaning.step import Cleaning, CorpusRewriter, CorpusStep, Step, StepSetup
from tokenmill_beam.settings import Section
from tokenmill_beam.store.output import Output


class SourceKeys(NamedTuple):
    """The maps of `clean` that apply to a source."""

    own: Sequence[Section]
    of_job: Sequence[Section]
    """The job's, with the source's value for what both set."""


class Round(NamedTuple):
    """One pass over the corpus."""

    rewriter: CorpusRewriter | None
    """The step that it begins with."""
    steps: list[list[Step]]
    """By source."""
    decider: CorpusStep | None = None
    """The step that it ends with."""
    judged: frozenset[int] = frozenset()
    """The sources that have that step."""


@dataclass(frozen=True)
class Recipe:
    by_source: Sequence[Sequence[Cleaning]]
    for_corpus: Sequence[Cleaning]
    """The steps that need the whole corpus, in order: those of single sources, and then the job's."""

    @classmethod
    def of(cls, maps: Sequence[Section], sources: Sequence[SourceKeys], setup: StepSetup) -> Self:
        """Make the steps, from the job's maps and each source's."""
        common = [list(_steps_of(keys, setup)) for keys in maps]
        by_source = []
        of_sources: list[Cleaning] = []
        for own_maps, of_job in sources:
            own = [step for keys in own_maps for step in _steps_of(keys, setup)]
            of_sources += own
            for keys, plain_keys, steps in zip(of_job, maps, common, strict=True):
                own += steps if keys == plain_keys else _overridden(keys, steps, setup)
            by_source.append(own)
        for steps in by_source:
            seen = Counter[str]()
            for place, step in enumerate(steps):
                step.check_after(steps[:place])
                seen[step.name] += 1
                step.label = step.label or step.name + (f" ({seen[step.name]})" if seen[step.name] > 1 else "")
        used = (step for steps in common for step in steps if any(step in own for own in by_source))
        return cls(by_source, [step for step in (*of_sources, *used) if not isinstance(step, Step)])

    @property
    def steps(self) -> list[Cleaning]:
        """Each step once: those of single sources, and then the job's."""
        lengths = map(len, self.by_source)
        placed = [
            (place - last, step)
            for own, last in zip(self.by_source, lengths, strict=True)
            for place, step in enumerate(own)
        ]
        return list(dict.fromkeys(step for _, step in sorted(placed, key=lambda one: one[0])))

    def for_records(self, source: int) -> list[Step]:
        """Those of a source's steps that a sample can go through."""
        return [step for step in self.by_source[source] if isinstance(step, Step)]

    def shared(self, output: Output) -> Self:
        """The recipe for workers, which find what is large in an attempt's folder."""
        shared: dict[Cleaning, Cleaning] = {step: step.shared(output) for step in self.steps if isinstance(step, Step)}
        return type(self)([[shared.get(step, step) for step in own] for own in self.by_source], self.for_corpus)

    def rounds(self) -> list[Round]:
        runs: list[list[list[Step]]] = [[[] for _ in self.by_source] for _ in range(len(self.for_corpus) + 1)]
        for source, own in enumerate(self.by_source):
            run = 0
            for step in own:
                if isinstance(step, Step):
                    runs[run][source].append(step)
                else:
                    run = self.for_corpus.index(step) + 1
        rounds = []
        for before, steps, after in zip([None, *self.for_corpus], runs, [*self.for_corpus, None], strict=True):
            rewriter = before if isinstance(before, CorpusRewriter) else None
            decider = after if isinstance(after, CorpusStep) else None
            judged = frozenset(source for source, own in enumerate(self.by_source) if decider in own)
            if rewriter or decider or any(steps):
                rounds.append(Round(rewriter, steps, decider, judged))
        return rounds


def _steps_of(keys: Section, setup: StepSetup) -> Iterator[Cleaning]:
    return (step for kind in STEPS if kind.is_set_in(keys) for step in kind.of(keys, setup))


def _overridden(keys: Section, steps: Sequence[Cleaning], setup: StepSetup) -> Iterator[Cleaning]:
    """A map's steps for a source that has changed some of its keys. It shares those that it can't have changed."""
    for_corpus = {step.name: step for step in steps if not isinstance(step, Step)}
    for kind in (kind for kind in STEPS if kind.is_set_in(keys)):
        if kind.yields_to_source:
            yield from (for_corpus.get(step.name, step) for step in kind.of(keys, setup))
        else:
            yield from (step for step in steps if isinstance(step, kind))
