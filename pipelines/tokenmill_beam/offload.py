"""Calling a function that holds the GIL, in another process if the runner has lent this thread some."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Protocol, TypeVar

T = TypeVar("T")
_WORTH_A_PROCESS = 1 << 16
"""Bytes of input."""


class Pool(Protocol):
    def call(self, function: Callable[..., T], *arguments: object) -> T:
        """Call a function in another process, and wait for its result."""


POOL: ContextVar[Pool | None] = ContextVar("pool", default=None)
"""Only a local run's threads have one. A cluster has a process for each core already."""


def offload(size: int, function: Callable[..., T], *arguments: object) -> T:
    """Call a function that holds the GIL, on `size` bytes of input."""
    pool = POOL.get()
    return pool.call(function, *arguments) if pool and size >= _WORTH_A_PROCESS else function(*arguments)
