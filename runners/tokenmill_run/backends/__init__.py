"""The runners: this machine, Dask, Dataflow, and any other that Beam has. Each is a line in the table below."""

import contextlib
import importlib
import sys
from collections.abc import Iterator

from tokenmill_beam.driver.runner import Runner
from tokenmill_beam.job.schema import Job

_RUNNERS = {
    "local": ("local", "LocalRunner"),
    "dask": ("dask", "DaskRunner"),
    "dataflow": ("dataflow", "DataflowRunner"),
    "other": ("other", "OtherRunner"),
    "dry": ("other", "DryRunner"),
}

# Beam imports these if they are installed, for connectors that a local run never uses. It takes over a second.
_UNUSED_BY_LOCAL_RUNS = ("pandas", "pymongo", "bson", "boto3", "google.cloud", "google.api_core", "google.auth")


def open_runner(job: Job, resources: contextlib.ExitStack, owns_process: bool) -> Runner:
    kind: str = "other" if "runner" in job.runner.options else job.runner.kind
    if is_dry_run(job) and kind != "dataflow":
        kind = "dry"
    module, name = _RUNNERS[kind]
    with _hiding(_UNUSED_BY_LOCAL_RUNS if owns_process and kind == "local" else ()):
        runner: Runner = getattr(importlib.import_module(f"{__name__}.{module}"), name)(job, resources)
    return runner


def is_dry_run(job: Job) -> bool:
    return str(job.runner.options.get("dry_run") or False).lower() not in ("false", "no")


@contextlib.contextmanager
def _hiding(packages: tuple[str, ...]) -> Iterator[None]:
    """Have imports of the packages fail, as if they were not installed."""
    hidden = [name for name in packages if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]
