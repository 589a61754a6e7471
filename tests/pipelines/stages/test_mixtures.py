import json
import random
from collections import Counter

import numpy as np
import pytest

from conversations import plain, source_of, with_template
from jobs import call, hashes, parquet, read_table, times, written_since
from reference import BERT
from texts import documents
from tokenmill import SettingError, load_tokenizer
from tokenmill_beam.driver import stages
from tokenmill_beam.encoding.encoder import TextEncoder
from tokenmill_run import run_job

WEB = [f"web {text}" for text in documents(900, longest=12)]
CODE = [f"code {text}" for text in documents(120, seed=1, longest=200)]
WIKI = [f"wiki {text}" for text in documents(40, seed=2)]
WEIGHTS = {"web": 0.5, "code": 0.3, "wiki": 0.2}


@pytest.fixture
def mill(mill):
    mill.write(WEB, "web/a.jsonl")
    mill.write(parquet({"content": CODE}), "code/a.parquet")
    mill.write("\n".join(WIKI).encode(), "wiki.txt")
    return mill


def mixture(weights=WEIGHTS, **keys):
    sources = {"web": {"path": "corpus/web"}, "code": {"path": "corpus/code", "text": "content"}}
    sources["wiki"] = {"path": "corpus/wiki.txt"}
    return {
        "path": None,
        "sources": {name: own | {"weight": weights.get(name)} for name, own in sources.items()},
    } | keys


def sizes_by_source(rows):
    sizes = {}
    for row in rows:
        sizes.setdefault(row["source"], []).append(sum(row.get("attention_mask") or [len(row["input_ids"])]))
    return sizes


def test_without_weights_each_source_is_used_once_in_order(mill):
    manifest = mill.run(input=mixture({}))
    assert mill.texts() == [*WEB, *CODE, *WIKI]
    assert [row["source"] for row in mill.rows()] == [text.split()[0] for text in mill.texts()]
    assert {name: (one.documents, one.epochs) for name, one in manifest.sources.items()} == {
        "web": (900, 1),
        "code": (120, 1),
        "wiki": (40, 1),
    }


def test_shares_are_of_tokens_and_no_record_is_two_copies_ahead(mill):
    manifest = mill.run(input=mixture(tokens="30k", max_epochs=4), output={"shard_size": 9000})
    copies = Counter(mill.texts())
    for (name, sizes), texts in zip(sorted(sizes_by_source(mill.rows()).items()), (CODE, WEB, WIKI), strict=True):
        assert abs(sum(sizes) - WEIGHTS[name] * 30_000) <= max(map(len, mill.expected(texts))) / 2
        assert max(map(copies.__getitem__, texts)) - min(map(copies.__getitem__, texts)) == 1
        figures = manifest.sources[name]
        assert (figures.tokens, figures.available_tokens) == (sum(sizes), sum(map(len, mill.expected(texts))))
        assert figures.unused == sum(text not in copies for text in texts)
        assert figures.repeats == len(sizes) - (len(texts) - figures.unused)
    assert manifest.sources["wiki"].epochs > 2
    assert manifest.documents + manifest.repeats == manifest.rows + manifest.unused
    rows = mill.rows()
    mill.run(
        input=mixture(tokens="30k", max_epochs=4), output={"shuffle_seed": 0}, runner={"workers": 1}, overwrite=True
    )
    assert mill.rows() == rows


@pytest.mark.parametrize("packing", ["concat", "best_fit"])
def test_any_stretch_of_packed_rows_holds_the_mixture(mill, packing):
    sources = {}
    for name, shortest, longest in (("a", 1, 40), ("z", 40, 400)):
        rng = random.Random(0)
        mill.write([f"{name} " * rng.randrange(shortest, longest) for _ in range(1000)], f"{name}.jsonl")
        sources[name] = {"path": f"corpus/{name}.jsonl", "weight": 1}
    layout = {"kind": "packed", "length": 256, "packing": packing}
    keys = {"path": None, "sources": sources, "tokens": "2M", "max_epochs": 99}
    mill.run(input=keys, tokenizer={"kind": "words"}, layout=layout)
    table = read_table(mill.out)
    assert "source" not in table.column_names
    ids = table["input_ids"].combine_chunks().flatten().to_numpy()
    one, other = (ids == load_tokenizer(mill.out / "tokenizer").token_to_id(name) for name in sources)
    for ones, others in zip(np.array_split(one, 10), np.array_split(other, 10), strict=True):
        assert ones.sum() / (ones.sum() + others.sum()) == pytest.approx(0.49, abs=0.07)


