import json
import shutil
from pathlib import Path

import datasets
import pytest

from jobs import call, edit_unseen, hashes, parquet, times, written_since
from likeness import edited, real_texts
from reference import BERT
from texts import documents
from tokenmill import DataError, SettingError
from tokenmill_run import run_job

pytestmark = pytest.mark.slow
FIRST, SECOND, THIRD = (documents(60, seed) for seed in range(3))
SMALL = {"shard_size": 5000}
JOBS = {
    "ragged": {},
    "padded": {"layout": {"kind": "padded", "length": 32, "overflow": "split"}, "output": {"format": "arrow"}},
    "packed": {"layout": {"kind": "packed", "length": 64}, "output": {"shuffle_seed": 1, "splits": {"test": 0.2}}},
    "windows": {
        "tokenizer": BERT,
        "input": {"query": "id", "document": "text"},
        "layout": {"kind": "windows", "length": 32},
    },
    "megatron": {"output": {"format": "megatron", "shuffle_seed": 2}},
}


def shard_hashes(manifest):
    return {split: [shard.sha256 for shard in shards] for split, shards in manifest.by_split().items()}


@pytest.mark.parametrize("name", JOBS)
def test_each_append_has_the_shards_that_it_would_have_alone_and_any_can_be_repaired(mill, name):
    job = JOBS[name] | {"output": JOBS[name].get("output", {}) | SMALL}
    expected = {}
    for file, texts in (("m.jsonl", FIRST), ("a.jsonl", SECOND), ("z.jsonl", THIRD)):
        path = mill.write([{"id": "q", "text": text} for text in texts], file)
        alone = job | {"input": job.get("input", {}) | {"path": path}, "output": job["output"] | {"path": file}}
        for split, own in shard_hashes(mill.run(**alone)).items():
            expected.setdefault(split, []).extend(own)
        before = times(mill.out)
        manifest = mill.run(**job, append=True)
        assert shard_hashes(manifest) == expected
        assert not [path for path in written_since(before, mill.out) if "/data-" in path and path in before]
    assert manifest.documents == 180
    assert [one.files for one in manifest.appended] == [["a.jsonl"], ["z.jsonl"]]
    assert [shard.path for shard in manifest.by_split()["train"]] == sorted(
        one.path for one in manifest.by_split()["train"]
    )
    call("verify", mill.out)
    assert "already complete" in call("run", mill.job(**job))
    assert "already complete" in call("run", mill.job(**job), "--append")
    if name != "megatron":
        loaded = datasets.load_dataset(str(mill.out), cache_dir=mill.folder / "cache")
        assert loaded["train"]["input_ids"] == mill.ids()

    whole = hashes(mill.out)
    shards = manifest.by_split()["train"]
    for lost in ([shards[0].path, shards[len(shards) // 2].path], [shards[-1].path, "ledger.json.gz"]):
        for path in lost:
            (mill.out / path).unlink()
        mill.run(**job)
        assert hashes(mill.out) == whole


@pytest.mark.sample
def test_a_grown_input_is_told_of_the_flag_and_plan_estimates_the_new_files(mill):
    mill.write(FIRST)
    mill.run()
    mill.write(SECOND[:7], "b.jsonl")
    with pytest.raises(SettingError, match=r"b\.jsonl is new.*\nRun with --append"):
        mill.run()
    planned = call("plan", mill.job(), "--append", "--json")
    assert (planned["action"], planned["documents"]) == ("append", 7)
    assert "only one" in call("run", mill.job(), "--append", "--overwrite", status=2)
    assert "67 read" in call("run", mill.job(), "--append")


def test_an_earlier_file_that_changed_or_went_is_named(mill):
    path = mill.write(FIRST)
    mill.write(SECOND, "b.jsonl")
    mill.run()
    before = hashes(mill.out)
    for number in range(9):
        mill.write(THIRD, f"0{number}.jsonl")
    edit_unseen(path, b"n1 ", b"m1 ")
    with pytest.raises(SettingError, match=r"can't grow.*\(a\.jsonl changed\)"):
        mill.run(append=True)
    path.unlink()
    with pytest.raises(SettingError, match=r"can't grow.*\(a\.jsonl is gone\)"):
        mill.run(append=True)
    assert hashes(mill.out) == before


@pytest.mark.parametrize(("keys", "reason"), [({"tokens": 99}, "under a budget"), ({"limit": 9}, "input.limit")])
def test_a_budget_or_a_trial_can_t_grow(mill, keys, reason):
    mill.write(FIRST)
    mill.run(input=keys)
    mill.write(SECOND, "b.jsonl")
    with pytest.raises(SettingError, match=reason):
        mill.run(input=keys, append=True)
    with pytest.raises(SettingError, match="Run with --overwrite"):
        mill.run(input=keys)


def test_another_path_may_bring_the_new_files_and_the_lists_follow(mill):
    """The second folder's file has the name and the size of the first's."""
    mill.write([{}, "old"], "monday/a.jsonl")
    mill.write(["new", {}], "friday/a.jsonl")
    keys = {"on_bad_record": "skip"}
    mill.run(input=keys | {"path": "corpus/monday"})
    job = {"input": keys | {"path": ["corpus/monday", "corpus/friday"]}}
    mill.run(**job, append=True)
    assert mill.texts() == ["old", "new"]
    assert [(one["file"], one["line"]) for one in mill.rejected()] == [("monday/a.jsonl", 1), ("friday/a.jsonl", 2)]
    assert "already complete" in call("run", mill.job(**job))
    whole = hashes(mill.out)
    (mill.out / "rejected.jsonl").unlink()
    mill.run(**job)
    assert hashes(mill.out) == whole


def test_a_list_that_is_repaired_on_the_way_names_its_files_once(mill):
    mill.write([{}, "old"], "one/a.jsonl")
    mill.run(input={"path": "corpus/one", "on_bad_record": "skip"})
    (mill.out / "rejected.jsonl").unlink()
    mill.write(["newer"], "two/b.jsonl")
    mill.run(input={"on_bad_record": "skip", "format": "jsonl"}, append=True)
    assert [one["file"] for one in mill.rejected()] == ["one/a.jsonl"]


def test_an_overwrite_learns_from_all_files_after_an_append_or_a_failed_one(mill):
    job = {"tokenizer": {"kind": "words"}}
    mill.write(["mill race"])
    mill.run(**job)
    mill.write(["pond"], "b.jsonl")
    mill.run(**job, append=True)
    assert mill.run(**job, output={"format": "arrow"}, overwrite=True).tokenizer.learned["counted_tokens"] == 3
    mill.write(["weir", {}], "c.jsonl")
    with pytest.raises(DataError):
        mill.run(**job, output={"format": "arrow"}, append=True)
    manifest = mill.run(**job, input={"on_bad_record": "skip"}, output={"format": "arrow"}, overwrite=True)
    assert manifest.tokenizer.learned["counted_tokens"] == 4


@pytest.mark.sample
def test_a_damaged_output_is_repaired_and_then_grows(mill):
    mill.write(FIRST, "b.jsonl")
    (mill.out / mill.run(output=SMALL).shards[1].path).unlink()
    mill.write(SECOND, "a.jsonl")
    mill.run(output=SMALL, append=True)
    assert mill.texts() == [*FIRST, *SECOND]


def test_the_vocabulary_the_classes_and_the_columns_types_stay(mill):
    mill.write([{"text": "mill race", "label": label, "n": 0.5} for label in "yx"], "b.jsonl")
    job = {"tokenizer": {"kind": "words"}, "input": {"label": "label", "keep": ["n"]}}
    first = mill.run(**job)
    mill.write([{"text": "mill pond", "label": "y", "n": 2}, {"text": "mill", "label": "a", "n": 2}], "a.jsonl")
    with pytest.raises(DataError, match=r"a\.jsonl, line 2: its label is not one of the classes"):
        mill.run(**job, append=True)
    mill.write(parquet({"text": ["mill pond"], "label": ["y"], "n": [2]}), "a.parquet")
    (mill.corpus / "a.jsonl").unlink()
    job["input"]["path"] = ["corpus/b.jsonl", "corpus/a.parquet"]
    manifest = mill.run(**job, append=True)
    assert (manifest.tokenizer, manifest.classes) == (first.tokenizer, ["x", "y"])
    assert [(row["label"], row["n"]) for row in mill.rows()] == [(1, 0.5), (0, 0.5), (1, 2.0)]
    assert manifest.statistics["unknown"] == 1
    whole = hashes(mill.out)
    shutil.rmtree(mill.out / "tokenizer")
    mill.run(**job)
    assert hashes(mill.out) == whole


@pytest.mark.sample
def test_new_records_are_cleaned_against_all_earlier_ones_in_any_source(mill):
    texts = real_texts(5)
    mill.write([texts[0], "short"], "web/b.jsonl")
    mill.write([texts[1], texts[0]], "books/b.jsonl")
    keys = {"path": None, "sources": {"web": "corpus/web", "books": "corpus/books"}}
    job = {"input": keys, "clean": {"duplicates": "near", "min_chars": 9}}
    mill.run(**job)
    mill.write([edited(texts[1], 1, 0), texts[2], texts[2]], "web/a.jsonl")
    outcome = run_job(mill.job(**job), append=True)
    manifest = outcome.manifest
    assert mill.texts() == texts[:3]
    assert [(row["file"], row["line"], row["matched_file"]) for row in mill.removed()] == [
        ("web/b.jsonl", 2, None),
        ("books/b.jsonl", 2, "web/b.jsonl"),
        ("web/a.jsonl", 1, "books/b.jsonl"),
        ("web/a.jsonl", 3, "web/a.jsonl"),
    ]
    assert {name: (one.documents, one.removed) for name, one in manifest.sources.items()} == {
        "web": (5, 3),
        "books": (2, 1),
    }
    sides = Path(outcome.private_report).read_text().partition("Kept: books/b.jsonl")[2].partition("Removed: web/a")[0]
    assert "<mark>" in sides
    mill.write([texts[2]], "books/c.jsonl")
    assert mill.run(**job, append=True).rows == 3


def test_a_new_test_file_may_not_hold_what_train_has(mill):
    mill.write(FIRST, "train.jsonl")
    job = {"clean": {"duplicates": "exact"}}
    mill.run(**job)
    mill.write(["other", FIRST[4]], "test.jsonl")
    with pytest.raises(DataError, match=r"test\.jsonl, line 2 is a copy of train\.jsonl, line 5"):
        mill.run(**job, append=True)
    mill.write(["other"], "test.jsonl")
    mill.run(**job, append=True)
    assert (mill.texts(), mill.texts("test")) == (FIRST, ["other"])
    assert json.loads((mill.out / "manifest.json").read_text())["rows"] == 61
