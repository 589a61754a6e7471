"""What a job will give, from a small sample that goes through the job's own steps."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokenmill.errors import DataError
from tokenmill.kernels.jit import Int64s
from tokenmill.tokenizer import Tokenizer
from tokenmill.tokenizer_files import learned_figures
from tokenmill_beam.encoding.encoder import StoredTokenizer, loaded
from tokenmill_beam.encoding.tokenizer_choice import from_files, recipe_of
from tokenmill_beam.job.schema import Job
from tokenmill_beam.planning.plan import Plan
from tokenmill_beam.records.as_text import RecordFormat
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.records.rows import RowFormat
from tokenmill_beam.records.splits import by_split
from tokenmill_beam.report.row_view import RowView, records_in
from tokenmill_beam.report.strata import Stratum, strata_of
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.shapes.shape import Shape
from tokenmill_beam.sources.tasks import PartId
from tokenmill_beam.stages.counting import label_names
from tokenmill_beam.stages.encoding import RowEncoder
from tokenmill_beam.stages.writer import PartWriter
from tokenmill_beam.store.counters import Counters
from tokenmill_beam.store.manifest import StepFigures
from tokenmill_beam.store.output import Output

_PERCENTILES = (50, 90, 99, 100)


class Figures(NamedTuple):
    documents: int
    rejected: int
    dropped: int
    rows: int
    tokens: int
    output_bytes: int
    tokens_lost: int


class SourceEstimate(NamedTuple):
    name: str
    available_tokens: int
    tokens: int
    share: float
    epochs: float


@dataclass(frozen=True)
class Estimate:
    tokenizer: Tokenizer | None
    sampled: int
    """The number of records in the sample."""
    is_whole: bool
    """Whether the sample is the whole corpus."""
    totals: Figures
    removed: dict[str, int]
    """The records that the filters and the evaluation sets remove. A sample can't tell of duplicates."""
    steps: dict[str, StepFigures | None]
    """For each step in order, what it does, or None where only the run can tell."""
    sources: list[SourceEstimate]
    refusal: JobError | None
    """Why the budget can't be met, by these figures."""
    padding: float
    overflow: float
    """The share of documents that are longer than a row."""
    lengths: dict[int, int]
    """The tokens of a document, with its special tokens, by percentile."""
    classes: tuple[str, ...] | None
    """The classes that are given, or else those of the sample."""
    trained: float | None
    """For records with an answer: the share of the tokens that the loss covers."""
    left_out: dict[str, int]
    """The number of sampled records in which the chat template drops each kind of thing."""
    unread_keys: list[str]
    has_several_windows: bool
    """Whether any document takes more than one window."""
    first_row: RowView | None
    first_record: dict[str, Any] | None
    """In place of that, for records."""


class _Trial:
    """Some batches of documents, taken all the way to a shard that is then thrown away."""

    def __init__(self, batches: Sequence[Batch], encoder: RowEncoder, format_: RowFormat | RecordFormat) -> None:
        encoded = list(map(encoder.encode, batches))
        self.lengths = np.empty(0, np.int64)
        self.first_row: RowView | None = None
        self.first_record: dict[str, Any] | None = None
        if isinstance(format_, RowFormat):
            lengths = np.concatenate([format_.shape.lengths(format_.documents(batch)) for batch in encoded])
            self.lengths = lengths + format_.layout.special_count
        with tempfile.TemporaryDirectory() as folder:
            writer = PartWriter(Output(folder).root, encoder.shard_options)
            for rows in chain.from_iterable(map(format_.start().add, encoded)):
                writer.add(rows)
                if len(rows) and not self.first_row and isinstance(format_, RowFormat):
                    pad_id = None if 0 in rows.ambiguous_padding else format_.spec.pad_id
                    tokenizer = loaded(encoder.tokenizer)
                    self.first_row = RowView(0, rows.table, tokenizer, pad_id, format_.columns, rows.shape)
                elif len(rows) and not self.first_record and isinstance(format_, RecordFormat):
                    [self.first_record] = records_in(rows.table[:1].to_batches()[0])
            written = writer.finish(PartId(0))
        self.counters = written.counters
        self._shards = written.shards
        self.tokens = sum(shard.tokens for shard in self._shards)
        self.train_tokens = sum(shard.tokens for shard in self._shards if shard.split == TRAIN)
        if isinstance(format_, RecordFormat):
            self.tokens = self.train_tokens = self.counters.source_tokens.total()

    def figures(self, epochs: float) -> list[float]:
        """The values of `Figures`, if what is not held out is gone through so often."""
        counters = self.counters
        growth = 1 + (epochs - 1) * self.train_tokens / max(1, self.tokens)
        rows = sum(shard.rows for shard in self._shards)
        size = sum(file.bytes for shard in self._shards for file in shard.files)
        of_the_rows = (counters.dropped, rows, self.tokens, size, counters.cut + counters.cut_from_targets)
        return [counters.documents, counters.rejected, *(figure * growth for figure in of_the_rows)]


