"""Our pages in the hands of old readers, which scripts/setup installs in an environment of their own."""

import json
import os
import subprocess

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jobs import ROOT
from texts import documents
from tokenmill_beam.settings.formats import SHARD_FORMATS
from tokenmill_beam.store.shards import ShardOptions, parquet

pytestmark = pytest.mark.kernels
OLD_PYTHON = ROOT / ".venv/old-readers/bin/python"
READERS = [(OLD_PYTHON, "pyarrow", "12."), (OLD_PYTHON, "duckdb", "1.1."), (OLD_PYTHON, "polars", "0.20.")]
if spark_python := os.environ.get("SPARK_PYTHON"):  # Spark is too large to install for every run.
    READERS.append((spark_python, "pyspark", ""))


def lists(rows, item=None):
    return pa.array(list(rows), pa.list_(item or pa.int32()))


def every_kind_of_page():
    """A column for each choice that the encoder makes."""
    rng = np.random.default_rng(0)
    lengths = rng.choice([0, 0, 1, 7, 31, 32, 33, 70, 300], 400)
    runs = [np.repeat(rng.integers(300, size=size), rng.choice([1, 8, 31, 32, 45], size))[:size] for size in lengths]
    return pa.table(
        {
            "labels": lists(rng.choice([-100, *range(127_000, 128_000)], size) for size in lengths),
            "one_byte": lists(rng.choice([-100, 5, 250_000], size) for size in lengths),
            "mask": lists(([1] * size + [0] * (300 - size) for size in lengths), pa.int8()),
            "bytes": lists((rng.integers(-128, 128, size) for size in lengths), pa.int8()),
            "runs": lists(runs),
            "same": lists([-(2**31)] * size for size in lengths),
            "highest": lists(2**31 - 1 - rng.integers(300, size=size) for size in lengths),
            "any": lists(rng.choice([-(2**31), 2**31 - 1, 0], size) for size in lengths),
            "varied": lists(rng.integers(1 << 20, size=size) for size in lengths),
            "empty": lists([] for _ in lengths),
            "gaps": lists([1, None] if size else None for size in lengths),
            "int64": lists(([2**40, -size] for size in lengths), pa.int64()),
        }
    )


def long_rows():
    """One that is compressed in pieces and needs wide indices, and enough others for several pages."""
    return pa.table({"ids": lists([np.arange(1_050_003) % 70_000, *[np.arange(180_001) // 50] * 4])})


def twin_columns(share=0.03):
    """Labels that are their ids but for a share, of which some are other ids, and ids that look like their codes."""
    rng = np.random.default_rng(1)
    ids = [rng.integers(-2, 900, size) for size in rng.choice([0, 1, 63, 64, 65, 3000], 60)]
    labels = [np.where(rng.random(len(row)) < share, rng.choice([-100, -1, 7], len(row)), row) for row in ids]
    return pa.table(
        {"input_ids": lists(ids), "position_ids": lists(map(range, map(len, ids))), "labels": lists(labels)}
    )


def write(path, *groups):
    writer = parquet.create([str(path)], groups[0].schema, ShardOptions(SHARD_FORMATS["parquet"]))
    for group in groups:
        writer.write(group)
    writer.close()
    return pa.concat_tables(groups).to_pydict()


@pytest.mark.old_readers
def test_old_readers_see_the_values_that_were_written(mill, tmp_path):
    table = every_kind_of_page()
    paths = [tmp_path / "kinds.parquet", tmp_path / "long.parquet", tmp_path / "twins.parquet"]
    expected = [write(paths[0], table[:3], table[3:390], table[390:]), write(paths[1], long_rows())]
    expected.append(write(paths[2], twin_columns()))
    mill.write(documents(200))
    for layout in ({"kind": "packed", "length": 64}, {"kind": "padded", "length": 200, "overflow": "split"}):
        job = {"layout": layout | {"labels": True}}
        [shard] = mill.run(**job, output={"path": layout["kind"]}).shards
        paths.append(tmp_path / layout["kind"] / shard.path)
        mill.run(**job, output={"format": "arrow"}, overwrite=True)
        expected.append(pa.Table.from_pylist(mill.rows()).to_pydict())
    for python, reader, version in READERS:
        found = json.loads(subprocess.check_output([python, "-I", ROOT / "tests/parquet_reader.py", reader, *paths]))
        assert found["version"].startswith(version)
        for path, one, other in zip(paths, found["tables"], expected, strict=True):
            assert [name for name in other if one[name] != other[name]] == [], (reader, path.name)


def test_a_dictionary_is_used_where_it_pays(tmp_path):
    table = every_kind_of_page()
    expected = write(tmp_path / "a.parquet", table, table[:3])
    file = pq.ParquetFile(tmp_path / "a.parquet")
    assert file.read().to_pydict() == expected
    large, tiny = (
        {name for index, name in enumerate(table.column_names) if group.column(index).has_dictionary_page}
        for group in map(file.metadata.row_group, range(2))
    )
    assert large == {"labels", "one_byte", "mask", "bytes", "runs", "same", "highest"}
    assert not tiny


@pytest.mark.parametrize(("share", "are_shared"), [(0, True), (0.03, True), (0.5, False)])
def test_labels_that_are_nearly_their_ids_share_their_pages(tmp_path, share, are_shared):
    expected = write(tmp_path / "a.parquet", twin_columns(share)[2:])
    file = pq.ParquetFile(tmp_path / "a.parquet")
    assert file.read().to_pydict() == expected
    content = (tmp_path / "a.parquet").read_bytes()
    ids, _, labels = (
        content[chunk.data_page_offset : chunk.dictionary_page_offset + chunk.total_compressed_size]
        for chunk in map(file.metadata.row_group(0).column, range(3))
    )
    assert (ids == labels) == are_shared


def test_a_batch_with_more_distinct_ids_than_two_bytes_can_number_is_halved(tmp_path):
    table = pa.table({"ids": lists(np.arange(400_000) % 60_000 + first for first in (0, 60_000))})
    write(tmp_path / "a.parquet", table)
    file = pq.ParquetFile(tmp_path / "a.parquet")
    assert file.num_row_groups == 2
    assert file.read().equals(table)


@pytest.mark.parametrize("vocabulary", [50_257, 128_256])
def test_ids_take_less_room_than_in_plain_or_split_pages(tmp_path, vocabulary):
    """The text is phrases of a few ids. Phrases and ids both follow Zipf's law."""
    rng = np.random.default_rng(0)
    ids = rng.choice(vocabulary, 20_000, replace=False)
    phrases = ids[(len(ids) ** rng.random((50_000, 4))).astype(int) - 1]
    text = phrases[(len(phrases) ** rng.random(128_000)).astype(int) - 1]
    table = pa.table({"ids": lists(text.reshape(-1, 512))})
    write(tmp_path / "ours", table)
    options = {"compression": "zstd", "write_statistics": False}
    for encoding in ("PLAIN", "BYTE_STREAM_SPLIT"):
        pq.write_table(table, tmp_path / encoding, use_dictionary=False, column_encoding=encoding, **options)
    assert min(tmp_path.iterdir(), key=lambda path: path.stat().st_size).name == "ours"
