"""Google Cloud Dataflow. A job is one Dataflow job, which goes on if its launcher dies."""

import contextlib
import hashlib
import importlib
import json
import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import TestOptions

from tokenmill import storage
from tokenmill.commits import as_given, repository_of
from tokenmill.errors import DataError, DryRun, SettingError
from tokenmill.remote.hub import is_public
from tokenmill_beam.driver.runner import Runner
from tokenmill_beam.job.schema import Job
from tokenmill_beam.planning.demand import demand_of
from tokenmill_beam.planning.plan import Plan
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.stages.stage import Backlog, Stage
from tokenmill_beam.store.graph_log import GraphLog
from tokenmill_beam.store.output import Output
from tokenmill_run.backends.cluster import build_graph, first_files, show_graph
from tokenmill_run.backends.dataflow_job import DataflowJob
from tokenmill_run.backends.dataflow_options import check_job, sizes_for
from tokenmill_run.backends.options import beam_options, refuse_unknown
from tokenmill_run.backends.watching import watching
from tokenmill_run.backends.worker_wheel import build_wheel, wheel_in

_log = logging.getLogger("tokenmill")


class DataflowRunner(Runner):
    def __init__(self, job: Job, resources: contextlib.ExitStack) -> None:
        check_job(job)
        try:
            importlib.import_module("wheel")
            from apache_beam.runners.dataflow.internal import apiclient
        except ImportError as error:
            raise JobError("runner.kind", f"dataflow needs an extra. {storage.install_hint('gcp')}") from error
        self._api = apiclient
        refuse_unknown(job.runner.options)
        self._wheel_folder = Path(resources.enter_context(tempfile.TemporaryDirectory()))
        self._options = _pipeline_options(job, self._wheel_folder)
        try:
            # Beam only validates options that are meant for the real service.
            beam.Pipeline(options=beam_options(self._options | {"dry_run": True, "dataflow_endpoint": False}))
        except ValueError as error:
            raise JobError("runner.options", str(error)) from None

    def wait_for_earlier_run(self, output: Output, is_same_job: bool) -> bool:
        noted = DataflowJob.noted_in(output)
        earlier = noted and noted.if_active(self._client_for(noted))
        if earlier is None:
            return False
        if not is_same_job:
            raise DataError(
                f"another job is still writing to {output.url} on Dataflow. Wait for it, or cancel it:\n"
                f"  {earlier.cancel_command}"
            )
        self._follow(earlier, GraphLog(output), "An earlier run is still going")
        return True

    def prepare(self, plan: Plan) -> None:
        self._demand = demand_of(plan)
        stores = ["gcsfs", "s3fs"] if "s3" in _schemes(plan.job) else ["gcsfs"]
        build_wheel(self._wheel_folder, [*stores, *plan.packages])
        if not self._options.get("sdk_container_image"):
            _refuse_gated(first_files(plan))

    def run(self, backlog: Backlog, later: Sequence[Stage]) -> None:
        sizes = sizes_for(self._options, self._demand.for_graph(backlog, later))
        _log.info("Workers: %s", json.dumps(sizes))
        options = beam_options(self._options | sizes)
        pipeline = beam.Pipeline(options=options)
        log = build_graph(pipeline, [backlog.stage, *later])
        if options.view_as(TestOptions).dry_run:
            pipeline.run()
            show_graph([backlog.stage, *later])
            raise DryRun
        self._follow(self._submit(pipeline, log.output), log, "Running")

    def _submit(self, pipeline: beam.Pipeline, output: Output) -> DataflowJob:
        """Submit a graph. The job is noted first, so that the next run finds it whenever this one dies."""
        from google.api_core.exceptions import ClientError, Conflict

        job = DataflowJob(
            name=self._options["job_name"], project=self._options["project"], region=self._options["region"]
        )
        job.note_in(output)
        try:
            job = job.model_copy(update={"id": pipeline.run().job_id()})
        except (self._api.DataflowJobAlreadyExistsError, Conflict):
            DataflowJob.forget_in(output)
            reason = f"another job named {job.name} is still going on Dataflow"
            raise DataError(f"{reason}. Wait for it, cancel it, or set another runner.options.job_name.") from None
        except ClientError as error:
            DataflowJob.forget_in(output)
            advice = "Is Dataflow's API enabled in the project, and may you start jobs and write to temp_location?"
            raise DataError(f"Google Cloud refused the job: {error.message}\n{advice}") from error
        job.note_in(output)
        return job

    def _follow(self, job: DataflowJob, log: GraphLog, opening: str) -> None:
        client = self._client_for(job)
        with contextlib.ExitStack() as progress:
            try:
                # A process that is killed has no last words, so the command is also given at the start.
                _log.info(
                    "%s on Dataflow as job %s\n  %s\n  To cancel: %s", opening, job.id, job.link, job.cancel_command
                )
                progress.enter_context(watching(log.begun))
                state = job.wait(client)
            except BaseException:
                _log.warning(
                    "The job goes on in Dataflow, and is billed. To cancel it:\n  %s\n"
                    "To follow it and finish the output, run the same command again.",
                    job.cancel_command,
                )
                raise
            if state == "failed":
                failure = log.failure() or job.failure(client)
                raise (
                    failure
                    if isinstance(failure, SettingError)
                    else DataError(f"{failure}\nThe logs are at {job.link}")
                )
            if state != "done":
                raise DataError(f"the Dataflow job was {state}. Run the same command to resume.")

    def _client_for(self, job: DataflowJob) -> Any:
        place = {"project": job.project, "region": job.region}
        return self._api.DataflowApplicationClient(beam_options(self._options | place))


def _schemes(job: Job) -> set[str]:
    return {storage.scheme(path) for path in (*job.input.all_paths, job.output.path)}


def _pipeline_options(job: Job, folder: Path) -> dict[str, Any]:
    """The pipeline's options: the job's own, our defaults, and the wheel, which will be built in the folder."""
    for scheme in _schemes(job):
        storage.locate(f"{scheme}://")  # Refuses a scheme whose extra is not installed.
    packages = [str(wheel_in(folder)), *(beam_options(job.runner.options).get_all_options()["extra_packages"] or ())]
    # Dataflow refuses a second active job of one name, so even two launchers at once start only one.
    output_hash = hashlib.sha256(storage.absolute(job.output.path).encode()).hexdigest()
    defaults = {
        "job_name": f"tokenmill-{output_hash[:12]}",
        "save_main_session": False,
        "max_num_workers": job.runner.workers or False,
    }
    return defaults | job.runner.options | {"runner": "DataflowRunner", "extra_packages": packages}


def _refuse_gated(urls: Sequence[str]) -> None:
    """Refuse a dataset on the Hub that takes a token. None is sent to workers, as the console shows a job's options."""
    for url in urls:
        if repository_of(url) and not is_public(url):
            raise JobError(
                "input.path",
                f"{repository_of(as_given(url))} is gated or private, and Dataflow's workers are sent no token. "
                "Copy it to a gs:// bucket, or name a runner.options.sdk_container_image that sets HF_TOKEN",
            )
