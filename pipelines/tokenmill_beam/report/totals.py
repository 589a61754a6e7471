"""From the checkpoints of all parts to an output's ledger, with a check that nothing was lost."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import groupby
from typing import Any, NamedTuple

from tokenmill.errors import DataError
from tokenmill.tokenizer import Tokenizer
from tokenmill.tokenizer_files import learned_figures
from tokenmill_beam.lifecycle.claim import tokenizer_paths
from tokenmill_beam.lifecycle.identity import DECIDING
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.sources.digests import RangeRead, final_reads
from tokenmill_beam.sources.identity import is_its_own_key
from tokenmill_beam.sources.planning.changes import KnownFile, content_fingerprint
from tokenmill_beam.sources.planning.corpus import Corpus
from tokenmill_beam.sources.reading.documents import document_schema
from tokenmill_beam.steps.encoding.arrangement import Arrangement
from tokenmill_beam.steps.mixing.selected import Selected
from tokenmill_beam.store.checkpoints import Checkpoint, in_full
from tokenmill_beam.store.counters import Counters
from tokenmill_beam.store.ledger import Ledger
from tokenmill_beam.store.long_lists import LongList
from tokenmill_beam.store.manifest import (
    FORMAT_VERSION,
    LEFT_OUT,
    Appended,
    Inputs,
    Manifest,
    Shard,
    StoredFile,
    TokenizerFacts,
)
from tokenmill_beam.store.output import Output, WorkFile
from tokenmill_beam.store.rejections import Rejection, RejectionList
from tokenmill_beam.store.removals import Examples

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
    """Those of the rejected and the removed records, by name."""
    written: frozenset[str]
    """The shards that this run made."""
    examples: Examples


class Making(NamedTuple):
    """What an output is made by."""

    output: Output
    job: dict[str, dict[str, Any]]
    corpus: Corpus | None
    tokenizer: Tokenizer
    arrangement: Arrangement


class Earlier(NamedTuple):
    """The output that is appended to."""

    ledger: Ledger
    prefix: str
    """What now comes before the names of its input files."""


def add_up(
    checkpoints: Sequence[Checkpoint], making: Making, selected: Selected, earlier: Earlier | None = None
) -> Totals:
    """The checkpoints are those of the shards and of any survey, in the order of their parts."""
    output, job, corpus, tokenizer, arrangement = making
    before = earlier.ledger.under(earlier.prefix) if earlier else None
    rejections = RejectionList(output)
    if before and earlier and before.counters.rejected:
        rejections.go_on_from(before.first_rejections, earlier.prefix)
    counters, reads, members_passed_over = _sums(in_full(output, checkpoints), before, rejections)
    written = [shard for checkpoint in checkpoints for shard in checkpoint.shards]
    shards = _in_order([*(before.manifest.shards if before else ()), *written], corpus)
    _check_records(counters, shards, rejections.first, selected)
    if corpus:
        _check_corpus(counters, shards, corpus)
        if not job["output"]["split_by"] and not earlier:
            _check_shares(counters, corpus)
    train_tokens = sum(shard.tokens for shard in shards if shard.split == TRAIN)
    sources = before.manifest.sources if before else {}
    inputs = None
    if corpus:
        inputs = Inputs(
            files=len(corpus.files), bytes=corpus.size, fingerprint=content_fingerprint(reads), commits=corpus.commits
        )
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        job=job,
        inputs=inputs,
        appended=_appended(corpus) if corpus else [],
        has_row_hashes=bool(corpus and corpus.hashes_rows),
        tokenizer=_facts(tokenizer, arrangement),
        columns=arrangement.layout.columns,
        classes=list(arrangement.shape.classes) if arrangement.shape.classes else None,
        versions={name: version(name) for name in (*DECIDING, "apache-beam", "numba")},
        documents=counters.documents,
        rejected=counters.rejected,
        removed=selected.removed,
        removed_by=selected.removals.by_reason if selected.removals else {},
        unused=selected.unused,
        repeats=selected.repeats,
        sources=selected.source_figures(corpus, checkpoints, counters, train_tokens, sources) if corpus else {},
        dropped=counters.dropped,
        truncated=counters.truncated,
        rows=sum(shard.rows for shard in shards),
        tokens=sum(shard.tokens for shard in shards),
        statistics=_statistics(counters, members_passed_over, selected),
        unread_keys=sorted(counters.unread_keys),
        files=[StoredFile.of(path, content) for path, content in tokenizer_paths(tokenizer.spec.files).items()],
        shards=shards,
    )
    ledger = Ledger(
        manifest=manifest,
        shard_size=corpus.appends[0].shard_size if corpus else None,
        next_task=max(checkpoints[-1].part.task, corpus.tasks[-1].number if corpus else 0) + 1,
        files=LongList.of(KnownFile, map(KnownFile.portable, corpus.as_listed() if corpus else ())),
        reads=reads,
        counters=replace(counters, progress=0, excerpts=[]),
        first_rejections=rejections.first,
        removals=selected.removals,
    )
    lists = {made.entry.path: made for made in (rejections.finish(), selected.removed_file) if made}
    return Totals(ledger, lists, frozenset(shard.path for shard in written), selected.examples_with_texts(counters))


def _sums(
    checkpoints: Iterable[Checkpoint], before: Ledger | None, rejections: RejectionList
) -> tuple[Counters, LongList[RangeRead], int]:
    """The counters, all reads, and the archives' members that those passed over. It is one pass, as checkpoints are large."""
    counters = Counters.total([before.counters] if before else [])
    passed_over = 0

    def reads() -> Iterator[RangeRead]:
        yield from before.reads if before else ()
        for _, of_task in groupby(checkpoints, key=lambda checkpoint: checkpoint.part.task):
            own = []
            for checkpoint in of_task:
                rejections.add(checkpoint.counters)
                counters.add(replace(checkpoint.counters, reads=[], rejections=[], names=Counter()))
                own += checkpoint.counters.reads
            yield from final_reads(own)

    def counted(read: RangeRead) -> RangeRead:
        nonlocal passed_over
        passed_over += read.passed_over
        return read

    packed = LongList.of(RangeRead, map(counted, reads()))
    return counters, packed, passed_over


