"""The runner for any other kind that Beam has, and one that runs nothing."""

import contextlib
from collections.abc import Sequence

import apache_beam as beam
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from tokenmill.errors import DryRun
from tokenmill_beam.driver.runner import Runner
from tokenmill_beam.job.schema import Job
from tokenmill_beam.stages.stage import Backlog, Stage
from tokenmill_run.backends.cluster import build_graph, following, show_graph
from tokenmill_run.backends.options import beam_options, refuse_unhonoured


class OtherRunner(Runner):
    """The Beam runner that `runner.options.runner` names. Its workers need Tokenmill installed."""

    def __init__(self, job: Job, resources: contextlib.ExitStack) -> None:
        self._options = job.runner.options
        refuse_unhonoured(self._options)

    def run(self, backlog: Backlog, later: Sequence[Stage]) -> None:
        pipeline = beam.Pipeline(options=beam_options(self._options))
        with following(build_graph(pipeline, [backlog.stage, *later])):
            pipeline.run().wait_until_finish()


class DryRunner(Runner):
    """Builds a graph and stops. Only Dataflow honours `dry_run`, and Beam's other runners would run."""

    def __init__(self, job: Job, resources: contextlib.ExitStack) -> None:
        refuse_unhonoured(job.runner.options)
        self.is_local = job.runner.kind == "local" and "runner" not in job.runner.options

    def run(self, backlog: Backlog, later: Sequence[Stage]) -> None:
        build_graph(beam.Pipeline(FnApiRunner(), argv=[]), [backlog.stage, *later])
        show_graph([backlog.stage, *later])
        raise DryRun
