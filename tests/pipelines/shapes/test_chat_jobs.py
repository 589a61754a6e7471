import csv
import datetime
import io
import json
import re
import shutil

import apache_beam as beam
import pyarrow as pa
import pytest
from apache_beam.testing.util import assert_that, equal_to

from conversations import AGAIN, ANSWER, ASK, KINDS, LATER, WEATHER, plain, say, source_of, with_template
from jobs import call, clean_run, hashes, parquet
from reference import GPT2
from tokenmill import DataError, SettingError, load_tokenizer
from tokenmill.chat import composer
from tokenmill_beam import ReadDocuments
from tokenmill_run import run_job

CHATS = plain(300)
MESSAGES = {"messages": "messages"}


@pytest.fixture
def mill(mill):
    mill.tokenizer = with_template(mill.tokenizer, mill.folder / "chat", source_of("qwen3"))
    return mill


def records(chats):
    return [{"messages": chat} for chat in chats]


def expected(mill, chats, **options):
    return [load_tokenizer(mill.tokenizer).encode_chat(chat, **options) for chat in chats]


def test_rows_are_those_of_transformers_with_the_marked_template(mill):
    from transformers import AutoTokenizer

    mill.tokenizer = with_template(mill.tokenizer, mill.folder / "llama", source_of("llama3"))
    mill.write(records(CHATS))
    manifest = mill.run(input=MESSAGES, output={"shard_size": 20_000})
    marked = {"chat_template": source_of("llama3_training"), "return_assistant_tokens_mask": True, "return_dict": True}
    theirs = AutoTokenizer.from_pretrained(mill.out / "tokenizer").apply_chat_template(CHATS, **marked)
    assert mill.ids() == theirs["input_ids"]
    assert [[int(label != -100) for label in row["labels"]] for row in mill.rows()] == theirs["assistant_masks"]
    assert manifest.statistics["trained"] == sum(map(sum, theirs["assistant_masks"]))
    assert manifest.statistics["checked_bytes"]


def test_padded_and_packed_rows_hold_each_conversation_whole(mill):
    mill.write(records(CHATS))
    wanted = expected(mill, CHATS)
    mill.run(input=MESSAGES, layout={"kind": "padded", "length": 900, "append_eos": True})
    assert [row["labels"] for row in mill.rows()] == [(one["labels"] + [-100] * 900)[:900] for one in wanted]
    mill.run(input=MESSAGES, layout={"kind": "packed", "length": 900}, output={"shuffle_seed": 1}, overwrite=True)
    found = []
    for row in mill.rows():
        for size in row["seq_lengths"]:
            found.append({name: row[name][:size] for name in ("input_ids", "labels")})
            row = {name: row[name][size:] for name in ("input_ids", "labels")}
    assert sorted(str(one) for one in found if set(one["labels"]) != {-100}) == sorted(map(str, wanted))


def test_what_is_too_long_or_teaches_nothing(mill):
    long_question = [say("user", "word " * 200), ANSWER]
    long_answer = [ASK, say("assistant", "word " * 200)]
    mill.write(records([[ASK, ANSWER], long_question, long_answer, [ASK], [ASK, ANSWER | {"weight": 0}]]))
    with pytest.raises(DataError, match=r"line 2: it takes .* \(or in a job, to drop\)"):
        mill.run(input=MESSAGES, layout={"kind": "packed", "length": 100})
    manifest = mill.run(input=MESSAGES, layout={"length": 100, "overflow": "truncate"}, overwrite=True)
    assert mill.ids() == [row["input_ids"][:100] for row in expected(mill, [[ASK, ANSWER], long_answer])]
    assert (manifest.truncated, manifest.dropped, manifest.statistics["untrained"]) == (1, 3, 3)


