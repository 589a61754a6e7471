"""All that is checked and decided before a job writes anything."""

import os
from collections import Counter
from dataclasses import dataclass

from tokenmill.kernels.arrays import one_array
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.job.schema import COUNTED, Job
from tokenmill_beam.job.values import JobError
from tokenmill_beam.sources.batch import TEXT
from tokenmill_beam.sources.corpus import Corpus, plan_corpus
from tokenmill_beam.sources.pairs import one_row_a_pair
from tokenmill_beam.steps.arranger import arrange
from tokenmill_beam.steps.tokenizer_choice import choose_tokenizer
from tokenmill_beam.store.identity import Identity
from tokenmill_beam.store.output import Output

_LEAST_SAMPLE = 20


@dataclass(frozen=True)
class Plan:
    job: Job
    output: Output
    corpus: Corpus
    tokenizer: Tokenizer
    """A stand-in, if the job learns its own."""

    @property
    def identity(self) -> Identity:
        known = None if self.job.tokenizer.is_learned else self.tokenizer.spec.sha256
        return Identity.of_run(self.job.describe(), self.corpus.fingerprint, known)


def prepare(job: Job) -> Plan:
    output, tokenizer = Output.at(job.output.path), choose_tokenizer(job.tokenizer)
    if os.path.isfile(output.url):
        raise JobError("output.path", f"must be a folder, and {output.url} is a file")
    # Any word may turn out to be in a vocabulary that is yet to be counted.
    undecided = (
        {"eos_token": None, "pad_token": None} if job.tokenizer.is_learned and job.tokenizer.kind in COUNTED else {}
    )
    arrange(job.layout.model_copy(update=undecided), tokenizer, job.output.format).check_kept(list(job.input.keep))
    corpus = plan_corpus(
        job.input,
        pairs=job.layout.kind == "windows",
        shard_size=job.output.shard_size,
        shares=job.output.splits,
        is_output=output.holds,
    )
    if job.tokenizer.special_text is None:
        _check_special_text(corpus, tokenizer)
    return Plan(job, output, corpus, tokenizer)


def _check_special_text(corpus: Corpus, tokenizer: Tokenizer) -> None:
    """Text that already holds its chat template must not be encoded as plain text by default."""
    records = special = 0
    for table in corpus.first_records():
        texts = one_array(one_row_a_pair(table, Counter())[TEXT])
        records, special = records + len(texts), special + tokenizer.count_special_text(texts)
    if records >= _LEAST_SAMPLE and 2 * special > records:
        raise JobError(
            "tokenizer.special_text",
            f"must be set, as {special} of the first {records} records hold the text of a special token. "
            "Choose parse if they are meant as those tokens (a chat template), or literal to keep them as text.",
        )
