"""The threads of a local run, and how they share the work.

Beam's local runner deals elements out once and never rebalances. So it is given one element for each thread, and
the threads take parts from a crew as they become free. That also lets all of them encode one compressed file,
taking turns to decompress the next part, and lets one thread's failure stop the others.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import apache_beam as beam
from apache_beam.utils.shared import Shared

from tokenmill_beam.beam.processes import Processes
from tokenmill_beam.beam.workers import Reader, Work
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.sources.tasks import Task

T = TypeVar("T")
_WORTH_A_PROCESS = 1 << 16


class Stopped(Exception):
    """Ends a thread's bundle because the run is over."""


class Crew:
    """Serves one pipeline."""

    def __init__(self, size: int, advance: Callable[[int], None]) -> None:
        self.processes = Processes(size)
        self.failure: BaseException | None = None
        self._size = size
        self._advance = advance
        self._turn = threading.Condition()
        # Each of these iterators gives the parts of one task: not yet begun, or begun and free for any thread.
        self._fresh: Iterator[Iterator[Any]] = iter(())
        self._begun: list[Iterator[Any]] = []
        self._cutting = 0
        self._working: set[int] = set()

    def as_workers(self, handle: Shared | None = None) -> "Threads":
        """With the handle of a graph that another process built, it serves that graph."""
        handle = handle or Shared()
        self._post = handle.acquire(_Post)  # A handle keeps only the latest thing that any has given out.
        self._post.crew = self
        return Threads(handle, self._size)

    def assign(self, tasks: Sequence[Task], reader: Reader) -> None:
        self.tasks = tasks
        self.reader = reader
        self._fresh = map(reader.cut, tasks)

    def batches(self) -> Iterator[Any]:
        """One thread's share of the work: batches, or else checkpoints."""
        with self._turn:
            self._working.add(threading.get_ident())
        while (part := self._next_part()) is not None:
            for batch in self.reader.read(part):
                yield batch
                self._advance(batch.counters.progress)
                if self.failure:
                    raise Stopped
        self._leave()

    def stop(self, failure: BaseException) -> None:
        with self._turn:
            self.failure = self.failure or failure
        self._leave()

    def wait(self, seconds: float) -> None:
        """Until no thread is still writing."""
        with self._turn:
            self._turn.wait_for(lambda: not self._working, seconds)

    def _leave(self) -> None:
        with self._turn:
            self._working.discard(threading.get_ident())
            self._turn.notify_all()

    def _next_part(self) -> Any:
        while (parts := self._take_task()) is not None:
            part = next(parts, None)
            with self._turn:
                self._cutting -= 1
                if part is not None:
                    self._begun.append(parts)
                self._turn.notify_all()
            if part is not None:
                return part
        return None

    def _take_task(self) -> Iterator[Any] | None:
        """With none free, it waits while other threads are cutting, as their tasks may have more parts."""
        with self._turn:
            while not self.failure:
                parts = self._begun.pop() if self._begun else next(self._fresh, None)
                if parts is not None:
                    self._cutting += 1
                    return parts
                if not self._cutting:
                    return None
                self._turn.wait()
        raise Stopped


class _Post:
    """Where a graph finds its crew. A process may run one graph several times, each with another."""

    crew: Crew


@dataclass(frozen=True)
class Threads:
    """A crew as a graph's workers. Beam pickles every step even for threads, so this holds a handle to the crew."""

    handle: Shared
    count: int

    def deal(self, begin: beam.pvalue.PBegin, tasks: Sequence[Task], reader: Reader) -> beam.PCollection:
        self._crew().assign(tasks, reader)
        return self._one_for_each(begin) | "Read" >> beam.FlatMap(self._share).with_output_types(Batch)

    def perform(self, begin: beam.pvalue.PBegin, tasks: Sequence[Task], work: Work) -> beam.PCollection:
        self._crew().assign(tasks, Reader(lambda task: iter([task]), work))
        return self._one_for_each(begin) | "Work" >> beam.FlatMap(self._share).with_output_types(Any)

    @contextlib.contextmanager
    def guard(self) -> Iterator[None]:
        """The first error stops all threads, and is the one reported."""
        try:
            yield
        except Exception as error:
            self._crew().stop(error)
            raise

    def offload(self, size: int, function: Callable[..., T], *arguments: Any) -> T:
        if self.count > 1 and size >= _WORTH_A_PROCESS:
            return self._crew().processes.call(function, *arguments)
        return function(*arguments)

    def _one_for_each(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        """The runner deals out groups in turn. `Create` would reshuffle, which takes twice as long to set up."""
        keyed = beam.Create([(thread, thread) for thread in range(self.count)], reshuffle=False)
        return begin | keyed | beam.GroupByKey()

    def _share(self, thread: object) -> Iterator[Any]:
        with self.guard():
            yield from self._crew().batches()

    def _crew(self) -> Crew:
        crew: Crew = self.handle.acquire(_gone).crew
        return crew


def _gone() -> _Post:
    raise Stopped
