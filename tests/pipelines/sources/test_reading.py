import bz2
import gzip
import io
import json
import lzma
import random

import pyarrow as pa
import pytest

from jobs import jsonl, parquet
from texts import awkward, documents
from tokenmill import DataError, SettingError

TEXTS = documents(300)
COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}
SMALL = {"shard_size": 7000}
SKIP = {"on_bad_record": "skip"}


def arrow(table, new=pa.ipc.new_stream):
    sink, table = io.BytesIO(), pa.table(table)
    with new(sink, table.schema) as writer:
        writer.write_table(table, max_chunksize=50)
    return sink.getvalue()


FILES = {
    "a.jsonl": jsonl(TEXTS),
    "A.JSONL": b"\xef\xbb\xbf" + jsonl(TEXTS).replace(b"\n", b"\r\n \r\n").rstrip(),
    "a.txt": "\n".join(TEXTS).encode(),
    "b.txt": b"\xef\xbb\xbf" + "\r\n\r\n".join(TEXTS).encode(),
    "a.parquet": parquet({"text": TEXTS}, row_group_size=20),
    "one-group.parquet": parquet({"text": pa.array(TEXTS).dictionary_encode()}),
    "a.arrow": arrow({"text": pa.array(TEXTS, pa.large_string())}),
    "a.feather": arrow({"text": TEXTS}, pa.ipc.new_file),
    **{f"a.jsonl.{name}": pack(jsonl(TEXTS[:99])) + pack(jsonl(TEXTS[99:])) for name, pack in COMPRESSORS.items()},
}


@pytest.mark.parametrize("name", FILES)
def test_one_file_of_any_format_gives_many_shards_in_order(mill, name):
    mill.write(FILES[name], name)
    mill.write(b"", f"empty-{name}")
    manifest = mill.run(output=SMALL)
    assert mill.ids() == mill.expected(TEXTS)
    assert manifest.documents == len(TEXTS)
    assert len(manifest.shards) > 2


@pytest.mark.parametrize("name", [name for name in FILES if not name.endswith(".txt")])
def test_a_truncated_file_fails_by_name_even_when_skipping(mill, name):
    mill.write(FILES[name][:-8], name)
    with pytest.raises(DataError, match=f"{name}: .*truncated"):
        mill.run(input=SKIP)
    assert not (mill.out / "manifest.json").exists()


def test_a_cut_may_fall_on_any_byte(mill):
    texts = ["a", "bb" * 40, "c", "", "é" * 9, "d"] * 3
    mill.write(texts)
    for size in (16, 17, 19, 23):
        mill.run(output={"shard_size": size}, overwrite=True)
        assert mill.ids() == mill.expected(texts)


def test_small_files_are_grouped_and_sorted_by_name(mill):
    for index in random.Random(0).sample(range(100), 100):
        mill.write([TEXTS[index]], f"{index // 10}/{index % 10}.jsonl")
    for name in (".hidden.jsonl", "README.txt", "LICENSE.txt", "notes.md", ".cache/a.jsonl"):
        mill.write(["not data"], name)
    for path in ("corpus", "corpus/*/*.jsonl", "corpus/**/*.jsonl", ["corpus/[5-9]", "corpus/[0-5]"]):
        assert len(mill.run(input={"path": path}).shards) == 1
        assert mill.ids() == mill.expected(TEXTS[:100])


@pytest.mark.parametrize(
    ("unit", "expected"),
    [("line", ["a", " b", "c"]), ("paragraph", ["a\n b", "c"]), ("file", ["\na\n b\n \n\nc\n"])],
)
@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-16"), ("\r", "cp1252")])
def test_text_units(mill, unit, expected, newline, encoding):
    mill.write("\na\n b\n \n\nc\n".replace("\n", newline).encode(encoding), "a.txt")
    mill.run(input={"text_unit": unit, "encoding": encoding})
    assert mill.ids() == mill.expected(expected)


