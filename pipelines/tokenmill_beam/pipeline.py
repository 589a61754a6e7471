"""The job as a whole."""

import logging
from collections.abc import Sequence

import apache_beam as beam

from tokenmill.errors import DataError
from tokenmill_beam.claim import Claim
from tokenmill_beam.encoding import StoredTokenizer
from tokenmill_beam.finishing import finish
from tokenmill_beam.manifest import Inputs, Manifest, TokenizerFacts
from tokenmill_beam.output import TOKENIZER
from tokenmill_beam.preparing import Plan
from tokenmill_beam.receipts import Receipt, unfinished
from tokenmill_beam.running import Runner, Stage
from tokenmill_beam.splits import Split
from tokenmill_beam.transforms import Arrange, Encode, ReadSplits, WriteParts
from tokenmill_beam.writing import Destination

_log = logging.getLogger("tokenmill")


def run_pipeline(plan: Plan, claim: Claim, runner: Runner) -> Manifest:
    job, corpus, output, tokenizer = plan.job, plan.corpus, plan.output, plan.tokenizer
    claim.write_tokenizer(tokenizer.source.files)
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
    )
    return finish(claim, receipts, job.describe(), inputs, facts)
