"""Compression and archives."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile

import pandas as pd
import pyarrow as pa
import pytest
import zstandard

from jobs import call, jsonl, parquet
from texts import documents
from tokenmill import DataError, SettingError

TEXTS = documents(60)
LINE = jsonl(["Hello world"])
SKIP = {"on_bad_record": "skip"}


def long_zstd(content):
    """As `zstd --long=31` writes to a pipe."""
    parameters = zstandard.ZstdCompressionParameters(window_log=31, enable_ldm=True)
    stream = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    packed = stream.compress(content) + stream.flush()
    assert zstandard.get_frame_parameters(packed).window_size == 1 << 31
    return packed


CODECS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "lzma": lambda content: lzma.compress(content, lzma.FORMAT_ALONE),
    "zst": zstandard.compress,
    "zstd": long_zstd,
    "lz4": lambda content: pa.compress(content, "lz4", asbytes=True),
}


def tar(members):
    sink = io.BytesIO()
    with tarfile.open(fileobj=sink, mode="w") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return sink.getvalue()


def zipped(members):
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return sink.getvalue()


@pytest.mark.parametrize("codec", CODECS)
def test_a_stream_is_read_to_its_last_byte_or_fails(mill, codec):
    frame = CODECS[codec](LINE)
    mill.write(frame + CODECS[codec](jsonl(TEXTS)), f"a.jsonl.{codec}")
    mill.run()
    assert mill.texts() == ["Hello world", *TEXTS]
    zeros = b"\0" + frame if codec == "gz" else b"\0"
    for content in (frame + b"junk" + frame, frame + b"\n", frame + frame[:-1], frame + frame[:1], frame + zeros):
        mill.write(content, f"a.jsonl.{codec}")
        with pytest.raises(DataError, match=rf"a\.jsonl\.{codec}: .*truncated"):
            mill.run(input=SKIP, overwrite=True)


def test_xz_streams_may_have_padding_between_and_after_them(mill):
    mill.write((lzma.compress(LINE) + bytes(4)) * 2, "a.jsonl.xz")
    assert mill.run().rows == 2


FIRST, SECOND = jsonl(TEXTS[:30]), jsonl(TEXTS[30:])
JUNK = {"README.md": b"x", "__MACOSX/._a.jsonl": b"\0\5", "logo.png": b"\x89PNG"}
ARCHIVES = {
    "a.tar": tar({"./x/a.jsonl": FIRST, **JUNK, "b.json": SECOND}),
    "a.tgz": gzip.compress(tar({"a.jsonl": FIRST}) + tar({"b.jsonl.zst": zstandard.compress(SECOND)})),
    "a.zip": zipped({"b.jsonl": SECOND, **JUNK, "a.jsonl": FIRST}),
    "a.jsonl.zip": zipped({"data": FIRST + SECOND}),
    "b.zip": zipped({"a.parquet": parquet({"text": TEXTS})}),
    "a.tar.xz": lzma.compress(tar({"a.zip": zipped({"a.jsonl": FIRST}), "b.tar": tar({"b.jsonl": SECOND})})),
    "reviews.csv.zip": zipped({"reviews.csv": pd.DataFrame({"text": TEXTS}).to_csv().encode()}),
    "plain.parquet.gz": parquet({"text": TEXTS}),
    "packed.parquet.gz": gzip.compress(parquet({"text": TEXTS})),
    "misnamed.jsonl.gz": zstandard.compress(FIRST + SECOND),
}


@pytest.mark.parametrize("name", ARCHIVES)
def test_members_are_read_as_files_are(mill, name):
    mill.write(ARCHIVES[name], name)
    assert len(mill.run(output={"shard_size": 5000}).shards) > 1
    assert mill.texts() == TEXTS


def test_a_tar_archive_is_found_whatever_the_name_says(mill):
    subset = lzma.compress(tar({f"{n}.txt": text.encode() for n, text in enumerate(TEXTS)} | JUNK))
    mill.write(subset, "urlsf_subset00-1_data.xz")
    mill.write(tar({"openwebtext/urlsf_subset00-2_data.xz": subset}), "web.tar")
    said = call("run", mill.job(input={"format": "text", "text_unit": "file"}))
    assert mill.texts() == TEXTS * 2
    assert "6 members of archives" in said


def test_a_bad_record_is_named_by_its_member(mill):
    mill.write(tar({"x/a.jsonl": FIRST, "x/b.jsonl": LINE * 2 + b"{}\n"}), "a.tar")
    with pytest.raises(DataError, match=r"corpus/a\.tar/x/b\.jsonl, line 3: it has no field"):
        mill.run()
    mill.run(input=SKIP)
    assert [(entry["file"], entry["line"]) for entry in mill.rejected()] == [("a.tar/x/b.jsonl", 3)]


TWO = tar({"a.jsonl": LINE, "b.jsonl": LINE})


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tar", TWO[:1024], "truncated"),
        ("a.tar", TWO[:1540], r"truncated"),
        ("a.tar", flipped(TWO, 1030), "corrupt"),
        ("a.tar", TWO + b"junk", "corrupt"),
        ("a.tar.gz", gzip.compress(TWO)[:-4], "truncated"),
        ("a.zip", zipped({"a.jsonl": FIRST})[:-30], "truncated"),
        ("a.zip", flipped(zipped({"a.jsonl": FIRST}), 900), r"a\.zip/a\.jsonl: .*corrupt"),
        ("a.zip", zipped({"a.jsonl": LINE, "wiki_00": LINE}), r"a\.zip/wiki_00: .*input\.format"),
        ("a.zip", zipped({"a.jsonl": LINE, "b.csv": b"text\na"}), r"both a\.jsonl and b\.csv"),
        ("a.zip", zipped({"train.jsonl": LINE, "test.jsonl": LINE}), "several splits"),
        ("a.txt", gzip.compress(LINE), r"gzip data.*\.gzip"),
        ("a.txt", TWO, r"tar data"),
        ("a.txt", parquet({"text": ["a"]}), "it is parquet"),
        ("a.txt.gz", LINE, "not compressed"),
        ("a.txt", b"\x1f\x9d\x90H", "Decompress it first"),
        ("a.tar.gz", bytes(10240), "zeros"),
        ("a.jsonl.gz", bytes(100), "zeros"),
        ("a.zip", bytes(1024), "zeros"),
        ("a.tar", bytes(1 << 16), "zeros"),
        ("a.tar", bytes(1024) + TWO[1024:], "zeros"),
        ("a.tgz", gzip.compress(bytes(512) + TWO[512:]), "zeros"),
        ("a.zip", bytes(512) + zipped({"a.jsonl": FIRST})[512:], "zeros"),
        ("a.zip", zipped({"a.jsonl": LINE}) + zipped({"b.jsonl": LINE}), "joined"),
        ("a.zip", zipped({"a.jsonl": LINE}) + zipped({}), "joined"),
        ("a.zip", zipped({"dev/train.jsonl": LINE, "dev/test.jsonl": LINE}), "several splits"),
        ("a.zip", zipped({"train.tar": TWO, "test.tar": TWO}), "several splits"),
        ("a.zip", zipped({"t/a.parquet": parquet({"text": ["a"]}), "t/_delta_log/0.json": b"{}"}), "Delta table"),
        ("a.tar", tar({"a.jsonl": LINE, "a.jsonl.gz": gzip.compress(LINE)}), "read twice"),
        ("a.zip", zipped({"a.txt": b"a", "book.md": b"#" * 600_000}), r"book\.md, which may"),
    ],
    ids=range(29),
)
def test_what_can_not_be_read_in_full_fails_even_when_skipping(mill, name, content, message):
    mill.write(content, name)
    with pytest.raises(DataError, match=message):
        mill.run(input=SKIP)


@pytest.mark.parametrize("name", ["train.txt", "a.parquet", "a.jsonl.gz", "a.zip"])
def test_a_git_lfs_pointer_is_no_data(mill, name):
    mill.write(b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12\n", name)
    with pytest.raises(DataError, match="Git LFS pointer"):
        mill.run(input=SKIP)


def test_an_archive_beside_what_came_out_of_it_is_refused(mill):
    mill.write(TWO, "dump.tar")
    mill.write(LINE, "dump/a.jsonl")
    for path in ("corpus", "corpus/**/*"):
        with pytest.raises(SettingError, match=r"dump\.tar"):
            mill.run(input={"path": path})


def test_empty_archives_and_padded_gzip_are_valid(mill):
    files = {"a.tar": tar({}), "b.tgz": gzip.compress(tar({})), "c.zip": zipped({})}
    files |= {"d.tgz": gzip.compress(TWO) + bytes(100_000), "e.jsonl.gz": gzip.compress(LINE) + bytes(1)}
    for name, content in files.items():
        mill.write(content, name)
    assert mill.run(input={"path": "corpus/*"}).rows == 3


@pytest.mark.parametrize(
    ("names", "read"),
    [(["setup.py", "a.txt", "z.md"], ["a.txt"]), (["run.sh", "wiki_00"], ["wiki_00"]), (["a.py", "b.md"], None)],
)
def test_notes_are_text_only_where_there_is_nothing_else_in_an_archive_as_in_a_folder(mill, names, read):
    mill.write(tar({name: name.encode() for name in names}), "a.tar")
    for name in names:
        mill.write(name.encode(), f"d/{name}")
    for path in ("corpus/a.tar", "corpus/d"):
        mill.run(input={"path": path, "format": "text"}, overwrite=True)
        assert mill.texts() == (read or names)


def test_the_splits_of_members_are_checked_across_archives(mill):
    mill.write(zipped({"train.jsonl": jsonl(["z"])}), "a.zip")
    mill.write(zipped({"test.jsonl": jsonl(["q"])}), "b.zip")
    with pytest.raises(DataError, match=r"b\.zip: its member test\.jsonl is named as test, and would go into train"):
        mill.run()
    mill.run(input={"path": {"train": "corpus"}}, overwrite=True)
    assert mill.texts() == ["z", "q"]
    (mill.corpus / "a.zip").rename(mill.corpus / "train.zip")
    (mill.corpus / "b.zip").rename(mill.corpus / "test.zip")
    mill.run(overwrite=True)
    assert (mill.texts(), mill.texts("test")) == (["z"], ["q"])
