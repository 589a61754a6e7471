"""A job's plan: all that is checked and decided before it looks at its output."""

import contextlib
import datetime
import functools
import os
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from tokenmill.errors import TokenmillError
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.cleaning import STEPS
from tokenmill_beam.cleaning.recipe import Recipe
from tokenmill_beam.cleaning.step import StepSetup
from tokenmill_beam.encoding.tokenizer_choice import as_stored
from tokenmill_beam.job.schema import Job
from tokenmill_beam.job.trainers import check_tokenizer
from tokenmill_beam.lifecycle.identity import Identity
from tokenmill_beam.lifecycle.situation import Request
from tokenmill_beam.lifecycle.state import read_state
from tokenmill_beam.planning import joins
from tokenmill_beam.planning.extraction import with_extraction
from tokenmill_beam.planning.makers import check_record_columns, check_special_text, makers_of, record_columns_of
from tokenmill_beam.planning.splits import check_split_key, check_splits
from tokenmill_beam.planning.step_fields import check_fields, may_be_written
from tokenmill_beam.records.documents import DocumentMaker
from tokenmill_beam.records.rows import RowFormat
from tokenmill_beam.records.splits import SplitRule
from tokenmill_beam.settings.tokenizer import COUNTED
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.shapes.choice import request_for
from tokenmill_beam.shapes.labels import Labels
from tokenmill_beam.shapes.shape import Setup, Shape
from tokenmill_beam.sources.finding.files import InputFile
from tokenmill_beam.sources.planning.changes import stamp_fingerprint
from tokenmill_beam.sources.planning.corpus import Corpus, plan_corpus
from tokenmill_beam.sources.planning.source import check_id
from tokenmill_beam.sources.tasks import unpacked_size
from tokenmill_beam.sources.user_code import digest_of
from tokenmill_beam.stages.documents import Input
from tokenmill_beam.stages.grouping import Grouping
from tokenmill_beam.store.manifest import NO_TOKENIZER, Manifest, read_manifest
from tokenmill_beam.store.output import Output
from tokenmill_beam.store.shards import ShardOptions


@dataclass(frozen=True)
class Plan:
    job: Job
    corpus: Corpus
    tokenizer: Tokenizer | None
    """The job's tokenizer, or a stand-in if it learns its own. Records may have none."""
    request: Request
    setup: Setup
    makers: list[DocumentMaker]
    """One for each source."""
    recipe: Recipe
    split_rule: SplitRule
    earlier: Manifest | None = None
    """The output that it repairs or appends to."""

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
        sources = self.corpus.sources if self.shape.has_loss_mask or "prompt" in self.shape.fields else ()
        return sorted({name for source in sources for name in source.sample.unread})

    @property
    def warnings(self) -> list[str]:
        """What is worth knowing before the run."""
        found = [] if self.job.layout.is_text or not self.tokenizer else self._warnings_of(self.tokenizer)
        if not self.job.input.tokens and any(source.max_epochs > 1 for source in self.job.input.each.values()):
            found.append("max_epochs has no effect without input.tokens, as nothing is repeated by default.")
        found += joins.warnings(self.job, self.corpus)
        return [*found, *(warning for step in self.recipe.steps for warning in step.warnings)]

    def _warnings_of(self, tokenizer: Tokenizer) -> list[str]:
        limit = tokenizer.model_length
        lengths = {key: getattr(self.job.layout, key) or 0 for key in ("length", "target_length")}
        beyond = [key for key, length in lengths.items() if limit and length > limit]
        found = [f"layout.{key} is {lengths[key]:,}, and the model's config allows {limit:,} tokens." for key in beyond]
        return found + self.shape.warnings(tokenizer)

    @property
    def grouping(self) -> Grouping | None:
        """How its parts' shards are joined, if they may be."""
        return joins.grouping_of(self.job, self.corpus, self.earlier)

    @property
    def packages(self) -> list[str]:
        """What its workers need of the extras."""
        for_training = ["sentencepiece"] if self.job.tokenizer.kind == "unigram" else []
        return [*_web_packages(self.corpus, self.recipe), *for_training]

    @property
    def record_columns(self) -> list[str]:
        """For records: the columns before the kept ones."""
        return record_columns_of(self.makers[0])

    def with_corpus(self, corpus: Corpus, files: list[InputFile], output: Manifest | None) -> Self:
        """The plan for other files, or for the same as an earlier run knew them. `output` is what that run made."""
        return replace(
            self,
            corpus=corpus,
            earlier=output,
            request=replace(self.request, files=files, splits=[*corpus.given_splits, *self.split_rule.shares]),
            makers=makers_of(self.job, corpus, self.recipe, self.setup, self.makers[0].writes_kept, output),
            split_rule=replace(self.split_rule, as_in_format_2=bool(output and output.splits_by_row)),
        )

    def shared(self, output: Output) -> Self:
        """The plan for workers, which find what is large in an attempt's folder."""
        Input.store(self.corpus.tasks, output.work)
        makers = [replace(maker, shape=maker.shape.shared(output)) for maker in self.makers]
        return replace(self, recipe=self.recipe.shared(output), makers=makers)


