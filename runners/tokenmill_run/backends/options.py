"""From `runner.options` to Beam's PipelineOptions."""

import contextlib
import io
import logging
from collections.abc import Iterator
from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions

from tokenmill.errors import suggest
from tokenmill_beam.job.values import JobError

_SWITCHES = {"true": True, "yes": True, "false": False, "no": False}


def beam_options(options: dict[str, Any]) -> PipelineOptions:
    """A job file's values arrive as text, and Beam takes a switch only as a bool."""
    typed = {
        name: _SWITCHES.get(value.lower(), value) if isinstance(value, str) else value
        for name, value in options.items()
    }
    if "dry_run" in typed:
        typed["dry_run"] = "true" if typed["dry_run"] else False  # This switch alone wants a value.
    return PipelineOptions.from_dictionary(typed)


def refuse_unknown(options: dict[str, Any]) -> None:
    """Beam would pass over a misspelt option. No message shows a value, which may be a secret."""
    for name, value in options.items():
        try:
            with _silence():
                known, given = (
                    beam_options({name: value}).get_all_options(retain_unknown_options=keep) for keep in (False, True)
                )
        except SystemExit:
            raise JobError(f"runner.options.{name}", "Beam does not accept this value") from None
        if given.keys() - known.keys():
            raise JobError(f"runner.options.{name}", f"Beam has no such option.{suggest(name, known)}")


@contextlib.contextmanager
def _silence() -> Iterator[None]:
    previous = logging.root.manager.disable
    logging.disable()
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(previous)
