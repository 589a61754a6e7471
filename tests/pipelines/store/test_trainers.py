"""Real consumers, given the output through the very lines on its card."""

import contextlib
import functools
import math
import os
import re
import subprocess
import sys
from unittest import mock

import pytest

from conversations import plain, source_of, with_template
from jobs import ROOT
from models import tiny_bert, tiny_llama, tiny_t5
from reference import BERT, T5, reference_ids
from servers import free_port
from texts import documents
from tokenmill import load_tokenizer
from tokenmill_beam.report.card import write_card
from tokenmill_run import run_job

pytestmark = [pytest.mark.torch, pytest.mark.slow]
TEXTS = documents(24, longest=12)
PACKED = {"kind": "packed", "length": 64, "packing": "best_fit"}
PADDED = {"kind": "padded", "length": 64, "labels": True}
FEW = TEXTS[:6]


@pytest.mark.parametrize(
    "layout",
    [{}, {"kind": "padded", "length": 90}, {"kind": "padded", "length": 90, "labels": True}, PACKED],
    ids=["ragged", "padded", "labelled", "packed"],
)
def test_the_trainer_takes_steps_and_sees_the_loss_of_the_documents_run_apart(mill, follow_card, layout):
    import torch

    mill.write(TEXTS)
    mill.run(layout=layout | {"append_eos": True})
    model = tiny_llama()
    before = model.lm_head.weight.clone()
    trainer = follow_card(model)["trainer"]
    assert trainer.state.global_step >= 3
    assert not torch.equal(before, model.lm_head.weight)
    texts = [torch.tensor([[*ids, 2]]) for ids in mill.expected(TEXTS)]
    assert max(ids.numel() for ids in texts) <= 64
    with torch.no_grad():
        together = model(**trainer.data_collator(list(trainer.train_dataset))).loss
        apart = sum(model(ids, labels=ids).loss * (ids.numel() - 1) for ids in texts)
    assert together.item() == pytest.approx(apart.item() / sum(ids.numel() - 1 for ids in texts), rel=1e-5)


@pytest.mark.parametrize("block", [1, 2], ids=["trainer", "by_trl"])
def test_the_trainer_evaluates_the_held_out_split(mill, follow_card, monkeypatch, block):
    if block == 2:
        import trl

        monkeypatch.setattr(trl, "SFTConfig", functools.partial(trl.SFTConfig, use_cpu=True, bf16=False))
    mill.write(TEXTS)
    [shard] = mill.run(layout=PACKED, output={"splits": {"validation": 0.3}}).by_split()["validation"]
    trainer = follow_card(tiny_llama(), block)["trainer"]
    assert len(trainer.eval_dataset) == shard.rows
    assert math.isfinite(trainer.evaluate()["eval_loss"])


def test_trl_keeps_the_boundaries(mill, follow_card, monkeypatch):
    import trl

    # TRL asks for bfloat16 on a GPU unless told otherwise.
    monkeypatch.setattr(trl, "SFTConfig", functools.partial(trl.SFTConfig, use_cpu=True, bf16=False))
    mill.write(TEXTS)
    mill.run(layout=PACKED)
    trainer = follow_card(tiny_llama(), block=2)["trainer"]
    assert math.isfinite(trainer.state.log_history[-1]["train_loss"])
    batch, rows = trainer.data_collator(list(trainer.train_dataset)), mill.rows()
    for name in ("input_ids", "position_ids", "labels"):
        assert batch[name].tolist() == [[value for row in rows for value in row[name]]]


