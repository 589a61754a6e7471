"""Every chat template that TRL ships, against `apply_chat_template` and the twins that have generation marks."""

import contextlib
import re
from collections import Counter

import pytest

from conversations import KINDS, TEMPLATES, plain, say, source_of, tools_for, with_template
from jobs import ROOT
from tokenmill import load_tokenizer
from tokenmill.chat.composer import compose_each
from tokenmill.chat.messages import read_conversation
from tokenmill.chat.skeletons import Skeletons

pytestmark = pytest.mark.slow

NAMES = sorted(path.stem for path in TEMPLATES.glob("*.jinja") if not path.stem.endswith("_training"))
TAKING_PARTS = ("idefics", "llava", "smolvlm")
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
        row = ours.encode_chat(messages, tools=tools_for(messages))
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
    assert "identical in {same:,} and differ in {scaffolding:,}".format(**counts) in manual, counts


@pytest.mark.parametrize("part", range(2))
def test_every_shipped_template_gives_the_same_through_the_shortcut(tiny, tmp_path, part):
    odd = ["", " ", "a\n", "\n a", "<think>a</think>b", "<tool_response>a</tool_response>", "/no_think", "user", "</s>"]
    openings = ["<think>a", "</think>a", "assistant a"]
    chats = plain(16, longest=5) + [[say("user", "a"), say("assistant", text)] for text in odd * 2 + openings]
    chats += [[say("system", text), say("user", text), say("assistant", "b")] for text in odd * 2]
    conversations = list(map(read_conversation, chats))
    shortened = 0
    for name in NAMES[part::2]:
        spec = load_tokenizer(with_template(tiny, tmp_path / name, source_of(name))).chat_spec({}, None, "assistant")
        filled = Skeletons(spec).fill(conversations)
        taken = [one for one, done in zip(conversations, filled, strict=True) if done]
        assert compose_each(spec, taken) == list(filter(None, filled)), name
        shortened += len(taken) >= 10
    assert shortened > 0.9 * len(NAMES) / 2
