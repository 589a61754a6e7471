"""`output.trainer`: its defaults, what it refuses, and the cards of the trainers that have no reader to install."""

import os
import pickle
import re
import subprocess
from itertools import chain

import numpy as np
import pytest

from jobs import call
from reference import GPT2, XLMR, reference_ids
from texts import documents
from tokenmill import SettingError
from tokenmill_beam.job.file import JobFile
from tokenmill_beam.settings.trainers import TRAINERS
from trainer_readers import block, settings_in, words_in

TEXTS = documents(30, longest=12)
CHAT = {"messages": "messages"}
IDS = ["input_ids"]
FINE_TUNED = ["input_ids", "attention_mask", "labels"]
DEFAULTS = {
    "transformers": ("parquet", IDS),
    "trl": ("parquet", IDS),
    "axolotl": ("parquet", FINE_TUNED),
    "llama-factory": ("arrow", FINE_TUNED),
    "megatron": ("bin", IDS),
    "nemo": ("bin", IDS),
    "torchtitan": ("parquet", IDS),
    "olmo-core": ("npy", IDS),
    "nanotron": ("ds", IDS),
    "maxtext": ("bin", IDS),
    "levanter": ("parquet", ["input_ids", "position_ids", "seq_lengths", "labels"]),
    "litgpt": ("bin", IDS),
    "llm-foundry": ("mds", IDS),
    "nanogpt": ("bin", IDS),
    "llm.c": ("bin", IDS),
}


@pytest.mark.parametrize("trainer", TRAINERS)
def test_a_trainer_s_name_and_a_length_are_enough(mill, trainer):
    mill.write(TEXTS)
    job = {"layout": {"length": 128}, "output": {"trainer": trainer}}
    manifest = mill.run(**job)
    assert (manifest.shards[0].path.rpartition(".")[2], manifest.columns) == DEFAULTS[trainer]
    assert manifest.tokens == sum(map(len, mill.expected(TEXTS))) + len(TEXTS) * (trainer != "transformers")
    [title] = [line for line in (mill.out / "README.md").read_text().splitlines() if line.startswith("## Training")]
    assert title.lower().replace(" ", "-") == f"##-training-with-{trainer}"
    assert "already complete" in call("plan", mill.job(**job))


def test_what_the_job_sets_wins(mill):
    def resolved(trainer, **sections):
        job = JobFile(mill.job(**sections | {"output": sections.get("output", {}) | {"trainer": trainer}})).job
        return job.output.shard_kind.extensions, job.layout.kind, job.layout.append_eos

    assert resolved("axolotl", output={"format": "arrow"}, layout={"append_eos": False}) == (
        ("arrow",),
        "ragged",
        False,
    )
    assert resolved("axolotl", layout={"kind": "padded", "length": 9})[1] == "padded"
    assert resolved("olmo-core", output={"format": "megatron"})[0] == ("bin", "idx")
    assert resolved("olmo-core", input=CHAT)[0] == ("npy", "csv.gz", "mask")
    assert resolved("olmo-core", input=CHAT, layout={"train_on": "all"})[0] == ("npy", "csv.gz")
    assert resolved("trl", input={"chosen": "a", "rejected": "b"})[1] == "ragged"
    assert resolved("trl", input={"prompt": "a"})[1] == "records"
    assert resolved("trl", output={"format": "jsonl"})[1:] == ("records", None)


@pytest.mark.parametrize(
    ("trainer", "sections", "complaint"),
    [
        ("megatron-lm", {}, "output.trainer.*megatron"),
        ("llama-factory", {"output": {"format": "parquet"}}, "output.format: must be arrow for llama-factory"),
        ("llama-factory", {"input": {"keep": ["n"]}}, "input.keep"),
        ("axolotl", {"layout": {"kind": "packed", "length": 9}}, "layout.kind.*see each other"),
        ("axolotl", {"layout": {"labels": False}}, "layout.labels: must be true"),
        ("axolotl", {"input": {"label": "n"}}, "output.trainer.*input.label"),
        ("axolotl", {"input": {"chosen": "a", "rejected": "b"}}, "output.trainer.*input.chosen"),
        ("trl", {"layout": {"kind": "padded", "length": 9}}, "attend to padding"),
        ("transformers", {"layout": "records"}, "layout.kind"),
        ("transformers", {"input": {"chosen": "a", "rejected": "b"}}, "must be trl for input.chosen"),
        ("axolotl", {"layout": "records"}, "which takes ids"),
        ("litgpt", {"tokenizer": {"kind": "regex", "pattern": r"\S+"}}, "litgpt loads a tokenizer.json"),
        ("llm.c", {"tokenizer": {"kind": "bpe"}}, "needs a begin token.*special_tokens"),
        ("levanter", {}, "layout.length: is required"),
        ("levanter", {"input": CHAT, "layout": {"length": 9}}, "output.trainer.*plain text"),
        ("levanter", {"layout": {"kind": "packed", "length": 9, "packing": "best_fit"}}, "trains on padding"),
        ("maxtext", {"input": CHAT, "output": {"format": "parquet"}}, "layout.train_on: must be all for maxtext"),
        (
            "maxtext",
            {"input": CHAT | {"train_on": "last"}, "layout": {"train_on": "all"}, "output": {"format": "parquet"}},
            "input.train_on",
        ),
        ("olmo-core", {"input": CHAT, "output": {"mask": False}}, "holds no mask"),
        ("maxtext", {"tokenizer": GPT2, "output": {"format": "parquet"}}, "no pad token of its own"),
        ("olmo-core", {"input": CHAT, "output": {"suffix": "bin"}}, "output.suffix: must be npy"),
        ("olmo-core", {"layout": {"append_eos": False}}, "end token"),
        ("olmo-core", {"output": {"header": "llm.c"}}, "output.header: must be left out"),
        ("nanotron", {"output": {"suffix": "bin"}}, "output.suffix: must be ds"),
        ("nanogpt", {"tokenizer": XLMR}, "output.trainer: this trainer reads up to 65,536 ids"),
        ("nanogpt", {"tokenizer": XLMR, "output": {"format": "megatron"}}, "65,536"),
        ("megatron", {"output": {"suffix": "npy"}}, "output.suffix: only applies"),
    ],
)
def test_what_would_train_the_wrong_thing_is_refused(mill, trainer, sections, complaint):
    mill.write([{"text": "a", "n": 1}])
    with pytest.raises(SettingError, match=complaint):
        mill.run(**sections | {"output": sections.get("output", {}) | {"trainer": trainer}})
    assert not mill.out.exists()


