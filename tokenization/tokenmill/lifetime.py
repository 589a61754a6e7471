"""No process that we start may outlive a parent that was killed."""

import gc
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
_SECONDS_BETWEEN_LOOKS = 0.2


def end_with(parent: int) -> None:
    """End this process when its parent ends. Call it in the child, with its parent's id."""
    threading.Thread(target=_watch, args=(parent,), daemon=True).start()


def _watch(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    os._exit(1)


def serve(parent: int) -> None:
    """Set up a process of a pool, with as few imports as can be. Ctrl-C is the parent's to handle."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Importing Beam warns of connectors that no job uses.
    logging.captureWarnings(True)
    logging.disable(logging.WARNING)
    gc.set_threshold(100_000, 20, 20)
    end_with(parent)


def call_in_pool(function: Callable[..., T], *arguments: object) -> T:
    """Call a function in such a process. The pool collects garbage every second, and is spared what was imported."""
    modules = len(sys.modules)
    result = function(*arguments)
    if len(sys.modules) > modules or not gc.get_freeze_count():
        gc.freeze()
    return result
