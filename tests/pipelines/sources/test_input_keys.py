"""The keys that say how records lie in a file, and the messages that lead to them."""

import gzip
import json
import re

import pandas as pd
import pyarrow as pa
import pytest

from jobs import call, cli, jsonl, parquet, planned
from texts import documents
from tokenmill import DataError, SettingError, TokenmillError
from tokenmill_beam.sources.reading.blocks import BlockReader
from tokenmill_run import run_job

TEXTS = documents(60)
RECORDS = [{"text": text} for text in TEXTS]


def test_a_file_without_a_header_needs_its_columns_named(mill):
    mill.write(b"0\tzq, z\n1\tq\n", "collection.tsv")
    with pytest.raises(SettingError, match=r"input\.columns"):
        mill.run()
    mill.write(b"id;text\n2;qq\n", "with-header.tsv")
    mill.run(input={"columns": ["id", "text"], "keep": "id"})
    assert (mill.texts(), [row["id"] for row in mill.rows()]) == (["zq, z", "q", "qq"], ["0", "1", "2"])


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
@pytest.mark.parametrize(
    "names",
    [
        ["text", "Rate us\n(1-5), please"],
        ["Rate us\r\n(1-5)", "text", "z"],
        ["text", *(f'Question\n"{number}"' for number in range(50))],
    ],
    ids=["last", "first", "many"],
)
def test_a_header_s_names_may_have_line_breaks(mill, names, delimiter):
    table = pd.DataFrame(dict.fromkeys(names, 1) | {"text": ["a", "b"]})
    mill.write(table.to_csv(sep=delimiter, index=False).encode(), "a.csv")
    mill.run()
    assert mill.texts() == ["a", "b"]


@pytest.mark.parametrize(
    "content",
    [
        b'text,"size\na,1\nb,2\n',
        b'text,"note\na,1\nc,"x"\nd,4\n',
        b'text,"size\na,1\nb,2\nc,5"\nd,4\n',
        b'text\t"size\na\t5"\nb\t2\n',
    ],
)
def test_a_header_that_would_swallow_rows_is_refused(mill, content):
    mill.write(content, "a.csv")
    with pytest.raises(DataError, match=r"line 1.*input\.quotes: false"):
        mill.run()


@pytest.mark.parametrize("title", ['"My export', "# columns: id, text", "Columns: id, text, and no more"])
def test_a_title_is_not_taken_for_the_header(mill, title):
    mill.write(f'{title}\nid,text\n1,a\n"2",text\n3,b\n'.encode(), "a.csv")
    mill.run()
    assert mill.texts() == ["a", "text", "b"]


def test_a_first_row_may_hold_the_column_s_name(mill):
    mill.write(b"text,type\nhello,text\n", "a.csv")
    mill.run()
    assert mill.texts() == ["hello"]


@pytest.mark.parametrize("header", ["text", "text,n", "text, n", '"text","n"'])
def test_files_that_were_joined_with_their_byte_order_marks_give_their_rows(mill, header):
    rest = ",1" * header.count(",")
    mill.write(b"".join(f"{header}\r\n{text}{rest}\r\n".encode("utf-8-sig") for text in "abc"), "a.csv")
    mill.run()
    assert mill.texts() == ["a", "b", "c"]


def test_a_number_may_lie_across_two_reads_of_a_json_file(mill, monkeypatch):
    monkeypatch.setattr("tokenmill_beam.sources.formats.json.stream._LEAST_READ", 1)
    mill.write(json.dumps({"data": RECORDS[:2], "scores": [0.5, -1.25e-30, 1e100] * 200}).encode(), "a.json")
    mill.run()
    assert mill.texts() == TEXTS[:2]


def test_spark_s_csv_names_the_backslash_and_is_then_read(mill):
    mill.write(b'id,text\n1,a\n2,C:\\dir\n3,"say \\"z\\", \\\\\nq"\n4,b\n', "a.csv")
    with pytest.raises(DataError, match=r"line 4.*input\.escape: backslash\.?$"):
        mill.run()
    mill.run(input={"escape": "backslash"})
    assert mill.texts() == ["a", "C:\\dir", 'say "z", \\\nq', "b"]


