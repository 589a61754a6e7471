"""The pipelines that feed a job its documents in shuffled order."""

from collections.abc import Sequence
from functools import partial

import apache_beam as beam
import numpy as np
import pyarrow as pa

from tokenmill_beam.beam.steps import Deal, each, each_part
from tokenmill_beam.driver.job_run import Feed, run_stage
from tokenmill_beam.driver.runner import Runner
from tokenmill_beam.sources.batch import Batch
from tokenmill_beam.sources.formats import ReadSpec
from tokenmill_beam.sources.tasks import Split
from tokenmill_beam.steps.shuffle import PartScatterer, PartSurveyor, Shuffle
from tokenmill_beam.steps.spool import PartSpooler, read_bucket
from tokenmill_beam.store.output import Output


def shuffled(source: Feed, seed: int, reading: ReadSpec, output: Output, runner: Runner) -> Feed:
    ledger, finished = output.ledger("survey"), output.standing_receipts("survey", may_reject=reading.may_reject)
    surveying = each_part(partial(PartSurveyor, ledger))
    survey = run_stage(runner, "Surveying", source, lambda read: read | surveying, ledger, finished)
    shuffle = Shuffle.plan(seed, survey, reading.shard_size)

    def through_disk(buckets: Sequence[Split]) -> beam.PTransform:
        spool = Output(f"{output.spools}/{output.attempt}")
        spooling = each_part(partial(PartSpooler, shuffle, spool))
        finished = spool.standing_receipts("spooled", may_reject=True)
        files = run_stage(runner, "Shuffling", source, lambda read: read | spooling, spool.ledger("spooled"), finished)
        paths = [f"{spool.url}/{file.path}" for receipt in files for file in receipt.files]
        return Deal(buckets, lambda bucket: iter([bucket.number]), partial(read_bucket, shuffle=shuffle, paths=paths))

    def through_runner(buckets: Sequence[Split]) -> beam.PTransform:
        waiting = np.array([bucket.number for bucket in buckets])
        return (
            source.read(source.splits)
            | "Scatter" >> each_part(partial(PartScatterer, shuffle, waiting), tuple[int, pa.Table])
            | beam.GroupByKey()
            | "Gather" >> each(lambda group: shuffle.batches(*group), Batch)
        )

    buckets = [Split(number, ()) for number in range(shuffle.buckets)]
    return Feed(buckets, shuffle.size, through_disk if runner.is_local else through_runner, survey)
