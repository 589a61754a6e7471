import json
import runpy
import sys
from collections import Counter
from dataclasses import replace

import apache_beam as beam
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to

from jobs import ROOT, hashes
from reference import BERT
from texts import documents
from tokenmill import SettingError, Windower, load_tokenizer
from tokenmill_beam import (
    BuildVocabulary,
    CountTokens,
    CutWindows,
    Encode,
    FromRecords,
    LayOut,
    ReadDocuments,
    WriteShards,
)

TEXTS = documents(200)


def write(mill, source, tokenizer=None, layout=None):
    tokenizer = tokenizer or load_tokenizer(mill.tokenizer)
    layout = layout or LayOut(tokenizer)
    with beam.Pipeline(FnApiRunner(), argv=[]) as pipeline:
        source(pipeline) | Encode(tokenizer) | layout | WriteShards(mill.out, layout, overwrite=True)


def test_the_example_with_a_user_s_filter(mill, monkeypatch):
    corpus = ROOT / "configs/data/mills.jsonl"
    monkeypatch.setattr(sys, "argv", ["", str(corpus), str(mill.tokenizer), str(mill.out)])
    runpy.run_path(str(ROOT / "docs/examples/own_pipeline.py"), run_name="__main__")
    records = list(map(json.loads, corpus.read_text().splitlines()))
    kept = [record for record in records if "wheel" in record["text"]]
    assert [row["id"] for row in mill.rows()] == [record["id"] for record in kept]
    assert mill.ids() == [ids[:64] for ids in mill.expected([record["text"] for record in kept])]
    assert json.loads((mill.out / "manifest.json").read_text())["dropped"] == len(records) - len(kept)
    with pytest.raises(SettingError, match=r"What a pipeline reads is unknown.*\n.*overwrite=True"):
        runpy.run_path(str(ROOT / "docs/examples/own_pipeline.py"), run_name="__main__")


def test_the_transforms_write_the_command_line_s_shards(mill):
    mill.write(TEXTS)
    write(mill, lambda pipeline: pipeline | ReadDocuments(mill.corpus, shard_size="9kB"))
    mill.run(output={"path": "job", "shard_size": 9000})
    assert hashes(mill.out / "train") == hashes(mill.folder / "job/train")


def test_strings_give_the_same_shards_in_any_order(mill):
    write(mill, lambda pipeline: pipeline | beam.Create(TEXTS) | FromRecords(shards=3))
    first = hashes(mill.out)
    assert sorted(mill.ids()) == sorted(mill.expected(TEXTS))
    write(mill, lambda pipeline: pipeline | beam.Create(TEXTS[::-1]) | FromRecords(shards=3))
    assert hashes(mill.out) == first


def test_dicts_become_windows(mill):
    tokenizer, record = load_tokenizer(BERT), {"q": "why", "d": "because " * 30, "label": 1}
    pairs = FromRecords(text=("q", "d"), keep={"label": "int8"})
    write(
        mill, lambda pipeline: pipeline | beam.Create([record]) | pairs, tokenizer, CutWindows(tokenizer, 16, pad=False)
    )
    expected = Windower(tokenizer, 16).cut(record["q"], record["d"])
    assert [(row["input_ids"], row["label"]) for row in mill.rows()] == [(one.input_ids, 1) for one in expected]


