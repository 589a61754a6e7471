"""A job's plan: all that is checked and decided before it looks at its output."""

import contextlib
import datetime
import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from tokenmill.errors import TokenmillError
from tokenmill.kernels.arrays import table_of
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.cleaning import STEPS
from tokenmill_beam.cleaning.cleaner import Cleaner
from tokenmill_beam.cleaning.step import Step, StepSetup
from tokenmill_beam.encoding.tokenizer_choice import as_stored
from tokenmill_beam.job.schema import Job
from tokenmill_beam.lifecycle.identity import Identity
from tokenmill_beam.lifecycle.situation import Request
from tokenmill_beam.lifecycle.state import read_state
from tokenmill_beam.planning.splits import check_split_key, check_splits
from tokenmill_beam.records.documents import DocumentMaker
from tokenmill_beam.records.rows import RowFormat
from tokenmill_beam.records.splits import SplitRule
from tokenmill_beam.settings.tokenizer import COUNTED
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.shapes.choice import request_for, shapes_of
from tokenmill_beam.shapes.labels import Labels
from tokenmill_beam.shapes.shape import Setup, Shape
from tokenmill_beam.sources.finding.files import InputFile
from tokenmill_beam.sources.planning.changes import stamp_fingerprint
from tokenmill_beam.sources.planning.corpus import Corpus, plan_corpus
from tokenmill_beam.sources.planning.source import FEWEST_TO_JUDGE, Source, check_id
from tokenmill_beam.sources.tasks import PartId
from tokenmill_beam.stages.documents import Input
from tokenmill_beam.store.manifest import Manifest, read_manifest
from tokenmill_beam.store.output import Output


@dataclass(frozen=True)
class Plan:
    job: Job
    corpus: Corpus
    tokenizer: Tokenizer
    """The job's tokenizer, or a stand-in if it learns its own."""
    request: Request
    setup: Setup
    makers: list[DocumentMaker]
    cleaners: list[Cleaner]
    """One for each source, as with `makers`."""
    split_rule: SplitRule

    @property
    def shape(self) -> Shape:
        """The shape of all sources together. If any holds its labels as text, that decides how all are judged."""
        return max((one.shape for one in self.makers), key=lambda one: bool(one.labels and one.labels.keeps_numbers))

    @property
    def is_mixed(self) -> bool:
        return len(self.makers) > 1 and self.corpus.is_shuffled

    @property
    def as_in_format_2(self) -> bool:
        """Whether its output was begun in that version, whose splits and Parquet pages it then keeps."""
        return self.split_rule.as_in_format_2

    @property
    def unread_fields(self) -> list[str]:
        """The fields of the first records that are not read, though they may be meant to change the loss."""
        sources = self.corpus.sources if self.shape.has_loss_mask else ()
        return sorted({name for source in sources for name in source.sample.unread})

    @property
    def warnings(self) -> list[str]:
        """What is worth knowing before the run."""
        limit = self.tokenizer.model_length
        lengths = {key: getattr(self.job.layout, key) or 0 for key in ("length", "target_length")}
        beyond = [key for key, length in lengths.items() if limit and length > limit]
        found = [f"layout.{key} is {lengths[key]:,}, and the model's config allows {limit:,} tokens." for key in beyond]
        found += self.shape.warnings(self.tokenizer)
        if not self.job.input.tokens and any(source.max_epochs > 1 for source in self.job.input.each.values()):
            found.append("max_epochs has no effect without input.tokens, as nothing is repeated by default.")
        return [*found, *(warning for step in _all_steps(self.cleaners) for warning in step.warnings)]

    def with_corpus(self, corpus: Corpus, files: list[InputFile], output: Manifest | None) -> Self:
        """The plan for other files, or for the same as an earlier run knew them. `output` is what that run made."""
        return replace(
            self,
            corpus=corpus,
            request=replace(self.request, files=files, splits=[*corpus.given_splits, *self.split_rule.shares]),
            makers=_makers(self.job, corpus, self.cleaners, self.setup, self.makers[0].writes_kept, output),
            split_rule=replace(self.split_rule, as_in_format_2=bool(output and output.splits_by_row)),
        )

    def shared(self, output: Output) -> Self:
        """The plan for workers, which find what is large in an attempt's folder."""
        Input.store(self.corpus.tasks, output.work)
        shared = {step: step.shared(output) for step in _all_steps(self.cleaners)}
        cleaners = [replace(one, steps=[shared[step] for step in one.steps]) for one in self.cleaners]
        return replace(self, cleaners=cleaners)


def prepare(job: Job, tokenizer: Tokenizer) -> Plan:
    output = Output.at(job.output.path)
    if os.path.isfile(output.url):
        raise JobError("output.path", f"must be a folder, and {output.url} is a file")
    writes_kept = _checked_format(job, tokenizer).layout.keeps_columns
    cleaners = _cleaners(job, StepSetup(tokenizer, job.layout))
    corpus = _corpus(job, cleaners, output)
    setup = Setup(tokenizer, job.tokenizer, job.layout, functools.cache(partial(_first_day, output)))
    makers = _makers(job, corpus, cleaners, setup, writes_kept)
    shape = makers[0].shape
    if job.tokenizer.special_text is None and not shape.is_rendered:
        for source, maker in zip(corpus.sources, makers, strict=True):
            _check_special_text(source, maker, tokenizer)
    tokenizer = as_stored(tokenizer, job.layout, shape.stop_token)
    resolved = {name: getattr(job, name).model_copy(update=own) for name, own in shape.resolved.items()}
    job = job.model_copy(update=resolved)
    described = job.describe(corpus.root)
    for kind in (kind for kind in STEPS if issubclass(kind, Step)):
        described["clean"] |= kind.digests([step for one in cleaners for step in one.steps if isinstance(step, kind)])
    spec = None if job.tokenizer.is_learned else tokenizer.spec
    identity = Identity.of_run(described, stamp_fingerprint(corpus.files), spec)
    request = Request(output, identity, corpus.files, [*corpus.given_splits, *job.output.splits], tokenizer.spec.files)
    return Plan(job, corpus, tokenizer, request, setup, makers, cleaners, SplitRule(job.output.splits))


