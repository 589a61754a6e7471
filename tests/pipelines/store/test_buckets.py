import contextlib
import gzip
import http.client
import os
import shutil
import signal
import subprocess
import sys
from urllib.parse import parse_qs, unquote, urlsplit

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jobs import COMMAND, cli, hashes, jsonl
from servers import Hub, bucket_hashes, bucket_server, serving
from texts import documents
from tokenmill import DataError, SettingError, storage
from tokenmill_beam.job.input import InputSettings
from tokenmill_beam.sources.finding.search import find_files
from tokenmill_run import run_job

pytestmark = pytest.mark.servers
TEXTS = documents(150)


@pytest.fixture(scope="module", params=["s3", "gs"])
def bucket(request):
    with bucket_server(request.param) as proxy:
        proxy.url = f"{request.param}://bucket"
        yield proxy


def test_a_job_in_a_bucket_survives_errors_and_a_kill(mill, bucket, cache_of_its_own):
    system = bucket.system
    system.pipe_file("bucket/in/a.jsonl", jsonl(TEXTS))
    system.put_file(str(mill.tokenizer / "tokenizer.json"), "bucket/tiny/tokenizer.json")
    job = {"input": {"path": f"{bucket.url}/in"}, "tokenizer": f"{bucket.url}/tiny"}
    mill.run(**job, output={"shard_size": 9000})
    expected = hashes(mill.out)
    assert mill.ids() == mill.expected(TEXTS)

    path = mill.job(**job, output={"path": f"{bucket.url}/out", "shard_size": 9000}, runner={"workers": 1})
    process, uploads = subprocess.Popen([*COMMAND, "run", path], env=os.environ | {"TMPDIR": str(mill.folder)}), []

    def kill_in_third_upload(request):
        if request.command in ("PUT", "POST") and "out/train/data-" in unquote(request.path) + str(request.body[:400]):
            uploads.append(request.path)
            if len(uploads) == 3:
                process.send_signal(signal.SIGKILL)
                return 500
        return None

    bucket.interfere = kill_in_third_upload
    assert process.wait() == -signal.SIGKILL
    left = {name: digest for name, digest in bucket_hashes(system, "bucket/out").items() if name.startswith("train/")}
    assert len(left) == 2
    assert left.items() < expected.items()

    failing = {"GET", "PUT", "POST"}

    def fail_once(request):
        if request.command in failing and ("a.jsonl" in request.path or request.command != "GET"):
            failing.remove(request.command)
            return 503
        return kill_in_third_upload(request)

    bucket.interfere = fail_once
    done = cli("run", path, "--debug")
    assert done.returncode == 0, done.stderr
    assert len(failing) <= 1
    assert bucket_hashes(system, "bucket/out") == expected
    assert len(uploads) == sum(name.startswith("train/") for name in expected) + 1
    written = (
        b"".join(system.cat_file(name) for name in system.find("bucket/out")) + (done.stdout + done.stderr).encode()
    )
    assert os.environ["AWS_SECRET_ACCESS_KEY"].encode() not in written

    mill.run(**job, output={"path": f"{bucket.url}/out", "shuffle_seed": 1}, overwrite=True)
    mill.run(**job, output={"shuffle_seed": 1}, overwrite=True)
    assert bucket_hashes(system, "bucket/out") == hashes(mill.out)
    assert not list(cache_of_its_own.glob("spool*"))


def test_a_shard_of_the_same_size_is_repaired_and_a_rerun_reads_no_shard(mill, bucket):
    system, folder = bucket.system, "bucket/repaired"
    mill.write(TEXTS)
    job = mill.job(output={"path": f"{bucket.url}/repaired", "shard_size": 15000})
    first, second, *_ = (f"{folder}/{shard.path}" for shard in run_job(job).manifest.shards)
    expected = bucket_hashes(system, folder)
    system.pipe_file(first, system.cat_file(first)[::-1])
    untouched = storage.stamp_of(system.info(second))
    assert not run_job(job).was_complete
    assert storage.stamp_of(system.info(second)) == untouched
    assert bucket_hashes(system, folder) == expected
    bucket.requests.clear()
    assert run_job(job).was_complete
    assert not [path for _, path, _ in bucket.requests if "data-0" in path]


def test_brackets_in_paths_are_no_pattern(mill, bucket):
    system = bucket.system
    system.pipe_file("bucket/in[1]/a[1].jsonl", jsonl(["z"]))
    system.pipe_file("bucket/in1/a1.jsonl", jsonl(["q"]))
    mill.run(input={"path": f"{bucket.url}/in1/a[0-9].jsonl"}, output={"path": f"{bucket.url}/run1"})
    system.pipe_file("bucket/run1/.tokenmill/state.json", b"mine")
    others = bucket_hashes(system, "bucket/run1")
    for name, format_ in (("a[1].jsonl", "arrow"), ("*.jsonl", "parquet")):
        output = {"path": f"{bucket.url}/run[1]", "format": format_}
        manifest = mill.run(input={"path": f"{bucket.url}/in[1]/{name}"}, output=output, overwrite=True)
        assert bucket_hashes(system, "bucket/run[1]").keys() == {"manifest.json", *(f.path for f in manifest.all_files)}
    shard = pa.py_buffer(system.cat_file(f"bucket/run[1]/{manifest.shards[0].path}"))
    assert pq.read_table(shard)["input_ids"].to_pylist() == mill.expected(["z"])
    assert bucket_hashes(system, "bucket/run1") == others


