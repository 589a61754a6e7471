import contextlib
import gzip
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import distributed
import psutil
import pytest

from crawls import crawl, in_members
from jobs import COMMAND, ROOT, clean_run, hashes, jsonl
from likeness import real_texts
from recipes import recipe
from reference import BERT
from servers import free_port, running, wait_until
from texts import documents
from tokenmill import DataError, SettingError
from tokenmill_run.backends.dask import DaskRunner

pytestmark = pytest.mark.servers
STAGES = ("cleaned", "keys", "pairs", "answers", "compared", "removals", "weighed", "mixed", "spooled", "shards")
TEXTS = documents(120)
SMALL = {"shard_size": 8000}
DASK = [sys.executable, "-m", "dask"]
QUIET = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]

WITHOUT_THE_INPUT = """
import os
from unittest import mock
def refuse(path, *others, real=os.open, **options):
    return real(f"{path}-elsewhere" if str(path).endswith(".jsonl") else path, *others, **options)
patch = mock.patch("os.open", refuse)
"""
TWICE_AT_ONCE = """
from concurrent.futures import ThreadPoolExecutor
from unittest import mock
from tokenmill_beam.stages.stage import Stage
def twice(stage, task, once=Stage.run_task):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(once, [stage] * 2, [task] * 2))
patch = mock.patch.object(Stage, "run_task", twice)
"""
DYING = """
import contextlib, os, signal
from tokenmill_beam.store.checkpoints import CheckpointStore
def write(store, checkpoint, real=CheckpointStore.write):
    "The first part of each stage is done, and its worker dies before it can say so."
    with contextlib.suppress(FileExistsError), open(f"{folder}/{{store.stage}}", "x"):
        os.kill(os.getpid(), signal.SIGKILL)
    return real(store, checkpoint)
CheckpointStore.write = write
"""


@contextlib.contextmanager
def on_workers(cluster, code):
    """Apply the `patch` that some code makes, in each worker."""
    cluster.run(exec, f"{code}\nimport sys\nsys.patch = patch\npatch.start()", {})
    try:
        yield
    finally:
        cluster.run(exec, "import sys\nsys.patch.stop()", {})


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
    "records": {
        "clean": [{"repeated_lines": 2}, {"redact": "ip"}, {"where": {"size": {"top": 0.8}}}, {"duplicates": "near"}],
        "layout": "records",
    },
    "shuffled": {"layout": {"kind": "packed", "length": 64, "packing": "best_fit"}, "output": {"shuffle_seed": 3}},
}


def test_every_kind_of_job_gives_the_local_runner_s_bytes_even_as_a_worker_dies(mill, cluster):
    """One test, so that the cluster starts once."""
    records = [{"text": text, "query": text[:9], "size": len(text)} for text in TEXTS]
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


def test_the_recipe_resumes_after_its_launcher_is_killed_in_each_stage(mill, cluster):
    job = recipe(mill)
    expected = clean_run(mill, **job)
    path = mill.job(**job, runner=cluster.runner)
    for stage in STAGES:
        process = subprocess.Popen([*COMMAND, "run", path], stderr=subprocess.DEVNULL)
        while not any(mill.out.glob(f".tokenmill/*/{stage}/*")):
            assert process.poll() is None, stage
            time.sleep(0.002)
        process.kill()
        process.wait()
        wait_until(lambda: not any(cluster.processing().values()))
    mill.run(**job, runner=cluster.runner)
    assert hashes(mill.out) == expected


def test_fineweb_s_recipe_gives_the_local_runner_s_bytes(mill, cluster):
    mill.write((ROOT / "configs/data/web.warc").read_bytes(), "a.warc")
    mill.write(in_members(crawl(real_texts(30))), "b.warc.gz")
    clean = {
        "block_urls": ROOT / "configs/data/domains.txt",
        "language": "en",
        "rules": "fineweb",
        "duplicates": "near",
    }
    job = {"clean": clean, "output": {"shard_size": 3000}}
    assert "block_urls" in mill.run(**job, runner=cluster.runner).removed_by
    assert hashes(mill.out) == clean_run(mill, **job)


def test_a_worker_with_the_same_version_and_other_code_is_refused(mill, cluster, monkeypatch):
    mill.write(TEXTS)
    monkeypatch.setattr("tokenmill_run.backends.dask._check_workers", lambda client: None)
    monkeypatch.setattr("tokenmill_run.backends.cluster.code_digest", lambda: "another")
    with pytest.raises(DataError, match="has other code"):
        mill.run(runner=cluster.runner)


def test_input_that_a_worker_can_t_read_is_refused_before_any_work(mill, cluster):
    mill.write(TEXTS)
    with on_workers(cluster, WITHOUT_THE_INPUT), pytest.raises(SettingError, match=r"can't read .*a\.jsonl.*same path"):
        mill.run(runner=cluster.runner)
    assert not list(mill.out.iterdir())


def test_the_recipe_is_one_graph_whose_tasks_may_all_run_twice_at_once(mill, cluster, monkeypatch):
    graphs = []
    run = DaskRunner.run
    monkeypatch.setattr(DaskRunner, "run", lambda *arguments: graphs.append(arguments[2]) or run(*arguments))
    # The graph then has a further pass, which turns out to be empty.
    monkeypatch.setattr("tokenmill_beam.stages.shuffling._LEAST_BYTES_IN_A_PILE", 1)
    monkeypatch.setattr("tokenmill_beam.driver.stages._LIKELY_GROWTH", 100)
    job = recipe(mill)
    with on_workers(cluster, TWICE_AT_ONCE):
        mill.run(**job, runner=cluster.runner)
    assert hashes(mill.out) == clean_run(mill, **job)
    [later] = graphs
    assert "Shuffling, pass 2" in map(str, later)


def test_the_recipe_outlives_a_worker_in_each_stage(mill):
    job = recipe(mill, shard_size=6000)
    expected = clean_run(mill, **job)
    (mill.folder / "deaths").mkdir()
    (mill.folder / "dying.py").write_text(DYING.format(folder=mill.folder / "deaths"))
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    # A nanny starts each dead worker again.
    workers = [
        *DASK,
        "worker",
        address,
        *QUIET,
        "--nworkers",
        2,
        "--nthreads",
        1,
        "--preload",
        mill.folder / "dying.py",
    ]
    with running(*DASK, "scheduler", *QUIET, "--port", port, port=port), running(*workers) as nannies:
        try:
            with distributed.Client(address, set_as_default=False) as client:
                client.wait_for_workers(2)
            mill.run(**job, runner={"kind": "dask", "address": address})
        finally:
            for child in psutil.Process(nannies.pid).children(recursive=True):
                child.kill()
    assert {path.name for path in (mill.folder / "deaths").iterdir()} == {"unpacked", *STAGES}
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
