"""A label's class follows its meaning, in any format and source."""

import io
import json
import unicodedata

import datasets
import pyarrow as pa
import pytest

from jobs import call, jsonl, parquet, read_table
from tokenmill import DataError, SettingError

LABEL = {"label": "label"}


def as_json(labels):
    return jsonl({"text": "a", "label": label} for label in labels)


def as_csv(labels):
    return ("text,label\n" + "".join(f'a,"{label}"\n' for label in labels)).encode()


def as_parquet(labels):
    return parquet({"text": ["a"] * len(labels), "label": labels})


def with_class_label(numbers, names):
    features = datasets.Features({"text": datasets.Value("string"), "label": datasets.ClassLabel(names=names)})
    sink = io.BytesIO()
    datasets.Dataset.from_dict({"text": ["a"] * len(numbers), "label": numbers}, features).to_parquet(sink)
    return sink.getvalue()


def run(mill, files, **keys):
    """Each file is a source. Gives the classes and the rows' labels."""
    sources = {f"s{place}": str(mill.write(content, name)) for place, (name, content) in enumerate(files.items())}
    manifest = mill.run(input={"path": None, "sources": sources, **LABEL, **keys})
    return manifest.classes, [row["label"] for row in mill.rows()]


@pytest.mark.parametrize(
    ("files", "keys", "classes", "labels"),
    [
        ({"a.jsonl": as_json([True, False]), "b.csv": as_csv(["True", "FALSE"])}, {}, ["false", "true"], [1, 0, 1, 0]),
        ({"a.csv": as_csv([1, 0]), "b.parquet": with_class_label([0], ["pos", "neg"])}, {}, ["pos", "neg"], [1, 0, 0]),
        ({"a.jsonl": as_json([0, 3, 1])}, {}, ["0", "1", "2", "3"], [0, 3, 1]),
        ({"a.jsonl": as_json([1, 10, 5])}, {}, ["1", "5", "10"], [0, 2, 1]),
        ({"a.jsonl": as_json([0, 1.0, 1])}, {}, ["0", "1"], [0, 1, 1]),
        ({"a.jsonl": as_json([0, 1]), "b.parquet": as_parquet([1.0, 0.0])}, {}, ["0", "1"], [0, 1, 1, 0]),
        ({"a.csv": as_csv(["0.0", "1.0"])}, {"classes": ["neg", "pos"]}, ["neg", "pos"], [0, 1]),
        ({"a.csv": as_csv(["0.0", "1.0"])}, {"classes": [1, 0]}, ["1", "0"], [1, 0]),
        ({"a.parquet": as_parquet(["250.0", "250.00", "401.9"])}, {}, ["250.0", "250.00", "401.9"], [0, 1, 2]),
        ({"a.csv": as_csv(["250.0", "250.00"])}, {"label_type": "class"}, ["250.0", "250.00"], [0, 1]),
        ({"a.jsonl": as_json(["0.5", "2"])}, {"label_type": "score"}, None, [0.5, 2]),
        ({"a.jsonl": as_json([0, 1])}, {"label_type": "score"}, None, [0, 1]),
        ({"a.jsonl": as_json([0.0, 1.0])}, {}, None, [0, 1]),
        ({"a.jsonl": as_json([-1, 1, 0])}, {"classes": [-1, 0, 1]}, ["-1", "0", "1"], [0, 2, 1]),
        ({"a.jsonl": as_json(["pos", "POS", " neg"])}, {"classes": ["neg", "pos"]}, ["neg", "pos"], [1, 1, 0]),
        ({"a.jsonl": as_json([1, 5, "unrated"])}, {}, ["1", "5", "unrated"], [0, 1, 2]),
    ],
)
def test_labels_get_the_classes_that_they_mean(mill, files, keys, classes, labels):
    assert run(mill, files, **keys) == (classes, labels)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.jsonl": as_json([-1, 0, 1])}, r"input\.classes: .*-1 may mean"),
        ({"a.jsonl": as_json(["pos", "POS", "neg"])}, r"input\.classes: .*'POS' and 'pos'"),
        ({"a.jsonl": as_json([unicodedata.normalize(form, "été") for form in ("NFC", "NFD")])}, r"input\.classes"),
        ({"a.csv": as_csv([0, 1, "NA", 2])}, r"input\.classes: .*'NA' may mean unlabelled"),
        ({"a.csv": as_csv(["sport|news", "news|sport"])}, r"input\.classes"),
        ({"a.csv": as_csv([0, 1]), "b.jsonl": as_json(["neg", "pos"])}, r"input\.classes: .*may stand for"),
        ({"a.csv": as_csv([0, 1]), "b.jsonl": as_json([True, False])}, r"input\.classes"),
        ({"a.csv": as_csv(["[0, 2]", "[2, 0]"])}, r"input\.label: holds lists"),
        ({"a.csv": as_csv(["0,5", "2,5", "1"])}, r"input\.label: holds '0,5'"),
        ({"a.parquet": as_parquet(["0.5", "401.9"])}, r"input\.label_type: is needed"),
        ({"a.jsonl": as_json([0, 10**9])}, r"input\.classes: .*run from 0"),
    ],
)
def test_labels_that_could_mean_two_things_are_refused(mill, files, message):
    with pytest.raises(SettingError, match=message):
        run(mill, files)
    call("plan", mill.folder / "job.yaml", status=2)


