"""TRL's trainers beside their own preparation, and a base model that learns to stop."""

import functools
import math

import pytest

from conversations import ANSWER, ASK, WEATHER, calling, plain, result, say, source_of, with_template
from models import tiny_llama

pytestmark = [pytest.mark.torch, pytest.mark.slow]
WORSE = say("assistant", "No idea.")
CHATS = [*plain(7, longest=4), [ASK, calling("Avon"), result("2 m"), ANSWER]]
TOOLS = [*[None] * 7, [WEATHER]]
MESSAGES = [
    {"prompt": chat[:-1], "chosen": chat[-1:], "rejected": [WORSE], "tools": tools}
    for chat, tools in zip(CHATS, TOOLS, strict=True)
]
TEXTS = [{"prompt": f"Day {day} is", "chosen": " wet.", "rejected": " dry."} for day in range(8)]
PAIRS = {
    "messages": MESSAGES,
    "texts": TEXTS,
    "implicit messages": [{side: one["prompt"] + one[side] for side in ("chosen", "rejected")} for one in MESSAGES[:7]],
    "implicit texts": [{side: one["prompt"] + one[side] for side in ("chosen", "rejected")} for one in TEXTS],
}


@pytest.fixture
def trl_on_the_cpu(monkeypatch):
    import trl

    # TRL asks for bfloat16 on a GPU unless told otherwise.
    for name in ("SFT", "Reward", "DPO", "KTO", "GRPO"):
        short = {"max_completion_length": 4} if name == "GRPO" else {}
        config = functools.partial(getattr(trl, f"{name}Config"), use_cpu=True, bf16=False, max_steps=1, **short)
        monkeypatch.setattr(trl, f"{name}Config", config)


@pytest.fixture
def mill(mill):
    mill.tokenizer = with_template(mill.tokenizer, mill.folder / "chat", source_of("qwen3"))
    return mill


def model_for(manifest, is_classifier=False):
    from transformers import LlamaForSequenceClassification

    model = tiny_llama(num_labels=1)
    model.resize_token_embeddings(manifest.tokenizer.size, mean_resizing=False)
    return LlamaForSequenceClassification(model.config) if is_classifier else model


def keys_of(records):
    return {key: key for key in records[0] if key != "tools"}


def has_trained(trainer):
    return trainer.state.global_step == 1 and math.isfinite(trainer.state.log_history[-1]["train_loss"])


def prepared_by(trainer, records, *columns):
    """What a trainer makes of the records as they were given, and what it has made of ours."""
    from datasets import Dataset

    given = Dataset.from_list(records, on_mixed_types="use_json")
    theirs = trainer._prepare_dataset(given, trainer.processing_class, trainer.args, "given")
    return [dataset.select_columns(list(columns)).to_list() for dataset in (theirs, trainer.train_dataset)]


@pytest.mark.parametrize("kind", PAIRS)
def test_trl_s_reward_trainer_takes_the_ids_that_it_would_make(mill, follow_card, trl_on_the_cpu, kind):
    mill.write(PAIRS[kind])
    trainer = follow_card(model_for(mill.run(input=keys_of(PAIRS[kind])), is_classifier=True))["trainer"]
    theirs, ours = prepared_by(trainer, PAIRS[kind], "chosen_ids", "rejected_ids")
    assert theirs == ours
    assert has_trained(trainer)


@pytest.mark.parametrize("kind", PAIRS)
def test_trl_s_dpo_trainer_makes_the_same_of_our_records(mill, follow_card, trl_on_the_cpu, kind):
    mill.write(PAIRS[kind])
    trainer = follow_card(model_for(mill.run(input=keys_of(PAIRS[kind]), layout="records")))["trainer"]
    theirs, ours = prepared_by(trainer, PAIRS[kind], "prompt_ids", "chosen_ids", "rejected_ids")
    assert theirs == ours
    assert has_trained(trainer)


@pytest.mark.parametrize("pairs", [MESSAGES, TEXTS], ids=["messages", "texts"])
@pytest.mark.parametrize("name", ["SFT", "KTO", "GRPO"])
@pytest.mark.parametrize("format_", ["parquet", "jsonl"])
def test_trl_s_other_trainers_take_a_step_on_records(mill, follow_card, trl_on_the_cpu, pairs, name, format_):
    records = [
        {"prompt": one["prompt"], "completion": one["chosen"], "label": place % 2} for place, one in enumerate(pairs)
    ]
    mill.write(records)
    keys = {key: key for key in list(records[0])[: {"GRPO": 1, "SFT": 2, "KTO": 3}[name]]}
    trainer = follow_card(model_for(mill.run(input=keys, layout="records", output={"format": format_})))["trainer"]
    assert type(trainer).__name__ == f"{name}Trainer"
    assert len(trainer.train_dataset) == len(records)
    assert has_trained(trainer)


def test_a_base_model_with_a_borrowed_template_learns_to_stop(mill, tiny, follow_card):
    import torch
    from transformers import AutoTokenizer

    mill.write([{"messages": [say("user", f"Day {day}?"), say("assistant", "Wet.")]} for day in range(8)])
    (mill.tokenizer / "chat_template.jinja").write_text(source_of("qwen2_5"))
    borrowing = {"path": str(tiny), "chat_template": "chat", "add_tokens": ["<|im_start|>", "<|im_end|>"]}
    model = model_for(mill.run(input={"messages": "messages"}, tokenizer=borrowing))
    batch = follow_card(model)["collate"](mill.rows())
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(60):
        optimizer.zero_grad()
        model(**batch).loss.backward()
        optimizer.step()
    tokenizer = AutoTokenizer.from_pretrained(mill.out / "tokenizer")
    prompt = tokenizer.apply_chat_template(
        [say("user", "Day 3?")], add_generation_prompt=True, return_tensors="pt", return_dict=True
    )
    [ids] = model.generate(**prompt, max_new_tokens=30, eos_token_id=tokenizer.eos_token_id)
    assert tokenizer.decode(ids[prompt["input_ids"].shape[1] :]) == "Wet.<|im_end|>"


def test_a_classifier_takes_steps_on_lists_of_classes(mill, follow_card):
    from transformers import LlamaForSequenceClassification

    mill.write([{"text": f"Day {day}", "label": ["wet", "cold"][: day % 3]} for day in range(8)])
    manifest = mill.run(input={"label": "label"})
    config = model_for(manifest).config
    config.update(
        {"num_labels": 2, "problem_type": "multi_label_classification", "pad_token_id": manifest.tokenizer.eos_id}
    )
    assert "multi_label_classification" in (mill.out / "README.md").read_text()
    assert math.isfinite(
        follow_card(LlamaForSequenceClassification(config))["trainer"].state.log_history[-1]["train_loss"]
    )