@pytest.mark.parametrize("layout", [{}, {"kind": "packed", "length": 256}], ids=["ragged", "packed"])
@pytest.mark.parametrize("trainer", ["trainer", "by_trl"])
def test_conversations_have_the_loss_of_their_answers(mill, follow_card, monkeypatch, layout, trainer):
    import torch
    from transformers import AutoTokenizer

    if trainer == "by_trl":
        import trl

        monkeypatch.setattr(trl, "SFTConfig", functools.partial(trl.SFTConfig, use_cpu=True, bf16=False))
    chats = plain(24, longest=4)
    mill.write([{"messages": chat} for chat in chats])
    folder = with_template(mill.tokenizer, mill.folder / "chat", source_of("qwen2_5"))
    size = mill.run(tokenizer=str(folder), input={"messages": "messages"}, layout=layout).tokenizer.size
    model = tiny_llama()
    model.resize_token_embeddings(size)
    trained = follow_card(model, block=2 if trainer == "by_trl" else 1)["trainer"]
    assert trained.state.global_step >= 3
    marked = {"chat_template": source_of("qwen2_5_training"), "return_assistant_tokens_mask": True, "return_dict": True}
    theirs = AutoTokenizer.from_pretrained(folder).apply_chat_template(chats, **marked)
    losses = []
    with torch.no_grad():
        batch = trained.data_collator(list(trained.train_dataset)) | {"use_cache": False}
        logits = model(**{key: value for key, value in batch.items() if key != "labels"}).logits
        together = torch.nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), batch["labels"][:, 1:].flatten())
        for ids, mask in zip(theirs["input_ids"], theirs["assistant_masks"], strict=True):
            each = torch.nn.functional.cross_entropy(
                model(torch.tensor([ids])).logits[0, :-1], torch.tensor(ids[1:]), reduction="none"
            )
            losses.append(each[torch.tensor(mask[1:]) == 1])
    assert together.item() == pytest.approx(torch.cat(losses).mean().item(), rel=1e-4)


@pytest.mark.parametrize(
    ("name", "head"),
    [
        ("classification", "SequenceClassification"),
        ("pairs", "SequenceClassification"),
        ("judged", "SequenceClassification"),
        ("tagging", "TokenClassification"),
        ("targets", "Seq2SeqLM"),
    ],
)
def test_each_supervised_example_trains_its_kind_of_model(mill, follow_card, name, head):
    import torch
    import transformers

    manifest = run_job(ROOT / f"configs/{name}.yaml", [f"output.path={mill.out}"]).manifest
    card = (mill.out / "README.md").read_text()
    assert f"`AutoModelFor{head}`" in card
    if head == "Seq2SeqLM":
        model = tiny_t5(manifest.tokenizer.size)
    else:
        labels = int(re.search(r"num_labels=(\d+)", card)[1])
        config = transformers.BertConfig(hidden_size=12, intermediate_size=8, num_hidden_layers=1, num_labels=labels)
        model = getattr(transformers, f"AutoModelFor{head}").from_config(config)
    before = [weight.clone() for weight in model.parameters()]
    state = follow_card(model)["trainer"].state
    assert state.global_step >= 3
    assert math.isfinite(state.log_history[-1]["train_loss"])
    assert not all(map(torch.equal, before, model.parameters()))


def test_the_card_scores_with_a_causal_reranker(mill):
    import torch

    mill.write([{"query": "q", "document": text} for text in FEW])
    mill.run(layout={"kind": "windows", "length": 256, "template": "<s>Q: {query} D: {document}</s>A:"})
    names = {"model": tiny_llama(), "yes": 5, "no": 6}
    with contextlib.chdir(mill.out), mock.patch("datasets.config.HF_DATASETS_CACHE", mill.folder / "cache"):
        exec("".join(re.findall(r"```python\n(.*?)```", (mill.out / "README.md").read_text(), re.DOTALL)), names)
    with torch.no_grad():
        last = [names["model"](torch.tensor([ids[ids.index(1) :]])).logits[0, -1] for ids in mill.ids()]
    assert names["best"].tolist() == pytest.approx([(logits[5] - logits[6]).item() for logits in last], abs=1e-3)


