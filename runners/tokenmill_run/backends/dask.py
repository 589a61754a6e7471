"""Beam's DaskRunner, on a cluster or on processes of this machine."""

import contextlib
import logging
from importlib.metadata import version
from typing import Any

import apache_beam as beam

from tokenmill.errors import DataError
from tokenmill.storage import install_hint
from tokenmill_beam.beam.stages import RunStage
from tokenmill_beam.job.code import code_digest
from tokenmill_beam.job.schema import Job
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.stages.stage import Backlog
from tokenmill_run.backends.cluster import SAME_ON_WORKERS, watching
from tokenmill_run.backends.local import cores
from tokenmill_run.backends.options import beam_options, refuse_unknown

_ANY_LOOPBACK_PORT = "127.0.0.1:0"
_SECONDS_TO_CONNECT = 15


class DaskRunner:
    is_local = False

    def __init__(self, job: Job, resources: contextlib.ExitStack) -> None:
        try:
            import distributed
            from apache_beam.runners.dask import dask_runner
        except ImportError as error:
            raise JobError("runner.kind", f"dask needs an extra. {install_hint('dask')}") from error
        refuse_unknown(job.runner.options)
        self._settings = job.runner
        self._resources = resources
        self._address = job.runner.address
        self._beam_runner = dask_runner.DaskRunner
        if self._address:
            try:
                client = distributed.Client(self._address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
            except (OSError, ValueError) as error:
                raise JobError("runner.address", f"no Dask scheduler answers there: {error}") from error
            with client:
                _check_workers(client)

    def run(self, backlog: Backlog) -> None:
        self._address = self._address or self._start_cluster()
        options = self._settings.options | {"dask_client_address": self._address, "dask_partition_size": 1}
        pipeline = beam.Pipeline(self._beam_runner(), beam_options(options))
        pipeline | RunStage(backlog, code_digest())
        with watching(backlog):
            result = pipeline.run()
            # Closing the client also cancels whatever is left of a failed or interrupted run.
            with contextlib.closing(result.client):
                result.wait_until_finish()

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
    for package in SAME_ON_WORKERS:
        for worker, theirs in client.run(version, package, on_error="return").items():
            if theirs != version(package):
                has = f"version {theirs}" if isinstance(theirs, str) else "none"
                raise DataError(f"the Dask worker {worker} needs {package}=={version(package)}, but has {has}")
    for worker, theirs in client.run(code_digest, on_error="return").items():
        if theirs != code_digest():
            raise DataError(
                f"the Dask worker {worker} has Tokenmill's version but other code. Install the same everywhere."
            )
