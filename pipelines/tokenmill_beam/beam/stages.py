"""Stages as one chain of Beam transforms, for workers that share nothing but storage.

Each stage waits for all of the one before, finds its tasks on one worker, and spreads them over all. Only tasks and
empty tokens pass between steps. There is no side input, tag or branch, which Beam's Dask runner gets wrong.
"""

import contextlib
import platform
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import apache_beam as beam

from tokenmill.errors import DataError, TokenmillError
from tokenmill_beam.beam.do_fns import each
from tokenmill_beam.job.code import code_digest
from tokenmill_beam.stages.stage import Stage, Task
from tokenmill_beam.store.graph_log import GraphLog

TOKEN = (0, None)
"""What a step gives to say that it is done. All tokens have one key, so grouping them waits for the last."""
KEYED = tuple[int, Any]
"""The type of tokens and of keyed tasks. Only a number has the same hash in all of Dask's processes."""


def start(pipeline: beam.Pipeline, lanes: int = 1) -> beam.PCollection:
    """The tokens that set off a chain. On Dask, their number is that of the tasks which can run at once."""
    return pipeline | "Start" >> beam.Create([TOKEN] * lanes).with_output_types(KEYED)


def chain(tokens: beam.PCollection, stages: Sequence[Stage], code: str | None = None) -> beam.PCollection:
    """Run some stages in order. Whoever waits for the last tokens concludes the last stage.

    `code` is the digest of the launcher's code, which a worker has to share whenever it joins.
    """
    for place, stage in enumerate(stages):
        link = _Link(place, stages[place - 1] if place else None, stage, code)
        tokens |= label_of(place, stage) >> _RunStage(link)
    return tokens


def label_of(place: int, stage: Stage) -> str:
    return f"{place + 1}. {stage.title}"


@dataclass(frozen=True)
class _Link:
    """The work of one stage in a chain. A runner may do any of it again, also twice at once."""

    place: int
    previous: Stage | None
    stage: Stage
    code: str | None

    def find_tasks(self, tokens: object) -> Iterator[tuple[int, Task | None]]:
        """Key the waiting tasks so that they spread evenly, and so that a second search gives each the same key."""
        with self._on_a_worker():
            if self.previous:
                self.previous.conclude(self.previous.finished())
            backlog = self.stage.backlog()
            if backlog.tasks:
                GraphLog(self.stage.output).begin(self.place, backlog.workload)
        # Without any element, the later stages would be skipped and the pipeline would pass for done.
        yield TOKEN
        yield from ((task.number + min(task.only or [0]), task) for task in backlog.tasks)

    def run_tasks(self, group: tuple[int, Iterable[Task | None]]) -> Iterator[tuple[int, None]]:
        with self._on_a_worker():
            for task in filter(None, group[1]):
                self.stage.run_task(task)
        yield TOKEN

    @contextlib.contextmanager
    def _on_a_worker(self) -> Iterator[None]:
        try:
            if self.code and self.code != code_digest():
                node = platform.node()
                raise DataError(f"a worker on {node} has other code of Tokenmill's. Install the same everywhere.")
            yield
        except TokenmillError as error:
            GraphLog(self.stage.output).fail(self.place, error)
            raise


class _RunStage(beam.PTransform):
    def __init__(self, link: _Link) -> None:
        super().__init__()
        self._link = link

    def expand(self, tokens: beam.PCollection) -> beam.PCollection:
        return (
            tokens
            | "Wait" >> beam.GroupByKey()
            | "Find tasks" >> each(self._link.find_tasks, output=KEYED)
            # On Dask, a Reshuffle would leave all tasks in one partition.
            | "Distribute" >> beam.GroupByKey()
            | "Run tasks" >> each(self._link.run_tasks, output=KEYED)
        )
