"""The stages that decide how many copies each record gets: cleaning, and meeting a budget."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from tokenmill.errors import DataError
from tokenmill_beam.beam.do_fns import each_part, per_part
from tokenmill_beam.beam.workers import Workers
from tokenmill_beam.cleaning.duplicates.held_out import HeldOut
from tokenmill_beam.cleaning.duplicates.matching import Matching
from tokenmill_beam.cleaning.duplicates.signatures import MinHashSettings
from tokenmill_beam.cleaning.exclude.evaluation import texts_at
from tokenmill_beam.cleaning.removal_log import EXAMPLES, FINDINGS, KEPT, Account
from tokenmill_beam.driver.feed import Feed, Scope
from tokenmill_beam.driver.job_run import JobRun, Make
from tokenmill_beam.encoding.encoder import StoredTokenizer
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.sources.identity import is_its_own_key, similar_texts_in
from tokenmill_beam.sources.origins import LineCounter
from tokenmill_beam.sources.reading.documents import document_schema
from tokenmill_beam.stages.budget import Budget
from tokenmill_beam.stages.exchange import Exchange
from tokenmill_beam.stages.mixing import COPIES_FILE, MIXTURE_FILE, Mixer, Mixture
from tokenmill_beam.stages.numbering import Numbering
from tokenmill_beam.steps.cleaning.cleaner import Cleaning, PartCleaner, rewritten_name
from tokenmill_beam.steps.mixing.selected import Selected
from tokenmill_beam.steps.mixing.survey import PartSurveyor
from tokenmill_beam.steps.selector import PartSelector, Selection
from tokenmill_beam.store.checkpoints import Checkpoint
from tokenmill_beam.store.counters import Excerpt
from tokenmill_beam.store.output import REMOVED, WorkFile
from tokenmill_beam.store.removals import Examples, Removals

_MOST_CHARS_OF_A_HIT = 500
_log = logging.getLogger("tokenmill")


def clean(run: JobRun, documents: Feed, scope: Scope) -> tuple[Feed, Selected]:
    """Judge each record, find the copies among those that pass, and give the documents that stay."""
    corpus = run.plan.corpus
    cleaning = _cleaning(run)
    book = run.checkpoints("cleaned")
    judge = per_part(PartCleaner, cleaning, book, offloads=True)
    cleaned = run.stage("Cleaning", "cleaned", documents, judge)
    numbering = Numbering.of(cleaned)
    folder = book.products
    matching = None
    if cleaning.likeness:
        matching = _match(run, Matching.plan(cleaning.likeness, numbering, folder, _held_out(run, numbering)))
    names = [spec.source for spec in corpus.specs]
    lines = LineCounter()
    lines_before = np.array([lines.lines_before(checkpoint.counters.reads) for checkpoint in cleaned])
    account = Account(cleaning, numbering, matching, folder, names, corpus.root, lines_before, scope.settled)
    settled = run.perform_once("Listing removals", "settled", account.settle)

    removals = Removals.model_validate_json(folder.fetch(FINDINGS))
    _check_some_stay(run, cleaned, removals)
    examples = _with_evaluation_texts(run, Examples.model_validate_json(folder.fetch(EXAMPLES)))
    rewritten = {
        place: rewritten_name(checkpoint.part)
        for place, checkpoint in enumerate(cleaned)
        if any(file.path == rewritten_name(checkpoint.part) for file in checkpoint.files)
    }
    shown = tuple(record.number for pair in examples.pairs for record in (pair.kept, pair.removed))
    selection = Selection(numbering, folder, KEPT, rewritten=rewritten, shown=shown, drops_kept=not corpus.writes_kept)
    [listed] = (file for file in settled.files if file.path == REMOVED)
    documents = _selecting(documents, "Clean", selection)
    excerpts = _earlier_excerpts(run, documents, selection, scope)
    return documents, Selected(removals, WorkFile(folder, listed), examples, excerpts=excerpts)


def mix(run: JobRun, documents: Feed, weighed: Sequence[Checkpoint]) -> tuple[Feed, Mixture]:
    """Give each record of `train` as often as its source's share of the budget asks."""
    job = run.plan.job
    tasks = run.plan.corpus.task_table
    budget = Budget.of(job.input)
    available = [0] * len(budget.names)
    for checkpoint in weighed:
        available[tasks.source(checkpoint.part.task)] += checkpoint.counters.available
    if refusal := budget.refusal(available):
        raise refusal
    numbering = Numbering.of(weighed)
    folder = run.checkpoints("weighed").products
    run.perform_once("Mixing", "mixed", Mixer(budget, job.shuffle_seed or 0, numbering, tasks, folder).mix)
    selection = Selection(numbering, folder, COPIES_FILE, repeats=job.shuffle_seed is not None)
    return _selecting(documents, "Mix", selection), Mixture.model_validate_json(folder.fetch(MIXTURE_FILE))


