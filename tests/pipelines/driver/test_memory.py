"""Appends that remember the earlier records, against appends that clean all of them again."""

import random
import shutil

import pytest

from jobs import call, hashes
from likeness import edited, real_texts
from tokenmill import DataError

STEPS = """
import os

def counted(batch):
    open(__file__ + ".log", "a").write("." * len(batch))
    return batch.map_texts(str.strip)

def stopping(batch):
    assert not os.path.exists(__file__ + ".stop")
    return batch
"""
COUNTED = {"steps": "steps.py:counted"}
CLEANING = {
    "exact": [COUNTED, {"duplicates": "exact"}],
    "lines": [COUNTED, {"repeated_lines": 3}],
    "all": [{"where": {"score": {"top": "80%"}}}, {"repeated_lines": 3}, COUNTED, {"duplicates": "near"}],
}
TEXTS = [text[:700] for text in real_texts(40)]


def delivery(number, count=20):
    rng = random.Random(number)

    def text():
        return f"{edited(rng.choice(TEXTS), rng.randrange(2), number)}\nSecret menu {rng.randrange(3)}"

    return [{"text": text(), "score": rng.random()} for _ in range(count)]


@pytest.fixture
def mill(mill, monkeypatch):
    (mill.folder / "steps.py").write_text(STEPS)
    monkeypatch.setattr("tokenmill_beam.cleaning.repeated_lines._BYTES_IN_A_PARTITION", 9000)
    return mill


def grow(mill, clean, path, forgets):
    """Five deliveries, from ever further up. Gives how many records the step saw in each run."""
    shutil.rmtree(mill.corpus, ignore_errors=True)
    log, seen = mill.folder / "steps.py.log", []
    paths = []
    for number, folder in enumerate(["a/b", "a/b", "a/b", "a/c", "d"]):
        log.write_text("")
        paths.append(mill.write(delivery(number), f"{folder}/{number}.jsonl"))
        mill.run(input={"path": paths}, clean=clean, output={"path": path, "shard_size": 5000}, append=True)
        seen.append(len(log.read_text()))
        if forgets:
            shutil.rmtree(mill.folder / path / ".tokenmill-memory", ignore_errors=True)
    return seen


@pytest.mark.slow
@pytest.mark.parametrize("name", CLEANING)
def test_from_the_second_append_on_a_step_sees_the_new_records_alone(mill, name):
    seen = grow(mill, CLEANING[name], "out", forgets=False)
    seen_without = grow(mill, CLEANING[name], "forgetful", forgets=True)
    assert max(seen[2:]) <= 20 < min(seen_without[2:])
    assert hashes(mill.folder / "forgetful").items() <= hashes(mill.out).items()
    assert name == "lines" or any(
        one["file"] == "d/4.jsonl" and "a/b/" in str(one["matched_file"]) for one in mill.removed()
    )
    call("verify", mill.out)
    for path in (mill.out / ".tokenmill-memory").iterdir():
        assert b"Secret" not in path.read_bytes()
        assert str(mill.folder).encode() not in path.read_bytes()

    before = hashes(mill.out)
    for shard in mill.out.glob("train/*"):
        shard.unlink()
    job = {
        "input": {"path": sorted(mill.corpus.rglob("*.jsonl"))},
        "clean": CLEANING[name],
        "output": {"shard_size": 5000},
    }
    mill.run(**job)
    assert hashes(mill.out) == before
    mill.run(**job, overwrite=True)
    assert not (mill.out / ".tokenmill-memory").exists()


@pytest.mark.slow
def test_a_memory_that_is_damaged_in_the_middle_of_an_append_is_made_again(mill):
    clean = [
        {"repeated_lines": 3},
        {"duplicates": "exact"},
        {"where": {"score": {"top": 0.9}}},
        {"steps": "steps.py:stopping"},
    ]
    for path in ("whole", "out"):
        shutil.rmtree(mill.corpus, ignore_errors=True)
        for number in range(4):
            mill.write(delivery(number), f"{number}.jsonl")
            if (path, number) == ("out", 2):
                (mill.folder / "steps.py.stop").touch()
                with pytest.raises(DataError, match="stopping"):
                    mill.run(clean=clean, append=True)
                (mill.folder / "steps.py.stop").unlink()
                min((mill.out / ".tokenmill-memory").glob("*.measured")).write_bytes(b"")
            mill.run(clean=clean, output={"path": path}, append=True)
    assert hashes(mill.out) == hashes(mill.folder / "whole")
