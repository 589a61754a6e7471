"""The stages of a job. Each is a Beam pipeline with receipts, and runs to its end before the next is built.

list files -> plan tasks -> [unpack] -> [count -> vocabulary] -> [survey -> classes, shuffle]
           -> encode -> lay out -> write
"""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from tokenmill.errors import DataError
from tokenmill.tokenizer import Tokenizer
from tokenmill.tokenizer_files import learned_figures, read_files
from tokenmill_beam.beam.do_fns import each, each_part
from tokenmill_beam.beam.documents import ReadTasks
from tokenmill_beam.beam.rows import Encode, LayOut
from tokenmill_beam.beam.shards import WriteParts
from tokenmill_beam.beam.shuffles import ReadSpools, Regroup
from tokenmill_beam.beam.workers import Workers
from tokenmill_beam.driver.job_run import WHOLE_JOB, Feed, JobRun, Scope
from tokenmill_beam.job.shapes import Shape
from tokenmill_beam.sources.classes import with_found_classes
from tokenmill_beam.sources.places import placed_rejections
from tokenmill_beam.sources.tally import Rejection, Tally
from tokenmill_beam.sources.tasks import Task
from tokenmill_beam.steps.encoder import StoredTokenizer
from tokenmill_beam.steps.shuffle import PartSurveyor, Shuffle
from tokenmill_beam.steps.spool import PartSpooler
from tokenmill_beam.steps.step import PartStep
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


def run_stages(run: JobRun, scope: Scope = WHOLE_JOB) -> Products:
    seed = run.plan.job.output.shuffle_seed
    tokenizer = _known_tokenizer(run)
    documents = _read(run)
    shuffles = seed is not None and scope.has_parts and bool(documents.of_train().tasks)
    shape = run.plan.shape
    finds_classes = shape.has_classes and shape.classes is None and scope.has_parts
    reads_all = tokenizer is None or finds_classes or shuffles or scope.rejections

    if not run.runner.is_local:
        documents = _unpack(run, documents, WHOLE_JOB if reads_all else scope)
    if tokenizer is None:
        tokenizer = _count(run, documents.of_train())
    if finds_classes:
        shape = _find_classes(run, documents, shape)
    rejections = _find_rejections(run, documents) if scope.rejections else []
    survey: list[Receipt] = []
    if seed is not None and shuffles:
        # Other given splits keep their order.
        _encode(run, documents.of_train(False), tokenizer, shape, scope)
        survey = _survey(run, documents.of_train())
        shuffle = Shuffle.plan(seed, survey, run.plan.corpus.spec.shard_size)
        documents = _shuffle(run, documents.of_train(), shuffle, scope)
    shards = _encode(run, documents, tokenizer, shape, scope)
    return Products(tokenizer, shape, survey, shards, rejections)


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
    return Feed(corpus.tasks, corpus.size, lambda begin, tasks, workers: begin | ReadTasks(tasks, corpus.spec, workers))


def _unpack(run: JobRun, documents: Feed, scope: Scope) -> Feed:
    """Cut large streams into parts that any machine can take."""
    spec = run.plan.corpus.spec
    streams = [Task(task.number, task.ranges) for task in scope.among(documents.tasks) if is_large_stream(task, spec)]
    book = run.receipts("unpacked")
    feed = Feed(streams, sum(task.size for task in streams), lambda begin, tasks, workers: workers.spread(begin, tasks))
    unpacking = each(partial(unpack, spec=spec, receipts=book))
    unpacked = run.stage("Unpacking", "unpacked", feed, lambda tasks, workers: tasks | unpacking)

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


def _survey(run: JobRun, documents: Feed) -> list[Receipt]:
    """Count each part's records, and find the bad ones and the classes."""
    surveyor = partial(PartSurveyor, run.receipts("survey"), finds_classes=run.plan.shape.has_classes)
    numbers = {task.number for task in documents.tasks}
    receipts = run.stage("Surveying", "survey", documents, _through(surveyor))
    return [receipt for receipt in receipts if receipt.part.task in numbers]


def _find_classes(run: JobRun, documents: Feed, shape: Shape) -> Shape:
    trained_on = {task.number for task in documents.of_train().tasks}
    receipts = _survey(run, documents)
    in_train = (name for one in receipts if one.part.task in trained_on for name in one.tally.names)
    return with_found_classes(shape, in_train, (name for one in receipts for name in one.tally.names))


def _find_rejections(run: JobRun, documents: Feed) -> list[Rejection]:
    return placed_rejections(Tally.total(receipt.tally for receipt in _survey(run, documents)))


def _shuffle(run: JobRun, documents: Feed, shuffle: Shuffle, scope: Scope) -> Feed:
    """Give the documents in shuffled order. A cluster moves them as it encodes, and one machine through its disk."""
    buckets = [Task(number) for number in shuffle.buckets]

    def regroup(begin: Any, waiting: Sequence[Task], workers: Workers) -> Any:
        return documents.read(begin, documents.tasks, workers) | Regroup(waiting, shuffle)

    if not run.runner.is_local or not run.waiting("shards", scope.among(buckets)):
        return Feed(buckets, shuffle.size, regroup)
    book = run.receipts("spooled")
    spooler = partial(PartSpooler, shuffle, book)
    spooled = run.stage("Shuffling", "spooled", documents, _through(spooler))
    paths = [f"{book.products.url}/{file.path}" for receipt in spooled for file in receipt.files]

    def read_spools(begin: Any, waiting: Sequence[Task], workers: Workers) -> Any:
        return begin | ReadSpools(waiting, shuffle, paths, workers)

    return Feed(buckets, shuffle.size, read_spools)


def _encode(run: JobRun, documents: Feed, tokenizer: Tokenizer, shape: Shape, scope: Scope) -> list[Receipt]:
    """Encode, lay out and write."""
    job = run.plan.job
    output = run.claim.output
    stored = StoredTokenizer.of(tokenizer, (output.target / TOKENIZER).url)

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


def _through(start: Callable[[], PartStep]) -> Callable[[Any, Workers], Any]:
    return lambda batches, workers: batches | each_part(start, workers)
