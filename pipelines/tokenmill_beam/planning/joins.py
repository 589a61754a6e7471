"""Whether a run joins its parts' shards, which has to be known before it writes the first."""

from tokenmill_beam.planning.plan import Plan
from tokenmill_beam.sources.tasks import unpacked_size
from tokenmill_beam.stages.joining import Grouping

_MARGIN = 4
"""Of the text in a compressed file, beyond the guess from its size."""


def grouping_of(plan: Plan) -> Grouping | None:
    earlier = plan.earlier
    if earlier and len(plan.corpus.appends) == len(earlier.appended) + 1:
        joined = [file.parts for file in earlier.origins if file.parts]
        return Grouping(as_before=joined) if joined else None
    most = plan.job.output.shard_limit(len(plan.request.splits))
    if most is None:
        return None
    if earlier:
        # An append leaves room for those to come.
        most = max(1, (most - max(map(len, earlier.by_split().values()))) // 2)
    return Grouping(most) if plan.job.output.max_shards or _likely_parts(plan) > most else None


def _likely_parts(plan: Plan) -> float:
    """How many parts the run's own files give, by a generous guess."""
    corpus = plan.corpus
    append = corpus.appends[-1]
    files = [file for file in corpus.files if file.append == len(corpus.appends) - 1]
    growth = unpacked_size(files) - sum(file.size for file in files)
    size = (unpacked_size(files) + _MARGIN * growth) * max(plan.job.input.budget.max_epochs)
    return max(sum(task.number >= append.first_task for task in corpus.tasks), size / append.shard_size)
