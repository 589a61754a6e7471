"""What a sample shows that a job has to settle before it begins a new output."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from tokenmill.kernels.spans import Spans
from tokenmill.layouts import LAYOUTS
from tokenmill_beam.cleaning.passes.cleaner import Cleaner
from tokenmill_beam.planning.plan import Plan
from tokenmill_beam.records.batch import NUMBER, ORIGIN, Batch
from tokenmill_beam.records.documents import DocumentMaker
from tokenmill_beam.records.splits import most_of_a_rare_key, split_keys
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.settings.values import JobError, keys_of_source
from tokenmill_beam.sources.finding.names import ARCHIVE, format_of
from tokenmill_beam.sources.reading.parts import Part
from tokenmill_beam.sources.reading.sample import Sample
from tokenmill_beam.sources.tasks import InputTask, PartId

_MOST_LINES = 2000
_LINES_FOR_A_BLANK = 50
_WIDEST_WRAP = 132
_STOPS = ".!?。！？।؟"
_STOP_WITHIN = re.compile(r"[.!?।؟] |[。！？].")
_FEWEST_FILES = 10
_LARGEST_DOCUMENT = 1 << 18


def check_sample(plan: Plan) -> None:
    job = plan.job
    joins_documents = LAYOUTS[job.layout.kind].joins_documents or job.output.shard_kind.holds_only_ids
    if joins_documents or job.shuffle_seed is not None:
        for place, (name, settings) in enumerate(job.input.each.items()):
            if "text_unit" not in settings.model_fields_set:
                with keys_of_source(name):
                    _refuse_prose(plan, place)
    if job.output.splits and not job.output.split_by and not plan.shape.is_its_own_key:
        _refuse_a_common_key(plan)


def _sampled(tasks: Sequence[InputTask], maker: DocumentMaker) -> Iterable[Batch]:
    """A sample's documents, with the columns that tell records apart, and without the cost of a chat template."""
    maker = replace(maker, shape=maker.shape.unrendered(), is_cleaned=True, skips_all_bad=True)
    return maker.batches(Part(PartId(0), Sample(tasks, maker.spec))) if tasks else ()


def _refuse_prose(plan: Plan, source: int) -> None:
    """Refuse text files that seem to be prose, where a line would be trained on without the lines around it."""
    files = [file for file in plan.corpus.sources[source].files if file.format in ("text", ARCHIVE)]
    if not files:
        return
    maker = plan.makers[source]
    lines: dict[str, dict[int, str]] = defaultdict(dict)
    for batch in _sampled([task for task in plan.corpus.tasks if task.source == source], maker):
        columns = (batch.table[ORIGIN], batch.table[NUMBER], batch.texts)
        for origin, number, text in zip(*(column[:_MOST_LINES].to_pylist() for column in columns), strict=True):
            if (maker.spec.settings.format or format_of(origin)) == "text":
                lines[origin][number] = text
    are_small = sum(file.size for file in files) < _LARGEST_DOCUMENT * max(len(files), len(lines))
    if sign := _sign_of_prose(list(lines.values()), are_small):
        raise JobError(
            "input.text_unit",
            f"must be set, as the text files seem to be prose: {sign}. Choose file or paragraph for what a document "
            "is, or line if each line is one",
        )


def _sign_of_prose(files: Sequence[dict[int, str]], are_small: bool) -> str | None:
    """What suggests that some files are prose, if anything, going by their filled lines and those lines' numbers."""
    pairs = [(lines[number], lines.get(number + 1)) for lines in files for number in list(lines)[:-1]]
    blanks = sum(following is None for _, following in pairs)
    if blanks > 1 and blanks * _LINES_FOR_A_BLANK > len(pairs):
        return "blank lines divide them"
    if are_small and sum(len(lines) > 1 for lines in files) >= _FEWEST_FILES:
        return "they are many, and short"
    widths = [len(line) for line, _ in pairs]
    width = np.percentile(widths, 95) if widths else 0
    run_on = [line for line, following in pairs if following and len(line) > 0.8 * width and line[-1] not in _STOPS]
    has_sentences = sum(bool(_STOP_WITHIN.search(line)) for line in run_on) * 10 > len(run_on)
    is_wrapped = len(run_on) > max(2, len(pairs) / 2) and width <= _WIDEST_WRAP and has_sentences
    return "their sentences run on from line to line" if is_wrapped else None


def _refuse_a_common_key(plan: Plan) -> None:
    """Refuse a split key that many records share. Copies count once, as they belong in one split whatever the key."""
    records: dict[int, set[int]] = defaultdict(set)
    for source, maker in enumerate(plan.makers):
        tasks = [task for task in plan.corpus.tasks if task.source == source and task.split == TRAIN]
        by_fields = Cleaner(
            [
                step
                for step in plan.recipe.for_records(source)
                if step.fields and maker.written.keys().isdisjoint(step.fields)
            ]
        )
        for batch in (by_fields.clean(batch, is_train=True).left for batch in _sampled(tasks, maker)):
            texts = (split_keys(batch), batch.shape.identities(batch.columns))
            keys, own = (Spans.of(column).hashes().tolist() for column in texts)
            for key, record in zip(keys, own, strict=True):
                records[key].add(record)
    total = sum(map(len, records.values()))
    most = max(map(len, records.values()), default=0)
    if most > most_of_a_rare_key(total):
        raise JobError(
            "output.split_by",
            f"is needed, as {most:,} of {total:,} sampled records have the same first user message, prompt, query or "
            "first text, and would all go into one split. Name a field that tells them apart, such as an id or the "
            "messages",
        )
