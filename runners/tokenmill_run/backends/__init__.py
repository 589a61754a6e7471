"""The runners: this machine, Dask, Dataflow, and any other that Beam has. Each is a line in the table below."""

import contextlib
import importlib

from tokenmill_beam.driver.runner import Runner
from tokenmill_beam.job.schema import Job
from tokenmill_run.backends.lean_import import lean

_RUNNERS = {
    "local": ("local", "LocalRunner"),
    "dask": ("dask", "DaskRunner"),
    "dataflow": ("dataflow", "DataflowRunner"),
    "other": ("other", "OtherRunner"),
    "dry": ("other", "DryRunner"),
}


def open_runner(job: Job, resources: contextlib.ExitStack, owns_process: bool) -> Runner:
    kind: str = "other" if "runner" in job.runner.options else job.runner.kind
    if is_dry_run(job) and kind != "dataflow":
        kind = "dry"
    module, name = _RUNNERS[kind]
    with lean(owns_process and kind == "local"):
        runner: Runner = getattr(importlib.import_module(f"{__name__}.{module}"), name)(job, resources)
    runner.owns_process = owns_process
    return runner


def is_dry_run(job: Job) -> bool:
    return str(job.runner.options.get("dry_run") or False).lower() not in ("false", "no")
