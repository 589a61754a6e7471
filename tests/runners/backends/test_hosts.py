"""Dask on several hosts, which share nothing but an S3 emulator."""

import os
import subprocess
import sys

import pytest

from hosts import Network, can_make_namespaces
from jobs import COMMAND, clean_run, hashes
from recipes import recipe
from tokenmill.storage import cache_folder

pytestmark = [pytest.mark.servers, pytest.mark.namespaces]

# The test's own process is on none of the hosts, so it has the launcher's do these.
PRELUDE = """
import socket, sys, time, s3fs, distributed
def wait_until(condition):
    deadline = time.monotonic() + 150
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
def answers(host, port):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0
bucket = s3fs.S3FileSystem(use_listings_cache=False)
"""


def test_the_bytes_are_the_local_run_s_when_one_worker_is_cut_off_and_another_killed(mill, tmp_path_factory):
    if not os.environ.get("CI") and not can_make_namespaces():
        pytest.skip("network namespaces can't be made here")
    job = recipe(mill, count=200, shard_size=8000)
    expected = clean_run(mill, **job)
    private = tmp_path_factory.getbasetemp()
    with Network() as network:
        storage, scheduler, launcher, *workers = (network.host() for _ in range(6))
        address = f"tcp://{scheduler.address}:8786"
        network.environment |= {
            "AWS_ENDPOINT_URL": f"http://{storage.address}:9000",
            "NUMBA_CACHE_DIR": cache_folder(),  # It only spares each worker the compiling.
            "DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL": "15s",
            "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "5s",
            "DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "11s",
        }

        def start(host, *words):
            return network.start(host.command(sys.executable, "-m", *words, hiding=private))

        def do(code):
            subprocess.run(launcher.command(sys.executable, "-c", PRELUDE + code), check=True, env=network.environment)

        start(storage, "moto.server", "-H", storage.address, "-p", 9000)
        start(scheduler, "dask", "scheduler", "--host", scheduler.address, "--no-dashboard")
        options = ("--nthreads", 1, "--no-nanny", "--no-dashboard")
        processes = [start(one, "dask", "worker", address, "--host", one.address, *options) for one in workers]
        do(
            f"wait_until(lambda: answers('{storage.address}', 9000) and answers('{scheduler.address}', 8786))\n"
            f"distributed.Client('{address}', timeout=60).wait_for_workers(3, 120)\n"
            f"bucket.mkdir('bucket'); bucket.put('{mill.corpus}/', 'bucket/corpus/', recursive=True)"
        )

        job = recipe(mill, "s3://bucket/corpus", count=200, shard_size=8000)
        job["output"]["path"] = "s3://bucket/out"
        command = launcher.command(*COMMAND, "run", mill.job(**job, runner={"kind": "dask", "address": address}))
        run = subprocess.Popen(command, env=network.environment, stderr=subprocess.PIPE, text=True)
        network.callback(run.kill)
        for folder, mishap in (("/cleaned/", workers[0].cut_link), ("/shards/", processes[1].kill)):
            watch = f"wait_until(lambda: any('{folder}' in name for name in bucket.find('bucket/out')))"
            do(watch)
            assert run.poll() is None
            mishap()
        assert run.wait(200) == 0, run.stderr.read()
        do(f"bucket.get('bucket/out/', '{mill.out}/', recursive=True)")
    found = hashes(mill.out)
    assert found.keys() == expected.keys()
    # A ledger knows a bucket's files by their versions too, and the manifest lists its hash.
    assert {name for name in found if found[name] != expected[name]} <= {"ledger.json.gz", "manifest.json"}
