"""Rows that end with an earlier answer, sources with settings of their own, and other layouts of conversations."""

import pytest

from conversations import AGAIN, ANSWER, ASK, LATER, WEATHER, calling, plain, say, source_of, with_template
from jobs import clean_run, hashes
from tokenmill import DataError, SettingError, load_tokenizer
from tokenmill_beam import Tracer

MESSAGES = {"messages": "messages"}
ALPACA = {"prompt": {"format": "{instruction}\n\n{input?}"}, "completion": "output"}


@pytest.fixture
def mill(mill):
    mill.base = mill.tokenizer
    mill.tokenizer = with_template(mill.tokenizer, mill.folder / "chat", source_of("qwen3"))
    return mill


def with_reasoning(chat, rng):
    return [
        one | {"reasoning_content": "Hm. " * rng.randrange(1, 30)} if one["role"] == "assistant" else one
        for one in chat
    ]


def prefixes(chat):
    return [chat[: place + 1] for place, one in enumerate(chat) if one["role"] == "assistant" and one.get("weight", 1)]


def test_each_answer_gets_a_row_that_ends_with_it_after_cleaning_and_splitting(mill, rng):
    chats = [with_reasoning(chat, rng) for chat in plain(40)] + [[ASK, ANSWER | {"weight": 0}, AGAIN, LATER]]
    mill.write([{"messages": chat, "n": place} for place, chat in enumerate([*chats, chats[0]])])
    job = {"input": MESSAGES | {"keep": ["n"]}, "clean": {"duplicates": "exact"}, "layout": {"train_on": "each"}}
    manifest = mill.run(**job, output={"splits": {"validation": 0.3}})
    rows = sorted(mill.rows() + mill.rows("validation"), key=lambda row: row["n"])
    tokenizer = load_tokenizer(mill.tokenizer)
    assert rows == [
        tokenizer.encode_chat(prefix, train_on="last") | {"n": place}
        for place, chat in enumerate(chats)
        for prefix in prefixes(chat)
    ]
    assert {row["n"] for row in mill.rows()}.isdisjoint(row["n"] for row in mill.rows("validation"))
    assert (manifest.documents, manifest.dropped) == (42, 0)
    assert "left_out_reasoning" not in manifest.statistics
    longest = max(range(40), key=lambda place: len(chats[place]))
    assert len(Tracer(mill.out).record("a.jsonl", longest + 1)["rows"]) == 3


def test_rows_for_each_answer_are_packed_under_a_budget_and_bounds_go_by_the_conversation(mill):
    mill.write([{"messages": chat} for chat in plain(80)])
    layout = {"train_on": "each", "kind": "packed", "length": 700}
    job = {
        "input": MESSAGES | {"tokens": 9000},
        "clean": {"max_tokens": 250},
        "layout": layout,
        "output": {"shuffle_seed": 1},
    }
    assert mill.run(**job).tokens == pytest.approx(9000, abs=400)
    tokenizer = load_tokenizer(mill.tokenizer)
    lengths = [len(tokenizer.encode_chat(chat)["input_ids"]) for chat in plain(80)]
    assert [one["line"] for one in mill.removed()] == [line for line, one in enumerate(lengths, 1) if one > 250]
    assert hashes(mill.out) == clean_run(mill, **job)


@pytest.mark.parametrize("train_on", ["assistant", "last", "all"])
def test_a_long_conversation_ends_with_the_last_whole_answer_that_fits(mill, rng, train_on):
    chats = [with_reasoning([*chat, AGAIN, LATER], rng) for chat in plain(60)]
    mill.write([{"messages": chat} for chat in chats])
    manifest = mill.run(input=MESSAGES, layout={"length": 230, "overflow": "turns", "train_on": train_on})
    tokenizer = load_tokenizer(mill.tokenizer)
    each = [[tokenizer.encode_chat(prefix, train_on=train_on) for prefix in prefixes(chat)] for chat in chats]
    fitting = [[row for row in rows if len(row["input_ids"]) <= 230] for rows in each]
    assert mill.rows() == [rows[-1] for rows in fitting if rows]
    assert manifest.dropped == fitting.count([]) > 0
    assert (
        manifest.truncated
        == sum(bool(own) and own[-1] != rows[-1] for own, rows in zip(fitting, each, strict=True))
        > 0
    )