def test_every_format_gives_the_same_rows(mill):
    chats = [KINDS["two calls"], KINDS["system"], KINDS["reasoning"]]
    chats[0][1]["tool_calls"][1]["function"]["arguments"] = {"gauge": "north"}
    # Some versions of pyarrow sort a struct's keys.
    chats, tools = json.loads(json.dumps([chats, [[WEATHER], None, []]], sort_keys=True))
    wanted = [
        load_tokenizer(mill.tokenizer).encode_chat(chat, tools=own) for chat, own in zip(chats, tools, strict=True)
    ]
    as_text = {"messages": list(map(json.dumps, chats)), "tools": [json.dumps(own) if own else "" for own in tools]}
    sheet = io.StringIO()
    csv.writer(sheet).writerows([list(as_text), *zip(*as_text.values(), strict=True)])
    listed = [{"messages": chat, "tools": own} for chat, own in zip(chats, tools, strict=True)]
    keys = ["role", "content", "tool_calls", "name", "tool_call_id", "reasoning_content"]
    structs = pa.array([[{key: message.get(key) for key in keys} for message in chat] for chat in chats])
    files = {
        "a.jsonl": listed,
        "a.json": json.dumps(listed, indent=1).encode(),
        "a.csv": sheet.getvalue().encode(),
        "a.parquet": parquet(as_text),
        "b.parquet": parquet({"messages": structs, "tools": tools}),
    }
    for name, content in files.items():
        mill.run(input=MESSAGES | {"path": str(mill.write(content, name))}, overwrite=True)
        assert mill.rows() == wanted, name


def test_a_record_s_own_options_and_system_message(mill):
    (mill.folder / "own.jinja").write_text("{{ mood }}{{ loud }}" + source_of("smollm2"))
    mill.write(
        [
            {"chat": [ASK, ANSWER], "rules": "Be brief.", "chat_template_kwargs": {"mood": "glad"}},
            {"chat": [ASK, LATER]},
        ]
    )
    (mill.folder / "job.yaml").write_text(
        "input: {path: corpus, messages: chat, system: rules}\noutput: out\n"
        "tokenizer: {path: chat, chat_template: own.jinja, chat_options: {mood: calm, loud: false}}\n"
    )
    call("run", mill.folder / "job.yaml")
    first, second = mill.texts()
    assert first.startswith("gladFalsesystem\nBe brief.")
    assert second.startswith("calmFalsesystem\nYou are")
    assert (mill.out / "tokenizer/chat_template.jinja").read_text() == (mill.folder / "own.jinja").read_text()
    for value, printed in (("0", "0"), ("No", "False"), ("'false'", "false")):
        call("run", mill.folder / "job.yaml", "--overwrite", "--set", f"tokenizer.chat_options.loud={value}")
        assert mill.texts()[1].startswith(f"calm{printed}system")
    call("run", mill.folder / "job.yaml", "--overwrite")
    (mill.folder / "own.jinja").write_text("{{ loud }}{{ mood }}" + source_of("smollm2"))
    assert "the tokenizer's files" in call("run", mill.folder / "job.yaml", status=2)


def test_bad_records_are_named_or_listed_also_after_a_repair(mill):
    mill.write([*records(CHATS[:30]), {"messages": [say("narrator", "secret words")]}, {"messages": 5}, {}])
    with pytest.raises(DataError, match=r"a\.jsonl, line 31: the role of message 1 is 'narrator'.*\n.*skip"):
        mill.run(input=MESSAGES)
    job = {"input": MESSAGES | {"on_bad_record": "skip"}, "output": {"shuffle_seed": 1}}
    assert mill.run(**job, overwrite=True).rows == 30
    before = hashes(mill.out)
    assert [one["line"] for one in mill.rejected()] == [31, 32, 33]
    (mill.out / "rejected.jsonl").unlink()
    mill.run(**job)
    assert hashes(mill.out) == before == clean_run(mill, **job)


def test_values_are_shown_on_the_terminal_and_never_stored(mill):
    picky = "{{ raise_exception('No ' ~ mood) if mood }}{{ raise_exception('Too loud') if loud }}"
    mill.tokenizer = with_template(mill.tokenizer, mill.folder / "picky", picky + source_of("smollm2"))
    moody = {"messages": [ASK, ANSWER], "chat_template_kwargs": {"mood": "SECRET"}}
    loud = moody | {"chat_template_kwargs": {"loud": True}}
    mill.write([moody, loud, *records([[say("SECRET", "a")], *CHATS[:30]])])
    with pytest.raises(DataError, match="refuses it: No SECRET"):
        mill.run(input=MESSAGES)
    mill.run(input=MESSAGES | {"on_bad_record": "skip"}, overwrite=True)
    stored = (mill.out / "rejected.jsonl").read_text()
    assert len(mill.rejected()) == 3
    assert "SECRET" not in stored
    assert "refuses it: Too loud" in stored