def test_an_object_that_is_decompressed_on_the_way_is_refused(mill, bucket):
    """Cloud Storage does that, and S3 hands over the stored bytes."""
    bucket.system.pipe_file("bucket/encoded/a.jsonl", gzip.compress(jsonl(TEXTS)))
    if bucket.url.startswith("gs"):
        patch = {"contentEncoding": "gzip"}
        bucket.system.call("PATCH", "b/{}/o/{}", "bucket", "encoded/a.jsonl", json=patch)
    with pytest.raises(DataError, match=r"a\.jsonl: it (has Content-Encoding: gzip|is gzip data)"):
        mill.run(input={"path": f"{bucket.url}/encoded"})


def test_a_listing_of_more_than_one_page(bucket):
    names = [f"bucket/many/{number:04}.txt" for number in range(1005)]
    for name in names:
        key = name.removeprefix("bucket/")
        upload = (
            ("PUT", f"/{name}")
            if bucket.url.startswith("s3")
            else ("POST", f"/upload/storage/v1/b/bucket/o?uploadType=media&name={key}")
        )
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", bucket.port)) as server:
            server.request(*upload, b"a", {"Content-Type": "text/plain", "x-amz-acl": "public-read"})
            assert server.getresponse().status == 200
    for path in ("many", "many/*.txt"):
        files = find_files(InputSettings(path=f"{bucket.url}/{path}")).files
        assert [file.url.partition("://")[2] for file in files] == names
    assert not files[0].has_changed()


def test_a_missing_extra_gives_the_install_command(mill, monkeypatch):
    installed = fsspec.get_filesystem_class
    monkeypatch.setattr(
        fsspec, "get_filesystem_class", lambda name: __import__("absent") if name == "s3" else installed(name)
    )
    with pytest.raises(SettingError, match=r'pip install -e "\.\[s3\]"'):
        mill.run(input={"path": "s3://bucket/a"})


def test_a_small_file_on_the_hub_is_fetched_once_after_a_refusal(mill):
    content, ranges = jsonl(TEXTS), []
    file = {"type": "file", "path": "data/a.jsonl", "size": len(content), "oid": "1" * 40}
    folder = {"type": "directory", "path": "data", "oid": "2" * 40}

    def hub(request, body):
        path = unquote(urlsplit(request.path).path)
        if "/resolve/" in path:
            ranges.append(request.headers["Range"])
            start, end = map(int, ranges[-1].removeprefix("bytes=").split("-"))
            return (503, {}, b"") if len(ranges) == 1 else (206, {}, content[start : end + 1])
        if "/paths-info/" in path:
            return 200, {}, [file if b"jsonl" in body else folder]
        if "/tree/" in path:
            return 200, {}, [file] if path.endswith("data") else [folder]
        return 200, {}, {"id": "org/corpus", "sha": "3" * 40}

    with serving(hub) as port:
        environment = os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_TOKEN": "hf_secret"}
        job = mill.job(input={"path": "hf://datasets/org/corpus/data/*.jsonl"}, output={"shard_size": 15000})
        done = cli("run", job, "--debug", env=environment)
    assert done.returncode == 0, done.stderr
    assert mill.ids() == mill.expected(TEXTS)
    assert ranges == [f"bytes=0-{len(content) - 1}"] * 2
    assert "hf_secret" not in done.stderr + (mill.out / "manifest.json").read_text()


def test_cloud_storage_is_reached_through_the_class_that_these_tests_use(monkeypatch):
    monkeypatch.delenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", raising=False)
    monkeypatch.setitem(fsspec.config.conf, "gs", {"token": "anon"})
    assert type(storage.locate("gs://")[0].system).__module__ == "gcsfs.core"


def test_a_listing_that_fails_fails_the_job_and_only_what_matches_is_listed(mill, bucket):
    for name in ("a", "b", "c"):
        bucket.system.pipe_file(f"bucket/deep/part-{name}/data.jsonl", jsonl([name]))
    bucket.system.pipe_file("bucket/deep/other/data.jsonl", jsonl(["no"]))
    job = {"input": {"path": f"{bucket.url}/deep/part-*/*.jsonl"}}
    del bucket.requests[:]
    mill.run(**job)
    assert mill.texts() == ["a", "b", "c"]
    listings = [parse_qs(urlsplit(path).query) for _, path, _ in bucket.requests if "prefix=" in path]
    assert not any("other" in one["prefix"][0] or "delimiter" not in one for one in listings if "prefix" in one)
    bucket.interfere = lambda request: 403 if "prefix=deep/part-b" in unquote(request.path) else None
    try:
        for path in ("deep/part-*/*.jsonl", "deep/part-*"):
            with pytest.raises(OSError, match=r"Forbidden|403"):
                mill.run(input={"path": f"{bucket.url}/{path}"}, overwrite=True)
    finally:
        bucket.interfere = lambda request: None


APPENDING_TWICE = """
import sys
from tokenmill_run import run_job
for _ in range(2):
    print(*run_job(sys.argv[1], append=True).manifest.inputs.commits.items())
"""


def test_a_dataset_on_the_hub_is_read_at_one_commit(mill):
    hub = Hub({"a.jsonl": jsonl(TEXTS)})
    with serving(hub) as port:
        environment = os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{port}"}
        job = mill.job(input={"path": "hf://datasets/org/corpus/*.jsonl"}, output={"shard_size": 5000})
        hub.landing = {"a.jsonl": jsonl(TEXTS[::-1])}
        assert cli("run", job, env=environment).returncode == 0
        assert mill.ids() == mill.expected(TEXTS)

        shutil.rmtree(mill.out)
        hub.landing = hub.commits[1] | {"b.jsonl": jsonl(["new"])}
        done = subprocess.run(
            [sys.executable, "-c", APPENDING_TWICE, job], env=environment, capture_output=True, text=True
        )
    assert done.stdout.splitlines() == [str(("hf://datasets/org/corpus", f"{number:040}")) for number in (1, 2)], (
        done.stderr
    )
    assert mill.texts() == [*TEXTS[::-1], "new"]
