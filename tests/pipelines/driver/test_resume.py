import contextlib
import gzip
import signal

import pytest

from conversations import with_template
from jobs import call, clean_run, cli, hashes, jsonl, start_and_wait
from texts import documents
from tokenmill import DataError, SettingError, load_tokenizer
from tokenmill_beam.store.checkpoints import CheckpointStore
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


def test_ctrl_c_stops_a_run_though_an_import_swallows_it(mill):
    swallowing = "try:\n    signal.raise_signal(signal.SIGINT)\nexcept KeyboardInterrupt:\n    pass\n"
    (mill.folder / "steps.py").write_text(f"import signal\n{swallowing}def keep(batch):\n    return batch\n")
    mill.write(TEXTS)
    stopped = cli("run", mill.job(clean={"steps": "steps.py:keep"}))
    assert (stopped.returncode, stopped.stderr.splitlines()[-1][:8]) == (130, "Stopped.")
    assert not (mill.out / "manifest.json").exists()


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


def test_a_worker_that_was_superseded_and_still_writes_is_found_out(mill, monkeypatch):
    mill.write(TEXTS)
    job = {"output": SMALL, "runner": {"workers": 1}}
    expected = clean_run(mill, **job)
    write = CheckpointStore.write

    def with_a_late_write(self, checkpoint):
        if checkpoint.part.task == 2:
            shard = min(mill.out.glob("train/*"))
            shard.write_bytes(shard.read_bytes()[::-1])
        return write(self, checkpoint)

    with monkeypatch.context() as patch:
        patch.setattr(CheckpointStore, "write", with_a_late_write)
        with pytest.raises(DataError, match=r"data-000000-00000\.parquet is altered"):
            mill.run(**job)
    mill.run(**job)
    assert hashes(mill.out) == expected


def test_an_interrupted_count_goes_on_and_any_number_of_partitions_gives_one_vocabulary(mill, monkeypatch, caplog):
    texts = documents(300)
    mill.write([*texts, {}])
    job = {"tokenizer": {"kind": "words", "max_size": 150}, "output": {"shard_size": 5000}}
    skipping = {"input": {"on_bad_record": "skip"}}
    expected = clean_run(mill, **job, **skipping)
    monkeypatch.setattr("tokenmill_beam.stages.vocabulary._BYTES_PER_PARTITION", 2000)
    monkeypatch.setattr("tokenmill_beam.stages.exchange._MOST_SLICES", 5)
    with pytest.raises(DataError):
        mill.run(**job, runner={"workers": 1})
    caplog.set_level("INFO", "tokenmill")
    mill.run(**job, **skipping)
    assert "Counting: resuming after" in caplog.text
    assert hashes(mill.out) == expected


HIDING = """
import pathlib
def hide(batch):
    word = pathlib.Path(__file__).with_name("word.txt").read_text()
    return batch.map_texts(lambda text: text.replace(word, "x"))
"""


@pytest.mark.parametrize("first_run", ["finished", "failed"])
def test_an_overwrite_builds_anew_with_what_a_step_reads_now(mill, first_run):
    (mill.folder / "steps.py").write_text(HIDING)
    (mill.folder / "word.txt").write_text("Ann")
    mill.write(["Ann met Bob"] * 50)
    job = {"clean": {"steps": "steps.py:hide"}, "tokenizer": {"kind": "words"}}
    with contextlib.suppress(ZeroDivisionError), pytest.MonkeyPatch.context() as patch:
        if first_run == "failed":
            patch.setattr("tokenmill_beam.driver.finalize.finish", lambda *arguments: 1 / 0)
        mill.run(**job)
    (mill.folder / "word.txt").write_text("Bob")
    mill.run(**job, overwrite=True)
    assert load_tokenizer(mill.out / "tokenizer").decode(mill.ids()[0]) == "Ann met x"


def test_a_repair_brings_back_nothing_that_a_step_hid(mill):
    (mill.folder / "steps.py").write_text(HIDING)
    (mill.folder / "word.txt").write_text("ab")
    mill.write(["ab\nba\nab ba"] * 50)
    job = {"clean": {"steps": "steps.py:hide"}, "layout": {"length": 2, "overflow": "truncate"}}
    (mill.out / mill.run(**job).shards[0].path).unlink()
    (mill.folder / "word.txt").write_text("ba")
    with pytest.raises(SettingError, match="can't be repaired"):
        mill.run(**job)


def test_an_overwrite_resumes_its_own_attempt(mill, caplog):
    caplog.set_level("INFO", "tokenmill")
    mill.write(TEXTS)
    mill.run()
    with pytest.raises(ZeroDivisionError), pytest.MonkeyPatch.context() as patch:
        patch.setattr("tokenmill_beam.driver.finalize.finish", lambda *arguments: 1 / 0)
        mill.run(overwrite=True)
    caplog.clear()
    mill.run(overwrite=True)
    assert "Encoding" not in caplog.text
    assert mill.ids() == mill.expected(TEXTS)


@pytest.mark.parametrize("later", ["corpus", ["corpus", "more"]])
def test_a_first_run_that_was_stopped_is_finished_before_new_files_are_appended(mill, later):
    mill.write(TEXTS, "b.jsonl")
    job = {"clean": {"min_chars": 9}, "output": {"shard_size": 3000}}
    with pytest.raises(ZeroDivisionError), pytest.MonkeyPatch.context() as patch:
        patch.setattr("tokenmill_beam.driver.finalize.finish", lambda *arguments: 1 / 0)
        mill.run(**job, append=True)
    before = shard_times(mill)
    mill.write(["a new record", "tiny"], "a.jsonl" if later == "corpus" else "../more/a.jsonl")
    manifest = mill.run(**job, input={"path": later}, append=True)
    assert mill.texts() == [*(text for text in TEXTS if len(text) >= 9), "a new record"]
    assert before.items() < shard_times(mill).items()
    assert len(manifest.appended) == 1
    assert all((mill.folder / ("corpus" if later == "corpus" else "") / row["file"]).exists() for row in mill.removed())
    assert run_job(mill.folder / "job.yaml").was_complete


@pytest.mark.parametrize("name", ["tokenizer_config.json", "tokenizer.json", "chat_template.jinja"])
def test_a_tokenizer_s_file_that_was_edited_and_still_parses_is_the_user_s(mill, name):
    mill.tokenizer = with_template(mill.tokenizer, mill.folder / "chat", "{{ messages }}")
    mill.write(TEXTS)
    mill.run()
    path = mill.out / "tokenizer" / name
    ours = path.read_text()
    path.write_text(ours + "\n\n")
    assert run_job(mill.folder / "job.yaml").was_complete
    next(mill.out.glob("train/*")).unlink()
    mill.run()
    with pytest.raises(SettingError, match="in the way"):
        mill.run(overwrite=True)
    assert path.read_text() == ours + "\n\n"
    call("verify", mill.out, status=1 if name == "tokenizer.json" else 0)
    path.write_text(ours[:-3])
    mill.run()
    assert path.read_text() == ours
