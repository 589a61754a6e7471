"""Every chat template that TRL ships, against `apply_chat_template` and the twins that have generation marks."""

import contextlib
import json
import re
from collections import Counter

import pytest

from conversations import (
    KINDS,
    TEMPLATES,
    answers,
    generated,
    source_of,
    tools_for,
    with_template,
)
from fuzzing import ROUNDS
from jobs import ROOT
from tokenmill import DataError, load_tokenizer

pytestmark = pytest.mark.slow

NAMES = sorted(path.stem for path in TEMPLATES.glob("*.jinja") if not path.stem.endswith("_training"))
TAKING_PARTS = ("idefics", "llava", "smolvlm")
TAKING_NULL = "deepseek"
WITHOUT_LAST_STOP = "glm"
WITHOUT_LATER_CALLERS = "deepseekv3"
"""It prints the header and the text of only the first message that calls a tool."""
SCAFFOLDING = {
    # Their marks hold a <think> that the generation prompt supplies.
    "nemotron_3": r"(<think>)+",
    "qwen3_6_v2|qwen3_8_v2|lfm2_2_5": r"(<think>|\n)+",
    # The generation prompt supplies only half of the line breaks after <think>.
    "qwen3_5_think|qwen3_6|qwen3_8|qwen3_thinking": r"\n+",
    "deepseekv4_1": r"(</think>)+",
    "diffusion_gemma": r"(<\|turn>model\n)+",
    "tinyllama": r"\n+",
    # They are given reasoning while thinking is off.
    "laguna|minicpmv4_7|gemma4_v10": r"(</?think>|<\|channel>thought|Look\.|Halve it\.|\n)+",
}


def theirs(tokenizer, messages, name, **options):
    if name.startswith(TAKING_PARTS):
        messages = [message | {"content": [{"type": "text", "text": message["content"]}]} for message in messages]
    with contextlib.suppress(Exception):
        return tokenizer.apply_chat_template(messages, tools=tools_for(messages), return_dict=True, **options)
    return None


def loses_some(messages, printed):
    texts = [message["content"].rpartition("</think>")[2].strip() for message in messages]
    rivers = [call["function"]["arguments"]["river"] for one in messages for call in one.get("tool_calls", ())]
    return not all(text in printed or json.dumps(text) in printed for text in texts + rivers)


def twin_of(name):
    twin = TEMPLATES / f"{name}_training.jinja"
    source = twin.read_text() if twin.exists() else source_of(name)
    return source if "endgeneration" in source else None


def compare(name, folder, counts):
    from transformers import AutoTokenizer

    ours, library = load_tokenizer(folder), AutoTokenizer.from_pretrained(folder)
    for kind, messages in KINDS.items():
        if (expected := theirs(library, messages, name)) is None:
            continue
        printed = library.decode(expected["input_ids"])
        try:
            row = ours.encode_chat(messages, tools=tools_for(messages), on_lost_reasoning="drop")
        except DataError:
            assert loses_some(messages, printed), (name, kind)
            counts["lossy"] += 1
            continue
        if loses_some(messages, printed):
            assert name.startswith(TAKING_NULL), (name, kind)
            continue
        if name.startswith(WITHOUT_LAST_STOP) and messages[-1]["role"] == "assistant":
            assert ours.id_to_token(row["labels"].pop()) in ("<|user|>", "<|observation|>")
            row["input_ids"].pop()
        assert row["input_ids"] == expected["input_ids"], (name, kind)
        counts["conversations"] += 1
        trained = ours.decode([id_ for id_ in row["labels"] if id_ != -100], skip_special_tokens=False)
        assert not re.search(r"How high|mill race|keep a mill|2\.0 m|3\.5 m", trained), (name, kind)
        marked = twin_of(name) and theirs(
            library, messages, name, chat_template=twin_of(name), return_assistant_tokens_mask=True
        )
        if not marked or marked["input_ids"] != row["input_ids"]:
            whole = ours.decode(row["input_ids"], skip_special_tokens=False)
            assert all((answer in trained) == (answer in whole) for answer in ("at the weir", "half of that"))
            continue
        pairs = zip(row["input_ids"], row["labels"], marked["assistant_masks"], strict=True)
        differing = ours.decode(
            [id_ for id_, label, mask in pairs if (label != -100) != mask], skip_special_tokens=False
        )
        allowed = [pattern for names, pattern in SCAFFOLDING.items() if re.match(names, name)]
        assert not differing or any(re.fullmatch(pattern, differing) for pattern in allowed), (name, kind, differing)
        counts["scaffolding" if differing else "same"] += 1


def test_every_shipped_template_gives_the_ids_and_the_labels_that_the_manual_counts(tiny, tmp_path):
    counts = Counter(templates=len(NAMES))
    for name in NAMES:
        compare(name, with_template(tiny, tmp_path / name, source_of(name)), counts)
    manual = " ".join((ROOT / "docs/fine-tuning.md").read_text().split())
    assert "{templates} templates".format(**counts) in manual, counts
    assert "all {conversations:,} conversations".format(**counts) in manual, counts
    assert "{lossy:,} others".format(**counts) in manual, counts
    assert "identical in {same:,} and differ in {scaffolding:,}".format(**counts) in manual, counts


def words_by(writers, text):
    return Counter(re.findall(rf"Q[{writers}]\d+Q", text))


@pytest.mark.parametrize("part", range(4))
def test_every_shipped_template_trains_all_of_the_assistant_s_words_and_no_others(tiny, tmp_path, rng, part):
    chats = [generated(rng) for _ in range(40 * ROUNDS)]
    for name in sorted(path.stem for path in TEMPLATES.glob("*.jinja"))[part::4]:
        tokenizer = load_tokenizer(with_template(tiny, tmp_path / name, source_of(name)))
        accepted = 0
        for chat in chats:
            try:
                row = tokenizer.encode_chat(chat, tools=tools_for(chat), on_lost_reasoning="drop")
            except DataError as error:
                is_unclear = name.startswith(WITHOUT_LATER_CALLERS) and "can't be told" in str(error)
                assert is_unclear or re.search("template (loses|refuses it)", str(error)), (name, chat)
                continue
            accepted += 1
            given, whole = json.dumps(chat), tokenizer.decode(row["input_ids"])
            spans = answers(tokenizer, row)
            assert not words_by("ustac", given) - words_by("ustac", whole), (name, chat)
            assert words_by("ustacr", "".join(spans)) == words_by("acr", whole), (name, chat)
            assert re.search(r"[>\]〉]\s*$", spans[-1]), (name, chat)
        assert accepted > len(chats) / 5, name
