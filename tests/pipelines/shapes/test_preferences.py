"""Preferences, feedback and prompts, in the layouts in which data sets have them."""

import json

import pytest

from conversations import AGAIN, ANSWER, ASK, LATER, WEATHER, say, source_of, with_template
from jobs import call, clean_run, hashes, parquet
from tokenmill import DataError, SettingError, load_tokenizer
from tokenmill_beam import Tracer

SIDES = {"chosen": "chosen", "rejected": "rejected"}
EXPLICIT = {"prompt": "prompt"} | SIDES
WORSE = say("assistant", "No idea.")
EARLIER = [say("system", "You keep a mill."), ASK, ANSWER]
WHOLE = {"chosen": [ASK, ANSWER], "rejected": [ASK, WORSE]}
TEXTS = {"prompt": ASK["content"], "chosen": ANSWER["content"], "rejected": WORSE["content"]}
OPENAI = {"prompt": "input.messages", "chosen": "preferred_output", "rejected": "non_preferred_output"}
SHAREGPT = {
    "prompt": [{"from": "human", "value": ASK["content"]}],
    "chosen": {"from": "gpt", "value": ANSWER["content"]},
    "rejected": {"from": "gpt", "value": WORSE["content"]},
}
LAYOUTS = {
    "explicit": (EXPLICIT, {"prompt": [ASK], "chosen": [ANSWER], "rejected": [WORSE]}),
    "implicit": (SIDES, WHOLE),
    "whole beside a text": (EXPLICIT, WHOLE | {"prompt": ASK["content"]}),
    "whole beside messages": (EXPLICIT, WHOLE | {"prompt": [ASK]}),
    "texts after messages": (EXPLICIT, TEXTS | {"prompt": [ASK]}),
    "sharegpt": (EXPLICIT, SHAREGPT),
    "openai": (OPENAI, {"input": {"messages": [ASK]}, "preferred_output": [ANSWER], "non_preferred_output": [WORSE]}),
}


@pytest.fixture
def mill(mill):
    mill.tokenizer = with_template(mill.tokenizer, mill.folder / "chat", source_of("qwen3"))
    return mill


def printed(mill, messages, **options):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(mill.tokenizer).apply_chat_template(messages, return_dict=True, **options)[
        "input_ids"
    ]


def records(mill, split="train"):
    return [
        json.loads(line) for path in sorted(mill.out.glob(f"{split}/*.jsonl")) for line in path.read_text().splitlines()
    ]


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("file", ["a.jsonl", "a.parquet"])
def test_each_layout_of_a_pair_gives_the_same_row_and_the_same_record(mill, name, file):
    keys, record = LAYOUTS[name]
    mill.write([record] if file == "a.jsonl" else parquet({key: [value] for key, value in record.items()}), file)
    mill.run(input=keys)
    assert mill.rows() == [{f"{side}_ids": printed(mill, WHOLE[side]) for side in SIDES}]
    mill.run(input=keys, layout="records", output={"format": "jsonl"}, overwrite=True)
    assert records(mill) == [LAYOUTS["explicit"][1] | {"tools": None, "chat_template_kwargs": {}}]


def test_tools_beside_nested_messages_and_a_history_are_printed(mill):
    record = LAYOUTS["openai"][1] | {"input": {"messages": [AGAIN], "tools": [WEATHER]}, "history": [["Hm?", "Yes."]]}
    mill.write([record])
    mill.run(input=OPENAI)
    wanted = [say("user", "Hm?"), say("assistant", "Yes."), AGAIN, ANSWER]
    assert mill.rows()[0]["chosen_ids"] == printed(mill, wanted, tools=[WEATHER])


def test_plain_sides_end_in_the_end_token_and_a_job_without_the_keys_is_told_them(mill):
    mill.write([TEXTS])
    with pytest.raises(SettingError, match="`prompt: prompt, chosen: chosen, rejected: rejected`"):
        mill.run()
    manifest = mill.run(input=EXPLICIT)
    tokenizer = load_tokenizer(mill.tokenizer, special_text="parse")
    wanted = [tokenizer.encode(TEXTS["prompt"] + TEXTS[side] + "</s>") for side in SIDES]
    assert list(mill.rows()[0].values()) == wanted
    assert manifest.tokens == sum(map(len, wanted))


@pytest.mark.parametrize("as_messages", [False, True])
def test_sides_that_are_equal_or_would_be_cut_to_equal_ones_are_bad_records(mill, as_messages):
    long = "river " * 60
    pairs = [("a", "b", "b"), (long, "b", "c"), ("a", f"b {long}", f"c {long}"), ("a", "b", "c")]
    mill.write([dict(zip(EXPLICIT, pair, strict=True)) for pair in pairs])
    job = {"layout": {"length": 50, "overflow": "truncate"}}
    job["tokenizer"] = {"path": str(mill.tokenizer), "chat_template": "default" if as_messages else None}
    with pytest.raises(DataError, match="line 1: its chosen and its rejected side are the same"):
        mill.run(input=EXPLICIT, **job)
    manifest = mill.run(input=EXPLICIT | {"on_bad_record": "skip"}, **job)
    assert [(one["line"], "first 50 tokens" in one["reason"]) for one in mill.rejected()] == [(1, False), (2, True)]
    assert [len(side) for side in mill.rows()[0].values()] == [50, 50]
    assert (manifest.rows, manifest.truncated) == (2, 1)