def test_plan_inspect_and_the_report_show_what_is_trained_and_what_is_left_out(mill):
    mill.write(records([KINDS["reasoning"], [ASK, say("assistant", "<|im_end|>")]]))
    job = mill.job(input=MESSAGES)
    labels = [
        label
        for row in expected(mill, [KINDS["reasoning"], [ASK, say("assistant", "<|im_end|>")]])
        for label in row["labels"]
    ]
    share = f"{1 - labels.count(-100) / len(labels):.1%}"
    assert call("plan", job, "--json")["left_out"] == {"reasoning": 1}
    for said in (call("plan", job), call("run", job), call("inspect", mill.out)):
        assert f"{share} of the tokens" in said
        assert "reasoning in 1 record" in said
    assert "~<|im_start|>" in said
    assert "│<|im_end|>│" in said
    assert "in 1 document, kept as text" in said
    report = (mill.out / "report.html").read_text()
    assert share in report
    assert "Left out by the template" in report


def test_a_printed_date_is_recorded_and_kept(mill):
    mill.tokenizer = with_template(mill.tokenizer, mill.folder / "dated", source_of("llama3_2"))
    mill.write(records(CHATS[:5]))
    assert mill.run(input=MESSAGES).setting("tokenizer.chat_date") == datetime.date.today().isoformat()
    shutil.rmtree(mill.out)
    mill.run(input=MESSAGES, tokenizer={"path": str(mill.tokenizer), "chat_date": "2020-03-01"})
    assert "01 Mar 2020" in mill.texts()[0]
    before = hashes(mill.out)
    next(mill.out.glob("train/*")).unlink()
    mill.run(input=MESSAGES)
    assert hashes(mill.out) == before


def test_alpaca_as_text_or_through_the_template(mill):
    mill.write([{"instruction": "Add.", "input": "1 and 2", "output": " 3"}])
    fields = {"prompt": {"format": "{instruction}\n\n{input}"}, "completion": "output"}
    mill.run(input=fields, tokenizer=GPT2)
    assert mill.rows() == [
        {"input_ids": [4550, 13, 198, 198, 16, 290, 362, 513, 50256], "labels": [-100] * 7 + [513, 50256]}
    ]
    mill.run(input=fields, tokenizer={"path": str(mill.tokenizer), "chat_template": "default"}, overwrite=True)
    assert mill.rows() == expected(mill, [[say("user", "Add.\n\n1 and 2"), say("assistant", " 3")]])


@pytest.mark.parametrize("spell", [list, json.dumps])
def test_by_trl_s_own_preparation_completions_come_out_the_same(mill, spell):
    import datasets
    from transformers import AutoTokenizer
    from trl import SFTConfig, SFTTrainer

    from models import tiny_llama

    pairs = [{"prompt": chat[:-1], "completion": chat[-1:]} for chat in [*CHATS[:20], [ASK, ANSWER, AGAIN, LATER]]]
    mill.write([{key: spell(value) for key, value in pair.items()} for pair in pairs])
    mill.run(input={"prompt": "prompt", "completion": "completion"})
    config = SFTConfig(str(mill.folder / "checkpoints"), use_cpu=True, bf16=False, max_length=None)
    tokenizer = AutoTokenizer.from_pretrained(mill.tokenizer)
    trainer = SFTTrainer(
        tiny_llama(), config, train_dataset=datasets.Dataset.from_list(pairs), processing_class=tokenizer
    )
    batches = (trainer.data_collator([row]) for row in trainer.train_dataset)
    assert mill.rows() == [{name: batch[name][0].tolist() for name in ("input_ids", "labels")} for batch in batches]


