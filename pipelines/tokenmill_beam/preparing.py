"""All that is checked and decided before a job writes anything."""

from dataclasses import dataclass

from tokenmill.arrays import one_array
from tokenmill.errors import SettingError
from tokenmill.loading import load_tokenizer
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.arranging import Arrangement, arrange
from tokenmill_beam.batch import TEXT
from tokenmill_beam.corpus import Corpus, plan_corpus
from tokenmill_beam.identity import Identity
from tokenmill_beam.job import Job
from tokenmill_beam.output import Output
from tokenmill_beam.settings import JobError

_LEAST_SAMPLE = 20


@dataclass(frozen=True)
class Plan:
    job: Job
    output: Output
    corpus: Corpus
    tokenizer: Tokenizer

    @property
    def identity(self) -> Identity:
        return Identity.of_run(self.job.describe(), self.corpus.fingerprint, self.tokenizer.source.sha256)

    def arrangement(self, tokenizer: Tokenizer) -> Arrangement:
        return _arrangement(self.job, tokenizer)


def prepare(job: Job) -> Plan:
    output, tokenizer = Output.at(job.output.path), _tokenizer(job)
    _arrangement(job, tokenizer)
    corpus = plan_corpus(job.input, shard_size=job.output.shard_size, is_output=output.holds)
    if job.tokenizer.special_text is None:
        _check_special_text(corpus, tokenizer)
    return Plan(job, output, corpus, tokenizer)


def _tokenizer(job: Job) -> Tokenizer:
    settings = job.tokenizer
    try:
        return load_tokenizer(
            settings.path or "",
            revision=settings.revision,
            special_text=settings.special_text or "literal",
            add_special_tokens=settings.add_special_tokens,
            engine=settings.engine,
        )
    except SettingError as error:
        raise JobError("tokenizer.path", str(error)) from error


def _arrangement(job: Job, tokenizer: Tokenizer) -> Arrangement:
    arrangement = arrange(job.layout, tokenizer, job.output.format)
    arrangement.check_kept(list(job.input.keep))
    return arrangement


def _check_special_text(corpus: Corpus, tokenizer: Tokenizer) -> None:
    """Text that already holds its chat template must not be encoded as plain text by default."""
    records = special = 0
    for table in corpus.first_records():
        records += len(table)
        special += tokenizer.count_special_text(one_array(table[TEXT]))
    if records >= _LEAST_SAMPLE and 2 * special > records:
        raise JobError(
            "tokenizer.special_text",
            f"must be set, as {special} of the first {records} records hold the text of a special token. "
            "Choose parse if they are meant as those tokens (a chat template), or literal to keep them as text.",
        )
