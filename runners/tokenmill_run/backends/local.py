"""The local runner: Beam's FnApiRunner on threads of this process. It downloads nothing and opens no socket."""

import contextlib
import logging
import os
import threading
from collections.abc import Iterator

import apache_beam as beam
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from tokenmill_beam.beam.crew import Crew
from tokenmill_beam.driver.runner import Stage
from tokenmill_beam.job.schema import Job
from tokenmill_run.backends.options import beam_options, refuse_unknown
from tokenmill_run.backends.progress import showing

_one_at_a_time = threading.Lock()
"""A run takes every core, and turns down the log that Beam has for the whole process."""
_SECONDS_TO_STOP = 3


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class LocalRunner:
    is_local = True

    def __init__(self, job: Job, resources: contextlib.ExitStack) -> None:
        settings = job.runner
        refuse_unknown(settings.options)
        self._workers = settings.workers or cores()
        self._options = settings.options | {"direct_num_workers": self._workers, "direct_running_mode": "in_memory"}

    def run(self, stage: Stage) -> None:
        with _one_at_a_time, showing(stage) as advance, _without_beam_s_log():
            crew = Crew(self._workers, advance)
            try:
                pipeline = beam.Pipeline(FnApiRunner(), beam_options(self._options))
                stage.build(pipeline, crew.as_workers())
                pipeline.run().wait_until_finish()
            except BaseException as error:
                crew.stop(error)
            crew.processes.close()
            crew.wait(_SECONDS_TO_STOP)
            if crew.failure:
                raise crew.failure


@contextlib.contextmanager
def _without_beam_s_log() -> Iterator[None]:
    """It warns, wrongly, that threads don't run in parallel, and logs each error that we go on to raise."""
    log = logging.getLogger("apache_beam")
    previous = log.level
    log.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        log.setLevel(previous)
