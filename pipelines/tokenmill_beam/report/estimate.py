"""What a job will give, from a small sample that goes through the job's own steps."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokenmill.errors import DataError
from tokenmill.kernels.jit import Int64s
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.job.formats import SHARD_FORMATS
from tokenmill_beam.job.schema import Job
from tokenmill_beam.job.shapes import Shape
from tokenmill_beam.report.row_view import RowView
from tokenmill_beam.report.sample import Sample
from tokenmill_beam.sources.batch import Batch, PartId, texts_in
from tokenmill_beam.sources.classes import names_in_batch, with_found_classes
from tokenmill_beam.sources.parts import Part, read_part
from tokenmill_beam.sources.places import naming_records
from tokenmill_beam.sources.tally import Tally
from tokenmill_beam.steps.arrangement import Arrangement, arrange
from tokenmill_beam.steps.arranger import PartArranger, documents_in, tokens_in
from tokenmill_beam.steps.encoder import encode_batch
from tokenmill_beam.steps.plan import Plan
from tokenmill_beam.steps.tokenizer_choice import from_files, recipe_of
from tokenmill_beam.store.shards import Writer, shard_format

_PERCENTILES = (50, 90, 99, 100)


class Figures(NamedTuple):
    documents: int
    rejected: int
    dropped: int
    rows: int
    tokens: int
    output_bytes: int
    tokens_lost: int


@dataclass(frozen=True)
class Estimate:
    tokenizer: Tokenizer
    sampled: int
    """Records."""
    is_whole: bool
    """Whether the sample is the whole corpus."""
    totals: Figures
    padding: float
    overflow: float
    """The share of documents that are longer than a row."""
    lengths: dict[int, int]
    """By percentile: the tokens of a document, with its special tokens."""
    classes: tuple[str, ...] | None
    """Unless they are given, those of the sample."""
    trained: float | None
    """For records with an answer: the share of the tokens that the loss covers."""
    left_out: dict[str, int]
    """In how many of the sample's records the chat template drops each kind of thing."""
    first_row: RowView | None


def estimate(plan: Plan) -> Estimate:
    sample = Sample(plan.corpus)
    batches = list(read_part(Part(PartId(0), sample, []), plan.corpus.spec))
    tokenizer = _learned(plan.job, batches) if plan.job.tokenizer.is_learned else plan.tokenizer
    arrangement = _arrange(plan.job, tokenizer, _with_sampled_classes(plan.shape, batches))
    encoded = [encode_batch(batch, tokenizer, plan.job.layout) for batch in batches]
    lengths = np.concatenate([documents_in(batch.table, arrangement.shape).lengths for batch in encoded])
    arranger = PartArranger(arrangement)
    with tempfile.TemporaryDirectory() as folder:
        trial = _Trial(folder, plan.job.output.format, tokenizer, arrangement)
        for rows in chain.from_iterable(map(arranger.add, encoded)):
            trial.add(rows)
        figures = trial.close()
    if not figures.documents:
        raise DataError("there are no rows: the sample holds no record")
    tally = trial.tally
    scale = 1 if sample.is_whole else plan.corpus.size / max(1, sample.stored_bytes)
    if limit := plan.job.input.limit:
        scale = min(scale, limit * len(plan.corpus.tasks) / figures.documents)
    return Estimate(
        tokenizer=tokenizer,
        sampled=figures.documents,
        is_whole=sample.is_whole,
        totals=Figures(*(round(figure * scale) for figure in figures)),
        padding=1 - figures.tokens / (figures.tokens + tally.padding) if tally.padding else 0,
        overflow=tally.too_long / max(1, tally.pairs or tally.documents - tally.rejected),
        lengths=_percentiles(lengths + arrangement.layout.special_count),
        classes=arrangement.shape.classes,
        trained=tally.trained / figures.tokens if tally.trained else None,
        left_out=dict(sorted(tally.left_out.items())),
        first_row=trial.first_row,
    )


def _arrange(job: Job, tokenizer: Tokenizer, shape: Shape) -> Arrangement:
    """The share of documents that don't fit is one of the answers, so here it is no reason to stop."""
    layout = job.layout
    if (layout.length or layout.target_length) and layout.resolved(job.output.format).overflow == "fail":
        layout = layout.model_copy(update={"overflow": "truncate"})
    return arrange(layout, tokenizer, job.output.format, shape)


def _with_sampled_classes(shape: Shape, batches: Sequence[Batch]) -> Shape:
    if not shape.has_classes or shape.classes:
        return shape
    return with_found_classes(shape, (name for batch in batches for name in names_in_batch(batch.table)))


def _percentiles(lengths: Int64s) -> dict[int, int]:
    found = np.percentile(lengths, _PERCENTILES, method="inverted_cdf") if len(lengths) else ()
    return dict(zip(_PERCENTILES, map(int, found), strict=False))


def _learned(job: Job, batches: Sequence[Batch]) -> Tokenizer:
    from tokenmill.learning import ranking

    recipe = recipe_of(job.tokenizer)
    tables: list[pa.Table] = []
    for batch in batches:
        with naming_records(batch.table):
            tables += map(recipe.count, texts_in(batch.table))
    top = ranking.top_of(ranking.merge(tables), *recipe.cut_off)
    return from_files(job.tokenizer, recipe.learn(top))


class _Trial:
    """Writes the sample's rows as one shard, to see its size."""

    def __init__(self, folder: str, format_: str, tokenizer: Tokenizer, arrangement: Arrangement) -> None:
        self._paths = [os.path.join(folder, f"sample.{extension}") for extension in SHARD_FORMATS[format_].extensions]
        self._format = shard_format(format_)
        self._tokenizer = tokenizer
        self._arrangement = arrangement
        self._writer: Writer | None = None
        self._rows = 0
        self._tokens = 0
        self.tally = Tally()
        self.first_row: RowView | None = None

    def add(self, rows: Batch) -> None:
        self.tally.add(rows.tally)
        if not len(rows):
            return
        if self._writer is None:
            self._writer = self._format.create(self._paths, rows.table.schema, self._tokenizer.size)
            pad_id = None if 0 in rows.lookalikes else self._arrangement.spec.pad_id
            columns = self._arrangement.layout.columns
            self.first_row = RowView(0, rows.table, self._tokenizer, pad_id, columns, self._arrangement.shape)
        self._writer.write(rows.table)
        self._rows += len(rows)
        self._tokens += tokens_in(rows)

    def close(self) -> Figures:
        size = 0
        if self._writer:
            self._writer.close()
            size = sum(map(os.path.getsize, self._paths))
        return Figures(
            self.tally.documents,
            self.tally.rejected,
            self.tally.dropped,
            self._rows,
            self._tokens,
            size,
            self.tally.cut + self.tally.cut_from_targets,
        )
