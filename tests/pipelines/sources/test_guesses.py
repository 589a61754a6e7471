"""Files whose names or looks could mislead: each is read for what it is, or refused."""

import csv
import gzip
import io
import os
import tarfile
import textwrap
import zipfile

import pytest

from jobs import jsonl
from texts import PROSE
from tokenmill import DataError, SettingError

PACKED = {"kind": "packed", "length": 64}


def archive(kind, members):
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w") if kind == "zip" else tarfile.open(fileobj=sink, mode="w") as file:
        for name, content in members:
            if kind == "zip":
                file.writestr(name, content)
            else:
                entry = tarfile.TarInfo(name)
                entry.size = len(content)
                file.addfile(entry, io.BytesIO(content))
    return sink.getvalue()


@pytest.mark.parametrize("kind", ["folder", "zip"])
def test_a_data_suffix_outranks_a_name(mill, kind):
    members = [(name, jsonl([name])) for name in ("LICENSES-2020.jsonl", "README.jsonl", "a.jsonl")]
    notes = [(name, b"a note") for name in ("LICENSE-MIT", "LICENSE-2.0.txt", "README.txt", "README_zh.md")]
    for name, content in members + notes if kind == "folder" else [("a.zip", archive("zip", members + notes))]:
        mill.write(content, name)
    mill.run()
    assert mill.texts() == [name for name, _ in members]


@pytest.mark.parametrize(
    ("path", "read"),
    [
        ("corpus/**/*.py", ["a.py", "license.py"]),
        ("corpus/*.md", ["README.md"]),
        ("corpus/*.svg", ["logo.svg"]),
        ("corpus/*.txt", ["LICENSE.txt", "LICENSES-2020.txt"]),
        ("corpus/*", ["LICENSES-2020.txt", "a.py", "license.py"]),
    ],
)
def test_a_pattern_outranks_a_name(mill, path, read):
    for name in ("a.py", "license.py", "README.md", "logo.svg", "LICENSE.txt", "LICENSES-2020.txt"):
        mill.write(name.encode(), name)
    mill.run(input={"path": path, "format": "text"})
    assert mill.texts() == read


def test_a_folder_that_can_t_be_listed_fails_the_job(mill, monkeypatch):
    for name in "abc":
        mill.write([name], f"{name}/data.jsonl")
    listdir = os.listdir

    def refusing(path):
        if str(path).endswith("corpus/b/"):
            raise PermissionError(13, "Permission denied", path)
        return listdir(path)

    monkeypatch.setattr(os, "listdir", refusing)
    with pytest.raises(PermissionError):
        mill.run(input={"path": "corpus/*/*.jsonl"})


def shard(number, content=None):
    return f"a-{number:05}-of-00003.jsonl", jsonl([str(number)]) if content is None else content


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("kind", ["zip", "tar"])
@pytest.mark.parametrize(
    ("members", "message"),
    [
        ([shard(0), shard(2)], "a-00001-of-00003 is missing"),
        ([shard(0), shard(1)], "a-00002-of-00003 is missing"),
        ([shard(0), shard(1, b""), shard(2)], "is empty"),
        ([("a.jsonl", jsonl("a")), ("a.jsonl", jsonl("b"))], "a.jsonl twice"),
    ],
)
def test_an_archive_is_refused_as_a_folder_would_be(mill, kind, members, message):
    mill.write(archive(kind, members), f"a.{kind}")
    with pytest.raises(DataError, match=message):
        mill.run(input={"on_bad_record": "skip"})


def test_archives_may_share_the_shards_of_one_series(mill):
    mill.write(archive("zip", [shard(0), shard(1)]), "a.zip")
    mill.write(archive("zip", [shard(2)]), "b.zip")
    mill.run()
    assert mill.texts() == ["0", "1", "2"]


@pytest.mark.parametrize("escape", ["double", "backslash"])
@pytest.mark.parametrize("second", ["id,text,kind", "ID, Text ,KIND", '\ufeff"Id","Text","Kind"', "id,text,kind,"])
def test_a_second_header_in_any_spelling_is_no_record(mill, second, escape):
    mill.write(f"id,text,kind\n1,one,a\n{second}\n2,text,b\n3,three,c\n".encode(), "a.csv")
    mill.run(input={"escape": escape})
    assert mill.texts() == ["one", "text", "three"]


@pytest.mark.parametrize("second", ["text,id,kind", "KIND,ID,TEXT", "id,source,text", "text,id"])
def test_a_second_header_with_other_columns_is_refused(mill, second):
    mill.write(f"id,text,kind\n1,one,a\n{second}\ntwo,2,b\n3,c,d\n".encode(), "a.csv")
    with pytest.raises(DataError, match="line 3 is a second header"):
        mill.run(input={"on_bad_record": "skip"})


