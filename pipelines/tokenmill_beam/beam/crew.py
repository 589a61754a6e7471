"""The threads of a local run, and how they share the work.

Beam's local runner deals elements out once and never rebalances. So it is given one element for each thread, and
the threads take parts from here as they become free. That also lets all of them encode one compressed file,
taking turns to decompress the next part, and lets one thread's failure stop the others.
"""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, TypeVar

from tokenmill_beam.beam.processes import Helpers
from tokenmill_beam.sources.batch import Batch

T = TypeVar("T")
_WORTH_A_HELPER = 1 << 16


class Stopped(Exception):
    """Ends a thread's bundle because the run is over."""


class Crew:
    active: ClassVar["Crew | None"] = None
    """The crew of the local run that this process is in, if any."""

    def __init__(self, workers: int, advance: Callable[[int], None]) -> None:
        self.workers, self._advance = workers, advance
        self.helpers = Helpers()
        self.failure: BaseException | None = None
        self._turn = threading.Condition()
        self._fresh: Iterator[Iterator[Any]] = iter(())
        self._idle: list[Iterator[Any]] = []
        self._cutting = 0
        self._working: set[int] = set()

    def assign(self, sources: Iterable[Iterator[Any]], read: Callable[[Any], Iterator[Batch]]) -> None:
        """Each source yields parts in order, and `read` turns a part into batches."""
        self._fresh, self._read = iter(sources), read

    def batches(self) -> Iterator[Batch]:
        """One thread's share of the work."""
        with self._turn:
            self._working.add(threading.get_ident())
        while (part := self._next_part()) is not None:
            for batch in self._read(part):
                yield batch
                self._advance(batch.tally.counts["bytes"])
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
        while True:
            with self._turn:
                while (
                    not self.failure and (source := self._idle.pop() if self._idle else next(self._fresh, None)) is None
                ):
                    if not self._cutting:
                        return None
                    self._turn.wait()
                if self.failure:
                    raise Stopped
                self._cutting += 1
            assert source is not None
            part = next(source, None)
            with self._turn:
                self._cutting -= 1
                self._idle += [] if part is None else [source]
                self._turn.notify_all()
            if part is not None:
                return part


def offloaded(size: int, function: Callable[..., T], *arguments: Any) -> T:
    """Call a function that holds the GIL, on `size` bytes of input. Other runners have their own processes."""
    crew = Crew.active
    if crew and crew.workers > 1 and size >= _WORTH_A_HELPER:
        return crew.helpers.call(function, *arguments)
    return function(*arguments)


@contextlib.contextmanager
def stopping_others() -> Iterator[None]:
    """Around every step: in a local run, the first error stops all threads and is the one reported."""
    crew = Crew.active
    try:
        yield
    except Exception as error:
        if crew:
            crew.stop(error)
        raise
