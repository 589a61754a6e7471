"""Refusing what a job asks of splits that its input does not have."""

from collections.abc import Sequence

from tokenmill_beam.job.schema import Job
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.sources.finding.advice import as_yaml
from tokenmill_beam.sources.finding.given_splits import map_of, split_in
from tokenmill_beam.sources.formats import Kind
from tokenmill_beam.sources.planning.corpus import Corpus
from tokenmill_beam.sources.planning.source import Source


def check_splits(job: Job, corpus: Corpus) -> None:
    """Refuse settings that don't suit the input's splits. Most of them apply to `train` alone."""
    check_shares(job.output.splits, corpus.given_splits)
    check_shuffle(job.output.shuffle_seed, corpus)
    needs = {
        "a vocabulary is counted on": job.tokenizer.is_learned,
        "`clean` takes records out of": any(not step.rewrites for step in job.steps),
        "a budget is that of": job.input.has_budget,
    }
    needed = [what for what, is_needed in needs.items() if is_needed]
    if needed and TRAIN not in corpus.given_splits:
        raise JobError("input.path", f"{needed[0]} train, and the input has only {corpus.given_splits[0]}")


def check_shuffle(seed: int | None, corpus: Corpus) -> None:
    """Refuse a seed for an input without `train`. Only that is shuffled, so the seed would be ignored."""
    if seed is None or TRAIN in corpus.given_splits:
        return
    given = ", ".join(corpus.given_splits)
    if corpus.sources[0].name:
        raise JobError("output.shuffle_seed", f"shuffles train, and the sources have only {given}")
    renamed = min(corpus.given_splits, key=lambda split: split_in(split) != TRAIN)
    paths = corpus.sources[0].spec.settings.path
    if isinstance(paths, dict):
        entries = (f"{TRAIN if split == renamed else split}: {as_yaml(own)}" for split, own in paths.items())
        advice = "{" + ", ".join(entries) + "}"
    else:
        splits = {file.name: TRAIN if file.split == renamed else file.split for file in corpus.files}
        advice = map_of([(corpus.root.removesuffix("/"), splits)])
    reason = f"shuffles train, and the input has only {given}"
    raise JobError("output.shuffle_seed", f"{reason}. To shuffle {renamed}, name it train:\n  path: {advice}")


def check_shares(shares: dict[str, float], given: Sequence[str]) -> None:
    if shares and TRAIN not in given:
        raise JobError("output.splits", f"are held out of train, and the input has only {', '.join(given)}")
    for name in shares:
        if name.lower() in map(str.lower, given):
            raise JobError("output.splits", f"the input has a split {name!r} already. Hold out one of another name")


def check_split_key(source: Source, name: str | None) -> None:
    """Refuse a field that `output.split_by` can't go by. The messages of a conversation will do."""
    if name and source.spec.kind_of(name) not in (Kind.JSON, Kind.TEXT_OR_JSON):
        source.sample.check_value("output.split_by", name)
