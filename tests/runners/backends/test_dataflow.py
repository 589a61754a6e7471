"""Dataflow as far as it can be tested offline: its options, its API as a fake, and its staged graph replayed."""

import gzip
import io
import json
import math
import os
import re
import subprocess
import sys
import traceback
import zipfile
from contextlib import closing
from importlib import metadata
from unittest import mock

import pyarrow.csv
import pyarrow.feather
import pytest
from apache_beam.portability.api import beam_runner_api_pb2
from packaging.requirements import Requirement

from jobs import ROOT, clean_run, cli, hashes, jsonl
from recipes import recipe
from servers import Hub, bucket_hashes, bucket_server, serving
from texts import documents
from tokenmill import DataError, SettingError
from tokenmill.errors import DryRun

pytestmark = pytest.mark.servers
TEXTS = documents(100)
DATAFLOW = "tokenmill_run.backends.dataflow"
RESULT = "apache_beam.runners.dataflow.dataflow_runner.DataflowPipelineResult"
FN_API_RUNNER = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"
OPTIONS = {"project": "my-project", "region": "europe-west1", "temp_location": "gs://bucket/temp", "no_auth": "true"}

# What a worker does with the staged graph. Beam's own runner for that kind of graph stands in for the service.
WORKER = """
import sys, traceback
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
import tokenmill
assert tokenmill.__file__.startswith(sys.argv[1]), tokenmill.__file__
for line in sys.stdin:
    graph = beam_runner_api_pb2.Pipeline.FromString(bytes.fromhex(line))
    for environment in graph.components.environments.values():
        environment.urn, environment.payload = "beam:env:embedded_python:v1", b""
        del environment.dependencies[:]
    try:
        FnApiRunner().run_via_runner_api(graph, PipelineOptions([]))
        print(flush=True)
    except Exception:
        print(traceback.format_exc().encode().hex(), flush=True)
"""


class Worker:
    """A process that sees only the first wheel that it is given, and that wheel's dependencies."""

    def __init__(self, folder):
        self.folder, self.process = folder, None

    def run(self, wheel, graph):
        """Returns the error, if any."""
        if not self.process:
            clean_environment(wheel, self.folder)
            variables = os.environ | {
                "PYTHONPATH": str(self.folder),
                "HF_HUB_OFFLINE": "1",
                "HF_HOME": str(self.folder),
            }
            command = [sys.executable, "-S", "-P", "-c", WORKER, self.folder]
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=variables, text=True
            )
        print(graph.hex(), file=self.process.stdin, flush=True)
        return bytes.fromhex(self.process.stdout.readline()).decode()

    def close(self):
        if self.process:
            self.process.kill()


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    with closing(Worker(tmp_path_factory.mktemp("worker"))) as worker:
        yield worker


@pytest.fixture(scope="module")
def bucket():
    with bucket_server("gs") as proxy:
        proxy.system.pipe_file("bucket/in/a.jsonl", jsonl(TEXTS))
        yield proxy.system


def clean_environment(wheel, folder):
    """The wheel, and links to the installed packages that it requires, directly or not, and to no others."""
    zipfile.ZipFile(wheel).extractall(folder)
    waiting, seen = [(metadata.PathDistribution(next(folder.glob("*.dist-info"))), set())], set()
    for package, extras in waiting:
        for needed in map(Requirement, package.requires or ()):
            applies = not needed.marker or any(needed.marker.evaluate({"extra": extra}) for extra in {"", *extras})
            if applies and (needed.name, *needed.extras) not in seen:
                seen.add((needed.name, *needed.extras))
                waiting.append((installed := metadata.distribution(needed.name), needed.extras))
                assert needed.specifier.contains(installed.version, prereleases=True)
                for top in {file.parts[0] for file in installed.files} - {"..", "__pycache__", *os.listdir(folder)}:
                    (folder / top).symlink_to(installed.locate_file(top))


