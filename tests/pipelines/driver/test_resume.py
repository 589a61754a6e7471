import gzip
import itertools
import os
import shutil
import signal

import pytest

from jobs import clean_run, cli, hashes, jsonl, start_and_wait
from texts import documents
from tokenmill import DataError, storage
from tokenmill_run import run_job

TEXTS = documents(200)
SMALL = {"shard_size": 9000}


def shard_times(mill):
    return {path.name: path.stat().st_mtime_ns for path in mill.out.glob("train/data-*")}


@pytest.mark.parametrize(("name", "how"), [("a.jsonl", signal.SIGINT), ("a.jsonl.gz", signal.SIGKILL)])
def test_a_killed_run_resumes_to_the_same_bytes(mill, name, how):
    content = jsonl(TEXTS) * 5
    mill.write(gzip.compress(content) if name.endswith("gz") else content, name)
    expected = clean_run(mill, output={"shard_size": 3000})
    process = start_and_wait(mill, mill.job(output={"shard_size": 3000}), ".tokenmill/*/shards/*")
    process.send_signal(signal.SIGSTOP)
    second = cli("run", mill.folder / "job.yaml")
    assert (second.returncode, "another run is writing" in second.stderr) == (1, True)
    process.send_signal(how)
    process.send_signal(signal.SIGCONT)
    _, said = process.communicate()
    if how == signal.SIGINT:
        assert (process.returncode, said.splitlines()[-1][:8]) == (130, "Stopped.")
    assert not (mill.out / "manifest.json").exists()
    damaged, *finished = sorted(f"data-{path.stem}.parquet" for path in mill.out.glob(".tokenmill/*/shards/*"))
    with open(mill.out / "train" / damaged, "r+b") as file:
        file.write(b"junk")
    before = shard_times(mill)
    mill.run(output={"shard_size": 3000}, runner={"workers": 5})
    assert hashes(mill.out) == expected
    assert [shard_times(mill)[name] for name in finished] == [before[name] for name in finished]


class Killed(BaseException):
    pass


def test_a_kill_before_any_one_change_to_the_folder_is_survived(mill, monkeypatch):
    """The run replaces another job's output, so every kind of write and removal gets its turn."""
    mill.write(TEXTS[:50])
    new = {"output": SMALL, "runner": {"workers": 1}}
    expected = clean_run(mill, **new)
    mill.run(output={"format": "arrow", "path": "other"})
    for turn in itertools.count():
        shutil.rmtree(mill.out, ignore_errors=True)
        shutil.copytree(mill.folder / "other", mill.out)
        changes = itertools.count()

        def dying(change, turn=turn, changes=changes):
            def attempt(*arguments, **options):
                if next(changes) >= turn:
                    raise Killed
                return change(*arguments, **options)

            return attempt

        with monkeypatch.context() as patch:
            patch.setattr(storage.Draft, "publish", dying(storage.Draft.publish))
            patch.setattr(storage, "remove", dying(storage.remove))
            try:
                mill.run(**new, overwrite=True)
                break
            except (Killed, RuntimeError):
                pass
        mill.run(**new, overwrite=True)
        assert hashes(mill.out) == expected
    assert turn > 15


def test_going_from_fail_to_skip_keeps_finished_work(mill):
    mill.write([*TEXTS, {}])
    with pytest.raises(DataError, match="line 201"):
        mill.run(output=SMALL, runner={"workers": 1})
    before = shard_times(mill)
    skipping = {"output": SMALL, "input": {"on_bad_record": "skip"}}
    mill.run(**skipping)
    assert before
    assert before.items() < shard_times(mill).items()
    assert hashes(mill.out) == clean_run(mill, **skipping)


def test_a_complete_job_does_nothing_unless_a_shard_is_damaged(mill):
    mill.write(TEXTS)
    mill.run(output=SMALL)
    expected, before = hashes(mill.out), shard_times(mill)
    assert run_job(mill.job(output=SMALL), ["runner.workers=3"]).was_complete
    assert shard_times(mill) == before
    os.truncate(next(mill.out.glob("train/*")), 10)
    assert not run_job(mill.job(output=SMALL)).was_complete
    assert hashes(mill.out) == expected
