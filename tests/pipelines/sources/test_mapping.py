"""`input.map`, and CoNLL files."""

import gzip
import json

import pyarrow as pa
import pytest

from jobs import call, clean_run, hashes, jsonl, parquet
from tokenmill import DataError, SettingError
from tokenmill_beam import Tracer

CODE = """
def parts(record):
    if record["body"] == "nothing":
        return None
    return [{"text": part, "rank": 6 // int(record["n"])} for part in record["body"].split("/")]

def named(record):
    return {"text": f"{record['path']}: {record['text']}"}

def nested(record):
    return {"text": json.dumps(record)}

def wrong(record):
    return record["body"]

def with_numpy(record):
    return {"text": record["body"], "n": np.int64(record["n"]), "both": np.arange(2)}

def forgetful(record):
    return {"text": re.search("a", record["body"])}

import json, re
import numpy as np
"""
RECORDS = [{"body": body, "n": n} for body, n in (("a/b", 1), ("nothing", 2), ("c", 0), ("d", 3))]
FILES = {
    "a.jsonl": jsonl(RECORDS),
    "a.jsonl.gz": gzip.compress(jsonl(RECORDS)),
    "a.json": json.dumps(RECORDS, indent=1).encode(),
    "a.csv": "".join(f"{one['body']},{one['n']}\n" for one in [{"body": "body", "n": "n"}, *RECORDS]).encode(),
    "a.parquet": parquet(pa.Table.from_pylist(RECORDS)),
}
PARTS = {"map": "layout.py:parts", "on_bad_record": "skip"}


@pytest.fixture
def mill(mill):
    (mill.folder / "layout.py").write_text(CODE)
    return mill


@pytest.mark.parametrize("name", FILES)
def test_a_record_of_any_format_gives_some_records_or_none_and_an_error_names_it(mill, name):
    mill.write(FILES[name], name)
    first = 1 + (name == "a.csv")
    with pytest.raises(DataError, match=rf"{name}, \w+ {first + 2}: layout.py:parts .*ZeroDivisionError.*line 5"):
        mill.run(input=PARTS | {"on_bad_record": "fail"})
    manifest = mill.run(input=PARTS | {"keep": ["rank"]}, clean={"where": {"rank": {"min": 1}}})
    assert (mill.texts(), [row["rank"] for row in mill.rows()]) == (["a", "b", "d"], [6, 6, 2])
    assert manifest.statistics["by_map_passed_over"] == 1
    assert [one["line"] for one in mill.rejected()] == [first + 2]
    assert [one["row"] for one in Tracer(mill.out).record(name, first)["rows"]] == [0, 1]


def test_many_records_are_mapped_alike_on_any_number_of_workers_and_a_limit_counts_stored_ones(mill):
    mill.write([{"body": f"{'river ' * 20}{n}/b", "n": 1 + n % 3} for n in range(3000)])
    job = {"input": PARTS | {"limit": 2000}, "output": {"shard_size": 100_000}}
    assert mill.run(**job).rows == 4000
    assert hashes(mill.out) == clean_run(mill, **job)


def test_the_function_gets_a_text_file_s_path_and_a_table_s_objects_and_is_part_of_the_job(mill):
    for number in range(20):
        mill.write(b"One\n", f"{number:02}.txt")
    job = {"input": {"map": "layout.py:named"}}
    mill.run(**job)
    assert mill.texts() == [f"{number:02}.txt: One" for number in range(20)]
    (mill.folder / "layout.py").write_text(CODE.replace(": {record", " {record"))
    with pytest.raises(SettingError, match=r"the code of input\.map"):
        mill.run(**job)
    records = [{"a": [{"b": 1}], "c": None}, {"a": [{"d": "e"}], "c": 2}]
    (mill.folder / "a.parquet").write_bytes(parquet(pa.Table.from_pylist(records)))
    mill.run(input={"path": "a.parquet", "map": "layout.py:nested"}, layout="records", overwrite=True)
    assert [json.loads(row["text"]) for row in mill.rows()] == records


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"map": "layout.py:part"}, "input.map: .* has no function 'part'. Did you mean 'parts'"),
        ({"map": "layout.py:parts", "text": "body"}, "what input.map gives has no field 'body'"),
        ({"map": "layout.py:wrong"}, "line 1: layout.py:wrong gave neither a dict"),
    ],
)
def test_mistakes_are_named(mill, keys, complaint):
    mill.write(RECORDS)
    with pytest.raises((SettingError, DataError), match=complaint):
        mill.run(input=keys)


CONLL = """-DOCSTART- -X- O

# sent_id = 1
The DT O
Avon NNP B-LOC

# SYM O
1 CD O


New York\tNNP\tB-LOC
  \t
short
lines X O
"""


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_conll_file_has_a_record_for_each_sentence(mill, line_end):
    mill.write(CONLL.replace("\n", line_end).encode("utf-8-sig"), "a.conll")
    with pytest.raises(SettingError, match="`words: words, tags: tags`"):
        mill.run()
    keys = {"words": "words", "tags": "tags", "on_bad_record": "skip"}
    assert mill.run(input=keys, layout="records").classes == ["B-LOC", "O"]
    assert mill.rows() == [
        {"words": ["The", "Avon"], "tags": [1, 0]},
        {"words": ["#", "1"], "tags": [1, 1]},
        {"words": ["New York"], "tags": [0]},
    ]
    assert [one["line"] for one in mill.rejected()] == [13]
    assert call("trace", mill.out, "--row", 1, "--json")["segments"][0]["line"] == 7


def test_a_hash_is_a_word_unless_its_line_is_a_comment(mill):
    mill.write(b"# newdoc id = a\n# text =\n#id\tO\nis\tO\n\n# newpar\n#a=b\tO\n", "a.conll")
    mill.run(input={"words": "words", "tags": "tags", "classes": ["O", "X"]}, layout="records")
    assert [row["words"] for row in mill.rows()] == [["#id", "is"], ["#a=b"]]


def test_numpy_s_values_are_numbers_and_other_objects_never_become_text(mill):
    mill.write(RECORDS[:1])
    with pytest.raises(DataError, match=r"line 1: .*a Match has no place in a record"):
        mill.run(input={"map": "layout.py:forgetful"})
    mill.run(input={"map": "layout.py:with_numpy", "keep": ["n", "both"]}, layout="records")
    assert mill.rows() == [{"text": "a/b", "n": 1, "both": [0, 1]}]


def test_a_cell_may_hold_several_classes_as_json(mill):
    mill.write(b'text,labels\na,"[0, 2]"\nb,[1]\n', "a.csv")
    with pytest.raises(SettingError, match="label_type: classes"):
        mill.run(input={"label": "labels"})
    mill.run(input={"label": "labels", "label_type": "classes"}, overwrite=True)
    assert [row["labels"] for row in mill.rows()] == [[1, 0, 1], [0, 1, 0]]


def test_every_bad_record_that_comes_of_one_line_is_listed(mill):
    (mill.folder / "twice.py").write_text("def twice(record):\n    return [{'text': None}, record, {'text': [1]}]\n")
    mill.write(["a", "b"])
    assert mill.run(input={"map": "twice.py:twice", "on_bad_record": "skip"}).rejected == 4
    assert [one["line"] for one in mill.rejected()] == [1, 1, 2, 2]
