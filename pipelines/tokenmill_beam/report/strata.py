"""A small sample of each source, after the steps that a sample can tell of."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokenmill_beam.cleaning.passes.cleaner import Cleaner
from tokenmill_beam.cleaning.passes.findings import Findings
from tokenmill_beam.cleaning.step import KEPT, Cleaning, CorpusStep, Step
from tokenmill_beam.planning.plan import Plan
from tokenmill_beam.records.batch import INDEX, Batch
from tokenmill_beam.records.splits import is_in_train
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.sources.reading.parts import Part
from tokenmill_beam.sources.reading.sample import Sample
from tokenmill_beam.sources.tasks import InputTask, PartId
from tokenmill_beam.store.counters import Counters


class Stratum(NamedTuple):
    """The sample of one source's `train`, or of its other splits."""

    source: int
    is_train: bool
    batches: list[Batch]
    """The documents that the filters leave."""
    contents: pa.Array
    """What those of `train` say."""
    removed: Counter[str]
    findings: dict[str, Findings]
    is_whole: bool
    scale: float
    """How many records each sampled one stands for."""


def strata_of(plan: Plan) -> Iterator[Stratum]:
    """The samples of all sources, those of `train` first. For an append, they are of the new files."""

    def key(task: InputTask) -> tuple[bool, int]:
        return task.split != TRAIN, task.source

    first_task = plan.corpus.appends[-1].first_task
    new = (task for task in plan.corpus.tasks if task.number >= first_task)
    for (is_other, source), group in groupby(sorted(new, key=key), key):
        tasks = list(group)
        maker = plan.makers[source]
        spec = maker.spec
        sample = Sample(tasks, spec)
        read = list(maker.batches(Part(PartId(0), sample, split=tasks[0].split)))
        table = pa.concat_tables(one.table for one in read).combine_chunks()
        batch = replace(read[-1], index=0, table=table, counters=Counters.total(one.counters for one in read))
        batch, removed, findings = _cleaned(batch, plan.recipe.by_source[source], not is_other, maker.may_reject)
        batch = plan.split_rule.split(batch, tasks[0].split)
        contents = batch.take(np.flatnonzero(is_in_train(batch))).contents
        batch = batch.after_cleaning(maker.writes_kept, maker.in_template)
        scale = 1 if sample.is_whole else sum(task.size for task in tasks) / max(1, sample.stored_bytes)
        if limit := spec.settings.limit:
            scale = min(scale, limit * len(tasks) / max(1, batch.counters.documents))
        yield Stratum(source, not is_other, [batch], contents, removed, findings, sample.is_whole, scale)


def _cleaned(
    batch: Batch, steps: Sequence[Cleaning], is_train: bool, may_reject: bool
) -> tuple[Batch, Counter[str], dict[str, Findings]]:
    """A sample after those of the steps that it can tell of, with what they removed, and all that they found."""
    removed = Counter[str]()
    findings: dict[str, Findings] = {}
    for step in steps:
        if isinstance(step, Step):
            cleaner = Cleaner([step], may_reject)
            cleaned = cleaner.clean(batch, is_train)
            removed.update(cleaner.reasons[reason] for reason in cleaned.reasons if reason > KEPT)
            findings[step.label] = cleaner.findings[step.label]
            batch = cleaned.left.without([INDEX])
        elif isinstance(step, CorpusStep) and is_train and (goes := step.estimate(batch)) is not None:
            removed[step.reasons[0]] += int(goes.sum())
            findings[step.label] = Findings(int(goes.sum()), int((batch.text_sizes() - 1)[goes].sum()))
            batch = batch.take(np.flatnonzero(~goes))
    return batch, +removed, findings
