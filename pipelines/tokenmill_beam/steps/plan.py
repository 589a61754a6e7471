"""All that is checked and decided before a job looks at its output."""

import contextlib
import datetime
import os
from dataclasses import dataclass, replace
from typing import Any

from tokenmill.errors import TokenmillError
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.job.paths import TRAIN
from tokenmill_beam.job.schema import Job
from tokenmill_beam.job.sections.tokenizer import COUNTED
from tokenmill_beam.job.shapes import Shape
from tokenmill_beam.job.values import JobError
from tokenmill_beam.sources.batch import EDGES, PROMPT, texts_in
from tokenmill_beam.sources.changes import stamp_fingerprint
from tokenmill_beam.sources.corpus import FEWEST_TO_JUDGE, Corpus, check_shuffle, plan_corpus
from tokenmill_beam.sources.documents import document_schema
from tokenmill_beam.sources.shaping import Chatting, Sampled, prints_date, shaped
from tokenmill_beam.steps.arrangement import arrange, wrapping_of
from tokenmill_beam.steps.tokenizer_choice import choose_tokenizer
from tokenmill_beam.store.identity import Identity
from tokenmill_beam.store.manifest import read_manifest
from tokenmill_beam.store.output import Output
from tokenmill_beam.store.situation import Request
from tokenmill_beam.store.state import read_state


@dataclass(frozen=True)
class Plan:
    job: Job
    corpus: Corpus
    tokenizer: Tokenizer
    """A stand-in, if the job learns its own."""
    request: Request
    shape: Shape

    @property
    def warnings(self) -> list[str]:
        """What is worth knowing before the run."""
        limit = self.tokenizer.model_length
        lengths = {key: getattr(self.job.layout, key) or 0 for key in ("length", "target_length")}
        beyond = [key for key, length in lengths.items() if limit and length > limit]
        found = [f"layout.{key} is {lengths[key]:,}, and the model's config allows {limit:,} tokens." for key in beyond]
        if self.shape.name == "pair" and not self.tokenizer.template.separates_texts:
            found.append("The tokenizer puts nothing between the texts of a pair. A format string as input.text can.")
        return found

    @property
    def description(self) -> dict[str, dict[str, Any]]:
        return self.request.identity.job


def prepare(job: Job) -> Plan:
    output = Output.at(job.output.path)
    tokenizer = choose_tokenizer(job.tokenizer, job.layout.prepend_bos, for_words=job.input.shape == "tags")
    if os.path.isfile(output.url):
        raise JobError("output.path", f"must be a folder, and {output.url} is a file")
    _check_layout(job, tokenizer)
    corpus = plan_corpus(
        job.input,
        pairs=job.layout.reads_pairs,
        shard_size=job.output.shard_size,
        shares=job.output.splits,
        is_output=output.holds,
    )
    check_shuffle(job.output.shuffle_seed, corpus)
    if job.tokenizer.is_learned and TRAIN not in corpus.splits:
        raise JobError("input.path", f"a vocabulary is counted on train, and the input has only {corpus.splits[0]}")
    date = job.tokenizer.chat_date
    if job.input.has_answers and prints_date(tokenizer):
        date = date or _date_of(output)
    read, shape = shaped(corpus.spec, Sampled.of(corpus), Chatting(tokenizer, job.tokenizer, job.layout, date))
    corpus = replace(corpus, spec=read)
    if EDGES in document_schema(read).names:
        job = job.model_copy(update={"tokenizer": job.tokenizer.model_copy(update={"chat_date": date})})
    if PROMPT in document_schema(corpus.spec).names:
        wrapping_of(job.layout, tokenizer)
    if job.tokenizer.special_text is None and EDGES not in document_schema(corpus.spec).names:
        _check_special_text(corpus, tokenizer)
    spec = None if job.tokenizer.is_learned else tokenizer.spec
    identity = Identity.of_run(job.describe(corpus.root), stamp_fingerprint(corpus.files), spec)
    request = Request(output, identity, corpus.files, corpus.splits, tokenizer.spec.files)
    return Plan(job, corpus, tokenizer, request, shape)


def _date_of(output: Output) -> datetime.date:
    """That of any earlier run into the folder, so that a resumed or repeated job stays the same job."""
    identity = read_state(output).identity
    earlier = identity.job if identity else None
    with contextlib.suppress(TokenmillError):  # What is wrong with the manifest is for the look at the output to say.
        if earlier is None and (manifest := read_manifest(output.url)):
            earlier = manifest.job
    date = (earlier or {}).get("tokenizer", {}).get("chat_date")
    return datetime.date.fromisoformat(date) if date else datetime.date.today()


def _check_layout(job: Job, tokenizer: Tokenizer) -> None:
    layout = job.layout
    if job.tokenizer.is_learned and job.tokenizer.kind in COUNTED:
        # Any word may turn out to be in a vocabulary that is yet to be counted.
        layout = layout.model_copy(update={"eos_token": None, "pad_token": None})
    arrangement = arrange(layout, tokenizer, job.output.format, Shape(job.input.shape))
    arrangement.check_kept(list(job.input.keep), has_label=bool(job.input.label) or job.input.shape == "windows")


def _check_special_text(corpus: Corpus, tokenizer: Tokenizer) -> None:
    """Text that already holds its chat template must not be encoded as plain text by default."""
    records = 0
    special = 0
    for table in corpus.first_records():
        texts = next(texts_in(table))
        records += len(texts)
        special += tokenizer.count_special_text(texts)
    if records >= FEWEST_TO_JUDGE and 2 * special > records:
        raise JobError(
            "tokenizer.special_text",
            f"must be set, as {special} of the first {records} records hold the text of a special token. "
            "Choose parse if they are meant as those tokens (a chat template), or literal to keep them as text.",
        )
