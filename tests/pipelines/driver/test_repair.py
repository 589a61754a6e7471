import gzip
import os
import shutil

import pytest

from jobs import call, edit_unseen, hashes, jsonl, times, written_since
from texts import documents
from tokenmill import SettingError
from tokenmill_beam.stages.writer import PartWriter
from tokenmill_beam.store.output import UNFINISHED_CARD
from tokenmill_beam.store.shards import arrow
from tokenmill_run import run_job

pytestmark = pytest.mark.slow
TEXTS = documents(120)
SMALL = {"shard_size": 6000}
JOBS = {
    "plain": {"output": SMALL},
    "learned": {"tokenizer": {"kind": "words"}, "output": SMALL | {"format": "megatron"}},
    "shuffled": {"output": SMALL | {"format": "arrow", "shuffle_seed": 1, "splits": {"test": 0.3}}},
}


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("name", JOBS)
def test_each_file_that_is_lost_or_altered_is_made_again_and_no_other(mill, name):
    mill.write([*TEXTS[:60], {}])
    mill.write(gzip.compress(jsonl([{}, *TEXTS[60:]])), "b.jsonl.gz")
    job = mill.job(**JOBS[name], input={"on_bad_record": "skip"})
    manifest = run_job(job).manifest
    expected = hashes(mill.out)
    shards = [file.path for shard in (manifest.shards[0], manifest.shards[-1]) for file in shard.files]
    for turn, path in enumerate([*shards, *(file.path for file in manifest.files), "manifest.json"]):
        if turn % 2 or path in ("README.md", "report.html"):
            os.unlink(mill.out / path)
        elif path == "manifest.json":
            os.truncate(mill.out / path, 10)
        else:
            flip_a_byte(mill.out / path)
        before = times(mill.out)
        assert not run_job(job).was_complete
        assert hashes(mill.out) == expected, path
        assert written_since(before, mill.out) == {path}
    assert run_job(job).was_complete


@pytest.mark.sample
def test_a_repair_reads_only_what_the_damaged_shard_came_from(mill):
    for number in range(3):
        mill.write(TEXTS[number::3], f"{number}.jsonl")
    job = mill.job(output={"shard_size": 12_000})
    shards = run_job(job).manifest.shards
    os.unlink(mill.out / shards[-1].path)
    found = call("plan", job, "--json")
    assert (found["action"], found["reason"]) == ("repair", f"{mill.out} is damaged: {shards[-1].path} is missing.")
    with pytest.MonkeyPatch.context() as patch:
        made = []
        patch.setattr(PartWriter, "_check_balance", made.append)
        run_job(job)
    assert len(made) == 1 < len(shards)
    assert call("verify", mill.out, "--json")["ok"]


def test_an_edited_card_is_no_damage_and_survives_a_repair(mill):
    mill.write(TEXTS)
    job = mill.job(output=SMALL)
    shard = run_job(job).manifest.shards[0]
    (mill.out / "README.md").write_text("mine")
    assert run_job(job).was_complete
    for path in (shard.path, "ledger.json.gz"):
        os.unlink(mill.out / path)
        assert not run_job(job).was_complete
    assert (mill.out / "README.md").read_text() == "mine"
    assert mill.ids() == mill.expected(TEXTS)


@pytest.mark.parametrize(
    ("old", "new"), [('"documents": 120', '"documents": 7'), ('"labels": false', '"labels": true')]
)
@pytest.mark.sample
def test_a_manifest_that_was_altered_is_found_out_and_put_right(mill, old, new):
    mill.write(TEXTS)
    mill.run()
    expected = hashes(mill.out)
    path = mill.out / "manifest.json"
    path.write_text(path.read_text().replace(old, new))
    assert call("verify", mill.out, "--json", status=1)["faults"] == [{"path": "manifest.json", "problem": "altered"}]
    with pytest.raises(SettingError):
        mill.run(layout={"labels": True})
    mill.run()
    assert hashes(mill.out) == expected


@pytest.mark.parametrize("content", [b"", bytes(100), UNFINISHED_CARD])
def test_a_card_that_nobody_would_have_written_is_damaged(mill, content):
    mill.write(["a"])
    mill.run()
    expected = hashes(mill.out)
    (mill.out / "README.md").write_bytes(content)
    assert "README.md" in call("verify", mill.out, status=1)
    mill.run()
    assert hashes(mill.out) == expected


def test_damage_does_not_stand_in_the_way_of_an_overwrite(mill):
    mill.write(["a"])
    mill.run()
    for name in ("manifest.json", "tokenizer/tokenizer.json", "report.html"):
        os.truncate(mill.out / name, 10 * name.endswith("json"))
    assert mill.run(layout={"labels": True}, overwrite=True).columns == ["input_ids", "labels"]


def test_a_linked_folder_is_named_and_not_written_through(mill):
    mill.write(["a"])
    mill.run()
    (mill.out / "train").symlink_to((mill.out / "train").rename(mill.folder / "elsewhere"))
    with pytest.raises(SettingError, match="train in the way"):
        mill.run()


def test_with_another_writer_a_shard_may_come_out_in_other_bytes_but_not_with_other_rows(mill, monkeypatch):
    mill.write(TEXTS)
    job = mill.job(output=SMALL | {"format": "arrow"})
    shard = run_job(job).manifest.shards[1]
    create = arrow.create
    monkeypatch.setattr(
        arrow, "create", lambda paths, schema, size: create(paths, schema.with_metadata({"a": ""}), size)
    )
    os.unlink(mill.out / shard.path)
    with pytest.raises(SettingError, match="can't be repaired"):
        run_job(job)
    monkeypatch.setattr("tokenmill_beam.driver.repair.version", lambda name: "1.0")
    before = times(mill.out)
    assert run_job(job).manifest.shards[1].sha256 != shard.sha256
    assert written_since(before, mill.out) == {shard.path, "manifest.json", "ledger.json.gz"}
    assert call("verify", mill.out, "--json")["ok"]
    assert mill.ids() == mill.expected(TEXTS)

    monkeypatch.setattr("tokenmill.layouts.protocol.LayoutSpec.appended_id", lambda spec: 2)
    os.unlink(mill.out / shard.path)
    before = times(mill.out / "train")
    with pytest.raises(SettingError, match="can't be repaired"):
        run_job(job)
    assert times(mill.out / "train") == before
    run_job(job, overwrite=True)
    assert mill.ids() == [[*ids, 2] for ids in mill.expected(TEXTS)]


def test_an_output_without_its_ledger_is_not_replaced_by_that_of_other_input(mill, cache_of_its_own):
    path = mill.write(["zq", "z"])
    mill.run()
    os.unlink(mill.out / "ledger.json.gz")
    shutil.rmtree(cache_of_its_own)
    edit_unseen(path, b"zq", b"qq")
    with pytest.raises(SettingError, match=r"The input, .*\n.*--overwrite"):
        mill.run()
    assert mill.ids() == mill.expected(["zq", "z"])
    mill.run(overwrite=True)
    assert mill.ids() == mill.expected(["qq", "z"])