def test_megatron_takes_conversations_only_without_a_mask(mill):
    mill.write(records(CHATS[:5]))
    with pytest.raises(SettingError, match=r"layout\.train_on: must be all"):
        mill.run(input=MESSAGES, output={"format": "megatron"})
    manifest = mill.run(input=MESSAGES, layout={"train_on": "all"}, output={"format": "megatron"})
    assert manifest.tokens == sum(len(row["input_ids"]) for row in expected(mill, CHATS[:5]))


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({}, r"input\.text: .*write `messages: messages`"),
        ({"input": {"text": "messages"}}, "holds conversations. Write `messages: messages`"),
        ({"input": MESSAGES, "tokenizer": GPT2}, r"tokenizer\.chat_template: .*has no chat template"),
        ({"input": MESSAGES, "tokenizer": {"kind": "words"}}, "only a pretrained tokenizer"),
        ({"input": MESSAGES, "tokenizer": {"path": GPT2, "chat_template": "a.jinja"}}, r"no file /.*a\.jinja"),
        ({"input": MESSAGES, "layout": {"kind": "windows", "length": 64}}, "windows have no place"),
        ({"input": MESSAGES, "layout": {"kind": "packed", "length": 64, "packing": "concat"}}, "across rows"),
        ({"input": MESSAGES | {"tools": "tool"}}, r"input\.tools: the input has no field 'tool'"),
        ({"input": {"prompt": "messages"}}, r"input\.completion: is required"),
        ({"layout": {"train_on": "last"}}, r"layout\.train_on: only applies with input\.messages"),
    ],
)
def test_mistakes_name_their_key(mill, sections, message):
    mill.write(records(CHATS[:5]))
    with pytest.raises(SettingError, match=message):
        mill.run(**sections)


