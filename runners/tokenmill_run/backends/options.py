"""From `runner.options` to Beam's PipelineOptions."""

import contextlib
import io
import logging
from collections.abc import Iterator
from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions

from tokenmill.errors import suggest
from tokenmill_beam.settings.values import JobError

_SWITCHES = {"true": True, "yes": True, "false": False, "no": False}
_RESUMES = "Leave it out. To go on with a job, run the same command again"
_BATCH_ONLY = "Leave it out. A job is a batch pipeline, whose stages wait for each other"
_WAITS = "Leave it out. The command waits for the job, to write its manifest. If you stop it, run it again later"
_LANES = "Leave it out. The partitions follow from the cluster's threads, or from runner.workers"
_UNHONOURED = {
    "template_location": "Leave it out. A job's graph is made for one run, so it can't be a template",
    "streaming": _BATCH_ONLY,
    "enable_streaming_engine": _BATCH_ONLY,
    "update": _RESUMES,
    "create_from_snapshot": _RESUMES,
    "no_wait_until_finish": _WAITS,
    "wait_until_finish_duration": _WAITS,
    "dask_npartitions": _LANES,
    "dask_partition_size": _LANES,
    "dask_client_address": "Set runner.address",
    "dask_scheduler_file": "Set runner.address",
}
"""Beam's options that would be ignored or would break a job, each with the remedy."""
_OF_S3 = "Set AWS_ENDPOINT_URL, AWS_PROFILE and the like, in the environment of the command and of any workers"


def beam_options(options: dict[str, Any]) -> PipelineOptions:
    """Beam's options from a job's. Those arrive as text, and Beam takes a switch only as a bool."""
    typed = {name: _typed(value) for name, value in options.items()}
    if "dry_run" in typed:
        typed["dry_run"] = "true" if typed["dry_run"] else False  # This switch alone wants a value.
    return PipelineOptions.from_dictionary(typed)


def refuse_unknown(options: dict[str, Any]) -> None:
    """Refuse a misspelt option, which Beam would pass over. No message shows a value, which may be a secret."""
    for name, value in options.items():
        key = f"runner.options.{name}"
        try:
            with _silence():
                known = beam_options({name: value}).get_all_options(retain_unknown_options=False)
                given = beam_options({name: value}).get_all_options(retain_unknown_options=True)
        except SystemExit:  # Beam parses options with argparse, which exits on a wrong value.
            raise JobError(key, "Beam does not accept this value") from None
        if given.keys() - known.keys():
            raise JobError(key, f"Beam has no such option.{suggest(name, known)}")
    refuse_unhonoured(options)


def refuse_unhonoured(options: dict[str, Any]) -> None:
    for name, value in options.items():
        remedy = _OF_S3 if name.startswith("s3_") else _UNHONOURED.get(name)
        if remedy and _typed(value):
            raise JobError(f"runner.options.{name}", f"can't be honoured. {remedy}")


def _typed(value: Any) -> Any:
    if isinstance(value, str):
        return _SWITCHES.get(value.lower(), value)
    return value


@contextlib.contextmanager
def _silence() -> Iterator[None]:
    """Silence Beam's log and argparse's usage message, which would both show the value."""
    previous = logging.root.manager.disable
    logging.disable()
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(previous)
