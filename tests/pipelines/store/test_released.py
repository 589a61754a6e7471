"""What earlier releases wrote. `tests/released/N` holds jobs, and the folders that format version N made of them."""

import gzip
import json
import os
import shutil

import datasets
import pyarrow.parquet as pq
import pytest

from jobs import ROOT, call, edit_unseen, hashes, read_table, times, written_since
from tokenmill import SettingError, load_tokenizer
from tokenmill_run import run_job

FORMATS = ["parquet", "arrow", "megatron"]
WHEN_WRITTEN = 1_700_000_000


@pytest.fixture
def released(tmp_path):
    """Version 1 knows its input by the files' times, which git doesn't keep."""
    shutil.copytree(ROOT / "tests/released/1", tmp_path, dirs_exist_ok=True)
    for path in (tmp_path / "corpus").iterdir():
        os.utime(path, (WHEN_WRITTEN, WHEN_WRITTEN))
    for path in tmp_path.glob("*/manifest.json"):
        path.touch()
    return tmp_path


def rows_shown(folder):
    count = call("inspect", folder, "--json")["rows"]
    return [call("inspect", folder, "--row", number, "--json")["shown"] for number in range(count)]


@pytest.mark.parametrize("name", FORMATS)
def test_an_output_verifies_loads_and_counts_as_complete(released, name):
    folder, job = released / name, released / f"{name}.yaml"
    before = times(folder)
    assert call("verify", folder, "--json")["ok"]
    assert run_job(job).was_complete
    assert times(folder) == before
    run_job(job, [f"output.path={released}/now"])
    assert rows_shown(folder) == rows_shown(released / "now")
    if name != "megatron":
        loaded = datasets.load_dataset(str(folder), cache_dir=str(released / "cache"))
        assert loaded["train"].to_list() == read_table(released / "now").to_pylist()


@pytest.mark.parametrize("name", FORMATS)
def test_an_output_is_repaired(released, name):
    folder, job = released / name, released / f"{name}.yaml"
    rows = rows_shown(folder)
    shard = min(folder.glob("train/data-*"))
    for lost in (shard, folder / "report.html"):
        lost.unlink()
        before = times(folder / "train")
        assert not run_job(job).was_complete
        assert written_since(before, folder / "train") <= {shard.name}
        assert call("verify", folder, "--json")["ok"]
    assert rows_shown(folder) == rows
    assert run_job(job).was_complete


def test_overwrite_takes_no_chances_with_input_that_was_written_to(released):
    job = released / "megatron.yaml"
    while (released / "corpus/a.jsonl").stat().st_ctime_ns <= (released / "megatron/manifest.json").stat().st_ctime_ns:
        edit_unseen(released / "corpus/a.jsonl", b" the ", b" THE ")
    assert " THE " in (released / "corpus/a.jsonl").read_text()
    (released / "megatron/report.html").unlink()
    with pytest.raises(SettingError, match="can't be repaired"):
        run_job(job)
    run_job(job, overwrite=True)
    run_job(job, [f"output.path={released}/now"])
    assert hashes(released / "megatron") == hashes(released / "now")


def test_a_vocabulary_loads_and_is_kept_by_the_run_that_follows(released, caplog):
    caplog.set_level("INFO", "tokenmill")
    folder = released / "vocabulary/tokenizer"
    before = hashes(folder)
    tokenizer = load_tokenizer(folder)
    assert tokenizer.decode(tokenizer.encode("the mill")) == "the mill"
    run_job(released / "vocabulary.yaml")
    assert "vocabulary from an earlier run is kept" in caplog.text
    assert hashes(folder) == before


def test_an_output_says_that_it_can_t_grow(released):
    name = next(iter(FORMATS))
    (released / "corpus/new.jsonl").write_text('{"text": "new"}')
    said = call("run", released / f"{name}.yaml", "--append", "--set", f"input.path={released}/corpus", status=2)
    assert "can't grow: it is of format version 1" in said


