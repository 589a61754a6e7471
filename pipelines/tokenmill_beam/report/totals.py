"""From the checkpoints of all parts to an output's ledger, with a check that nothing was lost."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import groupby
from typing import Any, NamedTuple

from tokenmill.errors import DataError
from tokenmill.tokenizer import Tokenizer
from tokenmill.tokenizer_files import learned_figures
from tokenmill_beam.encoding.figures import LENGTH_EDGES
from tokenmill_beam.lifecycle.claim import entries_of
from tokenmill_beam.lifecycle.identity import DECIDING
from tokenmill_beam.lifecycle.state import tokenizer_paths
from tokenmill_beam.planning.plan import Plan
from tokenmill_beam.records.as_text import RecordFormat
from tokenmill_beam.records.rows import RowFormat
from tokenmill_beam.report.selected import Selected
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.sources.digests import RangeRead, final_reads
from tokenmill_beam.sources.planning.changes import KnownFile, content_fingerprint
from tokenmill_beam.sources.planning.corpus import Corpus
from tokenmill_beam.store.checkpoints import Checkpoint, read_in_full
from tokenmill_beam.store.counters import Counters
from tokenmill_beam.store.files import Origins, Shard
from tokenmill_beam.store.ledger import Ledger
from tokenmill_beam.store.long_lists import LongList
from tokenmill_beam.store.manifest import (
    FORMAT_VERSION,
    LEFT_OUT,
    NO_TOKENIZER,
    PASSED_OVER,
    Appended,
    Inputs,
    Manifest,
    TokenizerFacts,
)
from tokenmill_beam.store.output import Output, WorkFile
from tokenmill_beam.store.rejections import Rejection, RejectionList
from tokenmill_beam.store.removals import Examples
from tokenmill_beam.store.shards import ShardOptions

_CHANCE_EXCESS = 200
_STATISTICS = (
    "capped_queries",
    "checked_bytes",
    "encoded",
    "pairs",
    "special_text",
    "too_long",
    "trained",
    "unbounded_scores",
    "unknown",
    "untrained",
)


@dataclass(frozen=True)
class Totals:
    ledger: Ledger
    lists: dict[str, WorkFile]
    """The lists of the rejected, the removed and the unused records, by name."""
    written: frozenset[str]
    """The shards that this run made."""
    examples: Examples


class OutputFacts(NamedTuple):
    """What an output is made by."""

    output: Output
    job: dict[str, dict[str, Any]]
    tokenizer: Tokenizer | None
    row_format: RowFormat | RecordFormat
    plan: Plan | None = None
    """The job's plan, or None for a user's own pipeline."""


class Earlier(NamedTuple):
    """The output that is appended to."""

    ledger: Ledger
    prefix: str
    """What now comes before the names of its input files."""


def add_up(
    checkpoints: Sequence[Checkpoint],
    facts: OutputFacts,
    selected: Selected | None = None,
    earlier: Earlier | None = None,
) -> Totals:
    """Sum up an output from the checkpoints of its shards and of any count before a shuffle, in their parts' order."""
    output, job, tokenizer, row_format, plan = facts
    corpus = plan and plan.corpus
    labels = row_format.shape.labels
    before = earlier.ledger.under(earlier.prefix) if earlier else None
    rejections = RejectionList(output)
    if before and earlier and before.counters.rejected:
        rejections.go_on_from(before.first_rejections, earlier.prefix)
    counters, reads = _sums(read_in_full(output, checkpoints), before, rejections)
    selected = selected or Selected.of(counters)
    written = [shard for checkpoint in checkpoints for shard in checkpoint.shards]
    shards = _in_order([*(before.manifest.shards if before else ()), *written], plan)
    _check_records(counters, shards, rejections.first, selected)
    if plan:
        _check_corpus(counters, shards, plan)
        if not (plan.job.output.split_by or plan.shape.is_its_own_key or earlier):
            _check_shares(counters, plan.split_rule.shares, selected)
    train_tokens = sum(shard.tokens for shard in shards if shard.split == TRAIN)
    if isinstance(row_format, RowFormat):
        assert tokenizer is not None
        columns, dtype = row_format.columns, ShardOptions.of(row_format.shard_kind, tokenizer).dtype.name
    else:
        assert plan is not None
        columns, dtype, train_tokens = plan.record_columns, None, counters.source_tokens.total()
    sources = before.manifest.sources if before else {}
    inputs = None
    if corpus:
        fingerprint = content_fingerprint(reads)
        inputs = Inputs(files=len(corpus.files), bytes=corpus.size, fingerprint=fingerprint, commits=corpus.commits)
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        job=job,
        inputs=inputs,
        appended=_appended(corpus) if corpus else [],
        has_row_hashes=bool(plan and plan.split_rule.as_in_format_2),
        tokenizer=_facts(tokenizer, row_format) if tokenizer else NO_TOKENIZER,
        columns=columns,
        dtype=dtype,
        classes=list(labels.classes) if labels and labels.classes else None,
        versions={name: version(name) for name in (*DECIDING, "apache-beam", "numba")},
        documents=counters.documents,
        rejected=counters.rejected,
        removed=selected.removed,
        removed_by=selected.removals.by_reason if selected.removals else {},
        steps=selected.removals.steps if selected.removals else {},
        unused=selected.unused,
        repeats=selected.repeats,
        sources=selected.source_figures(corpus, checkpoints, counters, train_tokens, sources) if corpus else {},
        dropped=counters.dropped,
        truncated=counters.truncated,
        rows=sum(shard.rows for shard in shards),
        tokens=sum(shard.tokens for shard in shards),
        statistics=_statistics(counters, sum(read.passed_over for read in reads), selected),
        unread_keys=sorted(counters.unread_keys),
        files=entries_of(tokenizer_paths(tokenizer.spec.files if tokenizer else {})),
        shards=shards,
        origins=[*(before.manifest.origins if before else ()), *origins_in(checkpoints)],
    )
    ledger = Ledger(
        manifest=manifest,
        shard_size=corpus.appends[0].shard_size if corpus else None,
        next_task=max(checkpoints[-1].part.task, corpus.tasks[-1].number if corpus else 0) + 1,
        files=LongList.of(KnownFile, map(KnownFile.portable, corpus.as_listed() if corpus else ())),
        reads=reads,
        counters=replace(counters, progress=0),
        first_rejections=rejections.first,
        removals=selected.removals,
    )
    lists = rejections.finish() | {file.entry.path: file for file in selected.lists}
    return Totals(ledger, lists, frozenset(shard.path for shard in written), selected.examples)


