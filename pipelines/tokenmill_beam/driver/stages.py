"""The stages of a job. Each is a Beam pipeline with receipts, and runs to its end before the next is built.

list files -> plan tasks -> [unpack] -> [filter -> match -> select] -> [count -> vocabulary]
           -> [survey -> classes, budget, shuffle] -> encode -> lay out -> write
"""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from tokenmill.errors import DataError
from tokenmill.tokenizer import Tokenizer
from tokenmill.tokenizer_files import learned_figures, read_files
from tokenmill_beam.beam.do_fns import each_part
from tokenmill_beam.beam.documents import ReadTasks
from tokenmill_beam.beam.rows import Encode, LayOut
from tokenmill_beam.beam.shards import WriteParts
from tokenmill_beam.beam.workers import Reader, Workers
from tokenmill_beam.driver.feed import WHOLE_JOB, Feed, Scope
from tokenmill_beam.driver.job_run import SPOOLED, JobRun
from tokenmill_beam.driver.selection import clean, mix
from tokenmill_beam.job.shapes import Shape
from tokenmill_beam.sources.classes import with_found_classes
from tokenmill_beam.sources.places import placed_rejections
from tokenmill_beam.sources.tally import Rejection, Tally
from tokenmill_beam.sources.tasks import Task
from tokenmill_beam.steps.arrangement import arrange
from tokenmill_beam.steps.encoder import StoredTokenizer
from tokenmill_beam.steps.mixer import Mixture
from tokenmill_beam.steps.numbering import Numbering
from tokenmill_beam.steps.selected import Selected
from tokenmill_beam.steps.shuffle import Bucket, PartSpooler, Shuffle
from tokenmill_beam.steps.survey import PartSurveyor, Scale
from tokenmill_beam.steps.tokenizer_choice import from_files
from tokenmill_beam.steps.unpacker import is_large_stream, unpack, with_parts_apart
from tokenmill_beam.store.output import TOKENIZER
from tokenmill_beam.store.receipts import Receipt

_log = logging.getLogger("tokenmill")


class Products(NamedTuple):
    tokenizer: Tokenizer
    shape: Shape
    survey: list[Receipt]
    """Those of the tasks that were shuffled, whose shards don't tell what was read."""
    shards: list[Receipt]
    rejections: list[Rejection]
    """If the scope asked for them."""
    selected: Selected


def run_stages(run: JobRun, scope: Scope = WHOLE_JOB) -> Products:
    job = run.plan.job
    shape = run.plan.shape
    tokenizer = _known_tokenizer(run)
    documents = _read(run)
    cleans = job.cleans and (scope.has_parts or scope.removals or tokenizer is None)
    finds_classes = shape.has_classes and shape.classes is None and scope.has_parts
    mixes = job.input.has_budget and scope.has_parts
    shuffles = job.shuffle_seed is not None and scope.has_parts and bool(documents.of_train().tasks)
    reads_all = tokenizer is None or cleans or finds_classes or mixes or shuffles or scope.rejections

    if not run.runner.is_local:
        documents = _unpack(run, documents, WHOLE_JOB if reads_all else scope)
    selected = Selected()
    if cleans:
        documents, selected = clean(run, documents)
    if tokenizer is None:
        tokenizer = _count(run, documents.of_train())
    survey: list[Receipt] = []
    if finds_classes or scope.rejections:
        survey = _survey(run, documents, tokenizer, weighs=mixes)
    elif mixes or shuffles:
        survey = _survey(run, documents.of_train(), tokenizer, weighs=mixes)
    trained_on = {task.number for task in documents.of_train().tasks}
    of_train = [receipt for receipt in survey if receipt.part.task in trained_on]
    if finds_classes:
        shape = with_found_classes(shape, _names_in(of_train), _names_in(survey))
    rejections = placed_rejections(Tally.total(one.tally for one in survey)) if scope.rejections else []

    if mixes or shuffles:
        # Other given splits stay whole, and keep their order.
        others = documents.of_train(False)
        documents = documents.of_train()
        mixture = None
        if mixes:
            documents, mixture = mix(run, documents, of_train)
            selected = selected._replace(shares=mixture.shares)
        _encode(run, others, tokenizer, shape, scope)
        if shuffles:
            documents = _shuffle(run, documents, of_train, mixture, scope)
    shards = _encode(run, documents, tokenizer, shape, scope)
    return Products(tokenizer, shape, of_train if shuffles else [], shards, rejections, selected)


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


def _read(run: JobRun) -> Feed:
    corpus = run.plan.corpus
    return Feed(
        corpus.tasks, corpus.size, lambda begin, tasks, workers: begin | ReadTasks(tasks, corpus.specs, workers)
    )


