"""How many bytes and requests it takes to read remote input, and what a busy server does to that."""

import asyncio
import gzip
import io
import os
import random
import zipfile
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jobs import cli, hashes, jsonl, parquet
from servers import Hub, bucket_server, serving
from texts import PROSE
from tokenmill import storage
from tokenmill.remote import patience
from tokenmill.remote.files import RemoteFile

pytestmark = pytest.mark.servers
MB = 1 << 20


@pytest.fixture(scope="module", params=["s3", "gs"])
def bucket(request):
    with bucket_server(request.param) as proxy:
        proxy.url = f"{request.param}://bucket"
        yield proxy


@pytest.fixture(scope="module")
def texts():
    rng = random.Random(0)
    words = PROSE.split()
    return [" ".join(rng.choices(words, k=200)) for _ in range(12_000)]


def fetched(mill, bucket, name, content, shard_size, **keys):
    """The sizes of the answers to a job's requests for a file. Its output has to be that of a local file."""
    bucket.system.pipe_file(f"bucket/{mill.folder.name}/{name}", content)
    bucket.served.clear()
    mill.run(input={"path": f"{bucket.url}/{mill.folder.name}/{name}", **keys}, output={"shard_size": shard_size})
    mill.write(content, name)
    mill.run(input=keys, output={"shard_size": shard_size, "path": "local"})
    assert hashes(mill.out / "train") == hashes(mill.folder / "local/train")
    is_download = "alt=media" if bucket.url.startswith("gs") else ""
    return [size for path, size in bucket.served if name in path and is_download in path and size]


@pytest.mark.parametrize(
    ("rows_in_a_group", "other_bytes", "shard_size"),
    [(12_000, 50, MB), (2000, 3000, 4 * MB), (2000, 50, 64 * MB), (20, 3000, 4 * MB), (20, 10, MB)],
)
def test_parquet_costs_little_more_than_its_wanted_columns(
    mill, bucket, texts, rows_in_a_group, other_bytes, shard_size
):
    table = {"text": texts, "other": [os.urandom(other_bytes) for _ in texts], "id": range(len(texts))}
    content = parquet(table, row_group_size=rows_in_a_group, compression="none", write_statistics=False)
    footer = pq.read_metadata(pa.BufferReader(content))
    groups = map(footer.row_group, range(footer.num_row_groups))
    wanted = sum(group.column(place).total_compressed_size for group in groups for place in (0, 2))

    sizes = fetched(mill, bucket, "a.parquet", content, shard_size, keep="id")
    assert wanted <= sum(sizes) <= 1.1 * wanted
    tasks = len(content) / shard_size + 1
    chunks = 2 * footer.num_row_groups if other_bytes > 1000 or footer.num_row_groups < 10 else 0
    assert len(sizes) <= chunks + 8 * tasks + 8


@pytest.mark.parametrize(("rows", "repeats"), [(40, 1), (900, 25)])
def test_so_does_a_small_file_and_one_with_a_huge_dictionary(mill, bucket, texts, rows, repeats):
    table = {"text": [text * repeats for text in texts[:rows]], "other": [os.urandom(8000) for _ in range(rows)]}
    content = parquet(table, compression="none", write_statistics=False, dictionary_pagesize_limit=1 << 30)
    wanted = pq.read_metadata(pa.BufferReader(content)).row_group(0).column(0).total_compressed_size
    assert sum(fetched(mill, bucket, "a.parquet", content, 64 * MB)) <= 1.1 * wanted


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.zip"])
def test_other_formats_are_fetched_once_too(mill, bucket, texts, name):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as members:
        for number in random.Random(0).sample(range(100), 100):
            members.writestr(f"{number}.jsonl", jsonl(texts[number::100]))
    contents = {"a.jsonl": jsonl(texts), "a.jsonl.gz": gzip.compress(jsonl(texts), 0), "a.zip": archive.getvalue()}
    sizes = fetched(mill, bucket, name, contents[name], MB)
    assert sum(sizes) <= 1.05 * len(contents[name])
    assert len(sizes) <= 4 * len(contents[name]) / MB + (100 if name == "a.zip" else 0)


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_bucket_is_waited_out(bucket, monkeypatch, status):
    """The clients' own retries are cut short, as they would take half a minute."""
    monkeypatch.setattr("gcsfs.retry.asyncio", SimpleNamespace(sleep=lambda seconds: asyncio.sleep(0)))
    monkeypatch.setattr(patience, "_FIRST_PAUSE", 0.01)
    monkeypatch.setattr(type(bucket.system.system), "retries", 1)
    url = f"{bucket.url}/busy-{status}/a.txt"
    refusals = []
    monkeypatch.setattr(bucket, "interfere", lambda request: refusals and refusals.pop())
    for call, expected in (
        (lambda: storage.write(url, b"text", ""), None),
        (lambda: storage.read_range(url, 1, 3), b"ex"),
        (lambda: list(storage.listing(url.rpartition("/")[0])), ["a.txt"]),
    ):
        refusals += [status] * 7
        assert call() == expected
        assert not refusals


def test_the_hub_s_rate_limit_is_waited_out_and_tasks_ask_its_api_nothing(mill, texts):
    hub = Hub({"a.jsonl": jsonl(texts[:2000])})
    seen = []

    def limited(request, body):
        kind = "download" if "/resolve/" in request.path else request.path
        seen.append(kind)
        return (429, {"RateLimit": '"api";r=0;t=1'}, b"") if seen.count(kind) == 1 else hub(request, body)

    with serving(limited) as port:
        job = mill.job(input={"path": "hf://datasets/org/corpus/a.jsonl"}, output={"shard_size": 50_000})
        done = cli("run", job, env=os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{port}"})
    assert done.returncode == 0, done.stderr
    assert mill.texts() == texts[:2000]
    assert set(seen[seen.index("download") :]) == {"download"}


def test_a_remote_file_reads_as_the_same_bytes_in_memory_do(rng, monkeypatch):
    monkeypatch.setattr("tokenmill.remote.files._LEAST_AHEAD", 16)
    monkeypatch.setattr("tokenmill.remote.files._KEPT_FOR_A_STREAM", 300)
    content = rng.randbytes(5000)
    plain = io.BytesIO(content)
    with RemoteFile(lambda start, end: content[start:end], len(content), object()) as remote:
        for _ in range(3000):
            place = rng.randrange(5100)
            if rng.random() < 0.02:
                remote.expect([(start, start + 200) for start in rng.sample(range(5000), 5)])
            if rng.random() < 0.3:
                assert remote.seek(place) == plain.seek(place)
            size = rng.choice([-1, 0, 1, 7, 100, 900])
            assert (remote.read(size), remote.tell()) == (plain.read(size), plain.tell())
