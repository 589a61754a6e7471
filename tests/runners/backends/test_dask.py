import contextlib
import gzip
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import distributed
import psutil
import pytest

from jobs import COMMAND, clean_run, hashes, jsonl
from recipes import recipe
from reference import BERT
from servers import free_port, running, wait_until
from texts import documents
from tokenmill import DataError

pytestmark = pytest.mark.servers
TEXTS = documents(120)
SMALL = {"shard_size": 8000}
DASK = [sys.executable, "-m", "dask"]
QUIET = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture(scope="module")
def cluster():
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    with contextlib.ExitStack() as stack:
        stack.enter_context(running(*DASK, "scheduler", *QUIET, "--port", port, port=port))
        client = stack.enter_context(distributed.Client(address, set_as_default=False))
        client.add_worker = lambda: stack.enter_context(
            running(*DASK, "worker", address, *QUIET, "--nthreads", 2, "--no-nanny")
        )
        client.processes = [client.add_worker(), client.add_worker()]
        client.wait_for_workers(2)
        client.runner = {"kind": "dask", "address": address}
        yield client


JOBS = {
    "words": {
        "layout": {"kind": "padded", "length": 32, "overflow": "split"},
        "input": {"keep": ["query"]},
        "tokenizer": {"kind": "words", "max_size": 90},
        "output": {"format": "arrow", "splits": {"test": 0.2}},
    },
    "bpe": {"tokenizer": {"kind": "bpe", "max_size": 300}, "output": {"format": "megatron"}},
    "windows": {"tokenizer": BERT, "input": {"document": "text"}, "layout": {"kind": "windows", "length": 32}},
    "shuffled": {"layout": {"kind": "packed", "length": 64, "packing": "best_fit"}, "output": {"shuffle_seed": 3}},
}


def test_every_kind_of_job_gives_the_local_runner_s_bytes_even_as_a_worker_dies(mill, cluster):
    """One test, so that the cluster starts once."""
    records = [{"text": text, "query": text[:9]} for text in TEXTS]
    mill.write([*records[:60], {}])
    mill.write(gzip.compress(jsonl(records[60:]), compresslevel=0), "b.jsonl.gz")
    for name, job in JOBS.items():
        job = job | {"input": job.get("input", {}) | {"on_bad_record": "skip"}, "output": job.get("output", {}) | SMALL}
        mill.run(**job, runner=cluster.runner, overwrite=True)
        assert hashes(mill.out) == clean_run(mill, **job, overwrite=True), name

    with pytest.raises(DataError, match=r"a\.jsonl, line 61: it has no field 'text'"):
        mill.run(output=SMALL, runner=cluster.runner, overwrite=True)

    mill.write(TEXTS * 4)
    job = {"output": {"shard_size": 5000}, "overwrite": True}
    expected = clean_run(mill, **job)
    with ThreadPoolExecutor() as pool:
        run = pool.submit(mill.run, **job, runner=cluster.runner)
        wait_until(lambda: any(mill.out.glob(".tokenmill/*/shards/000020-*")) or run.done())
        assert not run.done()
        cluster.processes[0].kill()
        run.result()
    assert hashes(mill.out) == expected


def test_a_cleaned_mixture_gives_the_local_runner_s_bytes_after_a_kill_in_each_stage(mill, cluster):
    job = recipe(mill)
    expected = clean_run(mill, **job)
    path = mill.job(**job, runner=cluster.runner)
    for stage in (
        "cleaned",
        "keys",
        "pairs",
        "answers",
        "compared",
        "removals",
        "weighed",
        "mixed",
        "spooled",
        "shards",
    ):
        process = subprocess.Popen([*COMMAND, "run", path], stderr=subprocess.DEVNULL)
        while not any(mill.out.glob(f".tokenmill/*/{stage}/*")):
            assert process.poll() is None, stage
            time.sleep(0.002)
        process.kill()
        process.wait()
        wait_until(lambda: not any(cluster.processing().values()))
    mill.run(**job, runner=cluster.runner)
    assert hashes(mill.out) == expected


def test_a_worker_with_the_same_version_and_other_code_is_refused(mill, cluster, monkeypatch):
    mill.write(TEXTS)
    name = "tokenmill_run.backends.dask"
    monkeypatch.setattr(f"{name}._check_workers", lambda client: None)
    monkeypatch.setattr(f"{name}.code_digest", lambda: "another")
    with pytest.raises(DataError, match="has other code"):
        mill.run(runner=cluster.runner)


def test_a_split_that_two_workers_run_at_once_gives_the_same_bytes(mill, cluster, monkeypatch):
    from tokenmill_run.backends.dask import DaskRunner

    cluster.add_worker()
    mill.write(TEXTS)
    once = DaskRunner.run

    def twice(self, backlog):
        once(self, backlog._replace(tasks=[task for task in backlog.tasks for _ in range(2)]))

    expected = clean_run(mill, output=SMALL)
    monkeypatch.setattr(DaskRunner, "run", twice)
    mill.run(output=SMALL, runner=cluster.runner)
    assert hashes(mill.out) == expected


def test_local_processes_listen_on_loopback_only_and_resume_another_runner_s_work(mill):
    mill.write([*TEXTS, {}])
    with pytest.raises(DataError):
        mill.run(output=SMALL, runner={"workers": 1})
    job = {"output": SMALL, "input": {"on_bad_record": "skip"}}
    path = mill.job(**job, runner={"kind": "dask", "workers": 1})
    process, hosts = psutil.Popen([*COMMAND, "run", path], stderr=subprocess.PIPE, text=True), set()

    def has_ended():
        with contextlib.suppress(psutil.Error):
            for member in (process, *process.children(recursive=True)):
                hosts.update(link.laddr.ip for link in member.net_connections() if link.status == "LISTEN")
        return process.poll() is not None

    wait_until(has_ended)
    said = [line for line in process.stderr.read().splitlines() if "Compiling" not in line]
    assert (process.returncode, hosts) == (0, {"127.0.0.1"})
    assert "resuming" in said[0]
    assert said[-1].startswith("Encoding: 100%")
    assert not [line for line in said if "distributed" in line or "Traceback" in line]
    assert hashes(mill.out) == clean_run(mill, **job)
