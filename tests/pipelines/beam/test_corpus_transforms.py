"""Clean, Mix and Shuffle in a user's own pipeline, against the job that does the same."""

import json
import runpy
import sys

import apache_beam as beam
import pyarrow.parquet as pq
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from conversations import AGAIN, ANSWER, ASK, plain, source_of, with_template
from jobs import ROOT, parquet, read_table
from likeness import edited, real_texts
from tokenmill import load_tokenizer
from tokenmill.errors import SettingError
from tokenmill_beam import Clean, Encode, FromRecords, LayOut, Mix, ReadDocuments, Shuffle, WriteShards

TEXTS = real_texts(60)
FATES = ("documents", "rejected", "removed_by", "unused", "repeats", "dropped", "tokens")


def own(mill, build, layout=None, *arguments):
    """Runs a pipeline from documents to shards, and gives its manifest."""
    tokenizer = load_tokenizer(mill.tokenizer)
    layout = layout or LayOut(tokenizer)
    with beam.Pipeline(FnApiRunner(), argv=["--direct_num_workers=2", *arguments]) as pipeline:
        build(pipeline) | Encode(tokenizer, layout) | layout | WriteShards(mill.folder / "own", layout, overwrite=True)
    return json.loads((mill.folder / "own/manifest.json").read_text())


def assert_as_the_job(mill, manifest, **sections):
    expected = mill.run(**sections)
    assert {fate: manifest[fate] for fate in FATES} == expected.model_dump(include=set(FATES))
    for split in expected.by_split():
        assert read_table(mill.folder / "own", split) == read_table(mill.out, split)


def test_clean_and_shuffle_give_the_job_s_rows_and_leave_other_splits_whole(mill):
    texts = [*TEXTS, "short", *(edited(text, 1, 0) for text in TEXTS[::5]), TEXTS[3]]
    mill.write([*({"text": text, "n": place % 9} for place, text in enumerate(texts)), {}], "train.jsonl")
    mill.write([{"text": text, "n": 0} for text in (TEXTS[7], TEXTS[7], "a")], "test.jsonl")
    (mill.folder / "exam.txt").write_text(TEXTS[1][:300])
    keys = {"keep": ["n"], "on_bad_record": "skip"}
    clean = {"min_tokens": 9, "where": {"n": {"min": 1}}, "exclude": mill.folder / "exam.txt", "duplicates": "near"}
    layout = LayOut(load_tokenizer(mill.tokenizer))
    listed = mill.folder / "removed.parquet"

    def build(pipeline):
        documents = pipeline | ReadDocuments(mill.corpus, shard_size=20_000, splits={"dev": 0.2}, **keys)
        return documents | Clean(layout=layout, removed=listed, **clean) | Shuffle(5, shard_size=30_000)

    manifest = own(mill, build, layout)
    assert_as_the_job(mill, manifest, input=keys, clean=clean, output={"shuffle_seed": 5, "splits": {"dev": 0.2}})
    assert len(manifest["removed_by"]) == 5
    assert pq.read_table(listed)["line"].to_pylist() == [one["line"] for one in mill.removed()]
    assert (mill.folder / "own/rejected.jsonl").read_text() == (mill.out / "rejected.jsonl").read_text()


def test_mix_gives_the_job_s_rows(mill):
    paths = {"web": mill.write(TEXTS[:50], "web.jsonl"), "books": mill.write(TEXTS[50:], "books.jsonl")}
    weights, budget = {"web": 1, "books": 3}, {"tokens": 30_000, "max_epochs": 9}
    layout = LayOut(load_tokenizer(mill.tokenizer))

    def build(pipeline):
        sources = {name: pipeline | name >> ReadDocuments(path, shard_size=9000) for name, path in paths.items()}
        return sources | Mix(layout, weights, **budget, seed=2, folder=mill.folder / "work")

    manifest = own(mill, build, layout)
    sources = {name: {"path": paths[name], "weight": weights[name]} for name in paths}
    assert_as_the_job(mill, manifest, input={"path": None, "sources": sources, **budget}, output={"shuffle_seed": 2})
    assert manifest["unused"] and manifest["repeats"]


def test_a_given_split_may_have_empty_parts(mill):
    for name, texts in (("train", TEXTS[:40]), ("test", TEXTS[40:])):
        mill.write(parquet({"text": texts}), f"{name}.parquet")
    steps = Clean(duplicates="exact") | Shuffle()
    manifest = own(mill, lambda pipeline: pipeline | ReadDocuments(mill.corpus, shard_size=4000) | steps)
    assert_as_the_job(mill, manifest, clean={"duplicates": "exact"}, output={"shuffle_seed": 0})


