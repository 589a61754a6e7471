"""A stage as a Beam transform, for workers that share nothing but storage."""

import platform
from functools import partial

import apache_beam as beam

from tokenmill.errors import DataError
from tokenmill_beam.beam.do_fns import each
from tokenmill_beam.job.code import code_digest
from tokenmill_beam.stages.stage import Backlog


class RunStage(beam.PTransform):
    """Runs the tasks of a stage. It gives nothing, as the work is in the stage's files and checkpoints.

    Args:
        code: The digest of the launcher's code, which a worker has to share whenever it joins.
    """

    def __init__(self, backlog: Backlog, code: str | None = None) -> None:
        super().__init__(backlog.stage.title)
        self._run = partial(_run_task, backlog=backlog, code=code)
        self._count = len(backlog.tasks)

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        return begin | beam.Create(range(self._count)) | "Work" >> each(self._run)


def _run_task(place: int, backlog: Backlog, code: str | None) -> tuple[()]:
    if code and code != code_digest():
        raise DataError(f"a worker on {platform.node()} has other code of Tokenmill's. Install the same everywhere.")
    for part in backlog.stage.waiting_parts(backlog.tasks[place]):
        backlog.stage.run(part)
    return ()