def test_the_card_scores_windows(mill, follow_card):
    from transformers import BertConfig, BertForSequenceClassification

    mill.write([{"query": "q", "document": text} for text in TEXTS])
    assert mill.run(tokenizer=BERT, layout={"kind": "windows", "length": 16}).rows > len(TEXTS)
    config = BertConfig(hidden_size=12, intermediate_size=8, num_hidden_layers=1, num_labels=1)
    assert follow_card(BertForSequenceClassification(config))["best"].shape == (len(TEXTS),)


@pytest.mark.parametrize("layout", [PADDED, PACKED], ids=["padded", "packed"])
def test_a_bert_tokenizer_gets_lines_for_a_masked_model(mill, follow_card, layout):
    import torch

    mill.write(FEW)
    manifest = mill.run(tokenizer=BERT, layout=layout)
    trainer = follow_card(tiny_bert(manifest.tokenizer.size))["trainer"]
    assert math.isfinite(trainer.state.log_history[-1]["train_loss"])
    torch.manual_seed(0)
    batch = trainer.data_collator(list(trainer.train_dataset))
    is_hidden = batch["labels"] != -100
    restored = torch.where(is_hidden, batch["labels"], batch["input_ids"])
    texts = [ids[mask == 1].tolist() for ids, mask in zip(restored, batch["attention_mask"], strict=True)]
    assert sorted(texts) == sorted(reference_ids(BERT, FEW))
    assert (batch["input_ids"][is_hidden] == 103).any()
    assert not is_hidden[batch["attention_mask"] == 0].any()


@pytest.mark.parametrize("layout", [{}, PACKED], ids=["ragged", "packed"])
def test_a_t5_tokenizer_gets_lines_for_an_encoder_and_a_decoder(mill, follow_card, layout):
    mill.write(FEW)
    manifest = mill.run(tokenizer=T5, layout=layout)
    trainer = follow_card(tiny_t5(manifest.tokenizer.size))["trainer"]
    assert math.isfinite(trainer.state.log_history[-1]["train_loss"])
    batch = trainer.data_collator(list(trainer.train_dataset))
    halves = zip(batch["input_ids"], batch["attention_mask"], batch["labels"], strict=True)
    texts = [ids[mask == 1].tolist() + labels[labels != -100].tolist() for ids, mask, labels in halves]
    assert sorted(texts) == sorted(reference_ids(T5, FEW))


@pytest.mark.parametrize(("split", "trains"), [("train_sft", True), ("test", False)])
def test_an_output_without_train_is_trained_on_unless_it_is_held_out(mill, follow_card, split, trains):
    mill.write(TEXTS)
    manifest = mill.run(layout=PACKED)
    shards = [shard.model_copy(update={"split": split}) for shard in manifest.shards]
    card = write_card(manifest.model_copy(update={"shards": shards}), load_tokenizer(mill.tokenizer))
    (mill.out / "README.md").write_bytes(card)
    state = follow_card(tiny_llama())["trainer"].state
    assert (state.global_step > 0) == trains
    assert math.isfinite(state.log_history[-1]["train_loss" if trains else "eval_loss"])