def _checked_format(job: Job, tokenizer: Tokenizer) -> RowFormat:
    """What can be told of the rows before any file is read."""
    layout = job.layout
    if job.tokenizer.is_learned and job.tokenizer.kind in COUNTED:
        # Any word may turn out to be in a vocabulary that is yet to be counted.
        layout = layout.model_copy(update={"eos_token": None, "pad_token": None})
    shape = job.shape(Labels()) if job.input.first.label else job.shape()
    format_ = RowFormat.of(shape, layout, tokenizer, job.output.format)
    if format_.layout.keeps_columns or not job.rewrites:
        format_.check_kept(job.input.kept_names, shape.labels is not None, has_sources=bool(job.input.sources))
    return format_


def _cleaners(job: Job, setup: StepSetup) -> list[Cleaner]:
    kinds = [kind for kind in job.steps if issubclass(kind, Step)]
    common = {kind: kind.of(job.clean, setup) for kind in kinds if not kind.is_per_source}
    cleaners = []
    for passes in job.cleaning_passes:
        steps = [
            step
            for keys in passes
            for kind in kinds
            if kind.is_set_in(keys)
            for step in common.get(kind) or kind.of(keys, setup)
        ]
        cleaners.append(Cleaner.of(kinds, steps))
    return cleaners


def _all_steps(cleaners: Sequence[Cleaner]) -> list[Step]:
    return list(dict.fromkeys(step for cleaner in cleaners for step in cleaner.steps))


def _corpus(job: Job, cleaners: Sequence[Cleaner], output: Output) -> Corpus:
    split_by = job.output.split_by
    requests = {}
    for (name, keys), cleaner in zip(job.input.each.items(), cleaners, strict=True):
        extra = [*(name for step in cleaner.steps for name in step.fields), *filter(None, [split_by, keys.id])]
        extra += job.shape.template_fields(job.layout)
        requests[name] = request_for(job.shape_of(keys), keys, list(dict.fromkeys(extra)))
    corpus = plan_corpus(requests, job.output.shard_size, output.holds)
    for source, cleaner in zip(corpus.sources, cleaners, strict=True):
        for step in cleaner.steps:
            step.check_source(source)
        check_split_key(source, split_by)
        check_id(source)
        for name in job.shape.template_fields(job.layout):
            source.sample.check_value("layout.template", name)
            if source.spec.kind_of(name):
                raise JobError(
                    "layout.template", f"has {name!r}, which is read as a text or a label. The text is {{text}}"
                )
    check_splits(job, corpus)
    return replace(corpus, is_shuffled=job.shuffle_seed is not None)


def _makers(
    job: Job,
    corpus: Corpus,
    cleaners: Sequence[Cleaner],
    setup: Setup,
    writes_kept: bool,
    output: Manifest | None = None,
) -> list[DocumentMaker]:
    shapes = shapes_of(list(map(job.shape_of, job.input.each.values())), corpus.sources, setup, output)
    makers = []
    for source, shape, cleaner in zip(corpus.sources, shapes, cleaners, strict=True):
        screening = [step for step in cleaner.steps if step.fields]
        maker = replace(
            DocumentMaker.of(source, shape, corpus.kept_columns, job.output.split_by),
            has_ids=any(one.id for one in job.input.each.values()),
            is_cleaned=bool(job.steps),
            step_fields=list(dict.fromkeys(name for step in screening for name in step.fields)),
            screens=[step.screen for step in screening],
            in_template=job.shape.template_fields(job.layout),
            writes_kept=writes_kept,
        )
        makers.append(maker)
    for maker in makers[1:]:
        if table_of(maker.example.columns).schema != table_of(makers[0].example.columns).schema:
            reason = (
                f"it and {makers[0].source} must hold alike: both messages or both texts, and both lists or neither"
            )
            raise JobError(f"input.sources.{maker.source}", reason + maker.shape.advice_on_mixing)
    return makers


def _first_day(output: Output) -> datetime.date:
    """The day of any earlier run into the folder, so that a resumed or repeated job stays the same job."""
    identity = read_state(output).identity
    earlier = identity.job if identity else None
    with contextlib.suppress(TokenmillError):  # What is wrong with the manifest is for the look at the output to say.
        if earlier is None and (manifest := read_manifest(output.url)):
            earlier = manifest.job
    date = (earlier or {}).get("tokenizer", {}).get("chat_date")
    return datetime.date.fromisoformat(date) if date else datetime.date.today()


def _check_special_text(source: Source, maker: DocumentMaker, tokenizer: Tokenizer) -> None:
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
