"""What a job will give, from a small sample that goes through the job's own steps."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tokenmill.errors import DataError
from tokenmill.kernels.arrays import one_array
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.report.row_view import RowView
from tokenmill_beam.sources.batch import TEXT, Batch, PartId, Tally
from tokenmill_beam.sources.corpus import Corpus
from tokenmill_beam.sources.formats import format_named
from tokenmill_beam.sources.parts import Loaded, Part, load_chunks, read_part
from tokenmill_beam.sources.places import naming_records
from tokenmill_beam.steps.arranger import PartArranger, arrange
from tokenmill_beam.steps.encoder import encode_batch
from tokenmill_beam.steps.plan import Plan
from tokenmill_beam.steps.tokenizer_choice import from_files
from tokenmill_beam.store.shards import shard_format

_PLACES, _SAMPLE_BYTES, _SLOW_SAMPLE_BYTES, _MOST_FILES = 16, 4 << 20, 1 << 18, 64
_BYTES_FOR_A_RATIO = 4 << 20


@dataclass(frozen=True)
class Estimate:
    tokenizer: Tokenizer
    sampled: int
    """Records."""
    is_whole: bool
    """Whether the sample is the whole corpus."""
    totals: dict[str, int]
    padding: float
    overflow: float
    """The share of documents that are longer than a row."""
    first_row: RowView | None


def estimate(plan: Plan) -> Estimate:
    job, stored_bytes = plan.job, Counter[str]()
    batches = list(read_part(Part(PartId(0), _sample(plan.corpus, stored_bytes)), plan.corpus.reading))
    tokenizer = _learned(plan, batches) if job.tokenizer.is_learned else plan.tokenizer
    # The share of documents that don't fit is one of the answers, so here it is no reason to stop.
    would_fail = job.layout.length and job.layout.resolved(job.output.format).overflow == "fail"
    layout = job.layout.model_copy(update={"overflow": "truncate"} if would_fail else {})
    arrangement = arrange(layout, tokenizer, job.output.format)
    arranger, tally, first_row = PartArranger(arrangement), Tally(), None
    format_ = shard_format(job.output.format)
    with tempfile.TemporaryDirectory() as folder:
        paths, writer = [os.path.join(folder, f"sample{ending}") for ending in format_.EXTENSIONS], None
        for rows in (rows for batch in batches for rows in arranger.add(encode_batch(batch, tokenizer))):
            tally.add(rows.tally.plus(Counter(rows=len(rows))))
            if len(rows):
                writer = writer or format_.create(paths, rows.table.schema, tokenizer.size)
                writer.write(rows.table)
                first_row = first_row or RowView(0, rows.table, tokenizer, arrangement.pad_id, arrangement.columns)
        if writer:
            writer.close()
            tally.counts["output_bytes"] = sum(map(os.path.getsize, paths))
    counts = tally.counts
    if not counts["documents"]:
        raise DataError("there are no rows: the sample holds no record")
    is_whole = not stored_bytes["passed over"]
    scale = 1 if is_whole else plan.corpus.size / max(1, stored_bytes["parsed"])
    totals = {
        name: round(counts[name] * scale)
        for name in ("documents", "rejected", "dropped", "rows", "tokens", "output_bytes")
    }
    cells = counts["rows"] * (job.layout.length or 0) if job.layout.kind != "ragged" and job.layout.pad else 0
    overflow = counts["too_long"] / max(1, counts["pairs"] or counts["documents"] - counts["rejected"])
    return Estimate(
        tokenizer,
        counts["documents"],
        is_whole,
        totals,
        1 - counts["tokens"] / cells if cells else 0,
        overflow,
        first_row,
    )


def _sample(corpus: Corpus, stored_bytes: Counter[str]) -> Iterator[Loaded]:
    """The first chunks of evenly spaced splits. Adds up how many stored bytes they stand for."""
    places = sorted({len(corpus.splits) * step // _PLACES for step in range(_PLACES)})
    is_slow = any(format_named(name).HOLDS_GIL for name in {file.format for file in corpus.files})
    budget = (_SLOW_SAMPLE_BYTES if is_slow else _SAMPLE_BYTES) // len(places)
    reading = replace(corpus.reading, shard_size=budget // 2)
    stored_bytes["passed over"] = len(corpus.splits) - len(places)
    for split in (corpus.splits[place] for place in places):
        parsed = size = stored = 0
        stored_bytes["passed over"] += len(split.stretches) > _MOST_FILES
        for loaded in (loaded for stretch in split.stretches[:_MOST_FILES] for loaded in load_chunks(stretch, reading)):
            size, stored = size + loaded.chunk.size, stored + loaded.progress
            if parsed < budget:
                parsed += loaded.chunk.size
                yield loaded
            else:
                stored_bytes["passed over"] += 1
                # A decompressor reads ahead, so its ratio only shows over a longer stretch.
                if size >= _BYTES_FOR_A_RATIO:
                    break
        stored_bytes["parsed"] += stored * parsed // max(1, size)


def _learned(plan: Plan, batches: list[Batch]) -> Tokenizer:
    from tokenmill.learning import ranking
    from tokenmill_beam.steps.counter import recipe_of

    recipe, tables = recipe_of(plan.job.tokenizer), []
    for batch in batches:
        with naming_records(batch.table):
            tables.append(recipe.count(one_array(batch.table[TEXT])))
    return from_files(plan.job.tokenizer, recipe.learn(ranking.top_of(ranking.merge(tables), *recipe.cut_off)))
