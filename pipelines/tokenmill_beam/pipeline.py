"""The job as a whole."""

import logging
from collections.abc import Sequence

import apache_beam as beam

from tokenmill.errors import DataError
from tokenmill.files import learned_figures, read_files
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.claim import Claim
from tokenmill_beam.encoding import StoredTokenizer
from tokenmill_beam.finishing import finish
from tokenmill_beam.manifest import Inputs, Manifest, TokenizerFacts
from tokenmill_beam.output import TOKENIZER
from tokenmill_beam.preparing import Plan
from tokenmill_beam.receipts import Receipt, unfinished
from tokenmill_beam.running import Runner, Stage
from tokenmill_beam.splits import Split
from tokenmill_beam.tokenizer_choice import from_files
from tokenmill_beam.transforms import Arrange, Encode, ReadSplits, WriteParts
from tokenmill_beam.writing import Destination

_log = logging.getLogger("tokenmill")


def settle_tokenizer(plan: Plan, claim: Claim, runner: Runner) -> Tokenizer:
    """Put the job's tokenizer into the output, first learning it if need be."""
    settings, corpus = plan.job.tokenizer, plan.corpus
    if not settings.is_learned:
        claim.write_tokenizer(plan.tokenizer.source.files)
        return plan.tokenizer
    if learned := claim.stored_tokenizer():
        _log.info("The vocabulary from an earlier run is kept.")
        return from_files(settings, learned)
    from tokenmill_beam.counting import partitions_for, recipe_of
    from tokenmill_beam.vocabulary_transforms import Count, Learn

    recipe, folder, ledger = recipe_of(settings), f"{plan.output.work}/learned", plan.output.ledger("counts")
    ledger.remove(ledger.read())
    runner.run(
        Stage("Counting", corpus.size, 0, ledger),
        lambda pipeline: (
            pipeline
            | ReadSplits(corpus.splits, corpus.reading)
            | Count(recipe, partitions_for(corpus.size), ledger)
            | Learn(recipe, folder)
        ),
    )
    learned = read_files(folder, plan.tokenizer.source.files)
    if learned.keys() != plan.tokenizer.source.files.keys():
        raise DataError(f"the runner reported success, but {folder} holds no vocabulary. Can all workers reach it?")
    if not learned_figures(learned)["counted_tokens"]:
        raise DataError("there is nothing to build a vocabulary from: the input holds no token")
    claim.write_tokenizer(learned)
    return from_files(settings, learned)


def run_pipeline(plan: Plan, claim: Claim, runner: Runner) -> Manifest:
    job, corpus, output, tokenizer = plan.job, plan.corpus, plan.output, settle_tokenizer(plan, claim, runner)
    arrangement = plan.arrangement(tokenizer)

    def build(pipeline: beam.Pipeline, splits: Sequence[Split]) -> beam.PCollection:
        return (
            pipeline
            | ReadSplits(splits, corpus.reading)
            | Encode(StoredTokenizer.of(tokenizer, f"{output.url}/{TOKENIZER}"))
            | Arrange(arrangement)
            | WriteParts(Destination(output, job.output.format, tokenizer.size))
        )

    receipts: list[Receipt] = claim.receipts("shards")
    if receipts:
        _log.info("Resuming: %d finished parts are kept.", len(receipts))
    if waiting := unfinished(corpus.splits, receipts):
        done = sum(receipt.tally.counts["bytes"] for receipt in receipts)
        runner.run(Stage("Encoding", corpus.size, done, output.ledger("shards")), lambda p: build(p, waiting))
        receipts = output.ledger("shards").read()
    if unfinished(corpus.splits, receipts):
        raise DataError("the runner reported success, but some splits have no receipt. Run again.")
    inputs = Inputs(files=len(corpus.files), bytes=corpus.size, fingerprint=corpus.fingerprint)
    facts = TokenizerFacts(
        sha256=tokenizer.source.sha256,
        engine=tokenizer.engine.name,
        size=tokenizer.size,
        pad_id=arrangement.pad_id,
        eos_id=arrangement.eos_id,
        learned=learned_figures(tokenizer.source.files),
    )
    return finish(claim, receipts, job.describe(), inputs, facts)