@pytest.mark.parametrize(
    ("content", "records"),
    [
        (json.dumps({"version": 1, "tags": ["a"], "data": RECORDS, "info": {"x": [{}]}}), None),
        (json.dumps({"data": RECORDS}, indent=2), None),
        (json.dumps({"data": [one | {"filler": "x" * 20_000} for one in RECORDS], "version": 1}), None),
        (pd.DataFrame(RECORDS).to_json(orient="table"), None),
        (json.dumps({"authors": [{"text": "no"}], "result": {"rows": RECORDS}}), "result.rows"),
        ("".join(json.dumps({"authors": [{"text": "no"}], **one}, indent=1) for one in RECORDS), None),
    ],
    ids=["one line", "indented", "large", "pandas table", "named", "no wrapper"],
)
def test_the_list_in_a_wrapper_is_read(mill, content, records):
    mill.write(content.encode(), "a.json")
    mill.run(input={"records": records})
    assert mill.texts() == TEXTS


@pytest.mark.parametrize(
    ("content", "records", "message"),
    [
        (json.dumps({"a": RECORDS, "b": RECORDS}), None, r"both 'a' and 'b'.*input\.records"),
        (json.dumps({"a": RECORDS}), "b", "no list 'b'.*Its keys are 'a'"),
        (json.dumps({"a": RECORDS})[:-1], None, "truncated"),
        *((pd.DataFrame(RECORDS).to_json(orient=orient), None, "orient") for orient in (None, "index", "split")),
    ],
    ids=range(6),
)
def test_an_unclear_wrapper_is_refused(mill, content, records, message):
    mill.write(content.encode(), "a.json")
    with pytest.raises(DataError, match=message):
        mill.run(input={"records": records, "on_bad_record": "skip"})


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.csv"])
def test_a_format_string_joins_fields(mill, name):
    table = pd.DataFrame({"title": ["z", "q"], "year": [7, 2020], "a body": ["{x}", ""]})
    contents = {"a.jsonl": table.to_json(orient="records", lines=True), "a.csv": table.to_csv(index=False)}
    mill.write(contents[name].encode() if name in contents else parquet(table), name)
    for keep in ([], ["year"]):
        mill.run(input={"text": {"format": "{{{title}}} {year}\n\n{a body}!"}, "keep": keep}, overwrite=True)
        assert mill.texts() == ["{z} 7\n\n{x}!", "{q} 2020\n\n!"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ({"format": "{title"}, "brace without its partner"),
        ({"format": "{title!r}"}, "only a field's name"),
        ({"format": "title"}, "must name a field"),
        ({"format": "{titel}"}, "Did you mean 'title'"),
        ("{title} {text}", r"A format string is written as \{format:"),
        ({"format": "{title} {text}"}, "line 2: 'title' is null"),
    ],
)
def test_a_wrong_format_string_or_a_null_in_one_is_named(mill, text, message):
    mill.write([{"title": "a", "text": "b"}, {"title": None, "text": "b"}])
    with pytest.raises(TokenmillError, match=message):
        mill.run(input={"text": text})


@pytest.mark.parametrize("limit", [1, 20, 45, 1000])
def test_a_limit_takes_the_first_records_of_each_split(mill, limit):
    mill.write(TEXTS[:20], "train-1.jsonl")
    mill.write(gzip.compress(jsonl(TEXTS[20:])), "train-2.jsonl.gz")
    mill.write(TEXTS[:5], "test.jsonl")
    if limit < len(TEXTS):
        mill.write(b"{\n", "train-3.jsonl")
    job = mill.job(input={"limit": limit}, output={"shard_size": 3000})
    manifest = run_job(job).manifest
    assert (mill.texts(), mill.texts("test")) == (TEXTS[:limit], TEXTS[:5][:limit])
    assert call("plan", job, "--json")["tokens"] == manifest.tokens
    for path in mill.corpus.iterdir():
        path.touch()
    assert run_job(job).was_complete


