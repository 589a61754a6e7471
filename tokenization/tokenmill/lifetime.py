"""No process that we start may outlive a parent that was killed."""

import os
import threading
import time

_SECONDS_BETWEEN_LOOKS = 0.2


def end_with(parent: int) -> None:
    """End this process when its parent ends. Call it in the child, with its parent's id."""
    threading.Thread(target=_watch, args=(parent,), daemon=True).start()


def _watch(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    os._exit(1)
