"""When a run takes an output for its own: inputs are known by their content, and settings by their values."""

import gzip
import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jobs import call, clean_run, edit_unseen, hashes, jsonl, times, written_since
from texts import documents
from tokenmill import DataError, SettingError
from tokenmill.learning.subwords.recipe import SubwordRecipe
from tokenmill_beam.sources.planning import changes
from tokenmill_beam.sources.reading import parts
from tokenmill_beam.stages.counting import CountRecordsStage
from tokenmill_run import run_job

TEXTS = [f"number {n:03} {text}" for n, text in enumerate(documents(100))]
JOB = {"output": {"shard_size": 5000}, "runner": {"workers": 1}}


def write(mill, name):
    """Uncompressed within, so that an edit can keep the size."""
    path = mill.write(gzip.compress(jsonl(TEXTS), 0) if name.endswith("gz") else TEXTS, name)
    if name.endswith("parquet"):
        pq.write_table(pa.table({"text": TEXTS}), path, row_group_size=10, compression="none", write_statistics=False)
    return path


def download_again(mill):
    moved = mill.corpus.rename(mill.folder / "earlier")
    shutil.copytree(moved, mill.corpus, copy_function=shutil.copyfile)
    shutil.rmtree(moved)


def stop_part_way(mill):
    mill.write([{}], "z.jsonl")
    with pytest.raises(DataError, match=r"z\.jsonl"):
        mill.run(**JOB)


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.parquet"])
def test_a_new_copy_is_the_same_input_and_an_edit_is_not(mill, name, monkeypatch):
    path = write(mill, name)
    mill.write(b"a,b\n", "notes.md")
    job = mill.job(**JOB)
    run_job(job)
    before = times(mill.out)
    download_again(mill)
    assert run_job(job).was_complete
    with monkeypatch.context() as patch:
        patch.delattr(changes, "still_holds")  # The second time, nothing is read.
        assert run_job(job).was_complete
    if name.endswith("gz"):
        edit_unseen(path, path.read_bytes(), gzip.compress(jsonl([*TEXTS[:-2], TEXTS[-1], TEXTS[-2]]), 0))
    else:
        edit_unseen(path, b"number 099", b"number 999")
    with pytest.raises(SettingError, match=rf"the input files \({name} changed\)"):
        run_job(job)
    assert times(mill.out) == before


def test_the_output_does_not_depend_on_the_input_s_times(mill):
    write(mill, "a.jsonl")
    mill.run(**JOB)
    download_again(mill)
    assert hashes(mill.out) == clean_run(mill, **JOB)


def test_plan_names_each_file_that_differs(mill):
    for name in ("a.jsonl", "b.jsonl", "c.jsonl"):
        mill.write(["zq"], name)
    job = mill.job()
    assert call("plan", job, "--json")["action"] == "start"
    run_job(job)
    assert "A run would do nothing" in call("plan", job)
    edit_unseen(mill.corpus / "a.jsonl", b"zq", b"qz")
    mill.write(["zq"], "sub/d.jsonl")
    (mill.corpus / "c.jsonl").unlink()
    assert "(a.jsonl changed, c.jsonl is gone, sub/d.jsonl is new)" in call("plan", job)
    assert [call("plan", job, "--json", *flag)["action"] for flag in ([], ["--overwrite"])] == ["refuse", "replace"]
    run_job(job, overwrite=True)
    assert mill.ids() == mill.expected(["qz", "zq", "zq"])


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
def test_unfinished_work_outlasts_a_new_copy(mill, name):
    write(mill, name)
    stop_part_way(mill)
    download_again(mill)
    before = times(mill.out / "train")
    job = JOB | {"input": {"on_bad_record": "skip"}}
    mill.run(**job)
    assert before
    assert written_since(before, mill.out / "train").isdisjoint(before)
    assert hashes(mill.out) == clean_run(mill, **job)


def test_an_edit_to_the_end_of_a_line_that_finished_work_has_read_is_noticed(mill):
    """The line begins in the first task's range and ends in the second's, which is unfinished."""
    path = mill.write(["a", "z" * 6000 + "q", {"other": "b" * 4000}])
    with pytest.raises(DataError, match="line 3"):
        mill.run(**JOB)
    edit_unseen(path, b"zq", b"qq")
    with pytest.raises(SettingError, match=r"a\.jsonl changed"):
        mill.run(**JOB, input={"on_bad_record": "skip"})


