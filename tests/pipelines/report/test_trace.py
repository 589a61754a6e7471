"""Every segment leads to the record that encodes to it, and every record to one fate."""

import json
import random
from collections import Counter

import pyarrow.parquet as pq
import pytest

from jobs import call, hashes, read_table
from reference import BERT
from texts import documents
from tokenmill import DataError, SettingError, load_tokenizer
from tokenmill_beam import Tracer

TEXTS = [f"{text} Mark {number} here." for number, text in enumerate(documents(150))]
RECORDS = [{"text": text, "key": f"k{number}"} for number, text in enumerate(TEXTS)]
SMALL = {"shard_size": 4000}
SOURCES = {name: {"path": f"corpus/{name}.jsonl", "weight": 1} for name in "ab"}
JOBS = {
    "ragged": {},
    "left padding": {"layout": {"kind": "padded", "length": 24, "overflow": "split", "pad_side": "left"}},
    "megatron": {"output": {"format": "megatron"}},
    "concat": {"layout": {"kind": "packed", "length": 32}, "output": {"splits": {"test": 0.2}}},
    "shuffled": {"layout": {"kind": "packed", "length": 32}, "output": {"shuffle_seed": 1, "format": "arrow"}},
    "mixed": {
        "input": {"path": None, "sources": SOURCES, "tokens": 40_000, "max_epochs": 99},
        "layout": {"kind": "packed", "length": 32, "packing": "best_fit"},
    },
    "enclosed": {"layout": {"kind": "packed", "length": 32}, "tokenizer": BERT},
}


@pytest.fixture
def mill(mill):
    mill.write(RECORDS[:100], "a.jsonl")
    mill.write(RECORDS[100:], "b.jsonl")
    return mill


def run(mill, **job):
    keys = {"input": {"id": "key"} | job.get("input", {}), "output": SMALL | job.get("output", {})}
    return mill.run(**job | keys)


def place_of(number):
    return ("a.jsonl", number + 1) if number < 100 else ("b.jsonl", number - 99)