def test_the_record_s_system_field_and_loss_mask_are_read_and_other_keys_are_named(mill):
    shared = [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b", "mask_me": 1}]
    rules = say("system", "Be brief.")
    mill.write(
        [
            {"messages": shared, "system": "Be brief.", "quality": 3},
            {"messages": [rules, ASK, ANSWER], "system": "Be brief."},
            {"messages": [ASK, ANSWER, AGAIN, LATER], "system": "Be brief.", "loss_mask": [0, 0, 0, 1]},
            {"messages": [ASK, ANSWER, AGAIN, LATER], "loss_mask": [True, False], "chat_template_kwargs": {"odd": 1}},
        ]
    )
    job = mill.job(input=MESSAGES)
    for said in (call("plan", job), call("run", job)):
        assert "fields quality; keys of messages mask_me, odd" in said
    assert mill.rows() == expected(
        mill,
        [
            [rules, say("user", "a"), say("assistant", "b")],
            [rules, ASK, ANSWER],
            [rules, ASK, ANSWER | {"weight": 0}, AGAIN, LATER],
            [ASK, ANSWER, AGAIN, LATER | {"weight": 0}],
        ],
    )
    mill.run(input=MESSAGES | {"system": ""}, overwrite=True)
    assert "Be brief." not in mill.texts()[0]


def test_reasoning_that_is_never_printed_stops_even_a_job_that_skips(mill):
    mill.tokenizer = with_template(mill.tokenizer, mill.folder / "r1", source_of("deepseek_r1_distill"))
    mill.write(records([[ASK, ANSWER], KINDS["inline reasoning"]]))
    with pytest.raises(SettingError, match=r"line 2: .*never prints reasoning.*\n.*input\.on_lost_reasoning: drop"):
        mill.run(input=MESSAGES | {"on_bad_record": "skip"})
    assert mill.run(input=MESSAGES | {"on_lost_reasoning": "drop"}).left_out == {"reasoning": 1}


@pytest.mark.transformers_5
@pytest.mark.parametrize("arguments", [[{"day": "2024-06-05"}], [{"a": 1, "b": None}, {"a": "x", "c": [1, "y"]}]])
def test_parquet_that_datasets_made_gives_the_rows_of_its_json_lines(mill, arguments):
    import datasets

    calls = [say("assistant", "", tool_calls=[{"function": {"name": "f", "arguments": one}}]) for one in arguments]
    parts = say("user", [{"type": "text", "text": 'say "é"\n'}] if len(arguments) > 1 else "a")
    lines = mill.write(records([[ASK, one, say("tool", "7"), ANSWER, parts, LATER] for one in calls]))
    mill.run(input=MESSAGES)
    wanted = mill.rows()
    loaded = datasets.load_dataset("json", data_files=str(lines), cache_dir=str(mill.folder / "cache"), split="train")
    loaded.to_parquet(mill.folder / "a.parquet")
    assert re.search("Json|timestamp", str(loaded.features))
    mill.run(input=MESSAGES | {"path": "a.parquet"}, overwrite=True)
    assert mill.rows() == wanted


def test_an_empty_completion_is_a_bad_record(mill):
    mill.write([{"prompt": "a", "completion": "b"}, {"prompt": "a", "completion": ""}])
    with pytest.raises(DataError, match="line 2: its completion is empty"):
        mill.run(input={"prompt": "prompt", "completion": "completion"})


def test_an_optional_field_of_a_format_string_is_empty_where_it_is_missing(mill):
    inputs = [{"input": "1 and 2"}, {}, {"input": None}, {"input": ""}]
    mill.write([{"instruction": "Add.", **one, "output": "3"} for one in inputs])
    fields = {"prompt": {"format": "{instruction}\nInput: {input}\n"}, "completion": "output"}
    with pytest.raises(DataError, match=r"line 2: it has no field 'input'\.\n.*\{input\?\}"):
        mill.run(input=fields)
    mill.run(input=fields | {"prompt": {"format": "{instruction}\nInput: {input?}\n"}})
    assert mill.texts() == ["Add.\nInput: 1 and 2\n3", *["Add.\nInput: \n3"] * 3]
    mill.run(input={"text": {"format": "<{input?}, {output}>"}}, overwrite=True)
    assert mill.texts()[:2] == ["<1 and 2, 3>", "<, 3>"]
    with pytest.raises(SettingError, match="no field 'inptu'"):
        mill.run(input={"text": {"format": "{inptu?}{output}"}})


@pytest.mark.parametrize("base", ["gpt2", "trained"])
def test_a_base_model_gets_a_template_s_tokens_and_stores_its_stop(mill, base):
    from transformers import AutoTokenizer

    (mill.folder / "chatml.jinja").write_text(source_of("smollm2"))
    mill.write([{"messages": chat, "text": chat[-1]["content"]} for chat in CHATS[:20]])
    tokenizer = {"path": GPT2, "chat_template": "chatml.jinja"}
    if base == "gpt2":
        with pytest.raises(SettingError, match=r"tokenizer\.add_tokens"):
            mill.run(input=MESSAGES, tokenizer=tokenizer)
        tokenizer["add_tokens"] = ["<|im_start|>", "<|im_end|>"]
    else:
        special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
        mill.run(tokenizer={"kind": "bpe", "max_size": 300, "special_tokens": special}, output={"path": "base"})
        tokenizer["path"] = str(mill.folder / "base/tokenizer")
    manifest = mill.run(input=MESSAGES, tokenizer=tokenizer)
    theirs = AutoTokenizer.from_pretrained(mill.out / "tokenizer")
    assert mill.ids() == theirs.apply_chat_template(CHATS[:20], return_dict=True)["input_ids"]
    assert (theirs.eos_token, theirs.pad_token) == ("<|im_end|>", "<|endoftext|>")
    assert manifest.tokenizer.eos_id == theirs.eos_token_id == (50258 if base == "gpt2" else 2)
    assert ("resize_token_embeddings(50259)" in (mill.out / "README.md").read_text()) == (base == "gpt2")
    assert run_job(mill.folder / "job.yaml").was_complete


@pytest.mark.parametrize("learned", [False, True])
def test_the_layout_s_end_and_pad_tokens_are_stored(mill, learned):
    mill.write(["a b", "c"])
    tokenizer = {"kind": "bpe", "max_size": 270, "special_tokens": ["</s>", "<s>", "<pad>"]} if learned else None
    layout = {"kind": "padded", "length": 8, "append_eos": True, "eos_token": "<s>", "pad_token": "</s>"}
    mill.run(tokenizer=tokenizer, layout=layout)
    stored = load_tokenizer(mill.out / "tokenizer")
    assert mill.ids()[1][1:3] == [stored.eos_id, stored.pad_id]
    assert (stored.id_to_token(stored.eos_id), stored.id_to_token(stored.pad_id)) == ("<s>", "</s>")
    assert run_job(mill.folder / "job.yaml").was_complete


@pytest.mark.parametrize("append_eos", [None, True])
def test_a_template_that_prints_no_last_stop_gets_the_one_of_its_earlier_answers(mill, append_eos):
    mill.tokenizer = with_template(mill.tokenizer, mill.folder / "glm", source_of("glm4moe"))
    mill.write(records([[ASK, ANSWER]]))
    mill.run(input=MESSAGES, layout={"append_eos": append_eos})
    stored = load_tokenizer(mill.out / "tokenizer")
    assert mill.rows()[0]["labels"][-1] == stored.eos_id == stored.token_to_id("<|user|>")


def test_a_template_without_any_stop_token_has_to_choose(mill):
    source = "{% for m in messages %}{{ m.role }}:\n{{ m.content }}\n{% endfor %}"
    mill.tokenizer = with_template(mill.tokenizer, mill.folder / "bare", source)
    mill.write(records([[ASK, ANSWER]]))
    with pytest.raises(SettingError, match=r"layout\.append_eos: must be set"):
        mill.run(input=MESSAGES)
    mill.run(input=MESSAGES, layout={"append_eos": True})
    assert mill.rows()[0]["labels"][-1] == 2


@pytest.mark.parametrize("clean", [{}, {"duplicates": "near", "min_chars": 1}])
def test_each_conversation_is_rendered_once_however_many_passes_follow(mill, monkeypatch, clean):
    rendered = []
    compose = composer.Composer.compose
    monkeypatch.setattr(composer.Composer, "compose", lambda self, chat: rendered.append(chat) or compose(self, chat))
    mill.write(records(plain(60)))
    mill.run(input=MESSAGES | {"tokens": 2000}, clean=clean, output={"shuffle_seed": 1}, runner={"workers": 1})
    assert len(rendered) == 60


def test_a_pipeline_s_own_filter_sees_no_markup(mill):
    mill.write(records([[ASK, ANSWER]]))
    with beam.Pipeline("FnApiRunner") as pipeline:
        documents = pipeline | ReadDocuments(mill.corpus, tokenizer=load_tokenizer(mill.tokenizer), **MESSAGES)
        texts = documents | beam.FlatMap(lambda batch: batch.texts.to_pylist())
        assert_that(texts, equal_to([f"{ASK['content']}\n{ANSWER['content']}"]))


def with_address(address):
    call_ = {"type": "function", "function": {"name": "mail", "arguments": {"to": [address], address: 1}}}
    return [
        say("system", f"You are {address}"),
        say("user", f"Write to {address}."),
        say("assistant", "", tool_calls=[call_]),
        say("tool", f'{{"size":1.10,"body":{json.dumps(json.dumps({address: chr(10) + address}))}}}\n{{}}'),
        say("assistant", f"Done, {address}", reasoning_content=f"So {address} has it."),
    ]


def test_all_that_a_conversation_says_is_redacted(mill):
    mill.write(records([with_address("ann@mill.org"), CHATS[0]]))
    manifest = mill.run(input=MESSAGES, clean={"redact": "email"})
    redacted = [with_address("email@example.com"), CHATS[0]]
    assert mill.rows() == [{key: one[key] for key in ("input_ids", "labels")} for one in expected(mill, redacted)]
    assert manifest.steps["redact"].rewritten == 1
    mill.run(input=MESSAGES, clean={"redact": "email"}, layout="records", output={"format": "jsonl"}, overwrite=True)
    [shard] = mill.out.glob("train/*")
    assert "mill.org" not in shard.read_text()
    assert json.loads(shard.read_text().splitlines()[0])["messages"][:4] == redacted[0][:4]


def test_a_kept_system_field_is_redacted_however_the_text_spells_it(mill):
    mill.write([{"messages": CHATS[0][-2:], "system": 'Be "kind".\nWrite to ann@mill.org'}])
    job = mill.job(input=MESSAGES | {"keep": "system"}, clean={"redact": "email"}, layout="records")
    call("run", job, "--set", "tokenizer=~")
    assert mill.rows()[0]["system"] == 'Be "kind".\nWrite to email@example.com'


def test_not_in_knows_a_completion_whether_or_not_it_became_messages(mill):
    mill.write({"prompt": "Who", "completion": answer} for answer in "ab")
    keys = {"prompt": "prompt", "completion": "completion"}
    as_messages = {"path": mill.tokenizer, "chat_template": "default"}
    mill.run(input=keys | {"limit": 1}, tokenizer=as_messages, output={"path": "earlier"})
    assert mill.run(input=keys, clean={"not_in": "earlier"}).removed_by == {"not_in": 1}


def test_a_completion_is_redacted_with_its_prompt_and_its_kept_copy(mill):
    mill.write([{"prompt": "To ann@mill.org: ", "completion": "from bob@mill.org"}])
    mill.run(input={"prompt": "prompt", "completion": "completion", "keep": "prompt"}, clean={"redact": "email"})
    assert mill.texts() == ["To email@example.com: from email@example.com"]
    assert mill.rows()[0]["prompt"] == "To email@example.com: "