def _in_order(shards: Sequence[Shard], corpus: Corpus | None) -> list[Shard]:
    found = sorted({shard.split for shard in shards}, key=lambda name: (name != TRAIN, name))
    splits = corpus.splits if corpus else found
    return sorted(shards, key=lambda shard: splits.index(shard.split))


def _appended(corpus: Corpus) -> list[Appended]:
    names = defaultdict(list)
    for file in corpus.files:
        names[file.append].append(file.name)
    later = enumerate(corpus.appends[1:], 1)
    return [Appended(first_task=one.first_task, shard_size=one.shard_size, files=names[place]) for place, one in later]


def _statistics(counters: Counters, members_passed_over: int, selected: Selected) -> dict[str, int]:
    figures = {name: getattr(counters, name) for name in _STATISTICS}
    figures["members_passed_over"] = members_passed_over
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
            f"{counters.written:,} written, {counters.rejected:,} rejected and {counters.dropped + left_out:,} dropped. "
            "A step of your own should leave records out with Batch.filter."
        )
    if not shards:
        fates = f"{counters.rejected:,} were rejected and {counters.dropped:,} dropped"
        if counters.untrained:
            fates += f", {counters.untrained:,} of those for having nothing to train on"
        message = f"there are no rows: of {counters.documents:,} records, {fates}."
        if selected.unused:
            message += f" The budget took none of the {selected.unused:,} others."
        if rejections:
            first = rejections[0]
            message += f"\nThe first rejected: {first.file}, {first.unit} {first.number}: {first.reason}"
        raise DataError(message)


def _check_corpus(counters: Counters, shards: Sequence[Shard], corpus: Corpus) -> None:
    if empty := sorted(set(corpus.splits) - {shard.split for shard in shards}):
        is_by_share = corpus.shares and empty[0] in (TRAIN, *corpus.shares)
        advice = "Change the shares in output.splits" if is_by_share else "Leave it out of input.path"
        raise DataError(
            f"the split {empty[0]!r} came out empty, as none of {counters.documents:,} records gave it a row. "
            f"{advice}, and run with --overwrite."
        )
    seen = {name for spec in corpus.specs for name in spec.keep if name not in spec.unseen}
    if absent := [
        name for spec in corpus.specs for name in spec.unseen if name not in seen and not counters.filled[name]
    ]:
        raise DataError(f"no record has the field {absent[0]!r}. Correct input.keep, and run with --overwrite.")


def _check_shares(counters: Counters, corpus: Corpus) -> None:
    """Refuse a held-out split that a common key has swollen, where the sample had too little of that key to tell."""
    if is_its_own_key(document_schema(corpus.specs[0]).names):
        return
    records = counters.written + counters.dropped
    for split, share in corpus.shares.items():
        if counters.held_out[split] > 2 * share * records + _CHANCE_EXCESS:
            raise DataError(
                f"the split {split!r} has {counters.held_out[split]:,} of {records:,} records, far above its share, as "
                "many have one prompt, query or first text. Name a field in output.split_by, and run with --overwrite."
            )


def _facts(tokenizer: Tokenizer, arrangement: Arrangement) -> TokenizerFacts:
    return TokenizerFacts(
        sha256=tokenizer.spec.sha256,
        engine=tokenizer.engine.name,
        size=tokenizer.size,
        pad_id=arrangement.spec.pad_id,
        eos_id=arrangement.spec.eos_id,
        learned=learned_figures(tokenizer.spec.files),
    )
