"""What a job does on a machine that is short of cores, memory or disk, and after Ctrl-C."""

import errno
import json
import os
import random
import signal
import subprocess
import sys
import tempfile

import pytest

from jobs import call
from tokenmill.kernels.native import disk_cache
from tokenmill_run.backends import local

MEASURING = """
import resource, subprocess, sys
subprocess.run([sys.executable, "-m", "tokenmill_run", "run", sys.argv[1], "--overwrite"], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
INTERRUPTED_LIBRARY = """
import os, signal, time
def step(batch):
    return batch
try:
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(5)
except KeyboardInterrupt as error:
    raise ImportError("initialization failed") from error
"""


def peak_bytes(job):
    """Of a second run, which compiles nothing."""
    for _ in range(2):
        done = subprocess.run([sys.executable, "-c", MEASURING, job], capture_output=True, text=True, check=True)
    return 1024 * int(done.stdout.split()[-1])


def test_workers_are_as_many_as_the_container_allows(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)))
    monkeypatch.setattr("loky.backend.context._cpu_count_cgroup", lambda count: 2)
    assert local.cores() == 2


def test_a_full_temporary_folder_is_named(mill, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "pwrite", full)
    mill.write(["a", "a"])
    said = call("run", mill.job(clean={"duplicates": "exact"}), status=1)
    assert f"No space left on device: '{tempfile.gettempdir()}'" in said


@pytest.mark.slow
def test_a_large_evaluation_set_takes_under_a_gigabyte(mill):
    rng = random.Random(0)
    characters = [chr(point) for point in range(0x4E00, 0x5A00)]
    texts = ["".join(rng.choices(characters, k=1000)) for _ in range(31_500)]
    (mill.folder / "exam.txt").write_text("\n".join(texts))
    mill.write(["a", texts[-1][500:520]])
    assert peak_bytes(mill.job(clean={"exclude": "exam.txt"})) < 10**9
    assert [(row["line"], row["matched_line"]) for row in mill.removed()] == [(2, len(texts))]


@pytest.mark.slow
def test_many_kept_columns_that_are_mostly_null_take_under_a_gigabyte(mill):
    mill.write([{"text": "a", f"c{number % 300}": "b"} for number in range(260_000)])
    job = mill.job(input={"keep": [f"c{number}" for number in range(300)]})
    assert peak_bytes(job) < 10**9
    assert json.loads((mill.out / "manifest.json").read_text())["rows"] == 260_000


def test_ctrl_c_gives_130_whatever_a_library_makes_of_it(mill):
    (mill.folder / "steps.py").write_text(INTERRUPTED_LIBRARY)
    mill.write(["a"])
    command = [sys.executable, "-m", "tokenmill_run", "run", mill.job(clean={"steps": "steps.py:step"})]
    done = subprocess.run(
        command, capture_output=True, text=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    assert (done.returncode, done.stderr[:8]) == (130, "Stopped.")


def test_kernels_are_kept_apart_by_interpreter_and_by_numba(monkeypatch, tmp_path):
    def path():
        disk_cache._toolchain.cache_clear()
        return disk_cache.CacheEntry(peak_bytes, ())._path

    paths = {path()}
    with monkeypatch.context() as patch:
        patch.setattr("importlib.machinery.EXTENSION_SUFFIXES", [".cpython-314t-x86_64-linux-gnu.so"])
        paths.add(path())
    with monkeypatch.context() as patch:
        (tmp_path / "numba").mkdir()
        for name in ("__init__.py", "_version.py"):
            (tmp_path / "numba" / name).write_text("version = '0.1'")
        patch.syspath_prepend(tmp_path)
        paths.add(path())
    assert path() in paths
    assert len(paths) == 3