def origins_in(checkpoints: Iterable[Checkpoint]) -> list[Origins]:
    return [one.origins for one in checkpoints if one.origins]


def _sums(
    checkpoints: Iterable[Checkpoint], before: Ledger | None, rejections: RejectionList
) -> tuple[Counters, LongList[RangeRead]]:
    """The counters and all reads, in one pass over the checkpoints, which are large."""
    counters = Counters.total([before.counters] if before else [])

    def reads() -> Iterator[RangeRead]:
        yield from before.reads if before else ()
        for _, of_task in groupby(checkpoints, key=lambda checkpoint: checkpoint.part.task):
            own = []
            for checkpoint in of_task:
                rejections.add(checkpoint.counters)
                counters.add(replace(checkpoint.counters, reads=[], rejections=[], names=Counter()))
                own += checkpoint.counters.reads
            yield from final_reads(own)

    return counters, LongList.of(RangeRead, reads())


def _in_order(shards: Sequence[Shard], plan: Plan | None) -> list[Shard]:
    found = sorted({shard.split for shard in shards}, key=lambda name: (name != TRAIN, name))
    splits = plan.request.splits if plan else found
    return sorted(shards, key=lambda shard: splits.index(shard.split))


def _appended(corpus: Corpus) -> list[Appended]:
    names = defaultdict(list)
    for file in corpus.files:
        names[file.append].append(file.name)
    later = enumerate(corpus.appends[1:], 1)
    return [Appended(first_task=one.first_task, shard_size=one.shard_size, files=names[place]) for place, one in later]


