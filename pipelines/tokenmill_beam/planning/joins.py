"""Whether a run joins its parts' shards, which has to be known before it writes the first."""

from tokenmill_beam.job.schema import Job
from tokenmill_beam.sources.planning.corpus import Corpus
from tokenmill_beam.sources.tasks import unpacked_size
from tokenmill_beam.stages.grouping import Grouping
from tokenmill_beam.store.manifest import Manifest

_SPLITS_OF_A_TRAINER = 3
_MARGIN = 4
"""Of the text in a compressed file, beyond the guess from its size."""


def grouping_of(job: Job, corpus: Corpus, earlier: Manifest | None) -> Grouping | None:
    """The groups of a first run, or of one that repairs an earlier output or appends to it."""
    if earlier and len(corpus.appends) == len(earlier.appended) + 1:
        joined = [file.parts for file in earlier.origins if file.parts]
        return Grouping(as_before=joined) if joined else None
    named = job.output.max_shards
    if job.output.shard_size and not named:
        return None
    most = named or _usual_limit(job, corpus)
    if earlier:
        # An append leaves room for those to come.
        most = max(1, (most - max(map(len, earlier.by_split().values()))) // 2)
    return Grouping(most) if named or _likely_parts(job, corpus, _MARGIN) > most else None


def warnings(job: Job, corpus: Corpus) -> list[str]:
    most = _usual_limit(job, corpus)
    if job.output.max_shards or not job.output.shard_size or (parts := _likely_parts(job, corpus, 0)) <= most:
        return []
    return [
        f"output.shard_size gives about {parts:,.0f} shards, which may be more than a trainer or the Hub takes. "
        f"To join them, set output.max_shards to {most}."
    ]


def _usual_limit(job: Job, corpus: Corpus) -> int:
    """The most shards in each split."""
    kind = job.output.shard_kind
    if kind.most_shards:
        return kind.most_shards // min(len(corpus.given_splits) + len(job.output.splits), _SPLITS_OF_A_TRAINER)
    return kind.most_files // len(kind.extensions)


def _likely_parts(job: Job, corpus: Corpus, margin: int) -> float:
    """How many parts the run's own files give."""
    append = corpus.appends[-1]
    files = [file for file in corpus.files if file.append == len(corpus.appends) - 1]
    growth = unpacked_size(files) - sum(file.size for file in files)
    size = (unpacked_size(files) + margin * growth) * max(job.input.budget.max_epochs)
    return max(sum(task.number >= append.first_task for task in corpus.tasks), size / append.shard_size)