def test_a_vocabulary_is_kept_for_a_new_copy_and_not_for_an_edit(mill, caplog):
    caplog.set_level("INFO", "tokenmill")
    path = mill.write(["aa bb"])
    words = {"kind": "words"}
    call("vocab", mill.job(tokenizer=words))
    for length, overwrite in ((5, False), (6, True)):
        download_again(mill)
        mill.run(tokenizer=words, layout={"length": length}, overwrite=overwrite)
    assert caplog.text.count("vocabulary from an earlier run is kept") == 2
    edit_unseen(path, b"aa", b"cc")
    mill.run(tokenizer=words, layout={"length": 7}, overwrite=True)
    assert mill.ids() == [[5, 4]]


def test_an_edit_during_the_run_that_keeps_size_and_time_stops_it(mill, monkeypatch):
    path = write(mill, "a.jsonl")
    parse = parts.parse_block

    def while_editing(loaded, *others):
        if loaded.range.end == loaded.range.file.size and b"number 000" in path.read_bytes():
            edit_unseen(path, b"number 000", b"number 999")
        return parse(loaded, *others)

    monkeypatch.setattr(parts, "parse_block", while_editing)
    with pytest.raises(DataError, match=r"changed during the run \(a\.jsonl changed\)"):
        mill.run(**JOB)


@pytest.mark.parametrize(("key", "other"), [("labels", True), ("append_eos", True), ("length", 99)])
def test_a_key_that_a_manifest_lacks_stands_for_its_default(mill, key, other):
    mill.write(["a"])
    mill.run()
    path = mill.out / "manifest.json"
    manifest = json.loads(path.read_text())
    del manifest["job"]["layout"][key]
    path.write_text(json.dumps(manifest))
    assert run_job(mill.job()).was_complete
    with pytest.raises(SettingError, match=rf"differs: layout\.{key}\."):
        mill.run(layout={key: other})


def test_an_output_of_a_newer_format_is_left_alone(mill):
    mill.write(["a"])
    mill.run()
    (mill.out / "manifest.json").write_text('{"format_version": 99}')
    with pytest.raises(SettingError, match=r"format version 99\. Upgrade"):
        mill.run(overwrite=True)


def test_a_file_may_be_renamed(mill):
    path = write(mill, "a.jsonl")
    mill.run()
    path.rename(mill.corpus / "b.jsonl")
    assert run_job(mill.job()).was_complete


def test_a_shuffle_that_reads_twice_keeps_nothing_of_an_edit_that_is_taken_back(mill, monkeypatch):
    path = write(mill, "a.jsonl")
    job = JOB | {"input": JOB.get("input", {}) | {"tokens": 100}, "output": JOB["output"] | {"shuffle_seed": 1}}
    expected = clean_run(mill, **job)
    conclude = CountRecordsStage.conclude

    def after_an_edit(*arguments):
        edit_unseen(path, b"number 050", b"number 999")
        return conclude(*arguments)

    with monkeypatch.context() as patch, pytest.raises(DataError, match=r"changed during the run \(a\.jsonl\)"):
        patch.setattr(CountRecordsStage, "conclude", after_an_edit)
        mill.run(**job)
    edit_unseen(path, b"number 999", b"number 050")
    mill.run(**job)
    assert hashes(mill.out) == expected


def test_a_vocabulary_whose_roles_this_release_gives_otherwise_is_not_taken_over(mill, monkeypatch):
    mill.write(TEXTS)
    job = {"tokenizer": {"kind": "bpe", "max_size": 270, "special_tokens": ["<|file_sep|>", "<|endoftext|>"]}}
    learn = SubwordRecipe.learn

    def with_wrong_roles(self, top):
        return learn(self, top) | {"tokenizer_config.json": b'{"eos_token": "<|file_sep|>"}'}

    with monkeypatch.context() as patch:
        patch.setattr(SubwordRecipe, "learn", with_wrong_roles)
        assert mill.run(**job).tokenizer.eos_id == 0
    assert "other roles: --overwrite" in call("plan", mill.job(**job))
    assert mill.run(**job, overwrite=True).tokenizer.eos_id == 1
