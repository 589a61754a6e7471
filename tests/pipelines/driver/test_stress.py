"""Limits and mishaps. How time and memory grow is measured in the benchmarks."""

import errno
import gzip
import os
import resource

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from families import family
from jobs import clean_run, cli, hashes
from texts import documents
from tokenmill import DataError
from tokenmill_beam.sources.reading import parts

pytestmark = pytest.mark.slow
TEXTS = documents(100)
SMALL = {"shard_size": 4000}
OPENINGS = {"a.jsonl": b'{"text": "', "a.json": b'[{"text": "', "a.csv": b"text\n", "a.txt": b"", "a.pgn": b"{"}


@pytest.mark.parametrize("name", OPENINGS)
def test_a_decompression_bomb_is_refused_even_when_skipping(mill, name):
    mill.write(gzip.compress(OPENINGS[name]) + gzip.compress(b"a" * (1 << 24), 1) * 600, f"{name}.gz")
    with pytest.raises(DataError, match=rf"{name}\.gz: a record is larger than the limit of 256 MiB"):
        mill.run(input={"on_bad_record": "skip"})


def test_a_file_with_no_line_break_is_refused_under_a_memory_cap(mill):
    os.truncate(mill.write(b'{"text": "'), 1 << 34)

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))

    done = cli("run", mill.job(), preexec_fn=cap)
    assert (done.returncode, "limit of 256 MiB" in done.stderr) == (1, True)


def test_a_parquet_record_past_the_limit_is_refused(mill, monkeypatch):
    monkeypatch.setattr("tokenmill_beam.sources.formats.columns.columnar.MAX_RECORD", 1000)
    pq.write_table(pa.table({"text": ["a"] * 100 + ["a" * 2000]}), mill.write([], "a.parquet"))
    with pytest.raises(DataError, match="larger than the limit"):
        mill.run()


def test_a_full_disk_is_a_clear_error_and_the_run_resumes(mill):
    mill.write(["a"] * 400 + documents(6000))
    job = {"output": {"shard_size": 200_000, "format": "arrow"}}
    expected = clean_run(mill, **job)
    done = cli("run", mill.job(**job), preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)))
    assert (done.returncode, os.strerror(errno.EFBIG) in done.stderr, "Traceback" in done.stderr) == (1, True, False)
    assert f"{mill.out}/train/data-" in done.stderr
    assert not list(mill.out.glob("train/*"))
    mill.run(**job)
    assert hashes(mill.out) == expected


def test_an_unwritable_output_is_named(mill):
    mill.write(["a"])
    with pytest.raises(OSError, match=r"corpus/a\.jsonl/out"):
        mill.run(output={"path": "corpus/a.jsonl/out"})


def test_an_input_that_changes_during_the_run_stops_it(mill, monkeypatch):
    mill.write(TEXTS)
    parse = parts.parse_block

    def while_changing(loaded, *others):
        if loaded.range.start:
            mill.write(TEXTS[::-1])
        return parse(loaded, *others)

    monkeypatch.setattr(parts, "parse_block", while_changing)
    with pytest.raises(DataError, match=r"a\.jsonl changed during the run"):
        mill.run(output=SMALL, input={"on_bad_record": "skip"})
    assert not (mill.out / "manifest.json").exists()


def test_a_huge_document_gives_the_ids_of_its_paragraphs(mill, monkeypatch):
    """It takes every way that is only for huge ones, with the limits lowered."""
    for name in ("kernels.arrays.HUGE", "kernels.spans._BYTES_IN_A_PIECE"):
        monkeypatch.setattr(f"tokenmill.{name}", 100_000)
    monkeypatch.setattr("tokenmill_beam.sources.formats.json.lines._LARGEST_LOOKED_AT", 1000)
    mill.tokenizer = family("qwen2")
    paragraph = 'Cafe\u0301 "mill" \\ 水車\n'
    mill.write([{"text": paragraph * 200_000, "n": 1}, {"text": "after", "n": 2}])
    mill.run(input={"keep": ["n"]}, output={"shard_size": 1 << 16})
    once, after = mill.expected([paragraph, "after"])
    assert mill.rows() == [{"input_ids": once * 200_000, "n": 1}, {"input_ids": after, "n": 2}]
