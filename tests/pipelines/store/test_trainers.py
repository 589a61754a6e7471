"""Real consumers, given the output through the very lines on its card."""

import contextlib
import functools
import math
import os
import re
import subprocess

import pytest

from reference import BERT, XLMR, reference_ids
from texts import documents

pytestmark = pytest.mark.torch
TEXTS = documents(24, longest=12)
PACKED = {"kind": "packed", "length": 64, "packing": "best_fit"}


def tiny_model():
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=500, initializer_range=0.5, **sizes))


@pytest.fixture
def follow_card(mill, monkeypatch):
    import datasets
    import trl

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", mill.folder / "cache")
    # TRL asks for bfloat16 on a GPU unless told otherwise.
    monkeypatch.setattr(trl, "SFTConfig", functools.partial(trl.SFTConfig, use_cpu=True, bf16=False))

    def follow(model, block=1):
        blocks, names = (
            re.findall(r"```python\n(.*?)```", (mill.out / "README.md").read_text(), re.DOTALL),
            {"model": model},
        )
        with contextlib.chdir(mill.out):
            exec(blocks[0] + blocks[block], names)
        return names

    return follow


@pytest.mark.parametrize(
    "layout",
    [{}, {"kind": "padded", "length": 90}, {"kind": "padded", "length": 90, "labels": True}, PACKED],
    ids=["ragged", "padded", "labelled", "packed"],
)
def test_the_trainer_takes_steps_and_sees_the_loss_of_the_documents_run_apart(mill, follow_card, layout):
    import torch

    mill.write(TEXTS)
    mill.run(layout=layout | {"append_eos": True})
    model = tiny_model()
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


def test_trl_keeps_the_boundaries(mill, follow_card):
    mill.write(TEXTS)
    mill.run(layout=PACKED)
    trainer = follow_card(tiny_model(), block=2)["trainer"]
    assert math.isfinite(trainer.state.log_history[-1]["train_loss"])
    batch, rows = trainer.data_collator(list(trainer.train_dataset)), mill.rows()
    for name in ("input_ids", "position_ids", "labels"):
        assert batch[name].tolist() == [[value for row in rows for value in row[name]]]


def test_the_card_scores_windows(mill, follow_card):
    from transformers import BertConfig, BertForSequenceClassification

    mill.write([{"query": "q", "document": text} for text in TEXTS])
    assert mill.run(tokenizer=BERT, layout={"kind": "windows", "length": 16}).rows > len(TEXTS)
    config = BertConfig(hidden_size=12, intermediate_size=8, num_hidden_layers=1, num_labels=1)
    assert follow_card(BertForSequenceClassification(config))["best"].shape == (len(TEXTS),)


@pytest.mark.parametrize(("large", "splits"), [(False, {}), (True, {"validation": 0.3})])
def test_megatron_reads_our_documents_from_the_card_s_arguments(mill, large, splits):
    from megatron.core.datasets.indexed_dataset import IndexedDataset

    mill.write([*TEXTS, ""])
    output = {"format": "megatron", "shard_size": 600, "splits": splits}
    manifest = mill.run(tokenizer=XLMR if large else None, output=output)
    [arguments] = re.findall(r"```sh\n(.*?)```", (mill.out / "README.md").read_text(), re.DOTALL)
    environment = os.environ | {"OUT": str(mill.out)}
    words = subprocess.check_output(f"printf '%s\\n' {arguments}", shell=True, env=environment, text=True).split()
    assert [word for word in words if word[0] == "-"] == (
        ["--train-data-path", "--valid-data-path"] if splits else ["--data-path"]
    )
    shards = [IndexedDataset(word) for word in words if word[0] != "-"]
    found = [shard[index].tolist() for shard in shards for index in range(len(shard))]
    expected = reference_ids(XLMR, TEXTS) if large else [[*ids, 2] for ids in mill.expected(TEXTS)]
    assert sorted(found) == sorted(expected) if splits else found == expected
    assert {shard[0].dtype.name for shard in shards} == {"int32" if large else "uint16"}
    assert shards[0].document_indices.tolist() == list(range(len(shards[0]) + 1))
    assert manifest.dropped == 1
