"""Running work that holds the GIL in other processes, so that a local run still uses all cores.

They are loky's, since `multiprocessing` would import the user's script again.
"""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import as_completed
from typing import Any, TypeVar

from tokenmill.errors import DataError
from tokenmill.lifetime import call_in_pool, serve

T = TypeVar("T")


class Processes:
    """A pool of processes that start on the first call."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._pool: Any = None
        self._starting = threading.Lock()

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        [result] = self.call_each(function, [arguments])
        return result

    def call_each(self, function: Callable[..., T], calls: Iterable[tuple[object, ...]]) -> list[T]:
        """Side by side, with the results as they come. The first failure is raised at once."""
        import loky

        with self._starting:
            if self._pool is None:
                self._pool = loky.ProcessPoolExecutor(self._count, initializer=serve, initargs=(os.getpid(),))
        try:
            futures = [self._pool.submit(call_in_pool, function, *arguments) for arguments in calls]
            return [future.result() for future in as_completed(futures)]
        except loky.BrokenProcessPool as error:
            raise DataError("a worker process ended unexpectedly. Is the machine out of memory?") from error

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(kill_workers=True)
            self._pool = None
