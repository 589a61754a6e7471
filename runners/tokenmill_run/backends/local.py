"""The local runner: Beam's FnApiRunner on threads, in this process or in several. It opens no socket."""

import contextlib
import heapq
import logging
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import apache_beam as beam
import loky
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.environments import EmbeddedPythonEnvironment
from apache_beam.utils.shared import Shared

from tokenmill_beam.beam.crew import Crew
from tokenmill_beam.beam.processes import Processes
from tokenmill_beam.beam.workers import Reader
from tokenmill_beam.driver.runner import Stage
from tokenmill_beam.job.schema import Job
from tokenmill_beam.sources.tasks import Task
from tokenmill_run.backends.cluster import watching
from tokenmill_run.backends.options import beam_options, refuse_unknown
from tokenmill_run.backends.progress import showing

_one_at_a_time = threading.Lock()
"""A run takes every core, and turns down the log that Beam has for the whole process."""
_SECONDS_TO_STOP = 3
_THREADS_IN_A_PROCESS = 4
"""With more, they would often wait for the GIL."""
_WORTH_PROCESSES = 1 << 30
"""Bytes. For less, starting them would take longer than it saves."""


def cores() -> int:
    """Those that this process may use, within its affinity and its container's quota."""
    return int(loky.cpu_count())


class LocalRunner:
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

    def run(self, stage: Stage) -> None:
        is_worth_it = self._settings.processes or stage.total - stage.done >= _WORTH_PROCESSES
        process_count = min(self._most_processes, stage.task_count) if is_worth_it else 1
        threads = math.ceil(self._workers / process_count)
        options = self._settings.options | {"direct_num_workers": threads, "direct_running_mode": "in_memory"}
        with _one_at_a_time, _without_beam_s_log():
            if process_count == 1:
                _run_here(stage, threads, options)
            else:
                self._run_in_processes(stage, threads, options, process_count)

    def _run_in_processes(self, stage: Stage, threads: int, options: dict[str, Any], count: int) -> None:
        """Each runs the same graph on a share of the tasks. No stage has a step that joins them."""
        crew = Crew(threads, lambda size: None)
        workers = crew.as_workers()
        pipeline = beam.Pipeline(FnApiRunner(), beam_options(options))
        stage.build(pipeline, workers)
        graph = pipeline.to_runner_api(default_environment=EmbeddedPythonEnvironment.default())
        serialized = graph.SerializeToString()
        calls = [(serialized, options, workers.handle, share, crew.reader) for share in _shares(crew.tasks, count)]
        try:
            with watching(stage):
                self._processes.call_each(_run_share, calls)
        except BaseException:
            self._processes.close()
            raise


def _run_here(stage: Stage, threads: int, options: dict[str, Any]) -> None:
    def run() -> None:
        pipeline = beam.Pipeline(FnApiRunner(), beam_options(options))
        stage.build(pipeline, crew.as_workers())
        pipeline.run().wait_until_finish()

    with showing(stage) as advance:
        crew = Crew(threads, advance)
        _to_the_end(crew, run)


def _run_share(graph: bytes, options: dict[str, Any], handle: Shared, tasks: Sequence[Task], reader: Reader) -> None:
    crew = Crew(options["direct_num_workers"], lambda size: None)
    crew.as_workers(handle)
    crew.assign(tasks, reader)
    with _without_beam_s_log():
        _to_the_end(crew, lambda: FnApiRunner().run_pipeline(_BuiltPipeline(graph), beam_options(options)))


class _BuiltPipeline(NamedTuple):
    """All that the runner asks of a pipeline. Beam's own class can't be run once it has been serialized."""

    graph: bytes

    def visit(self, visitor: object) -> None:
        """The runner would settle the types of groupings here, and ours states its own."""

    def to_runner_api(self, default_environment: object) -> Any:
        return beam_runner_api_pb2.Pipeline.FromString(self.graph)


def _to_the_end(crew: Crew, run: Callable[[], object]) -> None:
    try:
        run()
    except BaseException as error:
        crew.stop(error)
    crew.processes.close()
    crew.wait(_SECONDS_TO_STOP)
    if crew.failure:
        raise crew.failure


def _shares(tasks: Sequence[Task], count: int) -> list[list[Task]]:
    """The largest tasks go first, each to the share that has the least so far."""
    shares: list[list[Task]] = [[] for _ in range(count)]
    loads = [(0, place) for place in range(count)]
    for task in sorted(tasks, key=lambda task: -task.size):
        load, place = loads[0]
        shares[place].append(task)
        heapq.heapreplace(loads, (load + max(task.size, 1), place))
    return [sorted(share, key=lambda task: task.number) for share in shares]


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
