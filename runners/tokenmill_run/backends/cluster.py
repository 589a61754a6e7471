"""What the runners with remote workers share: a job is one graph, whose workers report through storage."""

import contextlib
import logging
from collections.abc import Iterator, Sequence

import apache_beam as beam

from tokenmill.commits import repository_of
from tokenmill.errors import TokenmillError
from tokenmill_beam.beam.stages import chain, label_of, start
from tokenmill_beam.driver.runner import worker_failure
from tokenmill_beam.job.code import code_digest
from tokenmill_beam.planning.plan import Plan
from tokenmill_beam.stages.stage import Stage
from tokenmill_beam.store.graph_log import GraphLog
from tokenmill_run.backends.watching import watching


def build_graph(pipeline: beam.Pipeline, stages: Sequence[Stage], lanes: int = 1) -> GraphLog:
    """Add the stages to a pipeline. Returns the log that its workers will write, which is empty so far."""
    chain(start(pipeline, lanes), stages, code_digest())
    log = GraphLog(stages[0].output)
    log.clear()
    return log


def show_graph(stages: Sequence[Stage]) -> None:
    steps = "".join(f"\n  {label_of(place, stage)}" for place, stage in enumerate(stages))
    logging.getLogger("tokenmill").info("The job has these steps:%s", steps)


@contextlib.contextmanager
def following(log: GraphLog) -> Iterator[None]:
    """Show a graph's progress, and raise a failure as the worker raised it."""
    try:
        with watching(log.begun):
            yield
    except Exception as error:
        if failure := log.failure():
            raise failure from error
        if isinstance(error, TokenmillError):
            raise
        raise worker_failure(f"{type(error).__name__}: {error}") from error


def first_files(plan: Plan) -> list[str]:
    """The URLs to try a worker's access on: one file for each source and each dataset on the Hub."""
    firsts = {(file.source, repository_of(file.url)): file.url for file in reversed(plan.corpus.files)}
    return sorted(set(firsts.values()))
