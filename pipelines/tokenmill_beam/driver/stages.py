"""The stages of a job. Each is a Beam pipeline with checkpoints, and runs to its end before the next is built.

list files -> plan tasks -> [unpack] -> [filter -> match -> select] -> [count -> vocabulary]
           -> [survey -> classes, budget, shuffle] -> encode -> lay out -> write
"""

import logging
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.beam.do_fns import per_part
from tokenmill_beam.beam.documents import ReadTasks
from tokenmill_beam.beam.rows import Encode, LayOut
from tokenmill_beam.beam.shards import WriteParts
from tokenmill_beam.beam.workers import Reader, Workers
from tokenmill_beam.driver.feed import WHOLE_JOB, Feed, Scope
from tokenmill_beam.driver.job_run import SPOOLED, JobRun
from tokenmill_beam.driver.selection import clean, mix
from tokenmill_beam.encoding.encoder import StoredTokenizer
from tokenmill_beam.encoding.tokenizer_choice import from_files
from tokenmill_beam.job.shapes import Shape
from tokenmill_beam.shapes.labels import with_found_classes
from tokenmill_beam.sources.tasks import Append, Task
from tokenmill_beam.stages.mixing import Mixture
from tokenmill_beam.stages.numbering import Numbering
from tokenmill_beam.stages.shuffling import Bucket, PartSpooler, Shuffle
from tokenmill_beam.stages.unpacking import is_large_stream, unpack, with_parts_apart
from tokenmill_beam.steps.encoding.arrangement import arrange
from tokenmill_beam.steps.mixing.selected import Selected
from tokenmill_beam.steps.mixing.survey import PartSurveyor, Scale
from tokenmill_beam.store.checkpoints import Checkpoint, in_full
from tokenmill_beam.store.output import WorkFile
from tokenmill_beam.store.rejections import RejectionList

_log = logging.getLogger("tokenmill")


class Products(NamedTuple):
    tokenizer: Tokenizer
    shape: Shape
    survey: list[Checkpoint]
    """Those of the tasks that were shuffled, whose shards don't tell what was read."""
    shards: list[Checkpoint]
    selected: Selected
    rejected: WorkFile | None
    """If the scope asked for it."""


class _Needs(NamedTuple):
    """Which of the stages in brackets a run has."""

    counts: bool
    cleans: bool
    finds_classes: bool
    mixes: bool
    lists_rejected: bool

    @classmethod
    def of(cls, run: JobRun, scope: Scope, counts: bool) -> "_Needs":
        job = run.plan.job
        shape = run.plan.shape
        return cls(
            counts=counts,
            cleans=job.cleans and (scope.has_parts or scope.removals or counts),
            finds_classes=shape.has_classes and shape.classes is None and scope.has_parts,
            mixes=job.input.has_budget and scope.has_parts,
            lists_rejected=scope.rejections,
        )


def run_stages(run: JobRun, scope: Scope = WHOLE_JOB) -> Products:
    tokenizer = _known_tokenizer(run)
    needs = _Needs.of(run, scope, counts=tokenizer is None)
    appends = _task_numbers(run.plan.corpus.appends)

    documents = _read(run, scope)
    if not run.runner.is_local:
        documents = _unpack(run, documents, _to_be_read(run, scope, needs))
    selected = Selected()
    if needs.cleans:
        documents, selected = clean(run, documents, scope)
    if tokenizer is None:
        from tokenmill_beam.driver.counting import count  # Few jobs need all that this imports.

        tokenizer = count(run, documents.numbered(appends[0]).of_train())
    shape = _with_classes(run, documents, tokenizer) if needs.finds_classes else run.plan.shape
    rejected = _list_rejected(run, documents, tokenizer) if needs.lists_rejected else None

    shuffled: list[Checkpoint] = []
    for place, numbers in enumerate(appends):
        if not scope.reaches(numbers):
            continue
        own = documents.numbered(numbers)
        shuffles = run.plan.job.shuffle_seed is not None and bool(own.of_train().tasks)
        if needs.mixes or shuffles:
            others = own.of_train(False)  # Other given splits stay whole, and keep their order.
            own = own.of_train()
            survey = _survey(run, own, tokenizer)
            mixture = None
            if needs.mixes:
                own, mixture = mix(run, own, survey)
                selected = selected._replace(shares=mixture.shares)
            _encode(run, others, tokenizer, shape, scope)
            if shuffles:
                own = _shuffle(run, own, survey, mixture, place, scope)
                shuffled += survey
        _encode(run, own, tokenizer, shape, scope)
    return Products(tokenizer, shape, shuffled, run.finished("shards"), selected, rejected)


def _to_be_read(run: JobRun, scope: Scope, needs: _Needs) -> Scope:
    """Each of those stages reads all input, and a shuffle all of its append."""
    if any(needs):
        return WHOLE_JOB
    return scope if run.plan.job.shuffle_seed is None else Scope(first_task=scope.first_task)


def _task_numbers(appends: Sequence[Append]) -> list[range]:
    return [range(*ends) for ends in pairwise([*(one.first_task for one in appends), sys.maxsize])]


