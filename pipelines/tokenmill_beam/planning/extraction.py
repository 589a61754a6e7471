"""Which of a job's sources have their main text extracted, and by which step."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from tokenmill_beam.cleaning import STEPS
from tokenmill_beam.cleaning.recipe import Recipe
from tokenmill_beam.cleaning.step import StepSetup
from tokenmill_beam.cleaning.web.block_urls import BlockUrls
from tokenmill_beam.cleaning.web.extract import Extract, ExtractKeys
from tokenmill_beam.cleaning.where import Where
from tokenmill_beam.job.schema import Job
from tokenmill_beam.settings import Section
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.sources.planning.corpus import Corpus


def with_extraction(recipe: Recipe, job: Job, corpus: Corpus, setup: StepSetup) -> Recipe:
    """The recipe with one such step at most for each source: the first that it names, or else the default for HTML."""
    default = None
    by_source = []
    for source, maps, steps in zip(corpus.sources, job.cleaning_by_source, recipe.by_source, strict=True):
        named = [cast(ExtractKeys, keys) for keys in (*maps.own, *maps.of_job) if Extract.is_set_in(keys)]
        has_html = any(format_.has_html for format_ in source.formats)
        if has_html and named and not any(map(Extract.is_set_in, maps.own)):
            _refuse_steps_on_html(source.name, maps.own)
        if has_html and not named:
            default = default or Extract.by_default(setup)
            by_source.append([default, *steps])
        else:
            extracting = [step for step in steps if isinstance(step, Extract)]
            unused = extracting[1:] if named and Extract.of(named[0], setup) else extracting
            by_source.append([step for step in steps if step not in unused])
    return replace(recipe, by_source=by_source)


def _refuse_steps_on_html(source: str, own: Sequence[Section]) -> None:
    for kind in (kind for kind in STEPS if kind not in (BlockUrls, Where) and any(map(kind.is_set_in, own))):
        reason = "would get HTML, as a source's own steps come before the job's `extract`. Give the source that key too"
        raise JobError(f"input.sources.{source}.clean.{next(iter(kind.keys.model_fields))}", reason)