@pytest.mark.parametrize(
    ("early", "late"), [({}, 3), ({}, ["a"]), ({"n": 1}, 2.5), ({"n": None}, True), ({"n": [1]}, [0.5])]
)
def test_a_kept_field_that_shows_its_type_late_gets_the_keep_to_write(mill, early, late):
    mill.write([{"text": "a", "id": 1} | early] * 1100 + [{"text": "a", "id": 1, "n": late}])
    job = mill.job(input={"keep": ["id", "n"]})
    with pytest.raises(TokenmillError) as refusal:
        run_job(job)
    assert "skip" not in str(refusal.value)
    [keep] = re.findall(r"keep: (\{.*\})$", str(refusal.value))
    run_job(job, [f"input.keep={keep}"])
    assert mill.rows()[-1] == {"input_ids": mill.ids()[0], "id": 1, "n": late}


def test_the_keep_to_write_quotes_a_name_that_is_no_word(mill):
    mill.write([{"text": "a", "a: b": 1}] * 1100 + [{"text": "a", "a: b": 2.5}])
    with pytest.raises(TokenmillError, match=re.escape('keep: {"a: b": float64}')):
        mill.run(input={"keep": ["a: b"]})


def test_a_kept_field_that_never_comes_is_an_error(mill):
    mill.write(["a"])
    with pytest.raises(DataError, match="no record has the field 'n'"):
        mill.run(input={"keep": {"n": "int8"}})


def test_skipping_is_advised_only_where_most_records_are_good(mill):
    for good, is_advised in ((5, True), (1, False)):
        mill.write(["a"] * good + [{"text": None}] * 3)
        with pytest.raises(DataError) as failure:
            mill.run()
        assert ("on_bad_record" in str(failure.value)) == is_advised


def test_nanoseconds_are_kept_and_shown_without_pandas(mill):
    times = pa.array([1_700_000_000_123_456_789], pa.timestamp("ns"))
    mill.write(parquet({"text": ["a"], "at": times, "all": pa.ListArray.from_arrays([0, 1], times)}), "a.parquet")
    (mill.folder / "pandas.py").write_text("raise ImportError")
    done = cli("run", mill.job(input={"keep": ["at", "all"]}), cwd=mill.folder)
    assert done.returncode == 0, done.stderr
    assert (mill.out / "report.html").read_text().count("22:13:20.123456789") == 2
    assert mill.rows()[0]["at"].value == times[0].value


def test_a_failure_in_the_report_does_not_cost_the_manifest(mill, monkeypatch, caplog):
    monkeypatch.setattr("tokenmill_beam.report.completion.write_report", None)
    mill.write(["a"])
    assert mill.run().rows == 1
    assert "The report could not be made" in caplog.text
    assert call("verify", mill.out, "--json")["ok"]


@pytest.mark.parametrize("shape", ["text", "nested", "then plain"])
def test_a_long_text_that_many_rows_repeat_is_decoded_a_little_at_a_time(mill, shape):
    column = pa.DictionaryArray.from_arrays(pa.array([0] * 8192), ["z" * 200_000])
    if shape == "then plain":
        others = pa.array([f"{n:0400}" for n in range(5000)]).dictionary_encode()
        column = pa.chunked_array([column.cast(others.type), others])
    if shape == "nested":
        column = pa.StructArray.from_arrays([column], ["body"])
    path = mill.write(parquet({"a": column}, store_schema=False), "a.parquet")
    corpus = planned(path=str(path), text="a.body" if shape == "nested" else "a")
    before = pa.total_allocated_bytes()
    blocks = iter(BlockReader(corpus.tasks[0].ranges, corpus.sources[0].spec))
    assert next(blocks).block.size < 10 << 20
    assert pa.total_allocated_bytes() - before < 50 << 20


def test_pgn_from_the_usual_position_and_with_ctrl_z(mill):
    tags = '[Event "a"]\n[Variant "From Position"]\n[FEN "rnbqkbnr/pppppppp/8/8/8/8/PPPPPPPP/RNBQKBNR w KQkq - 0 1"]'
    mill.write(f"{tags}\n\n1. e4 *\r\n\x1a".encode(), "a.pgn")
    mill.run(tokenizer={"kind": "chess"})
    assert mill.ids() == [[1, 4, 6, 45, 76, 47, 2]]