def _cleaning(run: JobRun) -> Cleaning:
    """What is large goes to the workers through the output's folder."""
    plan = run.plan
    output = run.claim.output
    evaluation = plan.evaluation.stored(output.work) if plan.evaluation else None
    tokenizer = StoredTokenizer.of(plan.tokenizer, output)
    filters = [replace(own, tokenizer=tokenizer, evaluation=evaluation) for own in plan.filters]
    settings = plan.job.clean
    columns = document_schema(plan.corpus.specs[0]).names
    likeness = MinHashSettings(
        settings.similarity if settings.duplicates == "near" else None,
        signatures=similar_texts_in(columns),
        has_split_keys=plan.corpus.given_splits != [TRAIN] and not is_its_own_key(columns),
    )
    return Cleaning(filters, likeness if settings.duplicates else None, plan.corpus.task_table, plan.corpus.shares)


def _held_out(run: JobRun, numbering: Numbering) -> HeldOut:
    corpus = run.plan.corpus
    places = range(numbering.part_count)
    others = (place for place in places if not corpus.task_table.is_train(numbering.part_at(place).task))
    ends = [*(numbering.records_before(one.first_task) for one in corpus.appends[1:]), numbering.record_count]
    return HeldOut(list(map(numbering.records_at, others)), ends, spares_common_keys=not run.plan.job.output.split_by)


def _with_evaluation_texts(run: JobRun, examples: Examples) -> Examples:
    texts = texts_at(run.plan.job.clean.exclude, (hit.number for hit in examples.evaluation_hits))
    hits = [
        hit.model_copy(update={"text": texts.get(hit.number, "")[:_MOST_CHARS_OF_A_HIT]})
        for hit in examples.evaluation_hits
    ]
    return examples.model_copy(update={"evaluation_hits": hits})


def _match(run: JobRun, matching: Matching) -> Matching:
    steps: Sequence[tuple[Make, Exchange]] = (
        (matching.send_keys, matching.keys),
        (matching.pair, matching.pairs),
        (matching.answer, matching.answers),
    )
    for number, (step, exchange) in enumerate(steps, 1):
        title = f"Matching, step {number} of 4"
        run.perform(title, exchange.name, exchange.writers, step)
        run.finish_exchange(title, exchange.name, exchange)
    run.perform("Matching, step 4 of 4", "compared", matching.group_count, matching.compare)
    return matching


def _earlier_excerpts(run: JobRun, documents: Feed, selection: Selection, scope: Scope) -> list[Excerpt]:
    """The report's pairs get their text as they are encoded, and an append encodes only what is new."""
    places = (selection.numbering.within_parts(range(record, record + 1)) for record in selection.shown)
    parts = frozenset(part for part, _ in chain.from_iterable(places) if part.task < scope.first_task)
    survey = per_part(PartSurveyor, run.checkpoints("shown"))
    checkpoints = run.stage("Reading pairs", "shown", documents.only(Scope(parts)), survey)
    return [excerpt for checkpoint in checkpoints for excerpt in checkpoint.counters.excerpts]


def _check_some_stay(run: JobRun, cleaned: Sequence[Checkpoint], removals: Removals) -> None:
    tasks = run.plan.corpus.task_table
    by_source = Counter[int]()
    for checkpoint in cleaned:
        if tasks.is_train(checkpoint.part.task):
            by_source[tasks.source(checkpoint.part.task)] += checkpoint.counters.good_records
    for source, spec in enumerate(run.plan.corpus.specs):
        if spec.source and by_source[source] == removals.by_source[source] > 0:
            _log.warning("Every record of the source %s was removed. %s will say why.", spec.source, REMOVED)
    records = by_source.total()
    if records and records == sum(removals.by_source):
        reasons = ", ".join(f"{count:,} by {reason}" for reason, count in removals.by_reason.items())
        raise DataError(
            f"there are no rows: all {records:,} records of train were removed ({reasons}). "
            "Loosen `clean`, and run with --overwrite."
        )


def _selecting(documents: Feed, label: str, selection: Selection) -> Feed:
    def read(begin: Any, tasks: Any, workers: Workers) -> Any:
        selector = each_part(partial(PartSelector, selection), workers, output=Batch)
        return documents.read(begin, tasks, workers) | label >> selector

    return documents._replace(read=read)
