"""CSV, TSV and JSON arrays, as people save them."""

import csv
import gzip
import io
import json

import pytest

from texts import documents
from tokenmill import DataError, SettingError

RECORDS = [
    {"id": f"{n:03}", "text": text} for n, text in enumerate(['a, "b"; c', "two\n\nlines", " é ", *documents(60)])
]


def as_csv(header=("id", "text"), **dialect):
    sink = io.StringIO()
    csv.writer(sink, **dialect).writerows([header, *(record.values() for record in RECORDS)])
    return sink.getvalue()


FILES = {
    "plain.csv": as_csv(lineterminator="\n"),
    "excel.csv": "\ufeffsep=;\r\n" + as_csv(delimiter=";") + ";\r\n\r\n",
    "titled.csv": "Mill texts of 2026,\n\n,\n" + as_csv((" ID", "Text ")),
    "quoted.csv.gz": as_csv(quoting=csv.QUOTE_ALL),
    "typed.csv": "id, text\n"
    + "".join(f'{id_}, "{text.replace(chr(34), 2 * chr(34))}"\n' for id_, text in map(dict.values, RECORDS)),
    "tabs.tsv": as_csv(delimiter="\t"),
    "compact.json": json.dumps(RECORDS),
    "pretty.json": "\ufeff" + json.dumps(RECORDS, indent=2, ensure_ascii=False).replace("\n", "\r\n"),
    "stream.json": "".join(json.dumps(record, indent=1) + "\n" for record in RECORDS),
    "lines.json.gz": "".join(json.dumps(record) + "\n" for record in RECORDS),
}


@pytest.mark.parametrize("name", FILES)
def test_each_gives_the_clean_file_s_rows(mill, name):
    content = FILES[name].encode()
    mill.write(gzip.compress(content) if name.endswith(".gz") else content, name)
    assert len(mill.run(input={"keep": ["id"]}, output={"shard_size": 4000}).shards) > 1
    expected = mill.expected([record["text"] for record in RECORDS])
    assert mill.rows() == [
        {"input_ids": ids, "id": record["id"]} for ids, record in zip(expected, RECORDS, strict=True)
    ]


def test_utf_16_from_excel_is_read_once_it_is_stated(mill):
    mill.write(as_csv(delimiter="\t").encode("utf-16"), "a.csv")
    with pytest.raises(DataError, match=r"a\.csv: .*input\.encoding: utf-16"):
        mill.run()
    assert mill.run(input={"encoding": "utf-16"}).rows == len(RECORDS)


def test_kept_columns_keep_one_type_across_files(mill):
    mill.write(b"text,code,n\na,007,1\n", "a.csv")
    mill.write(b"n;code;text\n;x;b\n 2.5;;c\n3;1e3;\n", "b.csv")
    mill.run(input={"keep": {"code": None, "n": "int32"}, "on_bad_record": "skip"})
    assert [(row["code"], row["n"]) for row in mill.rows()] == [("007", 1), ("x", None), ("1e3", 3)]
    assert [entry["line"] for entry in mill.rejected()] == [3]


def test_quotation_marks_can_be_ordinary_text(mill):
    mill.write(b'id\ttext\n1\t"Stop," she said\n', "a.tsv")
    with pytest.raises(DataError, match=r"line 2: .*input\.quotes: false"):
        mill.run()
    mill.run(input={"quotes": False})
    assert mill.ids() == mill.expected(['"Stop," she said'])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b'id,text\n1,"a\nb"\n2,c,d\n', "line 4: it has 3 fields and the header 2"),
        ("a.csv", b'id,text\n1,"a\n2,b\n', "line 2 is never closed"),
        ("a.csv", b"Text,TEXT\na,b\n", "more than once"),
        ("a.csv", b"id,text\n1,caf\xe9\n", r"input\.encoding"),
        ("a.csv", b"id;body\n1;a\n", "no field 'text'. It has 'id', 'body'"),
        ("a.csv", b"1,image\n2,text\n3,sound\n", "line 1 .* above the header"),
        ("a.tsv", b'id\ttext\n1\t"Hello\n2\tbye"\n', r"line 2 .*input\.quotes"),
        ("a.csv", b",body,kind\n0,a,text\n1,b,image\n", "line 1 .* above the header"),
        ("a.csv", b"sentence\none\nText\ntwo\n", "line 1 .* above the header"),
        ("a.json", b'[{"text": "a"},\n {"text": 5}]', "record 2: 'text' is 5"),
        ("a.json", b'[{"text": "a"},\n {"text": "b', "line 2 .*truncated"),
        ("a.json", b'[{"text": "a"}\n {"text": "b"}]', "line 2 .*comma"),
        ("a.json", b"[" * 100_000, "nests too deeply"),
        ("a.jsonl", b'[\n{"text": "a"}\n]', r"input\.format: json"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_an_unclear_file_gets_a_message_that_names_the_cause(mill, name, content, message):
    mill.write(content, name)
    with pytest.raises((DataError, SettingError), match=message):
        mill.run()


def test_an_array_larger_than_what_is_read_at_once(mill):
    texts = ["zq" * 300_000, "é\n" * 400_000, "a"]
    mill.write(json.dumps([{"text": text, "n": 1.5} for text in texts]).encode(), "a.json")
    assert mill.run().tokens == sum(map(len, mill.expected(texts)))