def test_conversations_are_cleaned_and_shuffled(mill):
    mill.tokenizer = with_template(mill.tokenizer, mill.folder / "chat", source_of("qwen3"))
    tokenizer = load_tokenizer(mill.tokenizer)
    mill.write({"messages": chat} for chat in [*plain(40), *plain(10)])
    read = ReadDocuments(mill.corpus, messages="messages", tokenizer=tokenizer)
    steps = Clean(shape=read.shape, duplicates="near") | Shuffle(shape=read.shape)
    manifest = own(mill, lambda pipeline: pipeline | read | steps, LayOut(tokenizer, shape=read.shape))
    assert_as_the_job(
        mill, manifest, input={"messages": "messages"}, clean={"duplicates": "near"}, output={"shuffle_seed": 0}
    )


@pytest.mark.parametrize("keys", [{"train_on": "each"}, {"overflow": "turns"}])
def test_what_decides_how_conversations_are_rendered_is_for_their_reader_too(mill, keys):
    mill.tokenizer = with_template(mill.tokenizer, mill.folder / "chat", source_of("qwen3"))
    tokenizer = load_tokenizer(mill.tokenizer)
    mill.write([{"messages": [ASK, ANSWER, *[AGAIN, ANSWER] * 9]}])
    layout = keys | {"length": 200 if "overflow" in keys else None}
    with pytest.raises(SettingError, match=f"needs `{min(keys)}="):
        LayOut(tokenizer, shape=ReadDocuments(mill.corpus, messages="messages", tokenizer=tokenizer).shape, **layout)
    read = ReadDocuments(mill.corpus, messages="messages", tokenizer=tokenizer, **keys)
    manifest = own(mill, lambda pipeline: pipeline | read, LayOut(tokenizer, shape=read.shape, **layout))
    assert (manifest["rows"], manifest["truncated"]) == ((1, 1) if "overflow" in keys else (10, 0))
    assert_as_the_job(mill, manifest, input={"messages": "messages"}, layout=layout)
    with pytest.raises(Exception, match="Encode needs the LayOut"), beam.Pipeline(FnApiRunner()) as pipeline:
        pipeline | ReadDocuments(mill.corpus, messages="messages", tokenizer=tokenizer, **keys) | Encode(tokenizer)


def test_the_example_begins_from_collections_of_its_own(mill, monkeypatch):
    corpus = mill.write([*TEXTS[:10], "short", TEXTS[0]])
    monkeypatch.setattr(sys, "argv", ["", str(corpus), str(mill.tokenizer), str(mill.out)])
    runpy.run_path(str(ROOT / "docs/examples/own_corpus.py"), run_name="__main__")
    manifest = json.loads((mill.out / "manifest.json").read_text())
    assert manifest["removed_by"] == {"min_chars": 1, "duplicate": 1}
    of_texts = sum(len(ids) + 1 for ids in mill.expected(TEXTS[:10]))
    assert manifest["tokens"] == pytest.approx(of_texts * 4 / 3, abs=20)


def records(pipeline, label="Records", **keys):
    return pipeline | label >> beam.Create([{"text": "a", "n": "x1"}]) | f"{label}, read" >> FromRecords(**keys)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda p, layout: records(p) | Clean(), "has nothing to do"),
        (lambda p, layout: records(p) | Clean(duplicate="near"), "Did you mean 'duplicates'"),
        (lambda p, layout: records(p) | Clean(min_tokens=3), "need `layout=`"),
        (lambda p, layout: records(p) | Clean(where={"n": 1}), "has to `keep` it"),
        (lambda p, layout: records(p, keep={"n": "string"}) | Clean(where={"n": {"min": 1}}), "can't judge"),
        (lambda p, layout: records(p) | Clean(min_chars=5), "all 1 records of train were removed"),
        (lambda p, layout: records(p) | "Early" >> Encode(layout.tokenizer) | Shuffle(), "come before Encode"),
        (lambda p, layout: records(p, text=("text", "n")) | Shuffle(), "`shape=`"),
        (lambda p, layout: (records(p), records(p, "More")) | beam.Flatten() | Shuffle(), "flattened"),
        (lambda p, layout: records(p) | Mix(layout), "takes a dict"),
        (lambda p, layout: {"a": records(p)} | Mix(layout, {"b": 1}), "no source 'b'"),
        (lambda p, layout: {"a": records(p)} | Mix(layout, tokens="1k"), "is too many"),
        (lambda p, layout: {"a": records(p), "b": records(p, "B", keep={"n": "string"})} | Mix(layout), "same `keep`"),
    ],
)
def test_mistakes_are_named(mill, build, message):
    layout = LayOut(load_tokenizer(mill.tokenizer))
    with pytest.raises((ValueError, RuntimeError), match=message):
        own(mill, lambda pipeline: build(pipeline, layout), layout)