def test_by_default_the_budget_is_the_most_that_needs_no_repeat(mill):
    manifest = mill.run(input=mixture({"web": 5, "code": 3, "wiki": 2}), clean={"min_chars": 30})
    assert sorted(text for text in mill.texts() if text in WIKI) == sorted(text for text in WIKI if len(text) >= 30)
    assert manifest.repeats == 0
    assert abs(manifest.sources["web"].tokens - 2.5 * manifest.sources["wiki"].tokens) < 20
    assert manifest.documents == manifest.rows + manifest.removed + manifest.unused
    assert Counter(row["source"] for row in mill.removed()) == +Counter(
        {name: one.removed for name, one in manifest.sources.items()}
    )


def test_a_budget_takes_records_by_a_seeded_hash_and_keeps_their_order(mill):
    job = {"input": {"path": "corpus/web", "tokens": 3000}, "overwrite": True}
    assert abs(mill.run(**job).tokens - 3000) < 20
    taken = mill.texts()
    assert taken == [text for text in WEB if text in taken]
    assert WEB.index(taken[-1]) > 850
    mill.write(WEB[::-1], "web/a.jsonl")
    mill.run(**job)
    assert mill.texts() == taken[::-1]
    mill.run(**job, output={"shuffle_seed": 1})
    assert len(set(taken) & set(mill.texts())) < len(taken) / 2


def test_the_default_budget_keeps_to_less_than_one_epoch(mill):
    manifest = mill.run(input=mixture(max_epochs=0.5))
    assert max(one.epochs for one in manifest.sources.values()) == pytest.approx(0.5, abs=0.03)


def test_a_budget_is_met_among_equal_texts(mill):
    mill.write(["the"] * 1000, "web/a.jsonl")
    [size] = map(len, mill.expected(["the"]))
    assert mill.run(input={"path": "corpus/web", "tokens": 300 * size}).rows == 300


def test_held_out_text_never_comes_back_through_a_repeat(mill):
    mill.run(input=mixture({}), output={"splits": {"validation": 0.2}})
    held_out = mill.texts("validation")
    manifest = mill.run(
        input=mixture(tokens=30_000, max_epochs=9), output={"splits": {"validation": 0.2}}, overwrite=True
    )
    assert manifest.repeats
    assert sorted(mill.texts("validation")) == sorted(held_out)
    assert set(held_out).isdisjoint(mill.texts())
    assert abs(sum(map(len, mill.ids())) - 30_000) < 300


def test_too_many_epochs_are_refused_with_the_figures_and_the_advice_loses_no_work(mill):
    tokens = sum(map(len, mill.expected(WIKI)))
    with pytest.raises(
        SettingError, match=rf"wiki has {tokens:,} tokens and would have to give 6,000, which is 2\.\d+ epochs"
    ) as refusal:
        mill.run(input=mixture(tokens=30_000))
    assert not list(mill.out.glob("train/*"))
    advice = str(refusal.value).partition("Lower it to ")[2].partition(", or")[0].replace(",", "")
    assert call("plan", mill.job(input=mixture(tokens=advice)), "--json")["action"] == "resume"
    assert mill.run(input=mixture(tokens=advice)).sources["wiki"].epochs > 0.98
    before = times(mill.out)
    mill.run(input=mixture(tokens=advice))
    assert not written_since(before, mill.out)


