"""Joining the parts' shards, against the same job without it."""

import random

import pyarrow.parquet as pq
import pytest

from jobs import hashes, read_table, times, written_since
from texts import documents
from tokenmill_beam import Tracer
from tokenmill_beam.job.file import JobFile
from tokenmill_beam.job.schema import tokenizer_of
from tokenmill_beam.planning.plan import prepare
from tokenmill_beam.settings.formats import SHARD_FORMATS
from tokenmill_beam.sources.tasks import PartId
from tokenmill_beam.stages.encoding import EncodeStage
from tokenmill_beam.stages.grouping import Grouping
from tokenmill_beam.stages.joining import JoinStage
from tokenmill_beam.store.checkpoints import Checkpoint
from tokenmill_beam.store.counters import Counters
from tokenmill_beam.store.files import Shard

RECORDS = [{"text": text, "n": n} for n, text in enumerate(documents(120, longest=12))]
SMALL = {"shard_size": 600}
JOINED = SMALL | {"max_shards": 3}
JOBS = {
    "packed": {"layout": {"kind": "packed", "length": 16, "packing": "best_fit"}, "output": {"shuffle_seed": 1}},
    "dropped": {"input": {"keep": ["n"]}, "layout": {"length": 20, "overflow": "drop"}, "clean": {"min_chars": 20}},
    "records": {"input": {"keep": ["n"]}, "layout": "records", "output": {"format": "jsonl"}},
}


def content(folder, manifest, split):
    if manifest.setting("output.format") == "jsonl":
        return b"".join((folder / shard.path).read_bytes() for shard in manifest.by_split()[split])
    return read_table(folder, split).to_pylist()


def ambiguous_rows(manifest):
    rows, before = [], 0
    for shard in manifest.shards:
        rows += (before + row for row in shard.lookalikes or ())
        before += shard.rows
    return rows


@pytest.mark.parametrize("name", JOBS)
def test_the_rows_and_their_origins_are_those_of_the_parts(mill, monkeypatch, name):
    monkeypatch.setattr("tokenmill_beam.report.text_search._IDS_SEARCHED_AT_ONCE", 1000)
    mill.write(RECORDS)
    job = JOBS[name]
    output = job.get("output", {}) | {"splits": {"test": 0.1}}
    apart = mill.run(**job | {"output": output | SMALL | {"path": "apart"}})
    joined = mill.run(**job | {"output": output | JOINED})
    assert len(apart.by_split()["train"]) > 6
    assert len(joined.by_split()["train"]) == len(joined.origins) == 3
    for split in ("train", "test"):
        assert content(mill.out, joined, split) == content(mill.folder / "apart", apart, split)
    others = {"job", "shards", "origins", "files"}
    assert joined.model_dump(exclude=others) == apart.model_dump(exclude=others)
    assert ambiguous_rows(joined) == ambiguous_rows(apart)
    ours, theirs = Tracer(mill.out), Tracer(mill.folder / "apart")
    assert all(ours.record("a.jsonl", line) == theirs.record("a.jsonl", line) for line in range(1, 121, 7))
    assert all(ours.row(row) == theirs.row(row) for row in range(0, joined.rows, 5))
    assert ours.text("the") == theirs.text("the") != {"matches": [], "has_more": False}
    for file in joined.origins:
        numbers = pq.read_table(mill.out / file.path)["document"].to_pylist()
        assert numbers == sorted(numbers)
        assert set(numbers) == set(range(numbers[-1] + 1))
    assert set(hashes(mill.out)) == {"manifest.json", *(file.path for file in joined.all_files)}


def test_a_stopped_join_goes_on_without_encoding_again(mill, monkeypatch):
    mill.write(RECORDS)
    job = {"output": JOINED, "runner": {"workers": 1}}
    work = JoinStage.work
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            JoinStage, "work", lambda self, part, report: work(self, part, report) if part.id.task < 2 else 1 / 0
        )
        mill.run(**job)
    before = {name: time for name, time in times(mill.out).items() if name.startswith("train/")}
    assert len(before) == 2
    with monkeypatch.context() as patch:
        patch.setattr(EncodeStage, "work", None)
        mill.run(**job)
    assert written_since(before, mill.out).isdisjoint(before)
    mill.run(output=JOINED | {"path": "clean"})
    assert hashes(mill.out) == hashes(mill.folder / "clean")


def test_a_lost_ledger_is_made_again_with_the_groups_of_each_append(mill):
    mill.write(RECORDS[:80])
    mill.run(output=SMALL | {"max_shards": 8})
    mill.write(RECORDS[80:], "b.jsonl")
    mill.run(output=SMALL | {"max_shards": 8}, append=True)
    whole = hashes(mill.out)
    (mill.out / "ledger.json.gz").unlink()
    max((mill.out / "origins").iterdir()).unlink()
    mill.run(output=SMALL | {"max_shards": 8})
    assert hashes(mill.out) == whole


def test_by_default_a_format_s_own_limit_holds_and_a_named_size_lifts_it(mill, monkeypatch, caplog):
    monkeypatch.setitem(SHARD_FORMATS, "megatron", SHARD_FORMATS["megatron"]._replace(most_shards=6))
    monkeypatch.setattr("tokenmill_beam.sources.planning.corpus.default_shard_size", lambda files: 600)
    mill.write(RECORDS)
    output = {"format": "megatron", "splits": {"test": 0.3}}
    assert len(mill.run(output=output).shards) == 6
    assert len(mill.run(output=output | SMALL, overwrite=True).shards) > 18
    assert "set output.max_shards to 3" in caplog.text


@pytest.mark.parametrize(
    ("output", "most"),
    [
        ({"format": "megatron"}, 96),
        ({"format": "megatron", "splits": {"validation": 0.01, "test": 0.01}}, 32),
        ({"trainer": "nanotron"}, 512),
        ({"trainer": "olmo-core"}, 4500),
        ({}, 9000),
    ],
)
def test_a_terabyte_has_small_tasks_and_few_shards(mill, output, most):
    with mill.write(RECORDS * 2000).open("r+b") as file:
        file.truncate(10**12)  # Planning reads only the start.
    job = JobFile(mill.job(output=output)).job
    plan = prepare(job, tokenizer_of(job))
    assert max(task.size for task in plan.corpus.tasks) < 70e6
    assert plan.grouping == Grouping(most)


def test_groups_are_even_and_keep_within_a_size():
    rng = random.Random(0)
    sizes = [rng.randrange(1, 100) for _ in range(2000)]
    shards = (Shard(path="a", bytes=size, sha256="", split="a", rows=1, tokens=1) for size in sizes)
    parts = [Checkpoint(part=PartId(at), counters=Counters(), shards=(one,)) for at, one in enumerate(shards)]

    def totals(most, most_bytes):
        keys = Grouping(most).keys(parts, most_bytes)
        assert list(keys) == sorted(keys)
        return [sum(size for size, own in zip(sizes, keys, strict=True) if own == key) for key in set(keys)]

    assert len(totals(7, 10**9)) == 7
    assert max(totals(7, 10**9)) - min(totals(7, 10**9)) < 200
    assert 900 < max(totals(7, 1000)) <= 1000