def test_bounds_and_the_length_hold_for_each_side(mill):
    pairs = [("four", "five"), ("x", "five"), ("four", "river " * 60), ("four " * 5, "five " * 5)]
    mill.write([dict(zip(SIDES, pair, strict=True)) for pair in pairs])
    mill.run(input=SIDES, clean={"min_chars": 2, "max_chars": 25})
    assert [(one["line"], one["reason"]) for one in mill.removed()] == [(2, "min_chars"), (3, "max_chars")]
    longest = max(map(len, mill.rows()[1].values()))
    mill.run(input=SIDES, clean={"max_tokens": longest}, overwrite=True)
    assert [one["line"] for one in mill.removed()] == [3]
    with pytest.raises(DataError, match="line 3: it takes"):
        mill.run(input=SIDES, layout={"length": longest}, overwrite=True)
    assert mill.run(input=SIDES, layout={"length": longest, "overflow": "drop"}, overwrite=True).dropped == 1


def pairs_for(prompts, make):
    return [
        make(f"Is it day {day}? Say so.", f"Yes, {way}.", f"Yes, not {way}.") for day in range(prompts) for way in "abc"
    ]


@pytest.mark.parametrize(
    "make",
    [
        lambda ask, *sides: {key: f"{ask} {side}" for key, side in zip(SIDES, sides, strict=True)},
        lambda ask, *sides: {
            key: [say("user", ask), say("assistant", side)] for key, side in zip(SIDES, sides, strict=True)
        },
    ],
    ids=["texts", "messages"],
)
def test_a_prompt_s_pairs_share_a_split_though_it_is_implicit(mill, make):
    mill.write([pair | {"day": place // 3} for place, pair in enumerate(pairs_for(60, make))])
    mill.run(input=SIDES | {"keep": ["day"]}, output={"splits": {"validation": 0.3}})
    train, validation = ({row["day"] for row in mill.rows(split)} for split in ("train", "validation"))
    assert len(train) + len(validation) == 60
    assert 8 < len(validation) < 30


@pytest.mark.parametrize("as_messages", [False, True])
def test_pairs_are_cleaned_mixed_and_traced(mill, as_messages):
    pairs = pairs_for(20, lambda *texts: dict(zip(EXPLICIT, texts, strict=True)))
    swapped = pairs[0] | {"chosen": pairs[0]["rejected"], "rejected": pairs[0]["chosen"]}
    exam = "the quick brown fox jumps over the lazy dog and runs far away from the old mill"
    mill.write([*pairs[:30], pairs[0], swapped, TEXTS | {"rejected": exam}, TEXTS | {"rejected": "Ask ann@mill.org"}])
    mill.write(pairs[30:], "b.jsonl")
    (mill.folder / "exam.txt").write_text(exam)
    sources = {name: {"path": f"corpus/{name}.jsonl"} for name in "ab"}
    job = {
        "input": EXPLICIT | {"path": None, "sources": sources},
        "tokenizer": {"path": str(mill.tokenizer), "chat_template": "default" if as_messages else None},
        "clean": [{"exclude": "exam.txt", "duplicates": "near"}, {"redact": "email"}],
        "output": {"shuffle_seed": 1, "shard_size": 2000},
    }
    mill.run(**job)
    assert [one["line"] for one in mill.removed()] == [31, 33]
    tracer, tokenizer = Tracer(mill.out), load_tokenizer(mill.tokenizer)
    [match] = tracer.text("example.com")["matches"]
    assert (match["source"], match["line"]) == ("a", 34)
    assert "Ask " in tokenizer.decode(mill.rows()[match["row"]]["rejected_ids"])
    assert hashes(mill.out) == clean_run(mill, **job)
    call("verify", mill.out)


def test_inspect_plan_and_the_report_show_both_sides_and_what_tells_them_apart(mill):
    mill.write([WHOLE])
    mill.run(input=SIDES)
    for shown in (call("inspect", mill.out), call("plan", mill.job(input=SIDES))):
        chosen, rejected = shown.replace("│", "").split("chosen ‖ rejected")[1].split(" ‖ ")[:2]
        assert "Two" in chosen
        assert "No" in rejected
        assert "~H" in chosen
        assert "~H" in rejected
    assert "chosen ‖ rejected" in (mill.out / "report.html").read_text()


@pytest.mark.parametrize(
    ("keys", "layout", "complaint"),
    [
        (EXPLICIT, {"kind": "packed", "length": 64}, "must be ragged or records"),
        (EXPLICIT, {"train_on": "last"}, "layout.train_on: only applies"),
        (EXPLICIT, {"overflow": "turns", "length": 64}, "can only be turns"),
        ({"chosen": "chosen"}, {}, "input.rejected: is required"),
        ({"prompt": "prompt"}, {}, "Prompts alone are for layout: records"),
        ({"prompt": "prompt", "completion": "chosen", "label": "good"}, {}, "only in layout: records"),
    ],
)
def test_rows_that_have_no_place_for_a_shape_are_refused(mill, keys, layout, complaint):
    mill.write([TEXTS | {"good": True}])
    with pytest.raises(SettingError, match=complaint):
        mill.run(input=keys, layout=layout)


def test_a_prompt_s_length_counts_its_generation_prompt_and_its_record_has_the_options(mill):
    prompts = [[*EARLIER, AGAIN], [*EARLIER, AGAIN | {"content": "And the mill race now?"}], [ASK, LATER]]
    mill.write([{"prompt": prompt, "answer": 2} for prompt in prompts])
    options = {"enable_thinking": False}
    length = len(printed(mill, prompts[0], add_generation_prompt=True, **options))
    mill.run(
        input={"prompt": "prompt", "keep": ["answer"], "on_bad_record": "skip"},
        tokenizer={"path": str(mill.tokenizer), "chat_options": options},
        clean={"min_tokens": length, "max_tokens": length},
        layout="records",
        output={"format": "jsonl"},
    )
    assert records(mill) == [{"prompt": prompts[0], "tools": None, "chat_template_kwargs": options, "answer": 2}]
    assert [one["reason"] for one in mill.rejected()] == ["its prompt ends with an answer"]


@pytest.mark.parametrize("exchange", [("Hm?", "Yes."), ([ASK], [ANSWER])])
def test_feedback_has_a_label_that_is_true_or_false_and_counts_for_duplicates(mill, exchange):
    record = dict(zip(("prompt", "completion"), exchange, strict=True))
    mill.write([record | {"good": label} for label in (True, 0, "TRUE", "maybe")])
    keys = {"prompt": "prompt", "completion": "completion", "label": "good", "on_bad_record": "skip"}
    mill.run(
        input=keys, clean=[{"duplicates": "exact"}, {"redact": "ip"}], layout="records", output={"format": "jsonl"}
    )
    assert [(one["completion"], one["label"]) for one in records(mill)] == [(exchange[1], True), (exchange[1], False)]
    assert [one["line"] for one in mill.rejected()] == [4]


def test_a_system_message_beside_plain_prompts_is_not_lost_in_silence(mill):
    sides = {side: TEXTS[side] for side in SIDES}
    mill.write([sides | {"question": "Why?", "system": system} for system in ("", "Be brief.")])
    with pytest.raises(SettingError, match="`prompt: question, chosen"):
        mill.run()
    keys = SIDES | {"prompt": "question"}
    with pytest.raises(SettingError, match=r"line 2: it has a system message.*\n.*chat_template"):
        mill.run(input=keys)
    assert mill.run(input=keys | {"system": ""}).rows == 2
    assert "fields question" in call("plan", mill.job(input=SIDES | {"system": ""}))


def test_feedback_is_not_taken_for_completions(mill):
    mill.write([{"prompt": [ASK], "completion": [WORSE], "label": False}])
    with pytest.raises(SettingError, match="completion: completion, label: label`"):
        mill.run()


def test_whole_conversations_may_begin_with_a_greeting_and_must_hold_their_prompt(mill):
    prompt = [say("assistant", "Good day."), ASK]
    pair = {"prompt": prompt, "chosen": [*prompt, ANSWER], "rejected": [*prompt, WORSE]}
    mill.write([pair, WHOLE | {"prompt": [AGAIN]}])
    mill.run(input=EXPLICIT | {"on_bad_record": "skip"}, layout="records", output={"format": "jsonl"})
    assert [(one["prompt"], one["chosen"]) for one in records(mill)] == [(prompt, [ANSWER])]
    assert "leave out input.prompt" in mill.rejected()[0]["reason"]


def test_a_pair_that_redaction_makes_equal_is_a_bad_record(mill):
    mill.write([TEXTS, TEXTS | {"chosen": "Ask a@mill.org", "rejected": "Ask b@mill.org"}, TEXTS | {"prompt": "?"}])
    with pytest.raises(DataError, match=r"line 2: once it is rewritten.*on_bad_record"):
        mill.run(input=EXPLICIT, clean={"redact": "email"})
    assert mill.run(input=EXPLICIT | {"on_bad_record": "skip"}, clean={"redact": "email"}, overwrite=True).rows == 2
    assert [one["line"] for one in mill.rejected()] == [2]