class FakeDataflow:
    def __init__(self, bucket, worker):
        self.bucket, self.worker, self.jobs, self.error, self.replays = bucket, worker, [], None, True
        self.refusals = self.polls = self.idle_polls = 0

    def __call__(self, request, body):
        path = request.path.partition("?")[0]
        if request.command == "POST":
            job = json.loads(body)
            if self.jobs and "state" not in self.jobs[-1] and self.jobs[-1]["name"] == job["name"]:
                return 200, {}, {"id": f"job-{len(self.jobs)}", "name": job["name"], "clientRequestId": "another"}
            self.jobs.append(job)
            return 200, {}, {"id": f"job-{len(self.jobs)}", "currentState": "JOB_STATE_PENDING"}
        if path.endswith("/jobs"):
            numbered = enumerate(self.jobs, 1)
            return (
                200,
                {},
                {"jobs": [{"id": f"job-{n}", "name": job["name"]} for n, job in numbered if "state" not in job]},
            )
        if self.refusals:
            self.refusals -= 1
            return 429, {}, {"error": {"code": 429, "message": "Quota exceeded"}}
        if path.endswith("/messages"):
            texts = ["Workflow failed. A work item was attempted 4 times.", self.error]
            return (
                200,
                {},
                {"jobMessages": [{"messageText": text, "messageImportance": "JOB_MESSAGE_ERROR"} for text in texts]},
            )
        job = self.jobs[-1]
        self.polls += 1
        if self.replays and self.polls > self.idle_polls and "state" not in job:
            try:
                job["state"] = self.replay(job["environment"])
            except Exception:  # Beam would retry a dropped connection for minutes.
                job["state"], self.error = "JOB_STATE_FAILED", traceback.format_exc()
        return 200, {}, {"id": f"job-{len(self.jobs)}", "currentState": job.get("state", "JOB_STATE_RUNNING")}

    def graph_of(self, environment):
        return self.bucket.cat_file(environment["sdkPipelineOptions"]["options"]["pipelineUrl"])

    def replay(self, environment):
        [wheel] = (
            package["location"]
            for package in environment["workerPools"][0]["packages"]
            if package["name"].endswith(".whl")
        )
        graph = self.graph_of(environment)
        self.error = self.worker.run(
            io.BytesIO(self.bucket.cat_file(wheel.removeprefix("storage.googleapis.com/"))), graph
        )
        return "JOB_STATE_FAILED" if self.error else "JOB_STATE_DONE"


@pytest.fixture
def service(bucket, worker):
    fake = FakeDataflow(bucket, worker)
    with serving(fake) as port:
        fake.runner = {
            "kind": "dataflow",
            "workers": 7,
            "options": OPTIONS | {"dataflow_endpoint": f"http://localhost:{port}"},
        }
        yield fake


def test_the_staged_graph_gives_the_local_runner_s_bytes(mill, bucket, service, monkeypatch, caplog):
    caplog.set_level("INFO", "tokenmill")
    job = {
        "input": {"path": "gs://bucket/in"},
        "tokenizer": {"kind": "bpe", "max_size": 300},
        "layout": {"kind": "packed", "length": 64},
    }
    output = {"shard_size": 9000, "shuffle_seed": 1}
    service.runner["options"]["sdk_container_image"] = "images.example/worker:1"
    mill.run(**job, output=output | {"path": "gs://bucket/out"}, runner=service.runner)
    assert bucket_hashes(bucket, "bucket/out") == clean_run(mill, **job, output=output)
    assert len(service.jobs) == 1
    pool = service.jobs[0]["environment"]["workerPools"][0]
    assert pool["sdkHarnessContainerImages"][0]["containerImage"] == "images.example/worker:1"
    assert pool["autoscalingSettings"]["maxNumWorkers"] == 7
    assert "https://console.cloud.google.com/dataflow/jobs/europe-west1/job-1?project=my-project" in caplog.text
    pins = next(service.worker.folder.glob("tokenmill-*.dist-info/METADATA")).read_text()
    assert f"tokenizers=={metadata.version('tokenizers')}\n" in pins
    assert not (service.worker.folder / "datasets").exists()


def test_an_append_passes_the_replay(mill, bucket, service):
    job = {"input": {"path": "gs://bucket/growing"}, "clean": {"duplicates": "exact"}, "tokenizer": {"kind": "words"}}
    bucket.pipe_file("bucket/growing/b.jsonl", jsonl(TEXTS[:60]))
    for path in ("gs://bucket/grown", "out"):
        mill.run(**job, output={"path": path})
    bucket.pipe_file("bucket/growing/a.jsonl", jsonl(TEXTS[40:]))
    mill.run(**job, output={"path": "gs://bucket/grown"}, runner=service.runner, append=True)
    assert mill.run(**job, append=True).rows == 100
    assert bucket_hashes(bucket, "bucket/grown") == hashes(mill.out)


