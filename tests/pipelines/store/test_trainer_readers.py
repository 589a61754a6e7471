"""What each trainer's own reader gets from an output that was made for it, by following the card."""

import glob
import os
from collections import Counter
from itertools import chain, pairwise

import pyarrow.parquet as pq
import pytest

from conversations import plain, source_of, with_template
from reference import GPT2, XLMR, reference_ids
from texts import documents
from trainer_readers import LENGTH, read_with, settings_in

pytestmark = [pytest.mark.torch, pytest.mark.slow]
TEXTS = documents(60, longest=12)
HELD_OUT = documents(20, seed=1, longest=12)
EOS = 2
IGNORED = -100


@pytest.fixture
def of_texts(mill):
    """Runs a job whose parts are joined, and gives the trainer's examples and each shard's ids."""

    def run(trainer, tokenizer=None, **layout):
        paths = {"train": mill.write(TEXTS, "a.jsonl"), "validation": mill.write(HELD_OUT, "b.jsonl")}
        output = {"trainer": trainer, "shard_size": 500, "max_shards": 3}
        manifest = mill.run(input={"path": paths}, tokenizer=tokenizer, layout=layout, output=output)
        assert any(file.parts for file in manifest.origins)
        ids = chain.from_iterable(ended(mill, tokenizer))
        shards = [[next(ids) for _ in range(shard.tokens)] for shard in manifest.by_split()["train"]]
        assert next(ids, None) is None
        return read_with(trainer, mill.out), shards

    return run


@pytest.fixture
def of_chats(mill):
    """Gives the trainer's examples, and the rows of the same job as plain Parquet."""

    def run(trainer, **variables):
        mill.write([{"messages": chat} for chat in plain(12, longest=4)])
        sources = {"chats": {"path": "corpus", "messages": "messages"}}
        tokenizer = with_template(mill.tokenizer, mill.folder / "chat", source_of("qwen2_5"))
        job = {"input": {"path": None, "sources": sources}, "tokenizer": tokenizer}
        mill.run(**job)
        rows = mill.rows()
        mill.run(**job, output={"trainer": trainer}, overwrite=True)
        return read_with(trainer, mill.out, **variables), rows

    return run


def ended(mill, tokenizer=None):
    if tokenizer == XLMR:
        return reference_ids(XLMR, TEXTS)
    return [[*ids, 50256 if tokenizer else EOS] for ids in reference_ids(tokenizer or mill.tokenizer, TEXTS)]


def blocks(shards, size):
    return [ids[start : start + size] for ids in shards for start in range(0, len(ids) - size + 1, size)]


def ids_of(examples):
    return [one["input_ids"] for one in examples]


@pytest.mark.parametrize("trainer", ["axolotl", "llama-factory"])
def test_a_fine_tuner_gets_whole_conversations_with_their_labels(of_chats, trainer):
    examples, rows = of_chats(trainer)
    others = ["source"] if trainer == "axolotl" else []
    names = ["input_ids", "labels", *others]
    assert examples == [
        {name: row[name] for name in names} | {"attention_mask": [1] * len(row["labels"])} for row in rows
    ]


def test_torchtitan_gets_each_answer_s_ids_as_the_targets_of_those_before(of_chats):
    examples, rows = of_chats("torchtitan")
    found = (pair for one in examples for pair in zip(one["input_ids"], one["targets"], strict=True))
    expected = (pair for row in rows for pair in zip(row["input_ids"], row["labels"][1:], strict=False))
    assert Counter(pair for pair in found if pair[1] != IGNORED) == Counter(
        one for one in expected if one[1] != IGNORED
    )


def test_torchtitan_trains_no_id_on_another_document_s_end(mill, of_texts):
    examples, _ = of_texts("torchtitan")
    found = [pair for one in examples for pair in zip(one["input_ids"], one["targets"], strict=True)]
    assert len(found) >= 512
    assert found == [pair for ids in ended(mill) for pair in pairwise(ids)][: len(found)]


def test_nemo_goes_through_every_document_several_times(of_texts):
    examples, shards = of_texts("nemo")
    found, corpus = Counter(chain(*ids_of(examples))), Counter(chain(*shards))
    assert found.keys() == corpus.keys()
    assert all(found[id_] >= 2 * count for id_, count in corpus.items())