SHAPES = {
    "truncated": ({}, {"kind": "padded", "length": 12, "overflow": "truncate"}),
    "dropped": ({}, {"length": 30, "overflow": "drop", "append_eos": True, "eos_token": "[MASK]"}),
    "split": ({}, {"length": 8, "overflow": "split"}),
    "pairs": ({"text_pair": "query", "label": "label"}, {"length": 30, "overflow": "truncate"}),
    "targets": ({"target": "query"}, {"length": 40, "target_length": 6, "overflow": "drop"}),
    "tags": ({"words": "words", "tags": "tags"}, {}),
    "windows": (
        {"positives": "texts", "negatives": "text"},
        {"kind": "windows", "overflow": "split", "length": 24, "overlap": 2},
    ),
    "completions": ({"prompt": "query", "completion": "text"}, {"eos_token": "[SEP]"}),
    "conversations": ({"messages": "messages"}, {}),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_meets_its_shares_in_the_written_rows(mill, shape):
    fields, layout = SHAPES[shape]
    rng = random.Random(0)
    for name, longest in (("a", 8), ("b", 40)):
        records = []
        for text, chat in zip(documents(150, longest=longest), plain(150), strict=True):
            words = text.split()
            records.append(
                {
                    "text": text,
                    "query": text[: rng.randrange(1, 20)],
                    "label": name,
                    "words": words,
                    "tags": [name] * len(words),
                    "texts": words[: rng.randrange(3)],
                    "messages": chat,
                }
            )
        mill.write([*records, records[0]], f"{name}.jsonl")
    tokenizer = (
        with_template(mill.tokenizer, mill.folder / "chat", source_of("qwen3")) if "messages" in fields else BERT
    )
    sources = {"a": {"path": "corpus/a.jsonl", "weight": 2}, "b": {"path": "corpus/b.jsonl", "weight": 1}}
    keys = {"path": None, "sources": sources, "tokens": 6000, "max_epochs": 9, **fields}
    manifest = mill.run(input=keys, tokenizer=str(tokenizer), layout=layout, clean={"min_tokens": 3, "max_chars": 9000})
    sizes = sizes_by_source(mill.rows())
    rows_in_a_record = 8 if shape in ("split", "windows") else 1
    for name, share in (("a", 4000), ("b", 2000)):
        assert sum(sizes[name]) == manifest.sources[name].tokens
        assert abs(sum(sizes[name]) - share) <= rows_in_a_record * max(sizes[name])


def test_a_learned_vocabulary_and_megatron_s_files(mill):
    manifest = mill.run(
        input=mixture(tokens=9000, max_epochs=3), tokenizer={"kind": "words"}, output={"format": "megatron"}
    )
    assert all(abs(one.share - WEIGHTS[name]) < 0.02 for name, one in manifest.sources.items())


def test_sources_have_their_own_filters_columns_and_splits_and_may_share_a_file(mill):
    mill.write(
        [{"text": f"{language} {n}", "language": language, "n": n} for n in range(3) for language in ("en", "fr")],
        "both.jsonl",
    )
    sources = {
        "en": {"path": "corpus/both.jsonl", "keep": ["n"]},
        "fr": {"path": "corpus/both.jsonl", "clean": {"where": {"language": "fr"}}, "limit": 4},
        "wiki": {"path": {"train": "corpus/wiki.txt", "test": "corpus/web"}, "limit": 1},
    }
    job = {"input": {"path": None, "sources": sources}, "clean": {"where": {"language": "en"}}}
    with pytest.raises(
        SettingError, match=r"in the source wiki, the input has no field 'language'.*\n.*clean: \{where: \{\}\}"
    ):
        mill.run(**job)
    sources["wiki"]["clean"] = {"where": {}}
    mill.run(**job)
    assert mill.texts() == ["en 0", "en 1", "en 2", "fr 0", "fr 1", WIKI[0]]
    assert [row["n"] for row in mill.rows()] == [0, 1, 2, None, None, None]
    assert mill.texts("test") == WEB[:1]
    assert [(row["source"], row["file"], row["line"]) for row in mill.removed()][2:4] == [
        ("en", "both.jsonl", 6),
        ("fr", "both.jsonl", 1),
    ]
    assert "already complete" in call("run", mill.job(**job))


def test_the_order_and_the_paths_of_sources_are_part_of_the_job(mill):
    mill.write(WIKI, "other.jsonl")
    one, other = "corpus/web/a.jsonl", "corpus/other.jsonl"
    mill.run(input={"path": None, "sources": {"a": one, "b": other}})
    assert str(mill.folder) not in (mill.out / "manifest.json").read_text()
    for sources in ({"a": other, "b": one}, {"b": other, "a": one}):
        with pytest.raises(SettingError, match="holds the output of another job"):
            mill.run(input={"path": None, "sources": sources})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (mixture() | {"path": "corpus"}, "input.path: does not go with input.sources"),
        (mixture({"web": 1}), "input.sources.code.weight: must be set for all"),
        (mixture({"web": 0}), "input.sources.web.weight: must be greater than 0"),
        (mixture(tokens="10GB"), "such as 500M or 10B"),
        (mixture(keep={"source": "string"}), "name of each row's source"),
        ({"path": None, "sources": {"a": {"path": "corpus/web", "wieght": 1}}}, "Did you mean 'weight'"),
        ({"path": None, "sources": {"a": {"path": "corpus/code"}}}, "input.sources.a.text: the input has no field"),
        ({"path": None, "sources": {"a/b": "corpus/web"}}, "can't name a source"),
        ({"path": None, "sources": {"a": "corpus/web", "b": {"path": "corpus/web", "target": "m"}}}, "of one kind"),
    ],
)
def test_mistakes(mill, keys, message):
    with pytest.raises(SettingError, match=message):
        mill.run(input=keys)


