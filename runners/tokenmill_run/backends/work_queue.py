"""How the threads of a local run share a stage's work.

Beam's local runner deals elements out once and never rebalances. So it is given one element for each thread, and
the threads take parts from this queue as they become free. That lets all of them encode one compressed file, taking
turns to decompress the next part, and lets one thread's failure stop the others.
"""

import threading
from collections import deque
from collections.abc import Callable, Sequence

from tokenmill_beam.sources.reading.parts import Part
from tokenmill_beam.stages.stage import Report, Stage, Task
from tokenmill_run.interrupts import was_interrupted


class _Stopped(Exception):
    """Ends a thread's part because the run is over."""


class WorkQueue:
    def __init__(self, stage: Stage, tasks: Sequence[Task], advance: Report) -> None:
        self.failure: BaseException | None = None
        self._stage = stage
        self._advance = advance
        self._turn = threading.Condition()
        # Each of these gives the parts of one task, and is free for any thread. Those that are begun come first.
        self._free = deque(map(stage.waiting_parts, tasks))
        self._cutting = 0
        self._working = 0

    def work(self, until: Callable[[], bool]) -> None:
        """Run parts on this thread until there are none left, any thread has failed, or a condition holds."""
        with self._turn:
            self._working += 1
        try:
            while not until() and (part := self._next_part()):
                self._stage.run(part, self._report)
                del part  # It may hold all of its blocks.
        except BaseException as error:
            self.stop(error)
        finally:
            with self._turn:
                self._working -= 1
                self._turn.notify_all()

    def stop(self, failure: BaseException) -> None:
        """Stop all threads. The first failure is the one that is kept."""
        with self._turn:
            self.failure = self.failure or failure
            self._turn.notify_all()

    def wait(self, seconds: float) -> None:
        """Wait until no thread is still writing."""
        with self._turn:
            self._turn.wait_for(lambda: not self._working, seconds)

    def _report(self, progress: int) -> None:
        self._advance(progress)
        if self.failure:
            raise _Stopped

    def _next_part(self) -> Part | None:
        """The next part to work on. With no task free, it waits for those that other threads are cutting."""
        if was_interrupted():
            raise KeyboardInterrupt
        while True:
            with self._turn:
                self._turn.wait_for(lambda: self.failure or self._free or not self._cutting)
                if self.failure or not self._free:
                    return None
                parts = self._free.popleft()
                self._cutting += 1
            part = next(parts, None)
            with self._turn:
                self._cutting -= 1
                self._free.extendleft([parts] if part else [])
                self._turn.notify_all()
            if part:
                return part