def test_maxtext_gets_the_documents_in_some_order(mill, of_texts):
    examples, shards = of_texts("maxtext")
    found = Counter(id_ for ids in ids_of(examples) for id_ in ids[:-1])
    corpus = Counter(chain(*shards))
    assert found <= corpus
    assert (corpus - found).total() <= LENGTH


@pytest.mark.parametrize("tokenizer", [None, XLMR], ids=["narrow", "wide"])
def test_olmo_core_gets_blocks_and_the_lengths_of_their_documents(of_texts, tokenizer):
    examples, shards = of_texts("olmo-core", tokenizer)
    assert ids_of(examples) == blocks(shards, LENGTH)
    assert all(len(one["doc_lens"]) == 1 + one["input_ids"][:-1].count(EOS) for one in examples)


def test_olmo_core_packs_whole_conversations_with_their_masks(of_chats):
    examples, rows = of_chats("olmo-core", LENGTH="512")
    packed = [str(list(zip(one["input_ids"], one["label_mask"], strict=True))) for one in examples]
    for row in rows:
        own = str([(id_, label != IGNORED) for id_, label in zip(row["input_ids"], row["labels"], strict=True)])
        assert any(own[1:-1] in one for one in packed)
    assert sum(sum(one["label_mask"]) for one in examples) == sum(
        label != IGNORED for row in rows for label in row["labels"]
    )


@pytest.mark.parametrize("tokenizer", [None, XLMR], ids=["narrow", "wide"])
def test_nanotron_gets_blocks_whose_positions_restart_with_each_document(of_texts, tokenizer):
    examples, shards = of_texts("nanotron", tokenizer)
    assert ids_of(examples) == blocks(shards, LENGTH + 1)
    for one in examples:
        assert [place == 0 for place in one["positions"][1:]] == [id_ == EOS for id_ in one["input_ids"][:-1]]


@pytest.mark.parametrize("tokenizer", [GPT2, XLMR], ids=["narrow", "wide"])
def test_litgpt_gets_every_block(of_texts, tokenizer):
    examples, shards = of_texts("litgpt", tokenizer)
    assert sorted(ids_of(examples)) == sorted(blocks(shards, LENGTH + 1))


def test_llm_foundry_gets_full_rows_and_trains_on_an_end_token_that_also_pads(mill):
    mill.write(TEXTS)
    mill.run(tokenizer=GPT2, layout={"length": LENGTH}, output={"trainer": "llm-foundry"})
    examples = read_with("llm-foundry", mill.out)
    ids = list(chain(*ended(mill, GPT2)))
    assert ids_of(examples) == blocks([ids + [50256] * (LENGTH - 1)], LENGTH)
    assert all(one["labels"] == one["input_ids"] for one in examples)
    assert all(one["sequence_id"][-1] == one["input_ids"][:-1].count(50256) for one in examples)


def test_llm_foundry_gets_wide_ids(mill):
    mill.write(TEXTS)
    job = {"tokenizer": XLMR, "layout": {"kind": "packed", "packing": "concat", "length": LENGTH}}
    mill.run(**job)
    rows = ids_of(mill.rows())
    assert max(chain(*rows)) >= 2**16
    mill.run(**job, output={"trainer": "llm-foundry"}, overwrite=True)
    assert ids_of(read_with("llm-foundry", mill.out)) == rows


def test_levanter_gets_rows_of_its_length(mill):
    """With LEVANTER_PYTHON, a Python that has marin-levanter, its own reader is used too."""
    mill.write(TEXTS)
    mill.run(layout={"length": LENGTH}, output={"trainer": "levanter"})
    settings = settings_in(mill.out)
    expected = blocks([[*chain(*ended(mill)), *[0] * (LENGTH - 1)]], settings["train_seq_len"])
    [pattern] = settings["data"]["components"]["corpus"]["source"]["train_urls"]
    assert pq.read_table(sorted(glob.glob(pattern)))["input_ids"].to_pylist() == expected
    if python := os.environ.get("LEVANTER_PYTHON"):
        assert ids_of(read_with("levanter", mill.out, python)) == expected
