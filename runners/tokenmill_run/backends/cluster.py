"""What the runners with remote workers share."""

import contextlib
import re
import time
from collections.abc import Iterator

from tokenmill.errors import DataError
from tokenmill_beam.lifecycle.identity import DECIDING
from tokenmill_beam.stages.stage import Backlog
from tokenmill_run.backends.progress import every, showing

SAME_ON_WORKERS = (*DECIDING, "apache-beam", "numba", "numpy", "pydantic", "zstandard")
"""The packages whose versions decide ids or the shards' bytes, or what workers can unpickle."""

_OUR_ERROR = re.compile(r"tokenmill[\w.]*Error: (.*?)(?: \[while running|\n\n|\Z)", re.DOTALL)


@contextlib.contextmanager
def watching(backlog: Backlog) -> Iterator[None]:
    """Show progress from the checkpoints that workers write, which works the same on every runner."""
    seen = set(backlog.stage.checkpoints.names())
    next_look = 0.0

    def look() -> None:
        nonlocal next_look
        started = time.monotonic()
        if started >= next_look:
            with contextlib.suppress(Exception):  # The job itself doesn't depend on this.
                new = set(backlog.stage.checkpoints.names()) - seen
                advance(sum(checkpoint.counters.progress for checkpoint in backlog.stage.checkpoints.read(new)))
                seen.update(new)
            # Listing a large output takes long and costs money, so it gets a tenth of the time at most.
            next_look = started + 10 * (time.monotonic() - started)

    with showing(backlog) as advance, every(1, look):
        yield


def worker_failure(report: str) -> DataError:
    """Out of a traceback that came back as text, the message that was meant for the user."""
    ours = _OUR_ERROR.findall(report)
    return DataError(ours[0].strip() if ours else f"a worker failed: {report.strip()[-2000:]}")