SECOND = ["cleaned", "chat", "completions", "classes"]


@pytest.fixture
def second(tmp_path):
    shutil.copytree(ROOT / "tests/released/2", tmp_path, dirs_exist_ok=True)
    return tmp_path


@pytest.mark.parametrize("name", SECOND)
def test_an_output_of_version_2_verifies_loads_and_counts_as_complete(second, name):
    folder = second / name
    before = times(folder)
    assert call("verify", folder, "--json")["ok"]
    assert run_job(second / f"{name}.yaml").was_complete
    loaded = datasets.load_dataset(str(folder), cache_dir=str(second / "cache"))
    assert sum(map(len, loaded.values())) == len(rows_shown(folder))
    assert times(folder) == before


@pytest.mark.parametrize("name", ["cleaned", "completions", "classes"])
def test_an_output_of_version_2_is_repaired_by_its_own_rules(second, name):
    folder = second / name
    rows = rows_shown(folder)
    for lost in (
        min(folder.glob("train/data-*")),
        folder / "tokenizer/tokenizer_config.json",
        folder / "ledger.json.gz",
    ):
        lost.unlink()
        run_job(second / f"{name}.yaml")
        assert call("verify", folder, "--json")["ok"]
    assert rows_shown(folder) == rows


@pytest.mark.parametrize(("name", "corpus"), [("chat", "chats"), ("completions", "answers")])
def test_an_output_of_version_2_keeps_its_own_hash_as_it_grows(second, name, corpus):
    job = second / f"{name}.yaml"
    if name == "chat":
        # Its records come again with a name that the template doesn't print, so that they are no copies.
        again = (second / corpus / "a.jsonl").read_text().replace('"role": "user"', '"name": "NAME", "role": "user"')
        again = "".join(again.splitlines(keepends=True)[:24])
    else:
        again = (second / corpus / "a.jsonl").read_text()
    held_out = read_table(second / name, "test")["input_ids"].to_pylist()[:24]
    for number in (1, 2):
        (second / corpus / f"b{number}.jsonl").write_text(again.replace("NAME", str(number)))
        before = len(read_table(second / name, "test"))
        run_job(job, append=True)
        new = read_table(second / name, "test")["input_ids"].to_pylist()[before:]
        assert new
        assert new == held_out[: len(new)]
        assert len(held_out) - len(new) <= 1  # The chats' empty answer.
    assert call("verify", second / name, "--json")["ok"]
    assert run_job(job).was_complete


def test_an_output_of_version_2_keeps_its_classes_as_it_grows(second):
    (second / "labels/b.jsonl").write_text('{"text": "a", "label": 3.0}')
    assert run_job(second / "classes.yaml", append=True).manifest.classes == ["0", "1", "3"]
    assert read_table(second / "classes")["label"].to_pylist()[-2:] == [2, 2]


def test_an_output_of_version_2_keeps_its_removals_as_it_grows_and_stops_quoting_them(second):
    folder = second / "cleaned"
    question = json.loads((second / "exam.jsonl").read_text())["text"]
    first, *_ = (second / "texts/a.jsonl").read_text().splitlines()
    (second / "texts/b.jsonl").write_text(f'{first}\n{{"text": "a record that is new"}}')
    assert question in (folder / "report.html").read_text()
    manifest = run_job(second / "cleaned.yaml", append=True).manifest
    assert manifest.removed_by == {"min_chars": 1, "exclude": 1, "duplicate": 2}
    removed = pq.read_table(folder / "removed.parquet").to_pylist()
    assert [(row["file"], row["line"]) for row in removed] == [*(("a.jsonl", n) for n in (21, 22, 23)), ("b.jsonl", 1)]
    ledger = gzip.decompress((folder / "ledger.json.gz").read_bytes()).decode()
    assert question not in (folder / "report.html").read_text() + ledger + str(removed)