@pytest.mark.parametrize("between", [0, 2])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_stray_quotes_that_would_swallow_rows_are_refused(mill, between, ending):
    texts = ["first", '"open', *["plain"] * between, 'shut"', "last", "end"]
    lines = ["id,text,kind", *(f"{number},{text},a" for number, text in enumerate(texts))]
    mill.write(ending.join(lines).encode(), "a.csv")
    with pytest.raises(DataError, match=r"line 3 runs on over .*input\.quotes: false"):
        mill.run()
    mill.run(input={"quotes": False})
    assert mill.texts() == texts


def test_stray_quotes_are_refused_in_numbered_rows_with_spaces_after_their_commas(mill):
    mill.write(b'id,text\n1,"open\n2, b\n3, c\n4, 5 inch"\n5, e\n', "a.csv")
    with pytest.raises(DataError, match="line 2 runs on over"):
        mill.run()


def test_a_value_of_several_lines_with_commas_is_one_value(mill):
    texts = ["Dear Ann\nThanks, Bob", "a\nb,c", "Total cost\n$1,000", "last"]
    sheet = io.StringIO()
    csv.writer(sheet).writerows([("id", "text"), *enumerate(texts)])
    mill.write(sheet.getvalue().encode(), "a.csv")
    mill.run()
    assert mill.texts() == texts


def test_a_very_wide_header_is_read(mill):
    names = [f"column_number_{number}" for number in range(5000)]
    mill.write(f"{','.join(names)},text\n{'1,' * len(names)}wide\n".encode(), "a.csv")
    mill.run()
    assert mill.texts() == ["wide"]


def test_reading_csv_leaves_the_process_s_limit_alone(mill):
    before = csv.field_size_limit()
    mill.write(b'text,id\n"' + b"a " * 100_000 + b'",1', "a.csv")
    assert mill.run().rows == 1
    assert csv.field_size_limit() == before == 131_072


@pytest.mark.parametrize(
    "job", [{"layout": PACKED}, {"output": {"shuffle_seed": 1}}, {"output": {"format": "megatron"}}]
)
@pytest.mark.parametrize("form", ["paragraphs", "wrapped", "many files"])
def test_prose_has_to_say_what_a_document_is(mill, job, form):
    text = " ".join(PROSE.split() * 3)
    if form == "many files":
        for number in range(12):
            mill.write(b"A title\nIts story.\n", f"{number}.txt")
    else:
        mill.write((text.replace(". ", ".\n\n") if form == "paragraphs" else textwrap.fill(text)).encode(), "a.txt")
    with pytest.raises(SettingError, match=r"input\.text_unit: must be set"):
        mill.run(**job)
    assert mill.run(**job, input={"text_unit": "file"}).documents == (12 if form == "many files" else 1)
    assert mill.run(**job, input={"text_unit": "line"}, overwrite=True).documents > 12


@pytest.mark.parametrize("sentence", ["Die Mühle steht am Fluss und mahlt Korn. ", "磨坊建在河边，每天磨很多面粉。"])
def test_wrapped_prose_is_known_in_any_language(mill, sentence):
    mill.write(textwrap.fill(sentence * 60, 53).encode(), "a.txt")
    with pytest.raises(SettingError, match="run on from line to line"):
        mill.run(layout=PACKED)


def test_a_text_titled_as_a_note_is_read_wherever_it_lies_among_an_archive_s_texts(mill):
    mill.write(archive("tar", [("LICENSE-2020.txt", b"one"), ("a.txt", b"two"), ("README-2.txt", b"three")]), "a.tar")
    mill.run()
    assert mill.texts() == ["one", "two", "three"]


def test_lines_that_are_documents_need_not_say_so(mill):
    mill.write("".join(f"Note {number} on the mill.\n" for number in range(50)).encode(), "a.txt")
    assert mill.run(layout=PACKED).documents == 50


@pytest.mark.parametrize("name", ["a.warc", "a.warc.wet.gz", "a.txt"])
def test_a_warc_file_is_not_read_as_text(mill, name):
    content = b"WARC/1.0\r\nWARC-Type: conversion\r\nContent-Length: 4\r\n\r\npage\r\n\r\n"
    mill.write(gzip.compress(content) if name.endswith("gz") else content, name)
    with pytest.raises(DataError, match="a WARC or WET file"):
        mill.run(input={"format": "text"})
