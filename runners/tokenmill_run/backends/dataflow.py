"""Google Cloud Dataflow. Each stage of a job is one Dataflow job."""

import contextlib
import hashlib
import importlib
import logging
import re
import shlex
import tempfile
import time
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import TestOptions
from apache_beam.runners.runner import PipelineState

from tokenmill import storage
from tokenmill.errors import DataError, DryRun
from tokenmill_beam.beam.stages import RunStage
from tokenmill_beam.job.code import code_digest
from tokenmill_beam.job.schema import Job
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.stages.stage import Backlog
from tokenmill_run.backends.cluster import watching, worker_failure
from tokenmill_run.backends.options import beam_options, refuse_unknown
from tokenmill_run.backends.worker_wheel import build_wheel

_READERS = {"s3": "s3fs", "hf": "huggingface-hub"}
_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 15
_MOST_FAILED_POLLS = 40
_SECONDS_FOR_MESSAGES = 30
_log = logging.getLogger("tokenmill")


class DataflowRunner:
    is_local = False

    def __init__(self, job: Job, resources: contextlib.ExitStack) -> None:
        _check_job(job)
        try:
            importlib.import_module("wheel")
            from apache_beam.runners.dataflow.internal import apiclient
        except ImportError as error:
            raise JobError("runner.kind", f"dataflow needs an extra. {storage.install_hint('gcp')}") from error
        self._already_exists = apiclient.DataflowJobAlreadyExistsError
        refuse_unknown(job.runner.options)
        self._options = _options(job, Path(resources.enter_context(tempfile.TemporaryDirectory())))
        # Dataflow refuses a second active job of one name, so a rerun does not start a stage that is still going.
        output_hash = hashlib.sha256(storage.absolute(job.output.path).encode()).hexdigest()
        self._name = job.runner.options.get("job_name") or f"tokenmill-{output_hash[:12]}"
        try:
            # Beam only validates options that are meant for the real service.
            checking = {"job_name": self._name, "dry_run": True, "dataflow_endpoint": False}
            beam.Pipeline(options=beam_options(self._options | checking))
        except ValueError as error:
            raise JobError("runner.options", str(error)) from None

    def run(self, backlog: Backlog) -> None:
        name = "-".join([self._name, *re.findall(r"[a-z0-9]+", backlog.stage.title.lower())])
        options = beam_options(self._options | {"job_name": name})
        pipeline = beam.Pipeline(options=options)
        pipeline | RunStage(backlog, code_digest())
        try:
            result = pipeline.run()
        except self._already_exists as error:
            raise DataError(f"an earlier run is still going on Dataflow. Wait for it, or cancel it.\n{error}") from None
        if options.view_as(TestOptions).dry_run:
            raise DryRun
        self._follow(backlog, result, pipeline.runner.dataflow_client)

    def _follow(self, backlog: Backlog, result: Any, client: Any) -> None:
        job_id = result.job_id()
        project = self._options["project"]
        region = self._options["region"]
        link = f"https://console.cloud.google.com/dataflow/jobs/{region}/{job_id}?project={project}"
        cancel = shlex.join(
            ["gcloud", "dataflow", "jobs", "cancel", job_id, f"--project={project}", f"--region={region}"]
        )
        with contextlib.ExitStack() as progress:
            try:
                # A process that is killed has no last words, so the command is also given at the start.
                _log.info("%s on Dataflow as job %s\n  %s\n  To cancel: %s", backlog.stage.title, job_id, link, cancel)
                progress.enter_context(watching(backlog))
                state = _wait(result)
            except BaseException:
                _log.warning("The job goes on in Dataflow, and is billed. To cancel it:\n  %s", cancel)
                raise
            if state == PipelineState.FAILED:
                raise DataError(f"{_failure(client, job_id)}\nThe logs are at {link}")
            if state != PipelineState.DONE:
                raise DataError(f"the Dataflow job was {state.lower()}. Run the same command to resume.")


def _options(job: Job, folder: Path) -> dict[str, Any]:
    """The pipeline's options: the job's own, our defaults, and the wheel, which is built in the folder."""
    schemes = {storage.scheme(path) for path in (*job.input.all_paths, job.output.path)}
    for scheme in schemes:
        storage.locate(f"{scheme}://")  # Refuses a scheme whose extra is not installed.
    wheel = build_wheel(folder, (_READERS[scheme] for scheme in schemes & _READERS.keys()))
    packages = job.runner.options.get("extra_packages", [])
    if isinstance(packages, str):
        packages = [packages]
    defaults = {"save_main_session": False, "max_num_workers": job.runner.workers or False}
    return defaults | job.runner.options | {"runner": "DataflowRunner", "extra_packages": [str(wheel), *packages]}


def _check_job(job: Job) -> None:
    options = job.runner.options
    for name in ("project", "region", "temp_location"):
        if not isinstance(options.get(name), str):
            raise JobError(f"runner.options.{name}", "is required on Dataflow")
    if storage.scheme(options["temp_location"]) != "gs":
        raise JobError("runner.options.temp_location", "must be a gs:// folder")
    paths = [("input.path", path) for path in job.input.all_paths]
    for key, path in [*paths, ("output.path", job.output.path)]:
        if not storage.scheme(path):
            raise JobError(key, f"Dataflow's workers can't reach {path} on this machine. Use a gs:// path")
        if storage.scheme(path) == "s3" and not options.get("sdk_container_image"):
            raise JobError(key, "workers are sent no credentials, so s3:// needs a runner.options.sdk_container_image")


def _wait(result: Any) -> str:
    """Poll until the job ends. Beam retries a server's errors, but not a 429 or a token that has just expired."""
    pause = _FIRST_PAUSE
    failures = 0
    while True:
        try:
            state = result.state
        except Exception as error:
            failures += 1
            if failures == _MOST_FAILED_POLLS:
                raise DataError(f"Dataflow did not give the job's state in {failures} tries: {error}") from error
        else:
            if PipelineState.is_terminal(state):
                return str(state)
            failures = 0
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)


def _failure(client: Any, job_id: str) -> DataError:
    """The error of a failed job. Its messages can arrive some time after its state."""
    for _ in range(_SECONDS_FOR_MESSAGES):
        texts = []
        with contextlib.suppress(Exception):  # The next try may get through.
            texts = _error_messages(client, job_id)
        if texts:
            most_telling = max(texts, key=lambda text: ("tokenmill" in text, "Traceback" in text))
            return worker_failure(most_telling)
        time.sleep(1)
    return DataError("the Dataflow job failed, and gave no reason.")


def _error_messages(client: Any, job_id: str) -> list[str]:
    texts = []
    page = None
    while True:
        messages, page = client.list_messages(job_id, page_token=page, minimum_importance="JOB_MESSAGE_ERROR")
        texts += [message.message_text for message in messages]
        if not page:
            return texts
