"""All that is checked and decided before a job looks at its output."""

import contextlib
import datetime
import os
from dataclasses import dataclass, replace
from typing import Any

from tokenmill.errors import TokenmillError
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.cleaning.exclude.evaluation import EvaluationTexts
from tokenmill_beam.encoding.tokenizer_choice import as_stored
from tokenmill_beam.job.schema import Job
from tokenmill_beam.job.shapes import Shape
from tokenmill_beam.lifecycle.identity import Identity
from tokenmill_beam.lifecycle.situation import Request
from tokenmill_beam.lifecycle.state import read_state
from tokenmill_beam.records.batch import EDGES, PROMPT, texts_in
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.settings.tokenizer import COUNTED
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.sources.planning.changes import stamp_fingerprint
from tokenmill_beam.sources.planning.corpus import Corpus, check_shuffle, plan_corpus
from tokenmill_beam.sources.planning.source import FEWEST_TO_JUDGE, Source
from tokenmill_beam.sources.reading.documents import our_types
from tokenmill_beam.sources.shapes.shaping import Chatting, prints_date, shaped_corpus
from tokenmill_beam.steps.cleaning.filters import Filters, steps_digest
from tokenmill_beam.steps.encoding.arrangement import Arrangement, arrange, wrapping_of
from tokenmill_beam.store.manifest import read_manifest
from tokenmill_beam.store.output import Output

_SHORT_TEXTS = "They take out only a record whose whole text or prompt they are, and none if they have under 4."


@dataclass(frozen=True)
class Plan:
    job: Job
    corpus: Corpus
    tokenizer: Tokenizer
    """A stand-in, if the job learns its own."""
    request: Request
    chatting: Chatting
    shape: Shape
    filters: list[Filters]
    """By source."""
    evaluation: EvaluationTexts | None

    @property
    def warnings(self) -> list[str]:
        """What is worth knowing before the run."""
        limit = self.tokenizer.model_length
        lengths = {key: getattr(self.job.layout, key) or 0 for key in ("length", "target_length")}
        beyond = [key for key, length in lengths.items() if limit and length > limit]
        found = [f"layout.{key} is {lengths[key]:,}, and the model's config allows {limit:,} tokens." for key in beyond]
        if self.shape.name == "pair" and not self.tokenizer.template.separates_texts:
            found.append("The tokenizer puts nothing between the texts of a pair. A format string as input.text can.")
        if not self.job.input.tokens and any(source.max_epochs > 1 for source in self.job.input.each.values()):
            found.append("max_epochs has no effect without input.tokens, as nothing is repeated by default.")
        if self.evaluation and (short := self.evaluation.too_short):
            total = len(self.evaluation.table)
            found.append(f"{short:,} of {total:,} evaluation texts have under 8 words. {_SHORT_TEXTS}")
        return found

    @property
    def description(self) -> dict[str, dict[str, Any]]:
        return self.request.identity.job


def prepare(job: Job, tokenizer: Tokenizer) -> Plan:
    output = Output.at(job.output.path)
    if os.path.isfile(output.url):
        raise JobError("output.path", f"must be a folder, and {output.url} is a file")
    keeps_columns = _checked_arrangement(job, tokenizer).layout.keeps_columns
    corpus = plan_corpus(
        job.input.each,
        pairs=job.layout.reads_pairs,
        shard_size=job.output.shard_size,
        shares=job.output.splits,
        conditions=[filters.where for filters in job.filters],
        split_by=job.output.split_by,
        is_output=output.holds,
    )
    _check_train(job, corpus)
    date = job.tokenizer.chat_date
    if job.input.has_answers and prints_date(tokenizer):
        date = date or _date_of(output)
    chatting = Chatting(tokenizer, job.tokenizer, job.layout, date)
    corpus = replace(corpus, is_shuffled=job.shuffle_seed is not None, is_cleaned=job.cleans, writes_kept=keeps_columns)
    corpus, shape = shaped_corpus(corpus, chatting)
    tokenizer = as_stored(tokenizer, job.layout, shape.stop)
    if job.input.has_answers:
        job = job.model_copy(update={"layout": job.layout.model_copy(update={"append_eos": shape.gets_end_token})})
    columns = our_types(corpus.specs[0])
    if EDGES in columns:
        job = job.model_copy(update={"tokenizer": job.tokenizer.model_copy(update={"chat_date": date})})
    if PROMPT in columns:
        wrapping_of(job.layout, tokenizer)
    if job.tokenizer.special_text is None and EDGES not in columns:
        for source in corpus.sources:
            _check_special_text(source, tokenizer)
    evaluation = EvaluationTexts.read(job.clean.exclude) if job.clean.exclude else None
    filters = [Filters.of(own, job.layout, tokenizer, evaluation) for own in job.filter_passes]
    described = job.describe(corpus.root)
    described["clean"] |= {"steps_sha256": steps_digest(filters), "exclude_sha256": evaluation and evaluation.sha256}
    spec = None if job.tokenizer.is_learned else tokenizer.spec
    identity = Identity.of_run(described, stamp_fingerprint(corpus.files), spec)
    request = Request(output, identity, corpus.files, corpus.splits, tokenizer.spec.files)
    return Plan(job, corpus, tokenizer, request, chatting, shape, filters, evaluation)


def _check_train(job: Job, corpus: Corpus) -> None:
    """Refuse what is done to `train` alone, where there is none."""
    check_shuffle(job.output.shuffle_seed, corpus)
    needs = {
        "a vocabulary is counted on": job.tokenizer.is_learned,
        "`clean` takes records out of": job.removes_by_rules,
        "a budget is that of": job.input.has_budget,
    }
    needed = [what for what, is_needed in needs.items() if is_needed]
    if needed and TRAIN not in corpus.splits:
        raise JobError("input.path", f"{needed[0]} train, and the input has only {corpus.splits[0]}")


def _date_of(output: Output) -> datetime.date:
    """That of any earlier run into the folder, so that a resumed or repeated job stays the same job."""
    identity = read_state(output).identity
    earlier = identity.job if identity else None
    with contextlib.suppress(TokenmillError):  # What is wrong with the manifest is for the look at the output to say.
        if earlier is None and (manifest := read_manifest(output.url)):
            earlier = manifest.job
    date = (earlier or {}).get("tokenizer", {}).get("chat_date")
    return datetime.date.fromisoformat(date) if date else datetime.date.today()


def _checked_arrangement(job: Job, tokenizer: Tokenizer) -> Arrangement:
    layout = job.layout
    if job.tokenizer.is_learned and job.tokenizer.kind in COUNTED:
        # Any word may turn out to be in a vocabulary that is yet to be counted.
        layout = layout.model_copy(update={"eos_token": None, "pad_token": None})
    arrangement = arrange(layout, tokenizer, job.output.format, Shape(job.input.shape))
    if arrangement.layout.keeps_columns or not job.has_steps:
        has_label = bool(job.input.first.label) or job.input.shape == "windows"
        arrangement.check_kept(job.input.kept_names, has_label, has_sources=bool(job.input.sources))
    return arrangement


def _check_special_text(source: Source, tokenizer: Tokenizer) -> None:
    """Text that already holds its chat template must not be encoded as plain text by default."""
    records = 0
    special = 0
    for table in source.first_records():
        texts = next(texts_in(table))
        records += len(texts)
        special += tokenizer.count_special_text(texts)
    if records >= FEWEST_TO_JUDGE and 2 * special > records:
        raise JobError(
            "tokenizer.special_text",
            f"must be set, as {special} of the first {records} records hold the text of a special token. "
            "Choose parse if they are meant as those tokens (a chat template), or literal to keep them as text.",
        )