def prepare(job: Job, tokenizer: Tokenizer | None) -> Plan:
    output = Output.at(job.output.path)
    if os.path.isfile(output.url):
        raise JobError("output.path", f"must be a folder, and {output.url} is a file")
    writes_kept = tokenizer is None or job.layout.is_text or _checked_format(job, tokenizer).keeps_columns
    recipe = Recipe.of(job.clean, job.cleaning_by_source, StepSetup(tokenizer, job.layout))
    corpus = _corpus(job, recipe, output)
    recipe = with_extraction(recipe, job, corpus, StepSetup(tokenizer, job.layout))
    setup = Setup(tokenizer, job.tokenizer, job.layout, functools.cache(partial(_first_day, output)))
    makers = makers_of(job, corpus, recipe, setup, writes_kept)
    shape = makers[0].shape
    for step in recipe.steps:
        step.check_shape(shape)
    if job.layout.is_text:
        check_record_columns(job, makers)
    elif tokenizer and job.tokenizer.special_text is None and not shape.is_rendered:
        for source, maker in zip(corpus.sources, makers, strict=True):
            check_special_text(source, maker, tokenizer)
    tokenizer = tokenizer and as_stored(tokenizer, job.layout, shape.stop_token)
    resolved = {name: getattr(job, name).model_copy(update=own) for name, own in shape.resolved.items()}
    job = job.model_copy(update=resolved)
    identity = _identity(job, corpus, recipe, tokenizer)
    splits = [*corpus.given_splits, *job.output.splits]
    request = Request(output, identity, corpus.files, splits, tokenizer.spec.files if tokenizer else {})
    return Plan(job, corpus, tokenizer, request, setup, makers, recipe, SplitRule(job.output.splits))


def _identity(job: Job, corpus: Corpus, recipe: Recipe, tokenizer: Tokenizer | None) -> Identity:
    """All that decides what the job gives, with digests of the files and functions that it names."""
    described = job.describe(corpus.root)
    for kind in STEPS:
        own = [step for steps in recipe.by_source for step in steps if isinstance(step, kind)]
        described["clean"] |= kind.digests(own if kind.is_per_source else list(dict.fromkeys(own)))
    if maps := [source.spec.map[0] for source in corpus.sources if source.spec.map]:
        described["input"]["map_sha256"] = digest_of(maps)
    if tokenizer and job.tokenizer.is_learned and (job.tokenizer.extend or job.tokenizer.chat_template):
        described["tokenizer"]["blank_sha256"] = tokenizer.spec.sha256
    spec = tokenizer.spec if tokenizer and not job.tokenizer.is_learned else None
    identity = Identity.of_run(described, stamp_fingerprint(corpus.files), spec, _web_packages(corpus, recipe))
    if tokenizer is None:
        return identity.model_copy(update={"tokenizer": NO_TOKENIZER.sha256})
    return identity


def _web_packages(corpus: Corpus, recipe: Recipe) -> list[str]:
    """What a job's workers need of the extra `web`."""
    formats = [format_ for source in corpus.sources for format_ in source.formats]
    of_formats = {name for format_ in formats for name in format_.packages}
    of_steps = {name for step in recipe.steps for name in step.packages}
    return sorted(of_formats | of_steps)


def _checked_format(job: Job, tokenizer: Tokenizer) -> RowFormat:
    """What can be told of the rows before any file is read."""
    layout = job.layout
    if job.tokenizer.is_learned and job.tokenizer.kind in COUNTED:
        # Any word may turn out to be in a vocabulary that is yet to be counted.
        layout = layout.model_copy(update={"eos_token": None, "pad_token": None})
    shape = job.shape(Labels()) if job.input.first.label else job.shape()
    check_tokenizer(job.output, tokenizer)
    format_ = RowFormat.of(shape, layout, tokenizer, job.output.shard_kind)
    ShardOptions.of(job.output.shard_kind, tokenizer)
    if format_.keeps_columns or not job.rewrites:
        format_.check_kept(job.input.kept_names, shape.labels is not None, has_sources=bool(job.input.sources))
    return format_


def _corpus(job: Job, recipe: Recipe, output: Output) -> Corpus:
    split_by = job.output.split_by
    requests = {}
    for (name, keys), steps in zip(job.input.each.items(), recipe.by_source, strict=True):
        of_steps = [name for step in steps for name in step.fields]
        after_steps = [*keys.keep, *job.shape.template_fields(job.layout)]
        extra = [*of_steps, *filter(None, [split_by, keys.id]), *job.shape.template_fields(job.layout)]
        request = request_for(job.shape_of(keys), keys, list(dict.fromkeys(extra)))
        requests[name] = request._replace(may_be_written=may_be_written(steps, after_steps))
    corpus = plan_corpus(requests, job.output.shard_size, output.holds)
    for source, steps in zip(corpus.sources, recipe.by_source, strict=True):
        check_fields(source, steps)
        check_split_key(source, split_by)
        check_id(source)
        for name in job.shape.template_fields(job.layout):
            source.sample.check_value("layout.template", name)
            if source.spec.kind_of(name) or (job.rewrites and name in source.spec.formatted):
                raise JobError(
                    "layout.template", f"has {name!r}, which is read as a text or a label. The text is {{text}}"
                )
    check_splits(job, corpus)
    if (add := job.tokenizer.add) and add * (job.tokenizer.resolved().min_freq or 1) > unpacked_size(corpus.files):
        raise JobError("tokenizer.add", f"is {add:,}, and the input is too small to give so many tokens")
    return replace(corpus, is_shuffled=job.shuffle_seed is not None)


def _first_day(output: Output) -> datetime.date:
    """The day of any earlier run into the folder, so that a resumed or repeated job stays the same job."""
    identity = read_state(output).identity
    earlier = identity.job if identity else None
    with contextlib.suppress(TokenmillError):  # What is wrong with the manifest is for the look at the output to say.
        if earlier is None and (manifest := read_manifest(output.url)):
            earlier = manifest.job
    date = (earlier or {}).get("tokenizer", {}).get("chat_date")
    return datetime.date.fromisoformat(date) if date else datetime.date.today()
