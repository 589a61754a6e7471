"""Running a job, from its file to its manifest."""

import contextlib
import functools
import importlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tokenmill.loading.loader import load_tokenizer
from tokenmill.storage import locked
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.driver.runner import Runner
from tokenmill_beam.job.file import JobFile
from tokenmill_beam.job.schema import Job
from tokenmill_beam.steps.plan import Plan, prepare
from tokenmill_beam.store.claim import Claim
from tokenmill_beam.store.manifest import Manifest
from tokenmill_beam.store.output import TOKENIZER
from tokenmill_run.cli.startup import without_connectors

_RUNNERS = {
    "local": "local.LocalRunner",
    "dask": "dask.DaskRunner",
    "dataflow": "dataflow.DataflowRunner",
    "other": "cluster.OtherRunner",
}


class Outcome(NamedTuple):
    path: str
    manifest: Manifest
    was_complete: bool
    """Whether an earlier run had already done it all."""


def run_job(path: str | os.PathLike[str], overrides: Sequence[str] = (), *, overwrite: bool = False) -> Outcome:
    """Do what `tokenmill run` does. `overrides` are `key=value` strings, as for `--set`."""
    with _claimed(path, overrides, overwrite) as (plan, claim, runner):
        if claim.complete:
            return Outcome(plan.output.url, claim.complete, True)
        chosen = runner()
        from tokenmill_beam.driver.stages import run_pipeline

        return Outcome(plan.output.url, run_pipeline(plan, claim, chosen), False)


def build_tokenizer(path: str | os.PathLike[str], overrides: Sequence[str], overwrite: bool) -> tuple[str, Tokenizer]:
    """Do the job's first stage alone. Returns the tokenizer's folder too."""
    with _claimed(path, overrides, overwrite) as (plan, claim, runner):
        folder = f"{plan.output.url}/{TOKENIZER}"
        if claim.complete:
            return folder, load_tokenizer(folder)
        chosen = runner()
        from tokenmill_beam.driver.stages import settle_tokenizer

        return folder, settle_tokenizer(plan, claim, chosen)


@contextlib.contextmanager
def _claimed(
    path: str | os.PathLike[str], overrides: Sequence[str], overwrite: bool
) -> Iterator[tuple[Plan, Claim, Callable[[], Runner]]]:
    with prepared(path, overrides) as (plan, runner), locked(plan.output.url):
        yield plan, Claim(plan.output, plan.identity, overwrite), runner


@contextlib.contextmanager
def prepared(path: str | os.PathLike[str], overrides: Sequence[str]) -> Iterator[tuple[Plan, Callable[[], Runner]]]:
    """A checked job, and a function that gives its runner."""
    file = JobFile(path, overrides)
    with file.naming_lines(), contextlib.ExitStack() as resources:
        runner = functools.cache(lambda: _runner(file.job, resources))
        if file.job.runner.kind != "local":
            runner()  # A cluster's settings are checked before anything is read or written.
        yield prepare(file.job), runner


def _runner(job: Job, resources: contextlib.ExitStack) -> Runner:
    """Importing Beam takes a second or two, which a complete job and a wrong one are spared."""
    module, name = _RUNNERS["other" if "runner" in job.runner.options else job.runner.kind].split(".")
    with without_connectors() if module == "local" else contextlib.nullcontext():
        runner: Runner = getattr(importlib.import_module(f"tokenmill_run.backends.{module}"), name)(job, resources)
    return runner