def _statistics(counters: Counters, members_passed_over: int, selected: Selected) -> dict[str, int]:
    figures = {name: getattr(counters, name) for name in _STATISTICS}
    figures[f"members{PASSED_OVER}"] = members_passed_over
    figures |= {f"{kind}{PASSED_OVER}": count for kind, count in counters.passed_over.items()}
    figures["length_bound"] = int(LENGTH_EDGES[max(counters.lengths)]) if counters.lengths else 0
    figures["tokens_lost"] = counters.cut + counters.cut_from_targets
    figures["short_evaluation_texts"] = selected.removals.short_evaluation_texts if selected.removals else 0
    figures |= {LEFT_OUT + kind.replace(" ", "_"): count for kind, count in counters.left_out.items()}
    return {name: figure for name, figure in sorted(figures.items()) if figure}


def _check_records(
    counters: Counters, shards: Sequence[Shard], rejections: Sequence[Rejection], selected: Selected
) -> None:
    left_out = selected.removed + selected.unused
    if counters.documents + selected.repeats != counters.written + counters.rejected + counters.dropped + left_out:
        raise DataError(
            f"records went missing: {counters.documents + selected.repeats:,} were read, but "
            f"{counters.written:,} written, {counters.rejected:,} rejected and {counters.dropped + left_out:,} "
            "dropped. A step of your own should leave records out with Batch.filter."
        )
    if not shards:
        fates = f"{counters.rejected:,} were rejected and {counters.dropped:,} dropped"
        if counters.untrained:
            fates += f", {counters.untrained:,} of those for having nothing to train on"
        message = f"there are no rows: of {counters.documents:,} records, {fates}."
        if counters.passed_over:
            message += f" {counters.passed_over.total():,} others were passed over."
        if selected.unused:
            message += f" The budget took none of the {selected.unused:,} others."
        if rejections:
            first = rejections[0]
            message += f"\nThe first rejected: {first.file}, {first.unit} {first.number}: {first.reason}"
        raise DataError(message)


def _check_corpus(counters: Counters, shards: Sequence[Shard], plan: Plan) -> None:
    shares = plan.split_rule.shares
    if empty := sorted(set(plan.request.splits) - {shard.split for shard in shards}):
        is_by_share = shares and empty[0] in (TRAIN, *shares)
        advice = "Change the shares in output.splits" if is_by_share else "Leave it out of input.path"
        dropped = f"The layout dropped {counters.dropped:,} of them. " if counters.dropped else ""
        raise DataError(
            f"the split {empty[0]!r} came out empty, as none of {counters.documents:,} records gave it a row. {dropped}"
            f"{advice}, and run with --overwrite."
        )
    seen = {name for maker in plan.makers for name in maker.spec.keep if name not in maker.unseen}
    unseen = (name for maker in plan.makers for name in maker.unseen if name not in seen)
    if absent := [name for name in unseen if not counters.filled[name]]:
        raise DataError(f"no record has the field {absent[0]!r}. Correct input.keep, and run with --overwrite.")


def _check_shares(counters: Counters, shares: Mapping[str, float], selected: Selected) -> None:
    """Refuse a held-out split that a common key has swollen, where the sample had too little of that key to tell."""
    records = counters.written + counters.dropped + selected.unused - selected.repeats
    for split, share in shares.items():
        if counters.held_out[split] > 2 * share * records + _CHANCE_EXCESS:
            raise DataError(
                f"the split {split!r} has {counters.held_out[split]:,} of {records:,} records, far above its "
                "share, as many have one prompt, query or first text. Name a field in output.split_by, and run with "
                "--overwrite."
            )


def _facts(tokenizer: Tokenizer, row_format: RowFormat | RecordFormat) -> TokenizerFacts:
    roles = row_format.spec if isinstance(row_format, RowFormat) else tokenizer
    return TokenizerFacts(
        sha256=tokenizer.spec.sha256,
        engine=tokenizer.engine.name,
        size=tokenizer.size,
        pad_id=roles.pad_id,
        eos_id=roles.eos_id,
        learned=learned_figures(tokenizer.spec.files),
    )
