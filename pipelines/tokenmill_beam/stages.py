"""Running one of a job's pipelines on whatever an earlier run left undone."""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

import apache_beam as beam

from tokenmill.errors import DataError
from tokenmill_beam.preparing import Plan
from tokenmill_beam.receipts import Ledger, Receipt, unfinished
from tokenmill_beam.running import Runner, Stage
from tokenmill_beam.splits import Split
from tokenmill_beam.transforms import ReadSplits

_log = logging.getLogger("tokenmill")


class Feed(NamedTuple):
    """Where a pipeline's documents come from."""

    splits: Sequence[Split]
    size: int
    read: Callable[[Sequence[Split]], beam.PTransform]
    """The transform that reads some of the splits. Calling this may first run pipelines of its own."""
    accounts: Sequence[Receipt] = ()
    """What was read and rejected, if the batches no longer say."""


def in_order(plan: Plan, runner: Runner) -> Feed:
    return Feed(plan.corpus.splits, plan.corpus.size, lambda splits: ReadSplits(splits, plan.corpus.reading))


def run_stage(
    runner: Runner,
    title: str,
    feed: Feed,
    steps: Callable[[beam.PCollection], beam.PCollection],
    ledger: Ledger,
    finished: Sequence[Receipt],
) -> Sequence[Receipt]:
    """Returns the receipts of all parts, in order."""
    if finished:
        _log.info("%s: %d finished parts are kept.", title, len(finished))
    if waiting := unfinished(feed.splits, finished):
        stage = Stage(title, feed.size, sum(receipt.tally.counts["bytes"] for receipt in finished), ledger)
        read = feed.read(waiting)
        runner.run(stage, lambda pipeline: steps(pipeline | read))
        finished = ledger.read()
    if unfinished(feed.splits, finished):
        raise DataError(f"the runner reported success, but {ledger.folder} lacks receipts. Can all workers reach it?")
    return finished
