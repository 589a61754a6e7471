"""The Beam transforms that give a corpus's documents in shuffled order, a bucket to each part."""

from collections.abc import Sequence
from functools import partial

import apache_beam as beam
import numpy as np
import pyarrow as pa

from tokenmill_beam.beam.do_fns import each, each_part
from tokenmill_beam.beam.workers import Reader, Workers
from tokenmill_beam.sources.batch import Batch
from tokenmill_beam.sources.tasks import Task
from tokenmill_beam.steps.shuffle import PartScatterer, Shuffle
from tokenmill_beam.steps.spool import read_bucket


class ReadSpools(beam.PTransform):
    """Nothing in. It takes some buckets out of the files that a `PartSpooler` wrote."""

    def __init__(self, buckets: Sequence[Task], shuffle: Shuffle, paths: Sequence[str], workers: Workers) -> None:
        super().__init__()
        self._buckets = buckets
        self._reader = Reader(lambda bucket: iter([bucket]), partial(read_bucket, shuffle=shuffle, paths=paths))
        self._workers = workers

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        return self._workers.deal(begin, self._buckets, self._reader)


class Regroup(beam.PTransform):
    """All documents in. It moves those of some buckets through the runner's own shuffle."""

    def __init__(self, buckets: Sequence[Task], shuffle: Shuffle) -> None:
        super().__init__()
        self._numbers = np.array([bucket.number for bucket in buckets])
        self._shuffle = shuffle

    def expand(self, documents: beam.PCollection) -> beam.PCollection:
        shuffle = self._shuffle
        return (
            documents
            | "Scatter" >> each_part(partial(PartScatterer, shuffle, self._numbers), output=tuple[int, pa.Table])
            | beam.GroupByKey()
            | "Gather" >> each(lambda group: shuffle.batches(*group), output=Batch)
        )