def test_workers_get_the_extras_that_the_job_needs(mill, bucket, service, tmp_path):
    bucket.put_file(ROOT / "configs/data/web.warc", "bucket/crawl/a.warc")
    job = {
        "input": {"path": "gs://bucket/crawl"},
        "clean": {"language": "en", "rules": "fineweb"},
        "tokenizer": {"kind": "unigram", "max_size": 350},
    }
    with closing(Worker(tmp_path / "worker")) as service.worker:
        mill.run(**job, output={"path": "gs://bucket/crawled"}, runner=service.runner)
    assert bucket_hashes(bucket, "bucket/crawled") == clean_run(mill, **job)


def in_the_bucket(mill, bucket, name):
    """The recipe's sections, with its input and its output in the bucket, and the files that a local run gives."""
    job = recipe(mill, f"gs://bucket/{name}-in", shard_size=6000)
    for path in mill.corpus.iterdir():
        bucket.pipe_file(f"bucket/{name}-in/{path.name}", path.read_bytes())
    return job | {"output": job["output"] | {"path": f"gs://bucket/{name}"}}, lambda: clean_run(mill, **job)


def test_the_recipe_is_one_job_with_the_steps_that_its_dry_run_shows(mill, bucket, service, monkeypatch, caplog):
    caplog.set_level("INFO", "tokenmill")
    # The graph then has further passes, which the worker finds that it doesn't need.
    monkeypatch.setattr("tokenmill_beam.stages.shuffling._LEAST_BYTES_IN_A_PILE", 1)
    monkeypatch.setattr("tokenmill_beam.driver.stages._LIKELY_GROWTH", 100)
    job, expected = in_the_bucket(mill, bucket, "mixed")
    with pytest.raises(DryRun):
        mill.run(**job, runner=service.runner | {"options": service.runner["options"] | {"dry_run": True}})
    shown = re.findall(r"^  (\d+\. .*)", caplog.text, re.MULTILINE)
    caplog.clear()
    mill.run(**job, runner=service.runner)
    finished = re.findall(r" ([A-Z][\w, ]+): 100%", caplog.text)
    assert bucket_hashes(bucket, "bucket/mixed") == expected()

    [submitted] = service.jobs
    graph = beam_runner_api_pb2.Pipeline.FromString(service.graph_of(submitted["environment"]))
    transforms = graph.components.transforms
    [root] = graph.root_transform_ids
    assert [transforms[one].unique_name for one in transforms[root].subtransforms] == ["Start", *shown]
    titles = [step.partition(". ")[2] for step in shown]
    assert {"Unpacking", "Cleaning", "Mixing", "Shuffling, pass 2", "Encoding"} < set(titles)
    assert finished == [title for title in titles if title != "Shuffling, pass 2"]


def test_a_budget_that_a_worker_refuses_is_the_job_s_mistake(mill, bucket, service):
    job, _ = in_the_bucket(mill, bucket, "greedy")
    with pytest.raises(SettingError, match=r"job\.yaml, line \d+: input\.tokens: is too many"):
        mill.run(**job | {"input": job["input"] | {"tokens": "1B"}}, runner=service.runner)


