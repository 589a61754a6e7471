"""The kernels for CSV and JSON arrays read what Python's own readers do, whole files and damaged ones alike."""

import csv
import io
import json
from unittest import mock

import pytest

from fuzzing import ROUNDS, mutated
from jobs import parts_of, planned
from texts import awkward
from tokenmill import TokenmillError
from tokenmill_beam.sources.formats.csv import scanner as csv_scanner
from tokenmill_beam.sources.formats.json.stream import JsonStream

pytestmark = [pytest.mark.fuzz, pytest.mark.kernels]


def outcome(path, shard_size, **settings):
    """Each part's rows and rejections, or the error."""
    try:
        parts = parts_of(planned(shard_size, path=str(path), on_bad_record="skip", keep=["n"], **settings))
    except TokenmillError as error:
        return str(error).partition("(")[0]  # Where in its buffer a decoder failed is of no account.
    return [[(batch.table.to_pylist(), batch.counters.rejections) for batch in part] for part in parts]


def kept(parts):
    return [row["n"] for part in parts for rows, _ in part for row in rows]


def table(rng):
    texts = [*awkward(rng.random(), 12, 6), "", " ", "\u3000", "n", '"', "a,b", "x" * 200, "a\rb", "é\r\n" * 40]
    return [{"n": rng.choice(texts), "text": rng.choice(texts)} for _ in range(rng.randrange(1, 30))]


def as_csv(records, **dialect):
    text = io.StringIO(newline="")
    writer = csv.DictWriter(text, ["n", "text"], **dialect)
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue().encode()


@pytest.fixture(autouse=True)
def short_reads(monkeypatch):
    """So that rows often lie across the end of what is held, and the kernels soon get their turn again."""
    monkeypatch.setattr("tokenmill_beam.sources.formats.csv.held._FIRST_READ", 64)
    monkeypatch.setattr("tokenmill_beam.sources.formats.csv.held.BLOCK_BYTES", 300)
    monkeypatch.setattr("tokenmill_beam.sources.formats.csv.rows._CAREFUL_ROWS", 1)
    monkeypatch.setattr("tokenmill_beam.sources.formats.json.stream._LEAST_READ", 500)


def test_csv_is_read_alike_with_and_without_the_kernel(tmp_path, rng):
    path = tmp_path / "a.csv"
    errors = 0
    for _ in range(150 * ROUNDS):
        dialect = {"delimiter": rng.choice(",;\t"), "lineterminator": rng.choice(["\n", "\r\n", "\r"])}
        content = as_csv(table(rng), quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), **dialect)
        path.write_bytes(mutated(rng, content.replace(b",", rng.choice([b",", b", "])), b'",;\t\n\r \0\xff'))
        options = {"shard_size": rng.choice([50, 10_000]), "quotes": rng.choice([None, True, False])}
        found = outcome(path, **options)
        with mock.patch.object(csv_scanner.Dialect, "of", return_value=None):
            assert found == outcome(path, **options), path.read_bytes()
        errors += isinstance(found, str)
    assert 0 < errors < 100 * ROUNDS


def test_a_json_array_is_read_alike_with_and_without_the_kernel(tmp_path, rng):
    path = tmp_path / "a.json"
    errors = 0
    for _ in range(150 * ROUNDS):
        records = [record | rng.choice([{}, {"more": [{"}": "\\"}, 1.5]}]) for record in table(rng)]
        whole = rng.choice([records, {"version": "é", "data": records}])
        content = json.dumps(whole, indent=rng.choice([None, 1, "\t"]), ensure_ascii=rng.random() < 0.5).encode()
        path.write_bytes(mutated(rng, content.replace(b"\n", rng.choice([b"\n", b"\r\n"]))))
        shard_size = rng.choice([50, 10_000])
        found = outcome(path, shard_size)
        with mock.patch.object(JsonStream, "_take_objects", return_value=[]):
            assert found == outcome(path, shard_size), path.read_bytes()
        errors += isinstance(found, str)
    assert 0 < errors < 120 * ROUNDS


@pytest.mark.parametrize("name", ["a.csv", "a.json"])
def test_the_kernels_take_ordinary_records_and_lose_none(tmp_path, name):
    records = [{"n": f"№ {n}", "text": f'He said "{n}",\r\nand {{left}}.'} for n in range(500)]
    (tmp_path / name).write_bytes(as_csv(records) if name == "a.csv" else json.dumps(records, indent=1).encode())
    with (
        mock.patch("csv.reader", wraps=csv.reader) as by_csv,
        mock.patch.object(JsonStream, "value", autospec=True, side_effect=JsonStream.value) as by_json,
    ):
        assert kept(outcome(tmp_path / name, 10_000)) == [record["n"] for record in records]
    assert by_csv.call_count + by_json.call_count < len(records) // 2