def _unpack(run: JobRun, documents: Feed, scope: Scope) -> Feed:
    """Cut large streams into parts that any machine can take."""
    specs = run.plan.corpus.specs
    streams = [Task(task.number, task.ranges) for task in scope.among(documents.tasks) if is_large_stream(task, specs)]
    book = run.receipts("unpacked")
    work = partial(unpack, specs=specs, receipts=book)
    size = sum(task.size for task in streams)
    feed = Feed(streams, size, lambda begin, tasks, workers: workers.perform(begin, tasks, work))
    unpacked = run.stage("Unpacking", "unpacked", feed, lambda receipts, workers: receipts)

    def read(begin: Any, tasks: Sequence[Task], workers: Workers) -> Any:
        return documents.read(begin, with_parts_apart(tasks, unpacked, book.products.url), workers)

    return documents._replace(read=read)


def _count(run: JobRun, documents: Feed) -> Tokenizer:
    """Count the training data's tokens, and learn the tokenizer from the counts."""
    from tokenmill_beam.beam.vocabulary import BuildVocabulary, CountTokens
    from tokenmill_beam.steps.counter import partitions_for

    settings = run.plan.job.tokenizer
    folder = (run.claim.output.work / "learned").url
    partitions = partitions_for(documents.size)

    def learn(batches: Any, workers: Workers) -> Any:
        book = run.receipts("counts")
        count = CountTokens(partitions=partitions, receipts=book, workers=workers, **settings.model_dump())
        return batches | count | BuildVocabulary(folder, count)

    # Counts live in the pipeline until all are merged, so there is nothing to resume from.
    run.forget("counts")
    run.stage("Counting", "counts", documents, learn)
    names = run.plan.tokenizer.spec.files.keys()
    files = read_files(folder, names)
    if files.keys() != names:
        raise DataError(f"the runner reported success, but {folder} holds no vocabulary. Can all workers reach it?")
    if not learned_figures(files)["counted_tokens"]:
        raise DataError("there is nothing to build a vocabulary from: the training data holds no token")
    run.claim.write_tokenizer(files)
    return from_files(settings, files)


def _survey(run: JobRun, documents: Feed, tokenizer: Tokenizer, weighs: bool) -> list[Receipt]:
    """Count each part's records, find the bad ones and the classes, and for a budget weigh each in tokens."""
    job = run.plan.job
    title, name = ("Weighing", "weighed") if weighs else ("Surveying", "survey")

    def survey(batches: Any, workers: Workers) -> Any:
        arrangement = arrange(job.layout, tokenizer, job.output.format, run.plan.shape)
        scale = Scale(_stored(run, tokenizer), job.layout, arrangement, workers.offload) if weighs else None
        return batches | each_part(
            partial(PartSurveyor, run.receipts(name), run.plan.shape.has_classes, scale), workers
        )

    numbers = {task.number for task in documents.tasks}
    return [receipt for receipt in run.stage(title, name, documents, survey) if receipt.part.task in numbers]


def _names_in(survey: Sequence[Receipt]) -> Iterator[str]:
    return (name for receipt in survey for name in receipt.tally.names)


def _shuffle(run: JobRun, documents: Feed, survey: Sequence[Receipt], mixture: Mixture | None, scope: Scope) -> Feed:
    """Give the documents in shuffled order, by way of storage."""
    numbering = Numbering.of(survey)
    size = sum(receipt.tally.text_size for receipt in survey)
    if mixture:
        numbering = numbering.with_counts(mixture.records)
        size = mixture.text_size
    book = run.receipts(SPOOLED)
    shuffle = Shuffle.plan(run.plan.job.shuffle_seed or 0, numbering, size, run.plan.corpus.shard_size, book.products)
    buckets = list(map(Task, shuffle.buckets))

    def spool(batches: Any, workers: Workers) -> Any:
        return batches | each_part(partial(PartSpooler, shuffle, book), workers)

    def read(begin: Any, waiting: Sequence[Task], workers: Workers) -> Any:
        return workers.deal(begin, shuffle.piles(waiting), Reader(shuffle.cut, Bucket.batches))

    if run.waiting("shards", scope.among(buckets)):
        run.stage("Shuffling", SPOOLED, documents, spool)
        run.finish_exchange("Shuffling", SPOOLED, shuffle.exchange)
    return Feed(buckets, size, read)


def _encode(run: JobRun, documents: Feed, tokenizer: Tokenizer, shape: Shape, scope: Scope) -> list[Receipt]:
    """Encode, lay out and write."""
    job = run.plan.job
    output = run.claim.output
    stored = _stored(run, tokenizer)

    def write(batches: Any, workers: Workers) -> Any:
        layout = LayOut(
            tokenizer,
            output_format=job.output.format,
            shape=shape,
            workers=workers,
            **job.layout.model_dump(exclude_defaults=True),
        )
        return batches | Encode(stored, layout, workers=workers) | layout | WriteParts(output, layout, workers)

    return run.stage("Encoding", "shards", documents.only(scope), write)


def _stored(run: JobRun, tokenizer: Tokenizer) -> StoredTokenizer:
    return StoredTokenizer.of(tokenizer, (run.claim.output.target / TOKENIZER).url)
