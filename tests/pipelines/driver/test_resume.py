import gzip
import signal

import pytest

from jobs import clean_run, cli, hashes, jsonl, start_and_wait
from texts import documents
from tokenmill import DataError
from tokenmill_beam.store.receipts import ReceiptBook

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
    write = ReceiptBook.write

    def with_a_late_write(self, receipt):
        if receipt.part.task == 2:
            shard = min(mill.out.glob("train/*"))
            shard.write_bytes(shard.read_bytes()[::-1])
        return write(self, receipt)

    with monkeypatch.context() as patch:
        patch.setattr(ReceiptBook, "write", with_a_late_write)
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
    monkeypatch.setattr("tokenmill_beam.steps.vocabulary.counter._BYTES_PER_PARTITION", 2000)
    monkeypatch.setattr("tokenmill_beam.steps.exchange._MOST_SLICES", 5)
    with pytest.raises(DataError):
        mill.run(**job, runner={"workers": 1})
    caplog.set_level("INFO", "tokenmill")
    mill.run(**job, **skipping)
    assert "Counting: resuming after" in caplog.text
    assert hashes(mill.out) == expected
