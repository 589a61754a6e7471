"""Which files are read, and into which splits."""

import gzip
import json
import re

import datasets
import pytest

from jobs import call, jsonl, parquet
from texts import documents
from tokenmill import SettingError
from tokenmill_beam.job.input import InputSettings
from tokenmill_beam.sources.finding.search import find_files
from tokenmill_run import run_job


def found(mill, names, path="", **settings):
    """The split of each file that would be read."""
    for name in names:
        mill.write(jsonl([name]) * 2, name)
    files = find_files(InputSettings(path=f"{mill.corpus}/{path}", **settings)).files
    return {file.url.removeprefix(f"{mill.corpus}/"): file.split for file in files}


NO_DATA = ["README.md", "LICENSE", "_SUCCESS", "dataset_info.json", "SHA256SUMS", "a.jsonl.md5", "get.sh", "x/logo.png"]


@pytest.mark.parametrize("path", ["", "**/*"])
def test_what_is_known_to_be_no_data_is_passed_over_and_counted(mill, path):
    assert list(found(mill, ["a.jsonl", *NO_DATA], path)) == ["a.jsonl"]
    job = mill.job(input={"path": f"corpus/{path}"})
    assert call("plan", job, "--json")["passed_over"] == sorted(NO_DATA)
    assert "8 files (LICENSE, README.md, " in call("run", job)


@pytest.mark.parametrize(
    ("names", "format_", "message"),
    [
        ([], None, "no file matches"),
        (["a.md"], None, r"a\.md.*set input\.format"),
        (["a.jsonl", "b.txt"], None, r"input\.format: .*jsonl \(1\), text \(1\)"),
        (["AA/wiki_00", "AA/wiki_01", "notes.txt"], None, "AA/wiki_00, AA/wiki_01, which may be data"),
        (["AA/wiki_00", "notes.txt"], "text", "AA/wiki_00, which may be data"),
        (["a.jsonl", "b.jsonl.7z"], None, r"b\.jsonl\.7z, which may be data"),
        (["a.jsonl", "a.jsonl.part"], "jsonl", r"a\.jsonl\.part"),
        (["a.jsonl", "a.jsonl.gz"], None, r"both a\.jsonl and a\.jsonl\.gz"),
        (["a.json.xz", "a.jsonl.zst"], None, "both"),
        (["a.parquet", "_delta_log/0.json"], "parquet", "is a Delta table"),
        (["t/data/a.parquet", "t/metadata/v1.metadata.json"], "parquet", "/t is an Iceberg table"),
        (["k=1/a.parquet", ".hoodie/x"], None, "is a Hudi table"),
    ],
)
def test_a_folder_that_would_lose_or_repeat_records_is_refused(mill, names, format_, message):
    with pytest.raises(SettingError, match=message):
        found(mill, names, format=format_)


@pytest.mark.parametrize("path", ["**/*.parquet", "t/k=1", "t/*/*.parquet"])
def test_a_delta_table_is_refused_however_it_is_reached(mill, path):
    with pytest.raises(SettingError, match="/t is a Delta table"):
        found(mill, ["t/k=1/a.parquet", "t/_delta_log/0.json"], path)


def test_notes_that_outweigh_the_data_may_be_the_data(mill):
    mill.write(b"#" * 200_000, "book.md")
    with pytest.raises(SettingError, match=r"book\.md, which may be data"):
        found(mill, ["list.txt"])


@pytest.mark.parametrize("format_", [None, "jsonl"])
def test_json_and_jsonl_files_of_lines_are_read_together(mill, format_):
    mill.write(gzip.compress(jsonl(["z"])), "a.json.gz")
    mill.write(["q"], "b.jsonl")
    mill.write(["zq", "qz"], "c.json")
    mill.run(input={"format": format_})
    assert mill.texts() == ["z", "q", "zq", "qz"]


@pytest.mark.parametrize("path", ["l", "l/**/*.jsonl"])
def test_links_that_lead_upwards_are_not_followed(mill, path):
    mill.write(["no"], "other.jsonl")
    mill.write(["a"], "l/d/a.jsonl")
    for link in ("l/up", "l/again", "l/d/up", "l/d/again"):
        (mill.corpus / link).symlink_to("..")
    assert list(found(mill, [], path)) == ["l/d/a.jsonl"]


@pytest.mark.parametrize(
    "names",
    [
        ["train.jsonl", "test.jsonl", "dev.jsonl"],
        ["train/a.jsonl", "train/test_b.jsonl", "validation/a.jsonl"],
        ["wiki.train.jsonl", "wiki.valid.jsonl", "x/eval-1.jsonl"],
        ["data/train_sft-00000-of-00001.jsonl", "data/unsupervised-00000-of-00001.jsonl"],
        ["test.jsonl"],
    ],
)
def test_a_folder_gives_the_splits_that_datasets_finds(mill, names):
    ours = found(mill, names)
    theirs = datasets.load_dataset(str(mill.corpus), cache_dir=str(mill.folder / "cache"))
    assert ours == {name: split for split, rows in theirs.items() for name in rows["text"]}


