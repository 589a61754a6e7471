"""A local run's pipeline, which has an element for each thread of Beam's FnApiRunner."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from tokenmill_run.backends.options import beam_options

_running: list[Callable[[int], None]] = []
"""What this process is at. Beam pickles every step even for threads, so they find it here."""


def run_lanes(title: str, work: Callable[[int], None], threads: int, options: dict[str, Any]) -> None:
    """Call a function on each of some threads, with the lane's number. The runner deals out groups in turn."""
    options = options | {"direct_num_workers": threads, "direct_running_mode": "in_memory"}
    _running[:] = [work]
    try:
        with _without_beam_s_log():
            pipeline = beam.Pipeline(FnApiRunner(), beam_options(options))
            # `Create` would reshuffle, which takes twice as long to set up.
            lanes = pipeline | beam.Create([(lane, lane) for lane in range(threads)], reshuffle=False)
            lanes | beam.GroupByKey() | title >> beam.MapTuple(_work)
            pipeline.run().wait_until_finish()
    finally:
        _running.clear()


def _work(lane: int, group: object) -> None:
    for work in _running:
        work(lane)


@contextlib.contextmanager
def _without_beam_s_log() -> Iterator[None]:
    """Silence Beam, which warns wrongly that threads don't run in parallel, and logs errors that we raise."""
    log = logging.getLogger("apache_beam")
    previous = log.level
    log.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        log.setLevel(previous)