def test_a_refused_job_goes_on_once_it_has_its_classes(mill):
    mill.write(as_json([-1, 1]))
    with pytest.raises(SettingError, match=r"input\.classes"):
        mill.run(input=LABEL)
    assert mill.run(input=LABEL | {"classes": [-1, 1]}).classes == ["-1", "1"]


def test_tags_that_begin_at_0_keep_their_values(mill):
    mill.write([{"words": list("abcd"), "tags": [0, 1, 2, 5]}])
    mill.run(input={"words": "words", "tags": "tags"})
    assert [tag for tag in mill.rows()[0]["labels"] if tag != -100] == [0, 1, 2, 5]


@pytest.mark.parametrize(("first", "label"), [([1, 5, "unrated"], 2), (["neg", "pos"], 1)])
def test_an_append_takes_no_number_for_a_place_among_classes_that_were_found(mill, first, label):
    mill.write(as_json(first))
    mill.run(input=LABEL)
    mill.write(as_json([first[0], label]), "b.jsonl")
    with pytest.raises(DataError, match=r"b\.jsonl, line 2: its label is not one of the classes"):
        mill.run(input=LABEL, append=True)


@pytest.mark.transformers_5
def test_uneven_labels_that_datasets_stored_as_json_are_read_as_their_values(mill):
    features = datasets.Features({"text": datasets.Value("string"), "label": datasets.Json()})
    labels = [json.dumps(label) for label in (1, "unrated", 5)]
    mill.corpus.mkdir()
    datasets.Dataset.from_dict({"text": list("abc"), "label": labels}, features).to_parquet(mill.corpus / "a.parquet")
    assert mill.run(input=LABEL).classes == ["1", "5", "unrated"]


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
@pytest.mark.parametrize(
    ("lists", "classes"), [([["b", "a"], [], ["c"]], ["a", "b", "c"]), ([[1, 0], [], [2]], ["0", "1", "2"])]
)
def test_a_list_of_classes_gives_a_flag_for_each_class(mill, name, lists, classes):
    columns = {"text": ["one", "two", "six", "one", "ten"], "label": [*lists, lists[0][::-1], lists[2] * 2]}
    mill.write(parquet(columns) if name == "a.parquet" else pa.table(columns).to_pylist(), name)
    job = {"input": {"label": "label", "on_bad_record": "skip"}, "clean": {"duplicates": "exact"}}
    assert mill.run(**job).classes == classes
    assert [row["labels"] for row in mill.rows()] == [[1, 1, 0], [0, 0, 0], [0, 0, 1]]
    assert read_table(mill.out).schema.field("labels").type.value_type == pa.float32()
    assert "name a class twice" in mill.rejected()[0]["reason"]
    assert f"classes {classes[:2]}" in call("inspect", mill.out)
    assert mill.run(**job).classes == classes