@pytest.mark.parametrize(
    ("names", "path"),
    [
        (["corpus.jsonl", "test.jsonl"], "corpus"),
        (["train.jsonl", "test.jsonl"], "corpus/*.jsonl"),
        (["train/a.jsonl", "test/a.jsonl"], ["corpus/train", "corpus/test"]),
        ([*(f"part-{n}.jsonl" for n in range(5)), "test.jsonl"], "corpus"),
    ],
)
def test_test_data_never_slips_into_train_and_the_map_that_is_shown_works(mill, names, path):
    for name in names:
        mill.write([name], name)
    with pytest.raises(SettingError, match="several splits") as refusal:
        mill.run(input={"path": path})
    apart, together = re.findall(r"  path: (.*)", str(refusal.value))
    run_job(mill.job(), [f"input.path={apart}"])
    assert (mill.texts(), mill.texts("test")) == (names[:-1], names[-1:])
    assert run_job(mill.job(), [f"input.path={together}"], overwrite=True).manifest.by_split().keys() == {"train"}


def test_given_splits_stay_apart_and_only_train_is_counted_shuffled_and_held_out_of(mill):
    words = [f"w{n}" for n in range(60)]
    mill.write(words, "a.jsonl")
    mill.write([*reversed(words), "unseen", {}], "b.jsonl")
    job = {
        "input": {
            "path": {"hard": "corpus/b.jsonl", "train": "corpus/a.jsonl"},
            "keep": "text",
            "on_bad_record": "skip",
        },
        "tokenizer": {"kind": "words"},
        "output": {"shuffle_seed": 1, "splits": {"validation": 0.2}, "shard_size": 100},
    }
    manifest = mill.run(**job)
    loaded = datasets.load_dataset(str(mill.out), cache_dir=str(mill.folder / "cache"))
    train, validation = list(loaded["train"]["text"]), list(loaded["validation"]["text"])
    assert list(loaded) == ["train", "hard", "validation"]
    assert list(loaded["hard"]["text"]) == [*reversed(words), "unseen"]
    assert train != sorted(train, key=words.index)
    assert sorted(train + validation) == sorted(words)
    assert [ids == [1] for ids in mill.ids("hard")] == [word not in train for word in loaded["hard"]["text"]]
    assert (manifest.documents, mill.rejected()[0]["line"]) == (122, 62)
    for shard in (manifest.shards[0], manifest.by_split()["hard"][1]):
        (mill.out / shard.path).unlink()
    assert mill.run(**job) == manifest
    assert call("verify", mill.out, "--json")["ok"]
    job["input"]["path"] = {"hard": "corpus/a.jsonl", "train": "corpus/b.jsonl"}
    with pytest.raises(SettingError, match=r"a\.jsonl was in train"):
        mill.run(**job)


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ({"input": {"path": {"train": "corpus", "test": "corpus/a.jsonl"}}}, "is in both train and test"),
        ({"input": {"path": {"tokenizer": "corpus"}}}, "can't name a split"),
        ({"input": {"path": {"test": "corpus"}}, "tokenizer": {"kind": "words"}}, "counted on train"),
        ({"input": {"path": {"test": "corpus"}}, "output": {"splits": {"val": 0.1}}}, "held out of train"),
        (
            {
                "input": {"path": {"train": "corpus/a.jsonl", "test": "corpus/b.jsonl"}},
                "output": {"splits": {"test": 0.1}},
            },
            "has a split 'test' already",
        ),
    ],
)
def test_splits_that_can_not_be_are_refused(mill, job, message):
    mill.write(["a"])
    mill.write(["b"], "b.jsonl")
    with pytest.raises(SettingError, match=message):
        mill.run(**job)


def test_short_forms_and_a_split_added_on_the_command_line(mill):
    mill.write(["z"])
    test = mill.write(["q"], "b.jsonl")
    (mill.folder / "job.yaml").write_text(f"input: corpus/a.jsonl\ntokenizer: {mill.tokenizer}\noutput: out\n")
    run_job(mill.folder / "job.yaml", [f"input.path.test={test}"])
    assert (mill.texts(), mill.texts("test")) == (["z"], ["q"])


def test_folders_named_for_a_value_give_it_as_a_field(mill):
    for folder in ("lang=en/year=2020", "lang=fr%2Fca/year=__HIVE_DEFAULT_PARTITION__"):
        mill.write(parquet({"text": ["z"]}), f"{folder}/p.parquet")
    mill.write(parquet({}), "lang=xx/empty.parquet")
    mill.run(input={"keep": {"lang": None, "year": "int32"}, "text": {"format": "{lang}: {text}"}})
    assert [(row["lang"], row["year"]) for row in mill.rows()] == [("en", 2020), ("fr/ca", None)]
    assert mill.texts() == ["en: z", "fr/ca: z"]


def test_an_output_tells_nothing_of_the_machine_or_of_rejected_values(mill):
    mill.write([*documents(5), {"text": ["top secret"]}, {"text": "a", "n": "top secret"}], "x/a.jsonl")
    mill.run(input={"path": "corpus/**/*.jsonl", "keep": {"n": "int8"}, "on_bad_record": "skip"})
    written = b"".join(path.read_bytes() for path in mill.out.rglob("*") if path.is_file())
    written += gzip.decompress((mill.out / "ledger.json.gz").read_bytes())
    for secret in ("top secret", str(mill.folder), str(mill.tokenizer.parent)):
        assert secret.encode() not in written
    assert json.loads((mill.out / "manifest.json").read_text())["job"]["input"]["path"] == ["**/*.jsonl"]
    assert [entry["file"] for entry in mill.rejected()] == ["x/a.jsonl"] * 2