def test_plan_the_summary_and_the_report_give_each_source_s_figures(mill):
    job = mill.job(input=mixture(tokens=30_000, max_epochs=4))
    planned = call("plan", job, "--json")
    assert "wiki: about 6,000 tokens, 20.0% of train" in call("plan", job)
    assert "the run will stop" in call("plan", job, "--set", "input.sources.wiki.max_epochs=1")
    said = call("run", job)
    for name, figures in json.loads((mill.out / "manifest.json").read_text())["sources"].items():
        assert planned["sources"][name]["available_tokens"] == figures["available_tokens"]
        assert planned["sources"][name]["epochs"] == pytest.approx(figures["epochs"], abs=0.02)
        assert f"{name}: {figures['tokens']:,} tokens" in said
        assert f"<td>{figures['tokens']:,}</td>" in (mill.out / "report.html").read_text()
    assert planned["tokens"] == pytest.approx(30_000, abs=3)
    expected = hashes(mill.out)
    next(mill.out.glob("train/*")).unlink()
    run_job(job)
    assert hashes(mill.out) == expected


@pytest.mark.parametrize(
    "job",
    [
        {"input": mixture(tokens=40_000, max_epochs=40), "output": {"splits": {"test": 0.1}, "shard_size": 4000}},
        {"input": mixture({}), "output": {"shuffle_seed": 3}, "layout": {"kind": "packed", "length": 64}},
        {"input": mixture({}, tokens=9000), "output": {"shard_size": 4000}},
    ],
    ids=["repeats", "shuffle", "in order"],
)
def test_each_record_is_encoded_once_and_comes_out_as_it_would_from_its_text(mill, monkeypatch, job):
    mill.write(
        [
            {"text": f"It spells {load_tokenizer(mill.tokenizer).added_tokens[0].content} out, {n} times."}
            for n in range(99)
        ],
        "web/b.jsonl",
    )
    seen = []
    encode = TextEncoder.encode
    monkeypatch.setattr(TextEncoder, "encode", lambda self, texts: seen.append(len(texts)) or encode(self, texts))
    monkeypatch.setattr(stages, "_LEAST_SHARE_FOR_IDS", 0)
    once = mill.run(**job)
    assert sum(seen) == once.documents
    monkeypatch.setattr(stages, "_LEAST_SHARE_FOR_IDS", 2)
    again = mill.run(**job | {"output": job["output"] | {"path": "again"}})
    assert once.shards == again.shards
    assert once.statistics["special_text"] > 0
    assert once.statistics | {"checked_bytes": 0} == again.statistics | {"checked_bytes": 0}


def test_a_small_budget_does_not_make_a_held_out_split_look_swollen(mill):
    mill.write([{"prompt": f"Question {n}?", "completion": " Yes."} for n in range(3000)], "answers/a.jsonl")
    keys = {"path": "corpus/answers", "prompt": "prompt", "completion": "completion", "tokens": 100}
    manifest = mill.run(input=keys, output={"splits": {"test": 0.2}})
    assert 500 < sum(shard.rows for shard in manifest.by_split()["test"]) < 700
