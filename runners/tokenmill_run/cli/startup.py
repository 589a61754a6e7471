"""Setting up the process of the `tokenmill` command. A library must not do these things to its caller's process."""

import gc
import io
import os
import sys

from tokenmill_run.interrupts import note_interrupts

INTERRUPTED = 130
"""The exit status after Ctrl-C."""
_STANDARD_ERROR = 2


def tune_process() -> None:
    """Call before anything large is imported."""
    note_interrupts()
    # With a standard stream closed, the next file to be opened would take its number, and get what is printed.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= _STANDARD_ERROR:
        pass
    os.close(descriptor)
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A terminal's encoding may lack a corpus's characters.
    # Imports make many objects and little garbage, and no batch is ever part of a cycle.
    gc.set_threshold(1_000_000, 20, 20)
    # A thread that comes back from a kernel would wait 5 ms for the GIL while another imports.
    sys.setswitchinterval(0.0002)
    # Arrow's allocator would hand memory back between batches, only to fault it in again.
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "10000")
    # The process that clears up after loky's would warn of each thing that it clears up.
    os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
    # NumPy would start a spinning thread for each core, for linear algebra that we never do.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