def _known_tokenizer(run: JobRun) -> Tokenizer | None:
    """Put the job's tokenizer where its workers will look for it, unless it is yet to be learned."""
    settings = run.plan.job.tokenizer
    if not settings.is_learned:
        run.claim.write_tokenizer(run.plan.tokenizer.spec.files)
        return run.plan.tokenizer
    files = run.claim.stored_tokenizer()
    if files is None:
        return None
    _log.info("The vocabulary from an earlier run is kept.")
    return from_files(settings, files)


def _read(run: JobRun, scope: Scope) -> Feed:
    corpus = run.plan.corpus

    def read(begin: Any, tasks: Sequence[Task], workers: Workers) -> Any:
        return begin | ReadTasks(tasks, corpus.specs, workers, first_new=scope.first_task)

    return Feed(corpus.tasks, corpus.size, read)


def _unpack(run: JobRun, documents: Feed, scope: Scope) -> Feed:
    """Cut large streams into parts that any machine can take."""
    specs = run.plan.corpus.specs
    streams = [task._replace(only=None) for task in scope.among(documents.tasks) if is_large_stream(task, specs)]
    book = run.checkpoints("unpacked")
    work = partial(unpack, specs=specs, checkpoints=book)
    size = sum(task.size for task in streams)
    feed = Feed(streams, size, lambda begin, tasks, workers: workers.perform(begin, tasks, work))
    unpacked = run.stage("Unpacking", "unpacked", feed, lambda checkpoints, workers: checkpoints)

    def read(begin: Any, tasks: Sequence[Task], workers: Workers) -> Any:
        return documents.read(begin, with_parts_apart(tasks, unpacked, book.products.url), workers)

    return documents._replace(read=read)


def _survey(run: JobRun, documents: Feed, tokenizer: Tokenizer) -> list[Checkpoint]:
    """Count each part's records, find the bad ones and the classes, and for a budget weigh each in tokens."""
    job = run.plan.job
    scale = None
    if job.input.has_budget:
        arrangement = arrange(job.layout, tokenizer, job.output.format, run.plan.shape)
        scale = Scale(StoredTokenizer.of(tokenizer, run.claim.output), job.layout, arrangement)
    title, name = ("Weighing", "weighed") if scale else ("Surveying", "survey")
    survey = per_part(PartSurveyor, run.checkpoints(name), run.plan.shape.has_classes, scale, offloads=True)
    numbers = {task.number for task in documents.tasks}
    return [checkpoint for checkpoint in run.stage(title, name, documents, survey) if checkpoint.part.task in numbers]


def _with_classes(run: JobRun, documents: Feed, tokenizer: Tokenizer) -> Shape:
    survey = _survey(run, documents, tokenizer)
    of_train = [checkpoint for checkpoint in survey if run.plan.corpus.task_table.is_train(checkpoint.part.task)]
    return with_found_classes(run.plan.shape, _names_in(of_train), _names_in(survey))


def _list_rejected(run: JobRun, documents: Feed, tokenizer: Tokenizer) -> WorkFile | None:
    rejections = RejectionList(run.claim.output)
    for checkpoint in in_full(run.claim.output, _survey(run, documents, tokenizer)):
        rejections.add(checkpoint.counters)
    return rejections.finish()


def _names_in(survey: Sequence[Checkpoint]) -> Iterator[str]:
    return (name for checkpoint in survey for name in checkpoint.counters.names)


def _shuffle(
    run: JobRun, documents: Feed, survey: Sequence[Checkpoint], mixture: Mixture | None, append: int, scope: Scope
) -> Feed:
    """Give the documents in shuffled order, by way of storage."""
    numbering = Numbering.of(survey)
    size = sum(checkpoint.counters.text_size for checkpoint in survey)
    if mixture:
        numbering = numbering.with_counts(mixture.records)
        size = mixture.text_size
    name = f"{SPOOLED}{append or ''}"
    book = run.checkpoints(name)
    shard_size = run.plan.corpus.appends[append].shard_size
    shuffle = Shuffle.plan(run.plan.job.shuffle_seed or 0, numbering, size, shard_size, book)
    buckets = list(map(Task, shuffle.buckets))

    def read(begin: Any, waiting: Sequence[Task], workers: Workers) -> Any:
        return workers.deal(begin, shuffle.piles(waiting), Reader(shuffle.cut, Bucket.batches))

    if run.waiting("shards", scope.among(buckets)):
        run.stage("Shuffling", name, documents, per_part(PartSpooler, shuffle, book))
        run.finish_exchange("Shuffling", name, shuffle.exchange)
    return Feed(buckets, size, read)


def _encode(run: JobRun, documents: Feed, tokenizer: Tokenizer, shape: Shape, scope: Scope) -> None:
    """Encode, lay out and write."""
    job = run.plan.job
    output = run.claim.output
    stored = StoredTokenizer.of(tokenizer, output)

    def write(batches: Any, workers: Workers) -> Any:
        layout = LayOut(
            tokenizer,
            output_format=job.output.format,
            shape=shape,
            workers=workers,
            **job.layout.model_dump(exclude_defaults=True),
        )
        return batches | Encode(stored, layout, workers=workers) | layout | WriteParts(output, layout, workers)

    run.stage("Encoding", "shards", documents.only(scope), write)
