"""The local runner: Beam's FnApiRunner on threads, in this process or in several. It opens no socket."""

import contextlib
import logging
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import loky

from tokenmill_beam.driver.runner import Runner
from tokenmill_beam.job.schema import Job
from tokenmill_beam.offload import POOL
from tokenmill_beam.planning.plan import Plan
from tokenmill_beam.stages.stage import Backlog, Report, Stage, Task
from tokenmill_beam.store.output import Output
from tokenmill_run.backends.dataflow_job import DataflowJob
from tokenmill_run.backends.lean_import import lean
from tokenmill_run.backends.processes import Processes
from tokenmill_run.backends.progress import showing
from tokenmill_run.backends.watching import watching
from tokenmill_run.backends.work_queue import WorkQueue

_one_at_a_time = threading.Lock()
"""A run takes every core, and turns down the log that Beam has for the whole process."""
_SECONDS_TO_STOP = 3
_THREADS_IN_A_PROCESS = 4
"""With more, they would often wait for the GIL."""
_WORTH_PROCESSES = 1 << 30
"""Bytes. For less, starting them would take longer than it saves."""


def cores() -> int:
    """The cores that this process may use, within its affinity and its container's quota."""
    return int(loky.cpu_count())


class _Lanes(NamedTuple):
    threads: int
    options: dict[str, Any]
    is_lean: bool
    has_head_start: bool


class LocalRunner(Runner):
    is_local = True

    def __init__(self, job: Job, resources: contextlib.ExitStack) -> None:
        self._settings = job.runner
        if self._settings.options:
            from tokenmill_run.backends.options import refuse_unknown  # It imports Beam.

            refuse_unknown(self._settings.options)
        self._workers = self._settings.workers or cores()
        self._most_processes = min(
            self._settings.processes or math.ceil(self._workers / _THREADS_IN_A_PROCESS), self._workers
        )
        self._processes = Processes(self._most_processes)
        resources.callback(self._processes.close)
        self._has_head_start = False

    def prepare(self, plan: Plan) -> None:
        # Two threads that import one package can deadlock, and a user's code may import any.
        self._has_head_start = self.owns_process and not plan.request.identity.has_steps

    def wait_for_earlier_run(self, output: Output, is_same_job: bool) -> bool:
        if (job := DataflowJob.noted_in(output)) and job.id:
            warning = "An earlier run gave this output to Dataflow. If that job is still going, cancel it:\n  %s"
            logging.getLogger("tokenmill").warning(warning, job.cancel_command)
        return False

    def run(self, backlog: Backlog, later: Sequence[Stage]) -> None:
        workload = backlog.workload
        is_worth_it = self._settings.processes or workload.total - workload.done >= _WORTH_PROCESSES
        count = min(self._most_processes, len(backlog.tasks)) if is_worth_it else 1
        lanes = _Lanes(
            math.ceil(self._workers / count), self._settings.options, self.owns_process, self._has_head_start
        )
        with _one_at_a_time:
            if count == 1:
                with showing(workload) as advance:
                    _run_here(backlog.stage, backlog.tasks, lanes, advance)
                return
            largest_first = sorted(backlog.tasks, key=lambda task: -task.size)
            calls = [(backlog.stage, sorted(largest_first[place::count]), lanes) for place in range(count)]
            try:
                with watching(lambda shown: [workload][shown:]):
                    self._processes.call_each(_run_here, calls)
            except BaseException:
                self._processes.close()
                raise


def _run_here(stage: Stage, tasks: Sequence[Task], lanes: _Lanes, advance: Report = lambda size: None) -> None:
    """Run tasks on the lanes of a pipeline.

    Importing Beam and starting it keep one core busy for as long as a small job takes. With a head start, threads on
    the other cores begin at once, and each hands over to a lane when it has finished a part.
    """
    queue = WorkQueue(stage, tasks, advance)
    has_begun = threading.Event()

    def work(until: Callable[[], bool]) -> None:
        lent = POOL.set(pool if lanes.threads > 1 else None)
        queue.work(until)
        POOL.reset(lent)

    def take_over(lane: int) -> None:
        has_begun.set()
        if lane < len(early):
            early[lane].join()
        work(until=lambda: False)

    idle_cores = lanes.threads - 1 if lanes.has_head_start else 0
    early = [threading.Thread(target=work, args=[has_begun.is_set], daemon=True) for _ in range(idle_cores)]
    with contextlib.closing(Processes(lanes.threads)) as pool:
        try:
            for thread in early:
                thread.start()
            with lean(lanes.is_lean):
                from tokenmill_run.backends.lanes import run_lanes
            run_lanes(stage.title, take_over, lanes.threads, lanes.options)
        except BaseException as error:
            queue.stop(error)
    queue.wait(_SECONDS_TO_STOP)
    if queue.failure:
        raise queue.failure
