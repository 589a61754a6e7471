"""Running one of a job's pipelines on whatever an earlier run left undone."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import apache_beam as beam

from tokenmill.errors import DataError
from tokenmill_beam.beam.steps import Spread, each
from tokenmill_beam.beam.transforms import ReadSplits
from tokenmill_beam.driver.runner import Runner, Stage
from tokenmill_beam.sources.corpus import Corpus
from tokenmill_beam.sources.tasks import Split
from tokenmill_beam.steps.unpacker import is_large_stream, unpack, with_parts_apart
from tokenmill_beam.store.output import Output
from tokenmill_beam.store.receipts import Ledger, Receipt, unfinished

_log = logging.getLogger("tokenmill")


class Feed(NamedTuple):
    """Where a pipeline's documents come from."""

    splits: Sequence[Split]
    size: int
    read: Callable[[Sequence[Split]], beam.PTransform]
    """The transform that reads some of the splits. Calling this may first run pipelines of its own."""
    accounts: Sequence[Receipt] = ()
    """What was read and rejected, if the batches no longer say."""


def in_order(corpus: Corpus, output: Output, runner: Runner) -> Feed:
    reading, parts = corpus.reading, Output(f"{output.work}/parts")

    def read(splits: Sequence[Split]) -> beam.PTransform:
        streams = [] if runner.is_local else [split for split in splits if is_large_stream(split, reading)]
        if streams:
            whole = [split._replace(done=frozenset()) for split in streams]
            feed = Feed(whole, sum(split.size for split in streams), lambda waiting: Spread(waiting, output))
            unpacking, ledger = each(partial(unpack, reading=reading, folder=parts)), parts.ledger("unpacked")
            finished = parts.standing_receipts("unpacked", may_reject=True)
            unpacked = run_stage(runner, "Unpacking", feed, lambda waiting: waiting | unpacking, ledger, finished)
            splits = with_parts_apart(splits, unpacked, parts)
        return ReadSplits(splits, reading, output)

    return Feed(corpus.splits, corpus.size, read)


def run_stage(
    runner: Runner,
    title: str,
    feed: Feed,
    steps: Callable[[beam.PCollection], beam.PCollection],
    ledger: Ledger,
    finished: Sequence[Receipt],
) -> Sequence[Receipt]:
    """Returns the receipts of all parts, in order."""
    if waiting := unfinished(feed.splits, finished):
        if finished:
            _log.info("%s: resuming after %d finished parts.", title, len(finished))
        stage = Stage(title, feed.size, sum(receipt.tally.counts["bytes"] for receipt in finished), ledger)
        read = feed.read(waiting)
        runner.run(stage, lambda pipeline: steps(pipeline | read))
        finished = ledger.read()
    if unfinished(feed.splits, finished):
        raise DataError(f"the runner reported success, but {ledger.folder} lacks receipts. Can all workers reach it?")
    return finished