def test_paragraphs_stay_whole_across_shards(mill):
    paragraphs = [f"{one}\n{other}" for one, other in zip(TEXTS, reversed(TEXTS), strict=True)]
    mill.write("\n\n".join(paragraphs).replace("\n", "\r\n").encode(), "a.txt")
    assert len(mill.run(input={"text_unit": "paragraph"}, output=SMALL).shards) > 2
    assert mill.ids() == mill.expected(paragraphs)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_an_unstated_encoding_names_the_setting(mill, encoding):
    mill.write("café\n".encode(encoding), "a.txt")
    with pytest.raises(DataError, match=r"a\.txt.*input\.encoding"):
        mill.run()


def test_a_saved_dataset_gives_the_shards_that_it_lists(mill):
    import datasets

    dataset = datasets.Dataset.from_dict({"text": TEXTS})
    datasets.DatasetDict(train=dataset, test=dataset).save_to_disk(mill.corpus, num_shards={"train": 3})
    mill.write(arrow({"text": ["a cache of .map"]}), "train/cache-1.arrow")
    mill.run()
    assert mill.ids() == mill.ids("test") == mill.expected(TEXTS)
    assert list(mill.run(input={"path": "corpus/test"}, overwrite=True).by_split()) == ["train"]


def test_a_missing_field_lists_those_that_exist(mill):
    mill.write([{"id": 1, "meta": {"Text": "a"}}])
    with pytest.raises(SettingError, match=r"no field 'text'\. It has 'id', 'meta', 'meta\.Text'"):
        mill.run()


@pytest.mark.parametrize("content", [b"", b"\n\n", b"[1]\n"])
def test_no_rows_is_an_error(mill, content):
    mill.write(content)
    with pytest.raises(DataError, match="there are no rows"):
        mill.run(input=SKIP)


BAD_LINES = {
    b'{"text": "a"': "not valid JSON",
    b'{"text": "a"} {"text": "b"}': "not valid JSON: Extra data",
    b'{"text": "a", "x": [1,]}': "not valid JSON",
    b'{"text": null}': "'text' is null",
    b'{"body": "a"}': "no field 'text'",
    b'{"text": 7}': "not text",
    b'{"text": ["a"]}': "not text",
    b'"text"': "not an object",
    b'{"text": "\\ud800"}': "lone surrogate",
    b'{"text": "caf\xe9"}': "not valid UTF-8",
    b'{"text": "a", "x": ' + b"[" * 9999 + b"]" * 9999 + b"}": "nests deeper",
}


@pytest.mark.parametrize("line", BAD_LINES, ids=range(len(BAD_LINES)))
def test_a_bad_record_stops_the_job_with_its_file_line_and_reason(mill, line):
    mill.write(jsonl(TEXTS) + b"\n" + line + b"\n")
    with pytest.raises(DataError, match=rf"a\.jsonl, line 302: .*{BAD_LINES[line]}"):
        mill.run(output=SMALL)


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
def test_skipped_records_are_counted_and_listed(mill, name):
    content = b"".join(jsonl(TEXTS[:50]) + line + b"\n" for line in BAD_LINES)
    mill.write(gzip.compress(content) if name.endswith("gz") else content, name)
    manifest = mill.run(input=SKIP, output=SMALL)
    assert mill.ids() == mill.expected(TEXTS[:50]) * len(BAD_LINES)
    assert (manifest.documents, manifest.rejected) == (51 * len(BAD_LINES), len(BAD_LINES))
    for number, (entry, reason) in enumerate(zip(mill.rejected(), BAD_LINES.values(), strict=True), 1):
        assert (entry["file"], entry["line"]) == (name, 51 * number)
        assert reason in entry["reason"]


def test_a_null_in_parquet_is_named_by_its_row(mill):
    mill.write(parquet({"text": [*TEXTS, None]}, row_group_size=20), "a.parquet")
    with pytest.raises(DataError, match=r"a\.parquet, row 301: 'text' is null"):
        mill.run(output=SMALL)


@pytest.mark.parametrize("ensure_ascii", [True, False])
def test_any_text_survives_json_and_other_fields_are_not_read(mill, ensure_ascii):
    texts = [*awkward(0, 300), "2024-01-02"]
    others = [1, "\ud800", None, {"body": 1}, [float("nan")], "x"]
    lines = (
        f'{{"x": {json.dumps(others[index % 6])}, "meta": {json.dumps({"body": text}, ensure_ascii=ensure_ascii)}}}\n'
        for index, text in enumerate(texts)
    )
    mill.write("".join(lines).encode())
    mill.run(input={"text": "meta.body"}, tokenizer={"path": mill.tokenizer, "special_text": "literal"})
    assert mill.ids() == mill.expected(texts)


