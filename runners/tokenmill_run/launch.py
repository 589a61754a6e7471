"""Running a job, from its file to its manifest."""

import contextlib
import functools
import json
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tokenmill.errors import SettingError
from tokenmill.spec import TokenizerSpec
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.driver.outcome import GetRunner, Outcome, complete_job, complete_tokenizer, rehearse
from tokenmill_beam.job.file import JobFile
from tokenmill_beam.job.schema import tokenizer_of
from tokenmill_beam.planning.plan import Plan, prepare
from tokenmill_run.backends import is_dry_run, open_runner
from tokenmill_run.in_memory import is_data, write_data


def run_job(
    job: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Sequence[str] = (),
    *,
    overwrite: bool = False,
    append: bool = False,
    data: Any = None,
) -> Outcome:
    """Do what `tokenmill run` does, for a job's file or its dict. `overrides` are `key=value` strings, as for `--set`.

    `data` takes the place of `input.path`: a `datasets.Dataset`, an Arrow table, a list of records, or a map of split
    to those. In a dict, it may also stand at `input` or `input.path` itself.
    """
    if isinstance(job, Mapping) and data is None:
        job, data = _without_data(job)
    with contextlib.ExitStack() as resources:
        if data is not None and append:
            raise SettingError("an append takes in new files, and data in memory has none. Write it to a file")
        if data is not None:
            folder = resources.enter_context(tempfile.TemporaryDirectory())
            overrides = [*overrides, "input.path=~", f"input.path={json.dumps(write_data(data, folder))}"]
        file = JobFile(job, overrides)
        if data is not None and (file.job.runner.kind == "dataflow" or file.job.runner.address):
            raise SettingError(
                "a cluster can't reach data in memory. Write it where the workers can, and give its path"
            )
        plan, get_runner = resources.enter_context(prepared(file))
        return launch(plan, get_runner, overwrite=overwrite, append=append)


def _without_data(job: Mapping[str, Any]) -> tuple[Mapping[str, Any], Any]:
    section = job.get("input")
    if isinstance(section, Mapping) and is_data(section.get("path")):
        return {**job, "input": {**section, "path": None}}, section["path"]
    if is_data(section) and not (isinstance(section, Mapping) and "path" in section):
        return {**job, "input": {}}, section
    return job, None


def launch(plan: Plan, get_runner: GetRunner, *, overwrite: bool, append: bool) -> Outcome:
    if is_dry_run(plan.job):
        rehearse(plan, get_runner, overwrite=overwrite, append=append)
    return complete_job(plan, get_runner, overwrite=overwrite, append=append)


def build_tokenizer(file: JobFile, *, overwrite: bool, owns_process: bool = False) -> tuple[str, TokenizerSpec]:
    """Do the job's first stage alone. Returns the tokenizer's folder too."""
    with prepared(file, owns_process) as (plan, get_runner):
        if is_dry_run(plan.job):
            rehearse(plan, get_runner, overwrite=overwrite)
        return complete_tokenizer(plan, get_runner, overwrite=overwrite)


@contextlib.contextmanager
def prepared(
    file: JobFile, owns_process: bool = False, tokenizer: Tokenizer | None = None
) -> Iterator[tuple[Plan, GetRunner]]:
    """A checked job, and a function that gives its runner.

    `owns_process` allows short cuts that a library must not take in its caller's process. `tokenizer` is the job's,
    if that has been loaded.
    """
    with file.naming_lines(), contextlib.ExitStack() as resources:
        get_runner = functools.cache(lambda: open_runner(file.job, resources, owns_process))
        if file.job.runner.kind != "local":
            get_runner()  # A cluster's settings are checked before anything is read or written.
        yield prepare(file.job, tokenizer or tokenizer_of(file.job)), get_runner