PLACES = [
    (["Ann", "Smith", "lives", "in", "London", "."], ["B-PER", "I-PER", "O", "O", "B-LOC", "O"]),
    (["Paris", "is", "far", "from", "Germany"], ["B-LOC", "O", "O", "O", "B-LOC"]),
]
SENTENCES = ["The United States of America is a country in North America.", "Thank you very much for your help."]
CAPITALS = [
    {"query": f"What is the capital of {land}?", "good": f"{city} is the capital of {land}.", "bad": "Flour is ground."}
    for land, city in (("France", "Paris"), ("Italy", "Rome"))
]
WINDOWS = {"kind": "windows", "length": 64}
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
SKILLED = {
    "reranker": (
        RERANKER,
        "SequenceClassification",
        CAPITALS,
        {"positives": "good", "negatives": "bad"},
        WINDOWS,
        0.01,
    ),
    "judged by class": (
        RERANKER,
        "SequenceClassification",
        [
            {"query": one["query"], "document": one[key], "y": int(key == "good")}
            for one in CAPITALS
            for key in ("good", "bad")
        ],
        {"label": "y"},
        WINDOWS,
        0.01,
    ),
    "classes": (
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "SequenceClassification",
        [{"text": "A wonderful film.", "y": "positive"}, {"text": "A dreadful film.", "y": "negative"}],
        {"label": "y"},
        {},
        0.01,
    ),
    "tags": (
        "dslim/bert-base-NER",
        "TokenClassification",
        [{"words": words, "tags": tags} for words, tags in PLACES],
        {"words": "words", "tags": "tags"},
        {},
        0.05,
    ),
    "targets": (
        T5,
        "Seq2SeqLM",
        [{"text": "translate English to German: The house is small.", "target": "Das Haus ist klein."}],
        {"target": "target"},
        {},
        0.5,
    ),
    "causal": ("distilbert/distilgpt2", "CausalLM", SENTENCES, {}, {"kind": "packed", "length": 16}, 5),
    "masked": ("distilbert/distilbert-base-uncased", "MaskedLM", SENTENCES * 20, {}, PACKED, 3),
}


@pytest.mark.parametrize("task", SKILLED)
def test_a_model_that_already_does_its_task_has_a_low_loss_by_the_card(mill, follow_card, monkeypatch, task):
    import transformers

    name, head, records, fields, layout, most = SKILLED[task]
    model = getattr(transformers, f"AutoModelFor{head}").from_pretrained(name)
    if task == "tags":
        fields = fields | {"classes": list(model.config.id2label.values())}
    mill.write(records)
    mill.run(tokenizer=name, input=fields, layout=layout)
    monkeypatch.setattr(transformers.Trainer, "train", lambda trainer: None)
    trainer = follow_card(model)["trainer"]
    assert trainer.evaluate(trainer.train_dataset)["eval_loss"] < most


STREAMING = """
import json, os, re, sys, torch
from models import tiny_llama

def check(model, arguments, keywords):
    starts = (keywords["position_ids"][0] == 0).nonzero()[:, 0].tolist()
    assert keywords["cu_seq_lens_q"].tolist() == [*starts, keywords["input_ids"].shape[1]]
    print("checked")

model = tiny_llama()
model.register_forward_pre_hook(check, with_kwargs=True)
loading, training = re.findall(r"```python\\n(.*?)```", open("README.md").read(), re.DOTALL)[:2]
if sys.argv[1] == "without":
    training = re.sub(r", accelerator_config={.*}", "", training)
training = training.replace('"checkpoints"', '"checkpoints", max_steps=2, use_cpu=True')
exec(loading.replace("(path)", "(path, streaming=True)") + training)
if torch.distributed.is_initialized():  # Left to Python's shutdown, the group's threads may abort the process.
    torch.distributed.barrier()
    sys.stdout.flush()
    torch.distributed.destroy_process_group()
    os._exit(0)
"""


@pytest.mark.servers
@pytest.mark.parametrize(("processes", "config"), [(1, "with"), (1, "without"), (2, "with")])
def test_streamed_packed_rows_keep_their_boundaries(mill, processes, config):
    mill.write(documents(200, longest=12))
    mill.run(layout=PACKED)
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "GLOO_SOCKET_IFNAME": "lo"}
    ranks = [group | {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "RANK": rank, "LOCAL_RANK": rank} for rank in "01"]
    shared = os.environ | {"PYTHONPATH": str(ROOT / "tests"), "HF_DATASETS_CACHE": str(mill.folder / "cache")}
    command = [sys.executable, "-c", STREAMING, config]
    started = [
        subprocess.Popen(command, cwd=mill.out, env=shared | own, stdout=subprocess.PIPE, text=True)
        for own in (ranks if processes == 2 else [{}])
    ]
    assert [(one.communicate()[0].count("checked"), one.returncode) for one in started] == [(2, 0)] * processes
