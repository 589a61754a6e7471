"""A recipe as a list of stages."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

from tokenmill_beam.cleaning.passes.cleaner import CleanStage
from tokenmill_beam.cleaning.passes.removal_log import EarlierRemovals
from tokenmill_beam.cleaning.passes.removal_stage import RemovalStage
from tokenmill_beam.cleaning.recipe import Recipe
from tokenmill_beam.cleaning.step import CorpusFacts
from tokenmill_beam.shapes.shape import Shape
from tokenmill_beam.stages.documents import Documents, Scope, Within
from tokenmill_beam.stages.stage import Stage
from tokenmill_beam.store.output import Output


class Sources(NamedTuple):
    names: Sequence[str] = ("",)
    may_reject: Sequence[bool] = (False,)
    root: str = ""
    """What comes before a file's name in its URL."""
    shapes: Sequence[Shape] = ()
    """Each source rewrites its records in its own way."""


def cleaning_stages(
    recipe: Recipe,
    documents: Documents,
    output: Output,
    corpus: CorpusFacts,
    sources: Sources,
    earlier: EarlierRemovals | None = None,
) -> tuple[list[Stage], RemovalStage]:
    """The stages of all rounds, and the last of them, which gives the documents that are left."""
    stages: list[Stage] = []
    removed = None
    rounds = recipe.rounds()
    for number, (rewriter, steps, decider, judged) in enumerate(rounds, 1):
        group, suffix = (f"round{number}.", f", round {number}") if number > 1 else ("", "")
        if rewriter:
            preparing, rewriting = rewriter.prepare(documents, output, f"ahead{number}.", corpus)
            stages += preparing
            steps = [[rewriting, *own] for own in steps]
        if earlier and not decider and number == len(rounds):
            documents = Within(documents, Scope.since(earlier.first_task))  # No later step goes by the earlier records.
        if decider:
            decider = copy.copy(decider)
            decider.corpus = corpus
        cleaned = CleanStage(
            output,
            documents,
            steps,
            sources.shapes or [corpus.shape],
            may_reject=sources.may_reject,
            decider=decider,
            judged=judged,
            name=f"{group}cleaned",
            title=f"Cleaning{suffix}",
        )
        removed = RemovalStage(
            output,
            cleaned,
            sources.names,
            sources.root,
            earlier,
            previous=removed,
            is_last=number == len(rounds),
            name=f"{group}removals",
            title=f"Listing removals{suffix}",
        )
        stages += [cleaned, *(decider.stages(cleaned.measured) if decider else ()), removed]
        documents = removed.kept()
    assert removed is not None
    return stages, removed
