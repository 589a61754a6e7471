"""The maker of each source's documents, and the checks that need one."""

from dataclasses import replace

from tokenmill.kernels.arrays import table_of
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.cleaning.recipe import Recipe
from tokenmill_beam.cleaning.web.extract import Extract
from tokenmill_beam.job.schema import Job
from tokenmill_beam.planning.step_fields import with_written_fields
from tokenmill_beam.records.documents import DocumentMaker
from tokenmill_beam.records.part_rows import refuse_taken_names
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.shapes.choice import shapes_of
from tokenmill_beam.shapes.shape import Setup
from tokenmill_beam.sources.planning.corpus import Corpus
from tokenmill_beam.sources.planning.source import FEWEST_TO_JUDGE, Source
from tokenmill_beam.sources.tasks import PartId
from tokenmill_beam.store.manifest import Manifest


def makers_of(
    job: Job,
    corpus: Corpus,
    recipe: Recipe,
    setup: Setup,
    writes_kept: bool,
    output: Manifest | None = None,
) -> list[DocumentMaker]:
    shapes = shapes_of(list(map(job.shape_of, job.input.each.values())), corpus.sources, setup, output)
    makers = []
    for source, shape, steps in zip(corpus.sources, shapes, recipe.by_source, strict=True):
        maker = replace(
            DocumentMaker.of(source, shape, corpus.kept_columns, job.output.split_by),
            has_ids=any(one.id for one in job.input.each.values()),
            is_cleaned=bool(recipe.steps),
            may_be_rewritten=job.rewrites,
            is_extracted=any(isinstance(step, Extract) for step in recipe.steps),
            step_fields=list(dict.fromkeys(name for step in steps for name in step.fields)),
            screens=[
                step.screen for step in steps if step.fields and set(step.fields).isdisjoint(source.sample.lacking)
            ],
            in_template=job.shape.template_fields(job.layout),
            writes_kept=writes_kept,
        )
        makers.append(with_written_fields(maker, source, steps))
    kept = {name: type_ for maker in makers for name, type_ in maker.kept.items()}
    makers = [replace(maker, kept={name: kept[name] for name in job.input.kept_names}) for maker in makers]
    for maker in makers[1:]:
        if table_of(maker.example.columns).schema != table_of(makers[0].example.columns).schema:
            reason = (
                f"it and {makers[0].source} must hold alike: both messages or both texts, and both lists or neither"
            )
            raise JobError(f"input.sources.{maker.source}", reason + maker.shape.advice_on_mixing)
    return makers


def record_columns_of(maker: DocumentMaker) -> list[str]:
    return list(maker.shape.as_records(maker.example.columns).column_names)


def check_record_columns(job: Job, makers: list[DocumentMaker]) -> None:
    first, *others = map(record_columns_of, makers)
    refuse_taken_names(job.input.kept_names, first, has_sources=bool(job.input.sources))
    for maker, own in zip(makers[1:], others, strict=True):
        if own != first:
            reason = f"gives records of {own[0]}, and {makers[0].source} of {first[0]}. Give each a job of its own"
            raise JobError(f"input.sources.{maker.source}", reason)


def check_special_text(source: Source, maker: DocumentMaker, tokenizer: Tokenizer) -> None:
    """Refuse text that already holds its chat template, which must not be encoded as plain text by default."""
    records = 0
    special = 0
    for block in source.first_records():
        batch = replace(maker, skips_all_bad=True).batch(PartId(0), 0, True, [block])
        texts = batch.shape.plain_texts(batch.columns)[0]
        records += len(texts)
        special += int(tokenizer.has_special_text(texts).sum())
    if records >= FEWEST_TO_JUDGE and 2 * special > records:
        raise JobError(
            "tokenizer.special_text",
            f"must be set, as {special} of the first {records} records hold the text of a special token. "
            "Choose parse if they are meant as those tokens (a chat template), or literal to keep them as text.",
        )