@pytest.mark.parametrize("death", ["waiting", "submitting"])
@pytest.mark.parametrize("has_ended", [False, True])
def test_a_job_outlives_its_launcher_and_the_next_follows_or_finishes_it(mill, bucket, service, death, has_ended):
    job = {"input": {"path": "gs://bucket/in"}, "tokenizer": {"kind": "words"}, "clean": {"duplicates": "exact"}}
    folder = f"bucket/orphan-{death}-{has_ended}"
    remote = job | {"output": {"path": f"gs://{folder}"}, "runner": service.runner}
    dying = f"{DATAFLOW}.DataflowJob.wait" if death == "waiting" else f"{RESULT}.job_id"
    with mock.patch(dying, side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        mill.run(**remote)
    if has_ended:
        service.jobs[0]["state"] = service.replay(service.jobs[0]["environment"])
    service.idle_polls = 2
    mill.run(**remote)
    assert len(service.jobs) == 1
    assert bucket_hashes(bucket, folder) == clean_run(mill, **job)


def test_ctrl_c_says_how_to_cancel_and_another_job_waits_for_that(mill, bucket, service, caplog):
    service.replays = False
    job = {"input": {"path": "gs://bucket/in"}, "output": {"path": "gs://bucket/stopped"}}
    cancel = "gcloud dataflow jobs cancel job-1 --project=my-project --region=europe-west1"
    with mock.patch(f"{DATAFLOW}.DataflowJob.wait", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        mill.run(**job, runner=service.runner)
    assert cancel in caplog.text

    before = bucket_hashes(bucket, "bucket/stopped")
    service.runner["options"]["job_name"] = "another-name"
    with pytest.raises(DataError, match=f"(?s)another job is still writing.*{cancel}"):
        mill.run(**job, layout={"labels": True}, runner=service.runner, overwrite=True)
    assert (len(service.jobs), bucket_hashes(bucket, "bucket/stopped")) == (1, before)

    service.jobs[0]["state"], service.replays = "JOB_STATE_CANCELLED", True
    assert mill.run(**job, layout={"labels": True}, runner=service.runner, overwrite=True).rows == len(TEXTS)


def test_the_workers_are_sized_from_the_job(mill, bucket, service):
    service.replays = False
    del service.runner["workers"]
    job = {"input": {"path": "gs://bucket/in"}, "output": {"path": "gs://bucket/sized", "shard_size": 500}}
    with mock.patch(f"{DATAFLOW}.DataflowJob.wait", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        mill.run(**job, runner=service.runner)
    environment = service.jobs[0]["environment"]
    [pool] = environment["workerPools"]
    tasks = round(len(jsonl(TEXTS)) / 500)
    assert (pool["numWorkers"], pool["diskSizeGb"]) == (math.ceil(tasks / 16), 31)
    assert pool["autoscalingSettings"]["maxNumWorkers"] == math.ceil(tasks / 4)
    graph = beam_runner_api_pb2.Pipeline.FromString(service.graph_of(environment))
    [hints] = (dict(one.resource_hints) for one in graph.components.environments.values())
    assert hints == {"beam:resources:min_ram_bytes:v1": b"7000000000", "beam:resources:cpu_count:v1": b"4"}


def test_a_repair_gets_workers_for_what_it_makes_again(mill, bucket, service):
    job = {"input": {"path": "gs://bucket/in"}, "output": {"path": "gs://bucket/mended", "shard_size": 1000}}
    shards = mill.run(**job).shards
    assert len(shards) > 16
    bucket.rm_file(f"bucket/mended/{shards[3].path}")
    assert mill.run(**job, runner=service.runner).shards == shards
    assert service.jobs[0]["environment"]["workerPools"][0]["numWorkers"] == 1


def test_a_job_of_the_same_name_for_another_output_is_not_followed(mill, bucket, service, caplog):
    service.runner["options"]["job_name"] = "tokenize"
    first, second = ({"input": {"path": "gs://bucket/in"}, "output": {"path": f"gs://bucket/{name}"}} for name in "xy")
    with mock.patch(f"{DATAFLOW}.DataflowJob.wait", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        mill.run(**first, runner=service.runner)
    for _ in range(2):
        with pytest.raises(DataError, match="another job named tokenize is still going"):
            mill.run(**second, runner=service.runner)
    mill.run(**first)
    assert "If that job is still going, cancel it:\n  gcloud dataflow jobs cancel job-1" in caplog.text


def test_a_gated_dataset_is_refused_before_anything_is_submitted(mill, bucket, service):
    hub = Hub({"a.jsonl": jsonl(TEXTS)})

    def gated(request, body):
        is_refused = "/resolve/" in request.path and "Authorization" not in request.headers
        return (401, {"X-Error-Code": "GatedRepo"}, b"") if is_refused else hub(request, body)

    job = {"input": {"path": "hf://datasets/org/corpus/a.jsonl"}, "output": {"path": "gs://bucket/gated"}}
    with serving(gated) as port:
        environment = os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_TOKEN": "hf_secret"}
        done = cli("run", mill.job(**job, runner=service.runner), env=environment)
    assert done.returncode == 2
    assert re.search(r"hf://datasets/org/corpus is gated or private.*Copy it to a gs://.*HF_TOKEN", done.stderr)
    assert not service.jobs
    assert not bucket.find("bucket/gated")


def test_polling_outlasts_refusals_and_a_failure_comes_with_the_worker_s_message(mill, bucket, service):
    bucket.pipe_file("bucket/bad/a.jsonl", jsonl(["a", {}]))
    service.refusals = 2
    with pytest.raises(DataError, match=r"(?s)^gs://bucket/bad/a\.jsonl, line 2: it has no field 'text'.*job-1"):
        mill.run(input={"path": "gs://bucket/bad"}, output={"path": "gs://bucket/failed"}, runner=service.runner)


def test_a_service_that_goes_on_refusing_ends_in_how_to_cancel(mill, service, monkeypatch, caplog):
    service.refusals = 1000
    monkeypatch.setattr("tokenmill_run.backends.dataflow_job._FIRST_PAUSE", 0)
    with pytest.raises(DataError, match=r"did not give the job's state in 40 tries.*Quota exceeded"):
        mill.run(input={"path": "gs://bucket/in"}, output={"path": "gs://bucket/refused"}, runner=service.runner)
    assert "is billed. To cancel it:\n  gcloud dataflow jobs cancel job-1" in caplog.text


def test_the_options_pass_a_dry_run_which_touches_nothing(mill, bucket, service):
    job = {"input": {"path": "gs://bucket/in"}, "output": {"path": "gs://bucket/dry"}}
    mill.run(**job)
    before = bucket_hashes(bucket, "bucket/dry")
    service.runner["options"]["dry_run"] = True
    with pytest.raises(DryRun):
        mill.run(**job, layout={"labels": True}, runner=service.runner, overwrite=True)
    assert bucket_hashes(bucket, "bucket/dry") == before
    assert not service.jobs


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"region": None}, r"runner\.options\.region: is required"),
        ({"temp_location": "/tmp"}, "must be a gs:// folder"),
        ({"project": "Not A Project"}, "Invalid Project ID"),
        ({"machine_tpye": "n2"}, "no such option.*machine_type"),
        ({"template_location": "gs://bucket/template"}, "template_location: can't be honoured. Leave it out"),
        ({"streaming": "true"}, "streaming: can't be honoured"),
        ({"update": True}, "run the same command again"),
        ({"s3_endpoint_url": "https://example.com"}, "Set AWS_ENDPOINT_URL"),
        ({"num_workers": 8}, "num_workers .* cannot exceed max_num_workers"),
        ({"input": "corpus"}, r"input\.path: Dataflow's workers can't reach"),
        ({"output": "s3://bucket/out"}, r"output\.path: .*sdk_container_image"),
    ],
)
def test_wrong_settings_are_refused_before_anything_is_submitted(mill, service, change, message):
    paths = {key: {"path": change.pop(key, f"gs://bucket/{key}")} for key in ("input", "output")}
    service.runner["options"] |= change
    with pytest.raises(SettingError, match=message):
        mill.run(**paths, runner=service.runner)
    assert not service.jobs


