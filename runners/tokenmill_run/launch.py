"""Running a job, from its file to its manifest."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from tokenmill_beam.claim import Claim, locked
from tokenmill_beam.job_file import JobFile
from tokenmill_beam.manifest import Manifest
from tokenmill_beam.preparing import prepare


class Outcome(NamedTuple):
    path: str
    manifest: Manifest
    was_complete: bool
    """Whether an earlier run had already done it all."""


def run_job(path: str | os.PathLike[str], overrides: Sequence[str] = (), *, overwrite: bool = False) -> Outcome:
    """Do what `tokenmill run` does. `overrides` are `key=value` strings, as for `--set`."""
    file = JobFile(path, overrides)
    with file.naming_lines():
        plan = prepare(file.job)
        with locked(plan.output):
            claim = Claim(plan.output, plan.identity, overwrite)
            if claim.complete:
                return Outcome(plan.output.url, claim.complete, True)
            from tokenmill_beam.pipeline import run_pipeline
            from tokenmill_run.local import LocalRunner

            return Outcome(plan.output.url, run_pipeline(plan, claim, LocalRunner(file.job.runner)), False)
