"""All that is checked and decided before a job looks at its output."""

import os
from dataclasses import dataclass
from typing import Any

from tokenmill.kernels.arrays import one_array
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.job.paths import TRAIN
from tokenmill_beam.job.schema import COUNTED, Job
from tokenmill_beam.job.values import JobError
from tokenmill_beam.sources.batch import EDGES, PROMPT, TEXT
from tokenmill_beam.sources.changes import stamp_fingerprint
from tokenmill_beam.sources.corpus import FEWEST_TO_JUDGE, Corpus, check_shuffle, plan_corpus
from tokenmill_beam.sources.documents import document_schema
from tokenmill_beam.sources.pairs import one_row_a_pair
from tokenmill_beam.sources.tally import Tally
from tokenmill_beam.steps.arranger import arrange, wrapping_of
from tokenmill_beam.steps.shaping import shaped
from tokenmill_beam.steps.tokenizer_choice import choose_tokenizer
from tokenmill_beam.store.identity import Identity
from tokenmill_beam.store.output import Output
from tokenmill_beam.store.situation import Request


@dataclass(frozen=True)
class Plan:
    job: Job
    corpus: Corpus
    tokenizer: Tokenizer
    """A stand-in, if the job learns its own."""
    request: Request

    @property
    def description(self) -> dict[str, dict[str, Any]]:
        return self.request.identity.job


def prepare(job: Job) -> Plan:
    output = Output.at(job.output.path)
    tokenizer = choose_tokenizer(job.tokenizer, job.layout.prepend_bos)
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
    job, corpus = shaped(job, corpus, tokenizer, output)
    if PROMPT in document_schema(corpus.spec).names:
        wrapping_of(job.layout, tokenizer)
    if job.tokenizer.special_text is None and EDGES not in document_schema(corpus.spec).names:
        _check_special_text(corpus, tokenizer)
    spec = None if job.tokenizer.is_learned else tokenizer.spec
    identity = Identity.of_run(job.describe(corpus.root), stamp_fingerprint(corpus.files), spec)
    return Plan(job, corpus, tokenizer, Request(output, identity, corpus.files, corpus.splits, tokenizer.spec.files))


def _check_layout(job: Job, tokenizer: Tokenizer) -> None:
    layout = job.layout
    if job.tokenizer.is_learned and job.tokenizer.kind in COUNTED:
        # Any word may turn out to be in a vocabulary that is yet to be counted.
        layout = layout.model_copy(update={"eos_token": None, "pad_token": None})
    arrange(layout, tokenizer, job.output.format).check_kept(list(job.input.keep))


def _check_special_text(corpus: Corpus, tokenizer: Tokenizer) -> None:
    """Text that already holds its chat template must not be encoded as plain text by default."""
    records = 0
    special = 0
    for table in corpus.first_records():
        texts = one_array(one_row_a_pair(table, Tally())[TEXT])
        records += len(texts)
        special += tokenizer.count_special_text(texts)
    if records >= FEWEST_TO_JUDGE and 2 * special > records:
        raise JobError(
            "tokenizer.special_text",
            f"must be set, as {special} of the first {records} records hold the text of a special token. "
            "Choose parse if they are meant as those tokens (a chat template), or literal to keep them as text.",
        )
