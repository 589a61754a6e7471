"""Shortening the start of the `tokenmill` command. A library must not do these things to its caller's process."""

import contextlib
import gc
import os
import sys
from collections.abc import Iterator

# Beam imports these if they are installed, for connectors that a local run never uses. It takes over a second.
_UNUSED_BY_LOCAL_RUNS = ("pandas", "pymongo", "bson", "boto3", "google.cloud", "google.api_core", "google.auth")
_is_command = False


def tune_process() -> None:
    """Call before anything large is imported."""
    global _is_command
    _is_command = True
    # Imports make many objects and little garbage, and no batch is ever part of a cycle.
    gc.set_threshold(100_000, 20, 20)
    # Arrow's allocator would hand memory back between batches, only to fault it in again.
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "10000")
    # NumPy would start a spinning thread for each core, for linear algebra that we never do.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@contextlib.contextmanager
def without_connectors() -> Iterator[None]:
    hidden = [name for name in _UNUSED_BY_LOCAL_RUNS if _is_command and name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]