def test_counting_and_building_a_vocabulary(mill):
    count = CountTokens(kind="regex", pattern=r"\S+", max_size=5, partitions=3)
    expected = Counter(" ".join(TEXTS).upper().split())
    with beam.Pipeline(FnApiRunner(), argv=[]) as pipeline:
        batches = pipeline | beam.Create(TEXTS) | FromRecords()
        counts = batches | beam.Map(lambda batch: batch.with_texts(map(str.upper, batch.texts.to_pylist()))) | count
        counts | BuildVocabulary(mill.out, count)
        assert_that(
            counts | beam.FlatMap(lambda table: zip(*table.to_pydict().values(), strict=True)),
            equal_to(expected.items()),
        )
    assert load_tokenizer(mill.out).id_to_token(4) == expected.most_common(1)[0][0]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda p, read: p | beam.Create(["a", None]) | FromRecords(), "string or a dict"),
        (lambda p, read: p | beam.Create([{"text": 1}]) | FromRecords(), "not text"),
        (lambda p, read: p | beam.Create([]) | FromRecords(), "no rows"),
        (lambda p, read: (p | "A" >> read(), p | "B" >> read()) | beam.Flatten(), "two sources"),
        (
            lambda p, read: p | read() | beam.Map(lambda b: replace(b, index=1)),
            "together and in order",
        ),
        (
            lambda p, read: p | read() | beam.Map(lambda b: replace(b, table=b.table[1:])),
            "went missing",
        ),
    ],
)
def test_a_pipeline_that_would_lose_records_fails(mill, source, message):
    mill.write(TEXTS)
    with pytest.raises(Exception, match=message):
        write(mill, lambda pipeline: source(pipeline, lambda: ReadDocuments(mill.corpus)))
    assert not (mill.out / "manifest.json").exists()


def test_a_pipeline_whose_folder_another_has_taken_writes_nothing(mill):
    tokenizer, pipelines = load_tokenizer(mill.tokenizer), []
    for texts in (TEXTS[:7], TEXTS[:3]):
        pipelines.append(beam.Pipeline(FnApiRunner(), argv=[]))
        layout = LayOut(tokenizer)
        (
            pipelines[-1]
            | beam.Create(texts)
            | FromRecords(shards=1)
            | Encode(tokenizer)
            | layout
            | WriteShards(mill.out, layout)
        )
    pipelines[1].run()
    finished = hashes(mill.out)
    with pytest.raises(Exception, match="taken over"):
        pipelines[0].run()
    assert finished.items() <= hashes(mill.out).items()
    assert len(mill.ids()) == 3


def build_vocabulary(folder, texts):
    count = CountTokens(kind="words")
    with beam.Pipeline(FnApiRunner(), argv=[]) as pipeline:
        pipeline | beam.Create(texts) | FromRecords(shards=1) | count | BuildVocabulary(folder, count)


def test_a_vocabulary_replaces_only_one_that_was_built_there(mill):
    for word in ("first", "second"):
        build_vocabulary(mill.folder / "own", [word])
        assert load_tokenizer(mill.folder / "own").id_to_token(4) == word
    mill.write(["a"])
    mill.run(tokenizer={"kind": "words"})
    for folder in (mill.tokenizer, mill.out / "tokenizer"):
        before = hashes(folder)
        with pytest.raises(SettingError, match=r"tokenizer\.json is in the way"):
            build_vocabulary(folder, ["third"])
        assert hashes(folder) == before


def test_a_pipeline_that_fails_leaves_the_output_that_it_would_replace(mill):
    write(mill, lambda pipeline: pipeline | beam.Create(["z"]) | FromRecords())
    with pytest.raises(Exception, match="not text"):
        write(mill, lambda pipeline: pipeline | beam.Create([{"text": 1}]) | FromRecords())
    assert mill.ids() == mill.expected(["z"])


def test_documents_can_be_filtered_after_they_are_encoded(mill):
    tokenizer = load_tokenizer(mill.tokenizer)
    layout = LayOut(tokenizer)
    mill.write([{"text": text, "n": n} for n, text in enumerate(TEXTS)])
    even = beam.Map(lambda batch: batch.filter(n % 2 == 0 for n in batch.kept["n"].to_pylist()))
    with beam.Pipeline(FnApiRunner(), argv=[]) as pipeline:
        encoded = pipeline | ReadDocuments(mill.corpus, keep="n") | Encode(tokenizer)
        encoded | even | layout | WriteShards(mill.out, layout)
    assert mill.ids() == mill.expected(TEXTS[::2])