@pytest.mark.parametrize("name", JOBS)
def test_a_record_s_segments_are_its_ids_and_each_row_names_it(mill, name):
    manifest = run(mill, **JOBS[name])
    tokenizer = load_tokenizer(mill.out / "tokenizer")
    tracer = Tracer(mill.out)
    for number in random.Random(0).sample(range(len(TEXTS)), 12):
        found = tracer.id(f"k{number}")
        assert found == tracer.record(*place_of(number))
        assert found["fate"] == "written"
        ids = []
        for one in found["rows"]:
            [row] = call("inspect", mill.out, "--row", one["row"], "--json")["shown"]
            ids += row["columns"]["input_ids"][one["start"] :][: one["length"]]
            segment = {key: (one | found)[key] for key in ("start", "length", "source", "file", "line", "id")}
            assert segment in tracer.row(one["row"])["segments"]
            assert segment in tracer.row(one["row_in_split"], one["split"])["segments"]
        ids = [id_ for id_ in ids if id_ not in tokenizer.special_ids]
        expected = [id_ for id_ in tokenizer.encode(TEXTS[number]) if id_ not in tokenizer.special_ids]
        assert ids == expected * (max(1, len(ids) // len(expected)) if name == "mixed" else 1)
    segments = [one for row in range(0, manifest.rows, 17) for one in tracer.row(row)["segments"]]
    assert all(place_of(int(one["id"][1:])) == (one["file"], one["line"]) for one in segments)


def test_a_packed_row_s_segments_are_its_sequences(mill):
    run(mill, **JOBS["mixed"])
    for number, row in list(enumerate(mill.rows()))[::9]:
        lengths = [one["length"] for one in Tracer(mill.out).row(number)["segments"]]
        assert lengths in (row["seq_lengths"], row["seq_lengths"][:-1])


def test_each_record_has_one_fate(mill):
    odd = [
        {"key": "bad"},
        {"text": "x", "key": "short"},
        RECORDS[3] | {"key": "copy"},
        {"text": "y " * 900, "key": 7.0},
    ]
    mill.write(odd, "c.jsonl")
    manifest = run(
        mill,
        input={"on_bad_record": "skip", "tokens": 3000},
        clean={"min_chars": 2, "duplicates": "exact"},
        layout={"length": 600, "overflow": "drop"},
    )
    tracer = Tracer(mill.out)
    found = {key: tracer.id(key) for key in ("bad", "short", "copy", 7, *(one["key"] for one in RECORDS))}
    assert not any(one["others"] for one in found.values())
    fates = Counter(one["fate"] for one in found.values())
    counted = {"rejected": 1, "removed": 2, "unused": manifest.unused, "dropped": manifest.dropped}
    assert fates == Counter(counted | {"written": manifest.rows})
    assert [found[key]["reason"] for key in ("short", "copy")] == ["min_chars", "duplicate"]
    assert (found["copy"]["matched_file"], found["copy"]["matched_line"]) == place_of(3)
    assert tracer.record("c.jsonl", 1) == found["bad"]
    with pytest.raises(DataError, match=r"no record with c\.jsonl, line 5"):
        tracer.record("c.jsonl", 5)


def test_dropped_records_and_queries_without_documents_are_found(mill):
    mill.write([{"query": "Who?", "document": []}, {"query": "Why?", "document": ["So.", "Thus."]}], "q/a.jsonl")
    mill.run(input={"path": "corpus/q"}, layout={"kind": "windows", "length": 64}, tokenizer=BERT)
    none, two = (Tracer(mill.out).record("a.jsonl", line) for line in (1, 2))
    assert (none["fate"], two["fate"], [one["row"] for one in two["rows"]]) == ("dropped", "written", [0, 1])
    mill.write([{"text": "a"}], "z.jsonl")
    run(mill, input={"path": "corpus/*.jsonl"}, layout={"length": 1, "overflow": "drop"}, overwrite=True)
    assert Tracer(mill.out).id("k5")["fate"] == "dropped"


@pytest.mark.parametrize("name", ["left padding", "concat", "mixed", "enclosed"])
def test_a_text_is_found_across_rows(mill, name):
    run(mill, **JOBS[name])
    tracer = Tracer(mill.out)
    for number in (7, 120):
        matches = tracer.text(TEXTS[number])["matches"]
        assert {one["id"] for one in matches} == {f"k{number}"}
        assert tracer.id(f"k{number}")["rows"][0]["row"] in [one["row"] for one in matches]
        [last, *_] = tracer.text(f"Mark {number} here")["matches"]
        assert last["row"] in [one["row"] for one in tracer.id(f"k{number}")["rows"]]
    assert tracer.text("Mark", most=3)["has_more"]
    assert tracer.text("no such words")["matches"] == []


def test_origins_hold_no_path_or_text_and_are_repaired(mill):
    run(mill, input={"tokens": 3000}, output={"shuffle_seed": 1})
    before = hashes(mill.out)
    files = sorted((mill.out / "origins").iterdir())
    for path in files:
        assert "corpus" not in str(pq.read_table(path).to_pylist())
    for path in (files[0], mill.out / "origins/unused.origins"):
        path.unlink()
        assert not call("verify", mill.out, "--json", status=1)["ok"]
        run(mill, input={"tokens": 3000}, output={"shuffle_seed": 1})
        assert hashes(mill.out) == before


def test_an_append_from_a_wider_folder_renames_the_earlier_files(mill):
    run(mill)
    (mill.folder / "more").mkdir()
    (mill.folder / "more/c.jsonl").write_text(json.dumps({"text": "New.", "key": "new"}))
    run(mill, input={"path": ["corpus", "more"]}, append=True)
    found = [Tracer(mill.out).id(key) for key in ("k90", "new")]
    assert [(one["file"], one["line"]) for one in found] == [("corpus/a.jsonl", 91), ("more/c.jsonl", 1)]
    assert [one["rows"][0]["row"] for one in found] == [90, len(read_table(mill.out, "train")) - 1]


def test_the_command(mill):
    run(mill)
    assert "a.jsonl, line 91, id k90" in call("trace", mill.out, "--row", 90)
    assert "was written.\n  Row 100, in train" in call("trace", mill.out, "--record", "b.jsonl:1")
    assert call("trace", mill.out, "--id", "k4", "--json") == Tracer(mill.out).id("k4")
    assert call("trace", mill.out, "--text", "Mark 33 ", "--json")["matches"][0]["row"] == 33
    for wrong, message in [((), "give one of"), (("--row", 150), "from 0 to 149"), (("--record", "a"), "a line")]:
        assert message in call("trace", mill.out, *wrong, status=2)


@pytest.mark.parametrize(("field", "message"), [("text", "may hold no text"), ("keys", "Did you mean 'key'")])
def test_a_wrong_id_is_refused(mill, field, message):
    with pytest.raises(SettingError, match=message):
        run(mill, input={"id": field})