def estimate(plan: Plan) -> Estimate:
    job = plan.job
    strata = list(strata_of(plan))
    is_whole = all(stratum.is_whole for stratum in strata)
    batches = [own for one in strata for batch in one.batches for split, own in by_split(batch) if split == TRAIN]
    tokenizer = _learned(job, batches, is_whole and not plan.earlier) if job.tokenizer.is_learned else plan.tokenizer
    encoder = _encoder(plan, tokenizer)
    row_format = encoder.written_format(_with_sampled_classes(plan.shape, strata))
    trials = [_Trial(stratum.batches, encoder, row_format) for stratum in strata]
    counters = Counters.total(trial.counters for trial in trials)
    if not counters.documents:
        raise DataError("there are no rows: the sample holds no record")

    available = [0] * len(plan.corpus.sources)
    for stratum, trial in zip(strata, trials, strict=True):
        if stratum.is_train:
            available[stratum.source] = round(trial.train_tokens * stratum.scale)
    budget = job.input.budget
    targets = budget.targets(available) if job.input.has_budget else available
    sources = [
        SourceEstimate(name, own, target, target / max(1, sum(targets)), target / max(1, own))
        for name, own, target in zip(budget.names, available, targets, strict=True)
    ]
    totals = np.zeros(len(Figures._fields))
    removed = Counter[str]()
    for stratum, trial in zip(strata, trials, strict=True):
        epochs = sources[stratum.source].epochs if stratum.is_train and job.input.has_budget else 1
        totals += np.array(trial.figures(epochs)) * stratum.scale
        removed.update({reason: round(count * stratum.scale) for reason, count in stratum.removed.items()})
    tokens = sum(trial.tokens for trial in trials)
    return Estimate(
        tokenizer=tokenizer,
        sampled=counters.documents,
        is_whole=is_whole,
        totals=Figures(*map(round, totals.tolist())),
        removed=dict(removed),
        steps={step.label: _step_figures(step.label, strata) for step in plan.recipe.steps},
        sources=sources,
        refusal=budget.refusal(available) if job.input.has_budget else None,
        padding=1 - tokens / (tokens + counters.padding) if counters.padding else 0,
        overflow=counters.too_long / max(1, counters.lengths.total()),
        lengths=_percentiles(np.concatenate([trial.lengths for trial in trials])),
        classes=row_format.shape.labels.classes if row_format.shape.labels else None,
        trained=counters.trained / tokens if counters.trained else None,
        left_out=dict(sorted(counters.left_out.items())),
        unread_keys=sorted(counters.unread_keys),
        has_several_windows=max(counters.windows, default=1) > 1,
        first_row=next((trial.first_row for trial in trials if trial.first_row), None),
        first_record=next((trial.first_record for trial in trials if trial.first_record), None),
    )


def _step_figures(label: str, strata: Sequence[Stratum]) -> StepFigures | None:
    found = [(stratum.findings[label], stratum.scale) for stratum in strata if label in stratum.findings]
    names = ("removed", "removed_bytes", "rewritten", "bytes_cut")
    totals = {name: round(sum(getattr(one, name) * scale for one, scale in found)) for name in names}
    return StepFigures.model_validate(totals) if found else None


def _encoder(plan: Plan, tokenizer: Tokenizer | None) -> RowEncoder:
    """The job's encoder, but without stopping at long documents, as their share is one of the answers."""
    job = plan.job
    layout = job.layout
    if layout.takes_queries:
        layout = layout.model_copy(update={"overflow": "truncate" if layout.overflow == "truncate" else "split"})
    elif (layout.length or layout.target_length) and layout.resolved(job.output.shard_kind).overflow == "fail":
        layout = layout.model_copy(update={"overflow": "truncate"})
    unused = StoredTokenizer(plan.request.output)
    return RowEncoder(
        tokenizer or unused, plan.shape, layout, job.output.shard_kind, plan.is_mixed, has_budget=job.input.has_budget
    )


def _with_sampled_classes(shape: Shape, strata: Sequence[Stratum]) -> Shape:
    if not (shape.labels and shape.labels.are_unknown):
        return shape
    names: dict[bool, set[str]] = {True: set(), False: set()}
    for stratum in strata:
        names[stratum.is_train].update(name for batch in stratum.batches for name in label_names(batch))
    return replace(shape, labels=shape.labels.found_among(names[True], names[False]))


def _percentiles(lengths: Int64s) -> dict[int, int]:
    found = np.percentile(lengths, _PERCENTILES, method="inverted_cdf") if len(lengths) else ()
    return dict(zip(_PERCENTILES, map(int, found), strict=False))


def _learned(job: Job, batches: Sequence[Batch], is_whole: bool) -> Tokenizer:
    from tokenmill.learning import ranking

    recipe = recipe_of(job.tokenizer)
    tables: list[pa.Table] = []
    for batch in batches:
        with batch.naming_records():
            tables += map(recipe.count, batch.shape.plain_texts(batch.columns))
    top = ranking.top_of(ranking.merge(tables), recipe.best)
    files = recipe.learn(top)
    if is_whole:
        recipe.check(learned_figures(files))
    return from_files(job.tokenizer, files)
