"""Beam's DaskRunner, on a cluster or on processes of this machine."""

import contextlib
import importlib
import logging
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import apache_beam as beam

from tokenmill import storage
from tokenmill.commits import as_given
from tokenmill.errors import DataError
from tokenmill.storage import install_hint
from tokenmill_beam.driver.runner import Runner
from tokenmill_beam.job.code import code_digest
from tokenmill_beam.job.schema import Job
from tokenmill_beam.lifecycle.identity import DECIDING
from tokenmill_beam.planning.demand import demand_of
from tokenmill_beam.planning.plan import Plan
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.stages.stage import Backlog, Stage
from tokenmill_run.backends.cluster import build_graph, first_files, following
from tokenmill_run.backends.local import cores
from tokenmill_run.backends.options import beam_options, refuse_unknown

_SAME_ON_WORKERS = (*DECIDING, "apache-beam", "numba", "numpy", "pydantic", "zstandard")
"""The packages whose versions decide ids or the shards' bytes, or what workers can unpickle."""
_ANY_LOOPBACK_PORT = "127.0.0.1:0"
_SECONDS_TO_CONNECT = 15
_LANES_FOR_A_THREAD = 2
"""A lane is a partition, which does its tasks in turn. Spare ones make up for uneven tasks."""
_MOST_LANES = 1024
"""At this many, each grouping adds some 70,000 tasks to Dask's own graph."""
_REMEDIES = {
    "": "All workers need the input under the same path",
    "hf": "For a gated or private dataset, set HF_TOKEN in each worker's environment",
}


class DaskRunner(Runner):
    def __init__(self, job: Job, resources: contextlib.ExitStack) -> None:
        try:
            importlib.import_module("distributed")
            from apache_beam.runners.dask import dask_runner
        except ImportError as error:
            raise JobError("runner.kind", f"dask needs an extra. {install_hint('dask')}") from error
        refuse_unknown(job.runner.options)
        self._settings = job.runner
        self._resources = resources
        self._address = job.runner.address
        self._beam_runner = dask_runner.DaskRunner
        self._threads = job.runner.workers or cores()
        if self._address:
            with self._client() as client:
                _check_workers(client)
                self._threads = job.runner.workers or sum(client.nthreads().values()) or cores()

    def prepare(self, plan: Plan) -> None:
        self._demand = demand_of(plan)
        if self._address:
            with self._client() as client:
                _check_packages(client, plan.packages)
                _check_access(client, first_files(plan))

    def run(self, backlog: Backlog, later: Sequence[Stage]) -> None:
        self._address = self._address or self._start_cluster()
        options = self._settings.options | {"dask_client_address": self._address, "dask_partition_size": 1}
        lanes = min(_LANES_FOR_A_THREAD * self._threads, self._demand.for_graph(backlog, later).tasks, _MOST_LANES)
        pipeline = beam.Pipeline(self._beam_runner(), beam_options(options))
        with following(build_graph(pipeline, [backlog.stage, *later], lanes)):
            result = pipeline.run()
            # Closing the client also cancels whatever is left of a failed or interrupted run.
            with contextlib.closing(result.client):
                result.wait_until_finish()

    def _client(self) -> Any:
        import distributed

        try:
            return distributed.Client(self._address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
        except (OSError, ValueError) as error:
            raise JobError("runner.address", f"no Dask scheduler answers there: {error}") from error

    def _start_cluster(self) -> str:
        import distributed

        cluster = distributed.LocalCluster(
            n_workers=self._settings.workers or cores(),
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=_ANY_LOOPBACK_PORT,
            worker_dashboard_address=_ANY_LOOPBACK_PORT,
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        )
        return str(self._resources.enter_context(cluster).scheduler_address)


def _check_workers(client: Any) -> None:
    """Refuse workers with other libraries or code. One that joins later checks its own code, with each task."""
    _check_packages(client, _SAME_ON_WORKERS)
    for worker, theirs in client.run(code_digest, on_error="return").items():
        if theirs != code_digest():
            raise DataError(
                f"the Dask worker {worker} has Tokenmill's version but other code. Install the same everywhere."
            )


def _check_packages(client: Any, packages: Sequence[str]) -> None:
    for package in packages:
        for worker, theirs in client.run(version, package, on_error="return").items():
            if theirs != version(package):
                has = f"version {theirs}" if isinstance(theirs, str) else "none"
                raise DataError(f"the Dask worker {worker} needs {package}=={version(package)}, but has {has}")


def _check_access(client: Any, urls: Sequence[str]) -> None:
    """Refuse input that a worker can't read."""
    for url in urls:
        for worker, result in client.run(storage.read_range, url, 0, 1, on_error="return").items():
            if isinstance(result, Exception):
                remedy = _REMEDIES.get(storage.scheme(url), "Give each worker credentials for the bucket")
                reason = type(result).__name__
                raise JobError(
                    "input.path", f"the Dask worker {worker} can't read {as_given(url)} ({reason}). {remedy}"
                )
