"""A run, a repair and an overwrite are each stopped before every one of their changes to the folder."""

import itertools
import os
import shutil

import datasets
import pytest

from jobs import call, clean_run, hashes, read_table
from texts import documents
from tokenmill import DataError, storage
from tokenmill_run import run_job

pytestmark = pytest.mark.slow

TEXTS = documents(30)
NEW = {"output": {"shard_size": 5000}, "runner": {"workers": 1}}


class Killed(BaseException):
    pass


def kills(mill, job, **flags):
    """Puts the output back as it is now, runs the job up to its next change, and yields, until a run gets through."""
    start = mill.folder / "start"
    mill.out.mkdir(exist_ok=True)
    shutil.copytree(mill.out, start)
    for turn in itertools.count():
        shutil.rmtree(mill.out)
        shutil.copytree(start, mill.out)
        changes = itertools.count()

        def dying(change, turn=turn, changes=changes):
            def attempt(*arguments):
                if str(mill.out) in str(getattr(arguments[0], "url", arguments[0])) and next(changes) >= turn:
                    raise Killed
                return change(*arguments)

            return attempt

        def remove_singly(folder, names, remove=dying(storage.remove)):  # noqa: B008
            for name in list(names):
                remove(folder, [name])

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(storage.Draft, "publish", dying(storage.Draft.publish))
            patch.setattr(storage, "remove_all", dying(storage.remove_all))
            patch.setattr(storage, "remove", remove_singly)
            try:
                run_job(job, **flags)
                break
            except (Killed, RuntimeError):
                pass
        yield turn
    assert turn > 10


def test_a_run_that_replaces_unfinished_work(mill):
    mill.write([*TEXTS, {}])
    with pytest.raises(DataError):
        mill.run(output={"shard_size": 3000, "format": "arrow"}, runner={"workers": 1})
    mill.write(TEXTS)
    job = NEW | {"tokenizer": {"kind": "chars"}}
    expected = clean_run(mill, **job)
    for _ in kills(mill, mill.job(**job), overwrite=True):
        mill.run(**job, overwrite=True)
        assert hashes(mill.out) == expected


def test_an_append_which_leaves_the_earlier_rows_or_all_at_every_moment(mill):
    mill.write([*TEXTS[:20], {}])
    job = NEW | {"input": {"on_bad_record": "skip"}, "clean": {"min_chars": 9}}
    mill.run(**job)
    before = mill.rows()
    mill.write([*TEXTS[20:], {}], "b.jsonl")
    shutil.copytree(mill.out, mill.folder / "whole")
    mill.run(**job | {"output": NEW["output"] | {"path": "whole"}}, append=True)
    for _ in kills(mill, mill.job(**job), append=True):
        assert mill.rows() in (before, read_table(mill.folder / "whole").to_pylist())
        mill.run(**job, append=True)
        assert hashes(mill.out) == hashes(mill.folder / "whole")


@pytest.mark.sample
def test_a_repair(mill):
    mill.write(TEXTS)
    shard = mill.run(**NEW).shards[0]
    expected = hashes(mill.out)
    for path in (shard.path, "report.html", "tokenizer/tokenizer.json", "manifest.json"):
        os.unlink(mill.out / path)
    for _ in kills(mill, mill.job(**NEW)):
        mill.run(**NEW)
        assert hashes(mill.out) == expected


@pytest.mark.parametrize("format_", ["parquet", "arrow"])
def test_an_overwrite_which_leaves_a_whole_output_at_every_moment(mill, format_):
    mill.write(TEXTS)
    job = NEW | {"output": NEW["output"] | {"format": format_}}
    expected = clean_run(mill, **job)
    mill.run(output={"shard_size": 3000, "format": format_}, layout={"append_eos": True})
    versions = [mill.ids(), read_table(mill.folder / "clean")["input_ids"].to_pylist()]
    seen = []
    for turn in kills(mill, mill.job(**job), overwrite=True):
        if format_ == "arrow":
            loaded = datasets.load_from_disk(mill.out)
        else:
            loaded = datasets.load_dataset(str(mill.out), cache_dir=str(mill.folder / f"cache-{turn}"))
        seen.append(versions.index(list(loaded["train"]["input_ids"])))
        assert mill.ids() in versions
        assert call("verify", mill.out, "--json")["ok"]
        mill.run(**job, overwrite=True)
        assert hashes(mill.out) == expected
    assert seen == sorted(seen)
    assert set(seen) == {0, 1}


def test_an_overwrite_that_fails_leaves_the_old_output(mill):
    mill.write(TEXTS)
    mill.run(**NEW)
    before = hashes(mill.out)
    bad = mill.write([{"text": None}], "b.jsonl")
    with pytest.raises(DataError, match="is null"):
        mill.run(**NEW, overwrite=True)
    assert before.items() < hashes(mill.out).items()
    assert call("verify", mill.out, "--json")["ok"]
    bad.unlink()
    assert run_job(mill.job(**NEW)).was_complete
    assert hashes(mill.out) == before


@pytest.mark.parametrize("lost", [".tokenmill", ".tokenmill/*/staged/train/data-000001*", ".tokenmill/*/staged/m*"])
def test_a_switch_that_has_lost_its_files_ends_in_a_repair(mill, monkeypatch, lost):
    mill.write(TEXTS)
    expected = clean_run(mill, **NEW)
    mill.run(**NEW, layout={"append_eos": True})
    copy = storage.copy

    def up_to_the_first_shard(url, target, drafts):
        if "/train/" in target:
            raise Killed
        copy(url, target, drafts)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(storage, "copy", up_to_the_first_shard)
        mill.run(**NEW, overwrite=True)
    assert call("plan", mill.job(**NEW), "--json")["action"] == "resume"
    [path] = mill.out.glob(lost)
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    mill.run(**NEW)
    assert hashes(mill.out) == expected


def test_a_first_run_that_has_lost_its_state_starts_again(mill):
    mill.write([*TEXTS, {}])
    with pytest.raises(DataError):
        mill.run(output={"shard_size": 3000}, runner={"workers": 1})
    shutil.rmtree(mill.out / ".tokenmill")
    mill.write(TEXTS)
    mill.run(**NEW)
    assert hashes(mill.out) == clean_run(mill, **NEW)
