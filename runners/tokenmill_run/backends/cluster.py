"""What the runners with remote workers share, and the runner for any other kind that Beam has."""

import contextlib
import re
import time
from collections.abc import Callable, Iterator
from typing import Any

import apache_beam as beam

from tokenmill.errors import DataError, TokenmillError
from tokenmill_beam.driver.runner import Stage
from tokenmill_beam.job.schema import Job
from tokenmill_beam.store.identity import DECIDING
from tokenmill_run.backends.options import beam_options
from tokenmill_run.backends.progress import every, showing

SAME_ON_WORKERS = (*DECIDING, "apache-beam", "numba", "numpy", "pydantic")
"""The packages whose versions decide ids, or what workers can unpickle."""

_OUR_ERROR = re.compile(r"tokenmill[\w.]*Error: (.*?)(?: \[while running|\n\n|\Z)", re.DOTALL)


@contextlib.contextmanager
def watching(stage: Stage) -> Iterator[None]:
    """Show progress from the receipts that workers write, which works the same on every runner."""
    seen, next_look = set(stage.ledger.names()), 0.0

    def look() -> None:
        nonlocal next_look
        if (started := time.monotonic()) >= next_look:
            with contextlib.suppress(Exception):  # The job itself doesn't depend on this.
                new = set(stage.ledger.names()) - seen
                advance(sum(receipt.tally.counts["bytes"] for receipt in stage.ledger.read(new)))
                seen.update(new)
            # Listing a large output takes long and costs money, so it gets a tenth of the time at most.
            next_look = started + 10 * (time.monotonic() - started)

    with showing(stage) as advance, every(1, look):
        yield


def worker_failure(report: str) -> DataError:
    """Out of a traceback that came back as text, the message that was meant for the user."""
    ours = _OUR_ERROR.findall(report)
    return DataError(ours[0].strip() if ours else f"a worker failed: {report.strip()[-2000:]}")


class OtherRunner:
    """The Beam runner that `runner.options.runner` names. Its workers need Tokenmill installed."""

    is_local = False

    def __init__(self, job: Job, resources: contextlib.ExitStack) -> None:
        self._options = job.runner.options

    def run(self, stage: Stage, build: Callable[[Any], Any]) -> None:
        pipeline = beam.Pipeline(options=beam_options(self._options))
        build(pipeline)
        with watching(stage):
            try:
                pipeline.run().wait_until_finish()
            except TokenmillError as error:
                raise DataError(str(error).partition(" [while running")[0]) from error
            except Exception as error:
                raise worker_failure(str(error)) from error