@pytest.mark.parametrize("format_", ["jsonl", "parquet"])
def test_kept_columns_have_one_schema(mill, format_):
    def record(n):
        late = n if n > 200 else None
        return {"text": TEXTS[n], "id": f"{n:03}", "score": n / 2, "late": late, "meta": {"tags": ["a"] * (n % 3)}}

    for start in range(0, 300, 100):
        records = [record(n) for n in range(start, start + 100)]
        mill.write(records if format_ == "jsonl" else parquet(pa.Table.from_pylist(records)), f"{start}.{format_}")
    mill.run(input={"keep": ["id", "score", "late", "meta", "meta.tags", "text"]}, output=SMALL)
    assert mill.rows() == [
        record(n) | {"input_ids": ids, "meta.tags": ["a"] * (n % 3)} for n, ids in enumerate(mill.expected(TEXTS))
    ]


def test_a_kept_value_that_does_not_fit_is_a_bad_record(mill):
    mill.write([{"text": "a", "n": n, "id": 12} for n in (1, 2.5, "3", True, 300, None, 4.0)])
    mill.run(input=SKIP | {"keep": {"n": "int8", "id": "string"}})
    assert [(row["n"], row["id"]) for row in mill.rows()] == [(1, "12"), (None, "12"), (4, "12")]
    assert [entry["line"] for entry in mill.rejected()] == [2, 3, 4, 5]


def test_text_that_holds_its_chat_template_needs_a_choice(mill):
    mill.write([f"<s>{text}</s>" for text in TEXTS[:20]])
    with pytest.raises(SettingError, match=r"tokenizer\.special_text: must be set, as 20 of the first 20"):
        mill.run()
    manifest = mill.run(tokenizer={"path": mill.tokenizer, "special_text": "parse"})
    assert mill.ids() == [[1, *ids, 2] for ids in mill.expected(TEXTS[:20])]
    assert manifest.statistics["special_text"] == 20


@pytest.mark.parametrize("path", ["corpus", "corpus/**/*"])
def test_each_file_is_read_once_whatever_its_name_or_links(mill, path):
    mill.write(["a"], "2024/licensed_books.jsonl")
    mill.write(["not data"], "2024/readme.txt")
    (mill.corpus / "latest").symlink_to("2024")
    assert mill.run(input={"path": path}).rows == 1


@pytest.mark.parametrize(
    "column", [pa.array(TEXTS, pa.string_view()), pa.array(TEXTS).dictionary_encode()], ids=["view", "dictionary"]
)
def test_columns_that_share_a_buffer_give_shards_of_the_usual_size(mill, column):
    mill.write(arrow({"text": column}), "a.arrow")
    assert len(mill.run(output=SMALL).shards) < 12
    assert mill.ids() == mill.expected(TEXTS)


@pytest.mark.parametrize(
    ("first", "second", "fits"),
    [
        ({"x": 1}, {"x": "007"}, False),
        ({"x": 1}, {"x": 1, "y": 2}, False),
        (True, 7, False),
        (1, 2.5, False),
        (1.5, 2, True),
    ],
)
def test_a_kept_column_of_another_type_in_a_later_file_is_never_changed(mill, first, second, fits):
    for name, value in (("a", first), ("b", second)):
        mill.write(parquet({"text": ["a"], "k": [value]}), f"{name}.parquet")
    mill.run(input=SKIP | {"keep": ["k"]})
    assert [row["k"] for row in mill.rows()] == [first, second][: 1 + fits]


def test_a_column_that_datasets_could_not_load_is_refused(mill):
    mill.write(parquet({"text": ["a"], "k": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8()))}), "a.parquet")
    with pytest.raises(SettingError, match="'k' can't be kept"):
        mill.run(input={"keep": ["k"]})


def test_a_broken_last_line_that_is_not_cut_short_can_be_skipped(mill):
    mill.write(b'{"text": "a"}\n{"text": "b",}')
    assert mill.run(input=SKIP).rejected == 1