@pytest.mark.parametrize("order", [1, -1])
def test_sources_have_their_own_loss_and_options_and_a_text_is_trained_whole(mill, order):
    chat, text = [ASK, ANSWER, AGAIN, say("assistant", "Ask ann@mill.org")], "Write <|im_end|> to ann@mill.org"
    mill.write([{"messages": chat, "n": 1}])
    mill.write([{"text": text, "n": 1}], "b.jsonl")
    (mill.tokenizer / "chat_template.jinja").write_text("{{ mood }}" + source_of("qwen2_5"))
    sources = {
        "texts": {"path": "corpus/b.jsonl"},
        "usual": {"path": "corpus/a.jsonl", **MESSAGES},
        "own": {"path": "corpus/a.jsonl", **MESSAGES, "train_on": "each", "chat_options": {"mood": "Calm"}},
    }
    mill.run(
        input={"path": None, "sources": dict(list(sources.items())[::order])},
        clean=[{"redact": "ip"}, {"where": {"n": {"top": "100%"}}}, {"redact": "email"}],
        output={"shuffle_seed": 2},
    )
    tokenizer = load_tokenizer(mill.tokenizer)
    chat[-1]["content"] = "Ask email@example.com"
    ids = [
        *tokenizer.encode(text.replace("ann@mill.org", "email@example.com")),
        load_tokenizer(mill.out / "tokenizer").eos_id,
    ]
    wanted = [
        {
            "input_ids": ids,
            "labels": [-100] * len(tokenizer.template.prefix) + ids[len(tokenizer.template.prefix) :],
            "source": "texts",
        },
        tokenizer.encode_chat(chat) | {"source": "usual"},
        *(tokenizer.encode_chat(one, train_on="last", mood="Calm") | {"source": "own"} for one in prefixes(chat)),
    ]
    assert sorted(mill.rows(), key=str) == sorted(wanted, key=str)


def test_alpaca_s_history_comes_before_its_prompt(mill):
    first = {"instruction": "Add.", "input": "1 1", "output": "2", "history": [["Hm?", "Yes."]], "system": "Be exact."}
    mill.write([first, {"instruction": "Wait.", "input": "", "output": "Yes.", "history": []}])
    with pytest.raises(SettingError, match=r"line 1: it has a history.*\n.*chat_template"):
        mill.run(input=ALPACA)
    mill.run(input=ALPACA, tokenizer={"path": str(mill.tokenizer), "chat_template": "default"})
    tokenizer = load_tokenizer(mill.tokenizer)
    before = [say("system", "Be exact."), say("user", "Hm?"), say("assistant", "Yes."), say("user", "Add.\n\n1 1")]
    assert mill.rows() == [
        tokenizer.encode_completion(before, [say("assistant", "2")]),
        tokenizer.encode_completion([say("user", "Wait.")], [say("assistant", "Yes.")]),
    ]


def test_anthropic_s_blocks_give_the_row_of_openai_s_messages(mill):
    calls = calling("Avon", "Wye", content="I will look.") | {"reasoning_content": "Two rivers."}
    uses = [
        {"type": "tool_use", "id": one["id"], "name": "river_level", "input": one["function"]["arguments"]}
        for one in calls["tool_calls"]
    ]
    results = [
        {"type": "tool_result", "tool_use_id": "call00001", "content": [{"type": "text", "text": "3 m"}]},
        {"type": "tool_result", "tool_use_id": "call00000", "content": "2 m"},
    ]
    thinking = [
        {"type": "thinking", "thinking": "Two rivers.", "signature": "x"},
        {"type": "redacted_thinking", "data": "x"},
    ]
    messages = [
        ASK,
        say("assistant", [*thinking, {"type": "text", "text": "I will look."}, *uses]),
        say("user", results),
        ANSWER,
    ]
    tool = {
        "name": "river_level",
        "description": WEATHER["function"]["description"],
        "input_schema": WEATHER["function"]["parameters"],
    }
    mill.write(
        [
            {
                "system": [{"type": "text", "text": "Be exact."}],
                "messages": messages,
                "tools": [tool],
                "loss_mask": [0, 1, 0, 0],
            }
        ]
    )
    mill.run(input=MESSAGES)
    usual = [say("system", "Be exact."), ASK, calls, say("tool", "2 m"), say("tool", "3 m"), ANSWER | {"weight": 0}]
    tokenizer = load_tokenizer(mill.tokenizer)
    assert mill.rows() == [tokenizer.encode_chat(usual, tools=[WEATHER])]
    with pytest.raises(DataError, match="belongs to another role"):
        tokenizer.encode_chat([say("user", uses), ANSWER])


def test_a_template_is_borrowed_from_another_model_s_folder_or_from_the_hub(mill):
    mill.write([{"messages": [ASK, ANSWER]}])
    for lender, start in (("chat", "<|im_start|>user"), ("HuggingFaceTB/SmolLM2-135M-Instruct", "<|im_start|>system")):
        tokenizer = {"path": str(mill.base), "chat_template": lender}
        with pytest.raises(SettingError, match=r"tokenizer\.add_tokens"):
            mill.run(input=MESSAGES, tokenizer=tokenizer, overwrite=True)
        mill.run(input=MESSAGES, tokenizer=tokenizer | {"add_tokens": ["<|im_start|>", "<|im_end|>"]}, overwrite=True)
        stored = load_tokenizer(mill.out / "tokenizer")
        assert stored.decode(mill.ids()[0], skip_special_tokens=False).startswith(start)
        assert mill.rows() == [stored.encode_chat([ASK, ANSWER])]
        assert str(mill.folder) not in (mill.out / "manifest.json").read_text()
    with pytest.raises(SettingError, match=r"tokenizer\.chat_template: .* has no chat template"):
        mill.run(input=MESSAGES, tokenizer={"path": str(mill.tokenizer), "chat_template": str(mill.base)})
