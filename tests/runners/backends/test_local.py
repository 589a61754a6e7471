"""The local runner in several processes."""

import contextlib
import subprocess

import psutil
import pytest

from jobs import COMMAND, clean_run, cli, hashes
from recipes import recipe
from servers import wait_until
from texts import documents
from tokenmill import DataError
from tokenmill_run.backends import local
from tokenmill_run.backends.processes import Processes

pytestmark = pytest.mark.slow
TWO = {"workers": 4, "processes": 2}


def test_every_stage_gives_the_bytes_of_one_thread(mill):
    job = recipe(mill) | {"tokenizer": {"kind": "bpe", "max_size": 300}}
    del job["clean"]["min_tokens"]
    mill.run(**job, runner=TWO)
    assert hashes(mill.out) == clean_run(mill, **job)


def test_many_workers_take_processes_by_default_and_a_bad_record_is_named(mill, monkeypatch):
    mill.write([*documents(200), {}])
    monkeypatch.setattr(local, "_WORTH_PROCESSES", 1000)
    monkeypatch.setattr(local, "WorkQueue", None)
    with pytest.raises(DataError, match=r"a\.jsonl, line 201: it has no field 'text'"):
        mill.run(output={"shard_size": 5000}, runner={"workers": 5})


def test_one_process_may_take_two_shares(mill, monkeypatch):
    texts = documents(200)
    mill.write(texts)
    monkeypatch.setattr(local, "Processes", lambda count: Processes(1))
    mill.run(output={"shard_size": 5000}, runner=TWO)
    assert mill.texts() == texts


def test_the_command_prints_only_its_own_lines(mill):
    mill.write(documents(200))
    said = cli("run", mill.job(output={"shard_size": 5000}, runner=TWO)).stderr.splitlines()
    assert {line.partition(" ")[0] for line in said} - {"Compiling"} == {"Encoding:"}


def test_no_port_is_opened_and_no_process_outlives_a_kill(mill):
    mill.write(documents(6000))
    job = {"output": {"shard_size": 8000}}
    process = psutil.Popen([*COMMAND, "run", mill.job(**job, runner=TWO)], stderr=subprocess.DEVNULL)
    wait_until(lambda: len(list(mill.out.glob("train/*"))) > 3 or process.poll() is not None)
    children = process.children(recursive=True)
    assert len(children) >= 2
    assert not [link for member in (process, *children) for link in member.net_connections()]
    process.kill()

    def is_alive(child):
        with contextlib.suppress(psutil.NoSuchProcess):
            return child.status() != psutil.STATUS_ZOMBIE

    wait_until(lambda: not any(map(is_alive, children)), seconds=10)
    assert not (mill.out / "manifest.json").exists()
    mill.run(**job)
    assert hashes(mill.out) == clean_run(mill, **job)


def test_a_step_may_import_beam_while_the_command_does(mill):
    mill.write(documents(20))
    (mill.folder / "steps.py").write_text("def count(batch):\n    import apache_beam.metrics\n    return batch\n")
    assert cli("run", mill.job(clean={"steps": "steps.py:count"}, runner={"workers": 2})).returncode == 0
    assert mill.texts() == documents(20)