def test_a_dry_run_on_any_other_runner_shows_the_steps_and_runs_nothing(mill, caplog):
    caplog.set_level("INFO", "tokenmill")
    mill.write(TEXTS)
    with pytest.raises(DryRun):
        mill.run(clean={"min_chars": 9}, runner={"options": {"dry_run": "true"}})
    assert "1. Cleaning\n  2. Listing removals\n  3. Encoding" in caplog.text
    assert not mill.out.exists()


@pytest.mark.parametrize("name", ["a.csv", "a.arrow", "a.txt.gz"])
def test_a_cluster_shares_a_stream_through_files_that_hold_no_code(mill, name, monkeypatch):
    path = mill.write(gzip.compress("\n\n".join(TEXTS).encode(), 0), name)
    if name != "a.txt.gz":
        write = pyarrow.csv.write_csv if name == "a.csv" else pyarrow.feather.write_feather
        write(pyarrow.table({"text": TEXTS}), path)
    job = {"input": {"text_unit": "paragraph"}, "output": {"shard_size": 4000}}
    expected = clean_run(mill, **job)
    work = {}
    monkeypatch.setattr("tokenmill_beam.lifecycle.claim.clear_work", lambda output: work.update(hashes(mill.out)))
    mill.run(**job, runner={"options": {"runner": FN_API_RUNNER}})
    assert expected.items() < work.items()
    stored = [mill.out / name for name in work.keys() - expected.keys()]
    parts = [path for path in stored if path.parent.name == "parts" and not path.suffix]
    assert len(parts) > 2
    others = (pyarrow.input_stream(path).read() for path in stored if path.parent.name != "parts")
    assert all(type(json.loads(line)) in (dict, list) for content in others for line in content.splitlines())
    assert all(json.loads(pyarrow.input_stream(path, "zstd").read().partition(b"\n")[0]) for path in parts)


def test_any_other_runner_is_reached_through_options(mill):
    runner = {"options": {"runner": FN_API_RUNNER}}
    mill.write([*TEXTS, {}])
    with pytest.raises(DataError, match=r"^\S+a\.jsonl, line 101: .*\n.*skip\.$"):
        mill.run(output={"shard_size": 5000}, runner=runner)
    job = {"input": {"on_bad_record": "skip"}, "output": {"shard_size": 5000}}
    mill.run(**job, runner=runner)
    assert hashes(mill.out) == clean_run(mill, **job)
