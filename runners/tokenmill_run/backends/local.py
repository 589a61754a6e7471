"""The local runner: Beam's FnApiRunner on threads, in this process or in several. It opens no socket."""

import contextlib
import logging
import math
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam
import loky
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from tokenmill_beam.driver.runner import Runner
from tokenmill_beam.job.schema import Job
from tokenmill_beam.offload import POOL
from tokenmill_beam.stages.stage import Backlog, Report, Stage, Task
from tokenmill_beam.store.output import Output
from tokenmill_run.backends.dataflow_job import DataflowJob
from tokenmill_run.backends.options import beam_options, refuse_unknown
from tokenmill_run.backends.processes import Processes
from tokenmill_run.backends.progress import showing
from tokenmill_run.backends.watching import watching
from tokenmill_run.backends.work_queue import WorkQueue

_one_at_a_time = threading.Lock()
"""A run takes every core, and turns down the log that Beam has for the whole process."""
_running: list[tuple[WorkQueue, Processes | None]] = []
"""What this process is at. Beam pickles every step even for threads, so they find it here."""
_SECONDS_TO_STOP = 3
_THREADS_IN_A_PROCESS = 4
"""With more, they would often wait for the GIL."""
_WORTH_PROCESSES = 1 << 30
"""Bytes. For less, starting them would take longer than it saves."""


def cores() -> int:
    """The cores that this process may use, within its affinity and its container's quota."""
    return int(loky.cpu_count())


class LocalRunner(Runner):
    is_local = True

    def __init__(self, job: Job, resources: contextlib.ExitStack) -> None:
        self._settings = job.runner
        refuse_unknown(self._settings.options)
        self._workers = self._settings.workers or cores()
        self._most_processes = min(
            self._settings.processes or math.ceil(self._workers / _THREADS_IN_A_PROCESS), self._workers
        )
        self._processes = Processes(self._most_processes)
        resources.callback(self._processes.close)

    def wait_for_earlier_run(self, output: Output, is_same_job: bool) -> bool:
        if (job := DataflowJob.noted_in(output)) and job.id:
            warning = "An earlier run gave this output to Dataflow. If that job is still going, cancel it:\n  %s"
            logging.getLogger("tokenmill").warning(warning, job.cancel_command)
        return False

    def run(self, backlog: Backlog, later: Sequence[Stage]) -> None:
        workload = backlog.workload
        is_worth_it = self._settings.processes or workload.total - workload.done >= _WORTH_PROCESSES
        count = min(self._most_processes, len(backlog.tasks)) if is_worth_it else 1
        threads = math.ceil(self._workers / count)
        options = self._settings.options | {"direct_num_workers": threads, "direct_running_mode": "in_memory"}
        with _one_at_a_time:
            if count == 1:
                with showing(workload) as advance:
                    _run_here(backlog.stage, backlog.tasks, options, advance)
                return
            largest_first = sorted(backlog.tasks, key=lambda task: -task.size)
            calls = [(backlog.stage, sorted(largest_first[place::count]), options) for place in range(count)]
            try:
                with watching(lambda shown: [workload][shown:]):
                    self._processes.call_each(_run_here, calls)
            except BaseException:
                self._processes.close()
                raise


def _run_here(
    stage: Stage, tasks: Sequence[Task], options: dict[str, Any], advance: Report = lambda size: None
) -> None:
    """Run a pipeline with an element for each thread. The runner deals out groups in turn."""
    threads = options["direct_num_workers"]
    queue = WorkQueue(stage, tasks, advance)
    with _without_beam_s_log(), contextlib.closing(Processes(threads)) as pool:
        _running[:] = [(queue, pool if threads > 1 else None)]
        try:
            pipeline = beam.Pipeline(FnApiRunner(), beam_options(options))
            # `Create` would reshuffle, which takes twice as long to set up.
            lanes = pipeline | beam.Create([(lane, lane) for lane in range(threads)], reshuffle=False)
            lanes | beam.GroupByKey() | stage.title >> beam.Map(_work)
            pipeline.run().wait_until_finish()
        except BaseException as error:
            queue.stop(error)
    queue.wait(_SECONDS_TO_STOP)
    _running.clear()
    if queue.failure:
        raise queue.failure


def _work(lane: object) -> None:
    for queue, pool in _running:
        lent = POOL.set(pool)
        queue.work()
        POOL.reset(lent)


@contextlib.contextmanager
def _without_beam_s_log() -> Iterator[None]:
    """Silence Beam, which warns wrongly that threads don't run in parallel, and logs errors that we raise."""
    log = logging.getLogger("apache_beam")
    previous = log.level
    log.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        log.setLevel(previous)
