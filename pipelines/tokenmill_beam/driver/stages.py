"""The job as a whole:

plan splits -> read batches -> [count -> merge -> vocabulary] -> [shuffle] -> encode -> lay out -> write -> manifest
"""

import logging

import apache_beam as beam

from tokenmill.errors import DataError
from tokenmill.loading.files import learned_figures, read_files
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.beam.transforms import Encode, LayOut, WriteParts
from tokenmill_beam.driver.job_run import in_order, run_stage
from tokenmill_beam.driver.runner import Runner
from tokenmill_beam.driver.shuffle_stages import shuffled
from tokenmill_beam.report.completion import finish
from tokenmill_beam.steps.encoder import StoredTokenizer
from tokenmill_beam.steps.plan import Plan
from tokenmill_beam.steps.tokenizer_choice import from_files
from tokenmill_beam.store.claim import Claim
from tokenmill_beam.store.manifest import Manifest
from tokenmill_beam.store.output import TOKENIZER, Output

_log = logging.getLogger("tokenmill")


def run_pipeline(plan: Plan, claim: Claim, runner: Runner) -> Manifest:
    job, output, tokenizer = plan.job, claim.output, settle_tokenizer(plan, claim, runner)
    layout = LayOut(tokenizer, output_format=job.output.format, **job.layout.model_dump())
    feed = in_order(plan.corpus, output, runner)
    if job.output.shuffle_seed is not None:
        feed = shuffled(feed, job.output.shuffle_seed, plan.corpus.reading, output, runner)

    def write_shards(documents: beam.PCollection) -> beam.PCollection:
        return (
            documents
            | Encode(StoredTokenizer.of(tokenizer, f"{output.url}/{TOKENIZER}"))
            | layout
            | WriteParts(output, layout)
        )

    finished = output.standing_receipts("shards", may_reject=plan.corpus.reading.may_reject)
    receipts = run_stage(runner, "Encoding", feed, write_shards, output.ledger("shards"), finished)
    return finish(claim, [*feed.accounts, *receipts], job.describe(), plan.corpus.facts, tokenizer, layout.arrangement)


def settle_tokenizer(plan: Plan, claim: Claim, runner: Runner) -> Tokenizer:
    """Put the job's tokenizer into the output, first learning it if need be."""
    if not plan.job.tokenizer.is_learned:
        claim.write_tokenizer(plan.tokenizer.spec.files)
        return plan.tokenizer
    if files := claim.stored_tokenizer():
        _log.info("The vocabulary from an earlier run is kept.")
    else:
        claim.write_tokenizer(files := _learn(plan, claim.output, runner))
    return from_files(plan.job.tokenizer, files)


def _learn(plan: Plan, output: Output, runner: Runner) -> dict[str, bytes]:
    from tokenmill_beam.beam.vocabulary import BuildVocabulary, CountTokens
    from tokenmill_beam.steps.counter import partitions_for

    folder, ledger = f"{output.work}/learned", output.ledger("counts")
    count = CountTokens(partitions=partitions_for(plan.corpus.size), ledger=ledger, **plan.job.tokenizer.model_dump())

    def learn(documents: beam.PCollection) -> beam.PCollection:
        return documents | count | BuildVocabulary(folder, count)

    # Counts live in the pipeline until all are merged, so their receipts only show progress.
    ledger.remove(ledger.read())
    run_stage(runner, "Counting", in_order(plan.corpus, output, runner), learn, ledger, ())
    files = read_files(folder, plan.tokenizer.spec.files)
    if files.keys() != plan.tokenizer.spec.files.keys():
        raise DataError(f"the runner reported success, but {folder} holds no vocabulary. Can all workers reach it?")
    if not learned_figures(files)["counted_tokens"]:
        raise DataError("there is nothing to build a vocabulary from: the training data holds no token")
    return files
