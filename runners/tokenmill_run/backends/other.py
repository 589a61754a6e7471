"""The runner for any other kind that Beam has, and one that runs nothing."""

import contextlib

import apache_beam as beam
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from tokenmill.errors import DataError, DryRun, TokenmillError
from tokenmill_beam.beam.stages import RunStage
from tokenmill_beam.job.code import code_digest
from tokenmill_beam.job.schema import Job
from tokenmill_beam.stages.stage import Backlog
from tokenmill_run.backends.cluster import watching, worker_failure
from tokenmill_run.backends.options import beam_options


class OtherRunner:
    """The Beam runner that `runner.options.runner` names. Its workers need Tokenmill installed."""

    is_local = False

    def __init__(self, job: Job, resources: contextlib.ExitStack) -> None:
        self._options = job.runner.options

    def run(self, backlog: Backlog) -> None:
        pipeline = beam.Pipeline(options=beam_options(self._options))
        pipeline | RunStage(backlog, code_digest())
        with watching(backlog):
            try:
                pipeline.run().wait_until_finish()
            except TokenmillError as error:
                raise DataError(str(error).partition(" [while running")[0]) from error
            except Exception as error:
                raise worker_failure(str(error)) from error


class DryRunner:
    """Builds a graph and stops. Only Dataflow honours `dry_run`, and Beam's other runners would run."""

    is_local = False

    def __init__(self, job: Job, resources: contextlib.ExitStack) -> None:
        pass

    def run(self, backlog: Backlog) -> None:
        beam.Pipeline(FnApiRunner(), argv=[]) | RunStage(backlog, code_digest())
        raise DryRun
