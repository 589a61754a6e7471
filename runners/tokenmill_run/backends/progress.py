"""Showing how far a stage is: a bar on a terminal, and plain lines anywhere else."""

import contextlib
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator

from tokenmill.wording import counted, duration, size
from tokenmill_beam.store.graph_log import Workload

_SECONDS_BETWEEN_LINES = 10
_log = logging.getLogger("tokenmill")

Advance = Callable[[int], None]


class _Meter:
    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._started = time.monotonic()
        self._lock = threading.Lock()
        self.done = workload.done

    def add(self, count: int) -> None:
        with self._lock:
            self.done = min(self.done + count, self._workload.total)

    def __str__(self) -> str:
        total = self._workload.total
        text = f"{self.done * 100 // max(total, 1)}% of "
        if not self._workload.counts_bytes:
            return text + counted(total, "task")
        text += size(total)
        rate = (self.done - self._workload.done) / max(time.monotonic() - self._started, 1e-3)
        if rate:
            text += f", {size(rate)}/s"
        if rate and self.done < total:
            text += f", {duration((total - self.done) / rate)} left"
        return text


@contextlib.contextmanager
def showing(workload: Workload) -> Iterator[Advance]:
    """Gives a function that any thread can call with the progress that it has made."""
    meter = _Meter(workload)
    has_bar = sys.stderr is not None and sys.stderr.isatty() and _log.isEnabledFor(logging.INFO)
    with _bar(workload, meter) if has_bar else _lines(workload, meter):
        yield meter.add
    meter.add(workload.total)
    _log.info("%s: %s", workload.title, meter)


@contextlib.contextmanager
def every(seconds: float, action: Callable[[], None]) -> Iterator[None]:
    ended = threading.Event()

    def repeat() -> None:
        while not ended.wait(seconds):
            action()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def _lines(workload: Workload, meter: _Meter) -> contextlib.AbstractContextManager[None]:
    return every(_SECONDS_BETWEEN_LINES, lambda: _log.info("%s: %s", workload.title, meter))


@contextlib.contextmanager
def _bar(workload: Workload, meter: _Meter) -> Iterator[None]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress

    columns = (workload.title, BarColumn(), "{task.description}")
    with Progress(*columns, console=Console(stderr=True), auto_refresh=False, transient=True) as bar:
        task = bar.add_task(str(meter), total=workload.total, completed=meter.done)
        with every(0.25, lambda: bar.update(task, description=str(meter), completed=meter.done, refresh=True)):
            yield