@pytest.mark.parametrize("keys", [{}, {"target": "other"}, {"text_pair": "other"}])
def test_ragged_rows_get_a_mask_of_ones_on_request(mill, keys):
    mill.write([{"text": text, "other": "x"} for text in ["", *TEXTS]])
    mill.run(input=keys)
    plain = mill.rows()
    manifest = mill.run(input=keys, layout={"attention_mask": True}, overwrite=True)
    assert mill.rows() == [row | {"attention_mask": [1] * len(row["input_ids"])} for row in plain]
    assert list(mill.rows()[0]) == manifest.columns


@pytest.mark.parametrize(
    ("output", "layout", "title"),
    [
        ({}, {}, "nanoGPT"),
        ({"suffix": "npy"}, {}, "OLMo-core"),
        ({"suffix": "ds"}, {}, "nanotron"),
        ({"suffix": "ds"}, {"append_eos": False}, None),
        ({"header": "llm.c"}, {"prepend_bos": True}, "llm.c"),
        ({"header": "llm.c"}, {}, None),
    ],
)
def test_bare_ids_get_the_card_of_a_trainer_that_they_suit(mill, output, layout, title):
    mill.write(TEXTS)
    mill.run(layout=layout, output={"format": "tokens"} | output)
    assert re.findall("## Training with (.*)", (mill.out / "README.md").read_text()) == [title] * bool(title)


@pytest.mark.parametrize(
    ("tokenizer", "has_section"), [({"kind": "regex", "pattern": r"\S+"}, False), ({"kind": "bpe"}, True)]
)
def test_a_card_names_only_a_tokenizer_that_its_trainer_can_load(mill, tokenizer, has_section):
    mill.write(TEXTS)
    mill.run(tokenizer=tokenizer, output={"format": "litdata"})
    assert (mill.out / "tokenizer/tokenizer.json").exists() == has_section
    assert ("LitGPT" in (mill.out / "README.md").read_text()) == has_section


@pytest.mark.parametrize("trainer", TRAINERS)
def test_the_card_says_what_becomes_of_a_held_out_split(mill, trainer):
    mill.write(TEXTS)
    manifest = mill.run(layout={"length": 128}, output={"trainer": trainer, "splits": {"validation": 0.3}})
    section = (mill.out / "README.md").read_text().partition("## Training")[2]
    assert ("eval_dataset" if trainer == "llama-factory" else "validation") in section
    [shard] = manifest.by_split()["validation"]
    is_warned = f"{shard.tokens} in `validation`. For longer ones" in section
    assert is_warned == (trainer in ("olmo-core", "nanotron", "litgpt", "llm.c"))


def test_the_card_gives_the_padding_that_a_trainer_takes_for_text(mill):
    mill.write(TEXTS)
    mill.run(layout={"length": 256}, output={"trainer": "levanter", "shard_size": 500, "max_shards": 1})
    ids = list(chain(*mill.ids()))
    assert f"{ids.count(0) / len(ids):.2%} of `train`" in (mill.out / "README.md").read_text()


def test_axolotl_s_length_drops_no_row(mill):
    mill.write(TEXTS)
    mill.run(output={"trainer": "axolotl"})
    longest = max(map(len, mill.ids()))
    assert longest <= settings_in(mill.out)["sequence_len"] < 1.25 * longest


@pytest.mark.parametrize("splits", [{}, {"validation": 0.3}])
def test_nanogpt_s_lines_make_its_files(mill, splits):
    mill.write(TEXTS)
    mill.run(output={"trainer": "nanogpt", "shard_size": 500, "splits": splits})
    environment = os.environ | {"OUT": str(mill.out)}
    subprocess.run(
        ["sh", "-ec", block((mill.out / "README.md").read_text(), "sh")], cwd=mill.folder, env=environment, check=True
    )
    train, held_out = (np.fromfile(mill.folder / f"data/corpus/{name}.bin", np.uint16) for name in ("train", "val"))
    assert len(held_out)
    expected = [id_ for ids in mill.expected(TEXTS) for id_ in (*ids, 2)]
    assert sorted([*train, *held_out]) == sorted(expected) if splits else train.tolist() == expected
    assert pickle.loads((mill.folder / "data/corpus/meta.pkl").read_bytes()) == {"vocab_size": 500}


def test_llm_c_gets_the_end_token_before_each_document(mill):
    mill.write(TEXTS)
    mill.run(tokenizer=GPT2, output={"trainer": "llm.c"})
    assert words_in(mill.out)[:2] == ["-i", f"{mill.out}/train/*.bin"]
    [path] = mill.out.glob("train/*.bin")
    expected = list(chain.from_iterable([50256, *ids] for ids in reference_ids(GPT2, TEXTS)))
    assert np.fromfile(path, "<i4", 3).tolist() == [20240520, 1, len(expected)]
    assert np.fromfile(path, "<u2", offset=1024).tolist() == expected