@pytest.mark.parametrize(
    ("name", "content"), [("c.tsv", b"1\tHello, world\t5\n2\tRed, blue\t3\n"), ("c.csv", b"1,a; b,5\n2,c; d,3\n")]
)
def test_too_few_names_for_the_columns_do_not_change_the_delimiter(mill, name, content):
    mill.write(content, name)
    with pytest.raises(DataError, match=r"it has 3 fields and input\.columns 2"):
        mill.run(input={"columns": ["id", "text"]})


def test_a_tsv_value_within_quotes_that_it_does_not_need_is_unclear(mill):
    mill.write(b'1\t"Whole quoted"\n', "a.tsv")
    columns = {"columns": ["id", "text"]}
    with pytest.raises(DataError, match=r"line 1 .*input\.quotes: false, and otherwise true"):
        mill.run(input=columns)
    for quotes, text in ((False, '"Whole quoted"'), (True, "Whole quoted")):
        mill.run(input=columns | {"quotes": quotes}, overwrite=True)
        assert mill.texts() == [text]


def test_skipping_is_not_advised_for_quotation_marks(mill):
    mill.write(b'id\ttext\n1\ta\n2\tb\n3\t"Stop," she said\n', "a.tsv")
    with pytest.raises(DataError, match=r"input\.quotes: false\.$"):
        mill.run()


def test_with_backslashes_a_quotation_mark_within_a_bare_value_is_text(mill):
    mill.write(b'id,text\n1,5" nail\n2,"a \\"b\\""\n3,z;"q\n4,"c ""d\\""\n', "a.csv")
    mill.run(input={"escape": "backslash"})
    assert mill.texts() == ['5" nail', 'a "b"', 'z;"q', 'c "d"']


def test_a_kept_column_that_a_file_lacks_is_null(mill):
    mill.write(parquet({"text": ["z"], "label": [1]}), "a.parquet")
    mill.write(parquet({"text": ["q"]}), "b.parquet")
    mill.write(b"text\nq\n", "c.csv")
    mill.write(b"q\n", "d.txt")
    pd.DataFrame({"text": ["q"]}).to_feather(mill.corpus / "e.arrow")
    mill.run(input={"path": "corpus/*", "keep": ["label"]})
    assert [row["label"] for row in mill.rows()] == [1, None, None, None, None]
    with pytest.raises(SettingError, match=r"no field 'label'\. It has 'text'\.$"):
        mill.run(input={"path": "corpus/c.csv", "keep": ["label"]})


def test_a_folder_gives_its_value_to_the_records_that_lack_one(mill):
    mill.write(["a"], "lang=en/p.jsonl")
    mill.write([{"text": "b", "lang": "fr-CA"}, {"text": "c"}], "lang=fr/p.jsonl")
    mill.run(input={"keep": ["lang"], "text": {"format": "{lang} {text}"}})
    assert [row["lang"] for row in mill.rows()] == ["en", "fr-CA", "fr"]
    assert mill.texts() == ["en a", "fr-CA b", "fr c"]


def test_a_format_string_has_values_as_written_though_they_are_kept(mill):
    mill.write(b'{"price": 1.50, "id": 7, "new": true}\n', "a.jsonl")
    mill.write(b"price,id,new\n2.50,007,false\n", "b.csv")
    text = {"format": "{price} {id} {new}"}
    mill.run(input={"path": "corpus/*", "text": text, "keep": {"price": "float64", "id": "int8"}})
    assert mill.texts() == ["1.50 7 true", "2.50 007 false"]
    assert [(row["price"], row["id"]) for row in mill.rows()] == [(1.5, 7), (2.5, 7)]


def test_the_text_may_be_kept_too(mill):
    mill.write(["one", "two"])
    mill.run(input={"keep": "text"})
    assert [row["text"] for row in mill.rows()] == mill.texts() == ["one", "two"]
