"""Shortening the start of the `tokenmill` command. A library must not do these things to its caller's process."""

import gc
import os


def tune_process() -> None:
    """Call before anything large is imported."""
    # Imports make many objects and little garbage, and no batch is ever part of a cycle.
    gc.set_threshold(100_000, 20, 20)
    # Arrow's allocator would hand memory back between batches, only to fault it in again.
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "10000")
    # NumPy would start a spinning thread for each core, for linear algebra that we never do.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
