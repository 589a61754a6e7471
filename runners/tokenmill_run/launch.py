"""Running a job, from its file to its manifest."""

import contextlib
import functools
import os
from collections.abc import Iterator, Sequence

from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.driver.outcome import GetRunner, Outcome, complete_job, complete_tokenizer, rehearse
from tokenmill_beam.job.file import JobFile
from tokenmill_beam.steps.plan import Plan, prepare
from tokenmill_run.backends import is_dry_run, open_runner


def run_job(path: str | os.PathLike[str], overrides: Sequence[str] = (), *, overwrite: bool = False) -> Outcome:
    """Do what `tokenmill run` does. `overrides` are `key=value` strings, as for `--set`."""
    with prepared(JobFile(path, overrides)) as (plan, get_runner):
        return launch(plan, get_runner, overwrite=overwrite)


def launch(plan: Plan, get_runner: GetRunner, *, overwrite: bool) -> Outcome:
    if is_dry_run(plan.job):
        rehearse(plan, get_runner, overwrite=overwrite)
    return complete_job(plan, get_runner, overwrite=overwrite)


def build_tokenizer(file: JobFile, *, overwrite: bool, owns_process: bool = False) -> tuple[str, Tokenizer]:
    """Do the job's first stage alone. Returns the tokenizer's folder too."""
    with prepared(file, owns_process) as (plan, get_runner):
        if is_dry_run(plan.job):
            rehearse(plan, get_runner, overwrite=overwrite)
        return complete_tokenizer(plan, get_runner, overwrite=overwrite)


@contextlib.contextmanager
def prepared(file: JobFile, owns_process: bool = False) -> Iterator[tuple[Plan, GetRunner]]:
    """A checked job, and a function that gives its runner.

    `owns_process` allows short cuts that a library must not take in its caller's process.
    """
    with file.naming_lines(), contextlib.ExitStack() as resources:
        get_runner = functools.cache(lambda: open_runner(file.job, resources, owns_process))
        if file.job.runner.kind != "local":
            get_runner()  # A cluster's settings are checked before anything is read or written.
        yield prepare(file.job), get_runner
