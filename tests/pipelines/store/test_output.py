import hashlib
import json
import random

import datasets
import duckdb
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jobs import hashes, read_table
from reference import GPT2
from texts import documents
from tokenmill import DataError, SettingError
from tokenmill_beam.settings.formats import SHARD_FORMATS
from tokenmill_beam.store.shards import ShardOptions, parquet

TEXTS = documents(200)
SMALL = {"shard_size": 9000}


def load(mill, **options):
    return datasets.load_dataset(str(mill.out), cache_dir=str(mill.folder / "cache"), **options)


@pytest.mark.parametrize("format_", ["parquet", "arrow"])
def test_datasets_opens_the_output(mill, format_):
    mill.write([{"text": text, "n": n} for n, text in enumerate(TEXTS)])
    layout = {"kind": "padded", "length": 32, "overflow": "truncate", "labels": True}
    mill.run(input={"keep": ["n"]}, layout=layout, output=SMALL | {"format": format_})
    rows = mill.rows()
    assert [row["input_ids"] for row in rows] == [(ids + [0] * 32)[:32] for ids in mill.expected(TEXTS)]
    assert read_table(mill.out).schema.types == [pa.list_(t) for t in (pa.int32(), pa.int8(), pa.int32())] + [
        pa.int64()
    ]
    assert load(mill)["train"].to_list() == list(load(mill, streaming=True)["train"]) == rows
    if format_ == "arrow":
        assert datasets.load_from_disk(mill.out)["train"].to_list() == rows
    next((mill.out / "train").glob("data-*")).unlink()
    with pytest.raises(FileNotFoundError):
        load(mill)


def test_the_caches_of_datasets_follow_new_content(mill):
    for texts in (["zq"], ["qz"]):
        mill.write(texts)
        mill.run(output={"format": "arrow"}, overwrite=True)
        assert load(mill)["train"].to_list() == mill.rows()
        mapped = datasets.load_from_disk(mill.out)["train"].map(lambda row: {"first": row["input_ids"][0]})
        assert mapped[0]["first"] == mill.expected(texts)[0][0]


@pytest.mark.kernels
def test_three_readers_agree_on_our_parquet(tmp_path):
    rng = random.Random(0)
    ids = [[rng.randrange(-100, 1 << 20) for _ in range(rng.choice([0, 0, 1, 70, 300]))] for _ in range(5000)]
    ids[7] = list(range(1_100_000))
    table = pa.table(
        {
            "ids": pa.array(ids, pa.list_(pa.int32())),
            "deep": [{"a": [n, None], "b": str(n)} if n % 3 else None for n in range(5000)],
            "mask": pa.array([[-1, 1] * (n % 3) for n in range(5000)], pa.list_(pa.int8())),
            "gaps": pa.array([[1, None] if n % 2 else None for n in range(5000)], pa.list_(pa.int32())),
            "empty": pa.array([[]] * 5000, pa.list_(pa.int32())),
        }
    )
    path = str(tmp_path / "a.parquet")
    writer = parquet.create([path], table.schema, ShardOptions(SHARD_FORMATS["parquet"]))
    for start in (0, *range(4000, 5000, 50)):
        writer.write(table[start : start + 50 if start else 4000])
    writer.close()
    assert pq.read_table(path).equals(table)
    assert polars.read_parquet(path).to_arrow().cast(table.schema).equals(table)
    assert duckdb.read_parquet(path).to_arrow_table().cast(table.schema).equals(table)


def test_the_manifest_describes_every_shard(mill):
    mill.write(TEXTS)
    mill.run(layout={"length": 100, "overflow": "drop"}, output=SMALL)
    manifest = json.loads((mill.out / "manifest.json").read_text())
    short = [ids for ids in mill.expected(TEXTS) if len(ids) <= 100]
    assert 0 < len(short) < len(TEXTS)
    assert [manifest[key] for key in ("format_version", "documents", "dropped", "rejected", "rows", "tokens")] == (
        [3, 200, 200 - len(short), 0, len(short), sum(map(len, short))]
    )
    for shard in manifest["shards"]:
        ids = pq.read_table(mill.out / shard["path"])["input_ids"].to_pylist()
        assert shard["sha256"] == hashlib.sha256((mill.out / shard["path"]).read_bytes()).hexdigest()
        assert (shard["split"], shard["rows"], shard["tokens"]) == ("train", len(ids), sum(map(len, ids)))
    listed = (file["path"] for key in ("files", "shards", "origins") for file in manifest[key])
    assert {*hashes(mill.out)} == {"manifest.json", *listed}


def test_the_tokenizer_folder_serves_another_job_and_transformers(mill):
    from transformers import AutoTokenizer

    mill.write(["Hello world"])
    first = mill.run(tokenizer=GPT2)
    assert AutoTokenizer.from_pretrained(mill.out / "tokenizer")("Hello world")["input_ids"] == [15496, 995]
    second = mill.run(tokenizer="out/tokenizer", layout={"append_eos": True}, overwrite=True)
    assert mill.ids() == [[15496, 995, 50256]]
    assert second.tokenizer.sha256 == first.tokenizer.sha256


def test_an_unfinished_folder_does_not_load(mill):
    mill.write([*TEXTS, {}])
    with pytest.raises(DataError):
        mill.run(output=SMALL)
    assert list((mill.out / "train").glob("*.parquet"))
    for streaming in (False, True):
        with pytest.raises(FileNotFoundError, match="unfinished"):
            load(mill, streaming=streaming)


def test_another_job_s_output_needs_overwrite(mill):
    path = mill.write(TEXTS)
    mill.run(output=SMALL)
    (mill.out / "notes.txt").write_text("mine")
    (mill.out / "train/cache.arrow").write_text("mine")
    with pytest.raises(SettingError, match=r"differs: layout\.append_eos\.\n.*--overwrite"):
        mill.run(output=SMALL, layout={"append_eos": True})
    path.write_bytes(path.read_bytes().replace(b"n1", b"m1"))
    with pytest.raises(SettingError, match="differs: the input files"):
        mill.run(output=SMALL)
    mill.run(overwrite=True, output={"format": "arrow"})
    mill.run(overwrite=True)
    mill.run(output={"path": "clean"})
    mine = dict.fromkeys(["notes.txt", "train/cache.arrow"], hashlib.sha256(b"mine").hexdigest())
    assert hashes(mill.out) == hashes(mill.folder / "clean") | mine


@pytest.mark.parametrize("has_run", [False, True])
@pytest.mark.parametrize(
    "name", ["README.md", "manifest.json", "tokenizer/tokenizer.json", "train/data-000009-00000.parquet"]
)
def test_someone_else_s_file_is_never_replaced(mill, name, has_run):
    mill.write(["a"])
    if has_run:
        mill.run(layout={"append_eos": True})
    (mill.out / name).parent.mkdir(parents=True, exist_ok=True)
    (mill.out / name).write_text("{}")
    before = hashes(mill.out)
    with pytest.raises(SettingError, match="in the way"):
        mill.run(overwrite=True)
    assert hashes(mill.out) == before


@pytest.mark.parametrize("out", ["corpus/out", "corpus"])
def test_output_inside_the_input_is_not_read(mill, out):
    mill.write([*TEXTS, {}])
    mill.out = mill.folder / out
    for append_eos in (True, False):
        mill.run(
            input={"on_bad_record": "skip"}, output={"path": out}, layout={"append_eos": append_eos}, overwrite=True
        )
    assert mill.ids() == mill.expected(TEXTS)
