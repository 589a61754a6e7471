"""Which records share a split, and which are the same or alike. Both follow what a record says."""

import json
import random
import unicodedata

import pytest

from conversations import WEATHER, calling, result, say, source_of, with_template
from jobs import call, jsonl, parquet
from likeness import edited, made_up, real_texts
from tokenmill import DataError, SettingError

MESSAGES = {"messages": "messages"}
COMPLETIONS = {"prompt": "prompt", "completion": "completion"}
MASK = 2**64 - 1


@pytest.fixture
def mill(mill):
    mill.tokenizer = with_template(mill.tokenizer, mill.folder / "chat", source_of("qwen2_5"))
    return mill


def fraction_of(key):
    """The manual's formula."""

    def mix(value):
        value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 & MASK
        value = (value ^ value >> 27) * 0x94D049BB133111EB & MASK
        return value ^ value >> 31

    data = key.encode()
    state = (len(data) + 1) * 0x9E3779B97F4A7C15 & MASK
    data += bytes(8 - len(data) % 8)
    for start in range(0, len(data), 8):
        state = mix(state ^ int.from_bytes(data[start : start + 8], "little"))
    return state / 2**64


def chat(*texts, **fields):
    return {"messages": [say(("user", "assistant")[at % 2], text) for at, text in enumerate(texts)], **fields}


def text_of(seed, count):
    return " ".join(made_up(random.Random(seed), count))


def removed_lines(mill, records, **sections):
    mill.write(records)
    mill.run(**sections, overwrite=True)
    return [row["line"] for row in mill.removed()]


@pytest.mark.parametrize("form", ["messages", "texts", "prompt as messages", "dated"])
def test_a_prompt_s_answers_are_all_in_the_split_that_the_manual_s_formula_gives(mill, form):
    pairs = [(f"question {prompt}", f"answer {answer}") for answer in range(4) for prompt in range(50)]
    job = {"input": MESSAGES | {"keep": ["key"]}, "output": {"splits": {"validation": 0.3}}}
    records = [chat(*pair, key=pair[0]) for pair in pairs]
    records[0]["messages"].insert(0, say("system", "Be brief."))
    if form in ("texts", "prompt as messages"):
        job["input"] = COMPLETIONS | {"keep": ["key"]}
        sides = pairs if form == "texts" else [([say("user", one)], [say("assistant", other)]) for one, other in pairs]
        records = [
            {"prompt": prompt, "completion": completion, "key": key}
            for (prompt, completion), (key, _) in zip(sides, pairs, strict=True)
        ]
    if form == "dated":
        dated = with_template(mill.tokenizer, mill.folder / "dated", source_of("llama3_2"))
        job["tokenizer"] = {"path": str(dated), "chat_date": "2020-03-02"}
    mill.write(records)
    mill.run(**job)
    assert [row["key"] for row in mill.rows("validation")] == [key for key, _ in pairs if fraction_of(key) < 0.3]


@pytest.mark.parametrize("name", ["a.jsonl", "floats.jsonl", "a.csv", "a.parquet"])
@pytest.mark.parametrize("keep", [[], ["user"]])
def test_split_by_names_a_field_however_that_is_stored(mill, name, keep):
    users = [number % 40 for number in range(200)]
    texts = [f"{user} says {number}" for number, user in enumerate(users)]
    rows = list(zip(texts, users, strict=True))
    contents = {
        "a.jsonl": jsonl({"text": text, "user": user} for text, user in rows),
        "floats.jsonl": jsonl({"text": text, "user": float(user)} for text, user in rows),
        "a.csv": ("text,user\n" + "".join(f"{text},{user}\n" for text, user in rows)).encode(),
        "a.parquet": parquet({"text": texts, "user": users}),
    }
    mill.write(contents[name], name)
    mill.run(input={"keep": keep}, output={"splits": {"test": 0.3}, "split_by": "user"})
    assert mill.texts("test") == [text for text, user in rows if fraction_of(str(user)) < 0.3]
    assert list(mill.rows()[0]) == ["input_ids", *keep]


def test_a_split_key_that_is_missing_or_of_no_use_is_refused(mill):
    mill.write([{"text": "a", "user": "ann"}, {"text": "b"}])
    with pytest.raises(SettingError, match=r"output\.split_by: the input has no field 'usr'.*'user'"):
        mill.run(output={"splits": {"test": 0.3}, "split_by": "usr"})
    with pytest.raises(SettingError, match=r"output\.split_by: only applies with"):
        mill.run(output={"split_by": "user"})
    with pytest.raises(DataError, match="line 2: it has no value in 'user'"):
        mill.run(output={"splits": {"test": 0.3}, "split_by": "user"})


def test_a_default_key_that_would_skew_a_split_is_refused(mill):
    mill.write([chat("Hi" if number % 3 == 0 else f"q{number}", "Hello", f"m{number}", "a") for number in range(300)])
    job = {"input": MESSAGES, "output": {"splits": {"test": 0.1}}}
    assert "output.split_by: is needed, as 100 of 300" in call("plan", mill.job(**job), status=2)
    with pytest.raises(SettingError, match=r"output\.split_by"):
        mill.run(**job)
    assert not mill.out.exists()
    job["output"]["split_by"] = "messages"
    mill.run(**job)
    assert 15 < len(mill.rows("test")) < 45


def test_a_key_that_swells_a_small_split_is_found_at_the_end(mill):
    common = next(key for key in map(str, range(9999)) if fraction_of(key) < 0.01)
    mill.write([{"prompt": common if at % 12 == 0 else f"q{at}", "completion": f"a{at}"} for at in range(6000)])
    with pytest.raises(DataError, match=r"far above its share.*output\.split_by"):
        mill.run(input=COMPLETIONS, output={"splits": {"test": 0.01}})


@pytest.mark.parametrize("form", ["messages", "texts"])
def test_near_copies_are_also_alike_in_what_is_trained_on(mill, form):
    [passage] = real_texts(1, 600)
    pairs = [(f"{passage} {text_of(number, 6)}?", text_of(100 + number, 30)) for number in range(20)]
    pairs.append((edited(pairs[7][0], 2, 0), pairs[7][1].upper()))
    records = [chat(*pair) if form == "messages" else dict(zip(COMPLETIONS, pair, strict=True)) for pair in pairs]
    fields = MESSAGES if form == "messages" else COMPLETIONS
    assert removed_lines(mill, records, input=fields, clean={"duplicates": "near"}) == [21]


def test_later_turns_and_other_last_answers_of_a_conversation_are_no_copies(mill):
    texts = [text_of(number, 40) if number % 2 == 0 or number < 20 else "Yes." for number in range(30)]
    records = [chat(*texts[:end]) for end in range(2, 31, 2)] + [chat(*texts[:19], text_of(99, 10))]
    assert removed_lines(mill, records, input=MESSAGES, clean={"duplicates": "near"}) == []


@pytest.mark.parametrize(
    ("one", "other", "are_alike"),
    [
        ("the flour came on time and it was dry :)", "the flour came on time and it was dry :(", False),
        ("if count of sacks == wanted sacks then stop", "if count of sacks != wanted sacks then stop", False),
        ("the balance of the mill is now -250 pounds", "the balance of the mill is now 250 pounds", False),
        ("we have -1 sacks here and 2 sacks there", "we have 1 sacks here and -2 sacks there", False),
        ("The flour came on time, and it was dry.", 'the flour came "on time" and it was dry!!', True),
        (
            "le café était fermé à côté du moulin",
            unicodedata.normalize("NFD", "le café était fermé à côté du moulin"),
            True,
        ),
    ],
)
def test_symbols_count_in_short_texts_and_punctuation_does_not(mill, one, other, are_alike):
    assert removed_lines(mill, [one, other], clean={"duplicates": "near"}) == ([2] if are_alike else [])


@pytest.mark.parametrize("duplicates", ["exact", "near"])
def test_copies_have_the_same_label_or_tags(mill, duplicates):
    [text] = real_texts(1)
    records = [{"text": text, "label": label} for label in (1, 0, 1.0, "0")]
    assert removed_lines(mill, records, input={"label": "label"}, clean={"duplicates": duplicates}) == [3, 4]
    records = [{"words": list("abcdef"), "tags": list(tags)} for tags in ("OOOOOO", "OOBOOO", "OOOOOO")]
    fields = {"words": "words", "tags": "tags"}
    assert removed_lines(mill, records, input=fields, clean={"duplicates": duplicates}) == [3]


@pytest.mark.parametrize("duplicates", ["exact", "near"])
def test_conversations_are_the_same_only_with_the_same_loss_and_tools(mill, duplicates):
    mill.tokenizer = with_template(mill.tokenizer, mill.folder / "toolless", source_of("smollm2"))
    texts = real_texts(4)
    records = [chat(*texts) for _ in range(5)]
    records[1]["messages"][1]["weight"] = 0
    records[2]["tools"] = [WEATHER]
    records[3]["messages"] = [{"from": "human", "value": texts[0]}, *records[3]["messages"][1:]]
    records[4]["loss_mask"] = [0, 0, 0, 1]
    assert removed_lines(mill, records, input=MESSAGES, clean={"duplicates": duplicates}) == [4, 5]


def test_the_same_text_with_another_prompt_is_no_copy(mill):
    records = [{"prompt": "a b", "completion": " c"}, {"prompt": "a", "completion": " b c"}] * 2
    assert removed_lines(mill, records, input=COMPLETIONS, clean={"duplicates": "exact"}) == [3, 4]


def test_train_loses_what_shares_a_split_key_with_a_given_split_unless_that_is_common(mill):
    question = "How high is the river at the weir?"
    mill.write([chat(question, "Two metres."), chat("Hi", "Hello", "Is it wet?", "Yes.")], "test.jsonl")
    behind_rules = {"messages": [say("system", "Be helpful."), *chat(question, "Two metres.")["messages"]]}
    greetings = [chat("Hi", "Hello", f"question {number}", "No.") for number in range(12)]
    mill.write([behind_rules, chat(question, "I don't know."), chat("Another?", "No."), *greetings], "train.jsonl")
    mill.run(input=MESSAGES, clean={"duplicates": "exact"})
    found = [(row["line"], row["reason"], row["matched_file"], row["matched_line"]) for row in mill.removed()]
    assert found == [(1, "held_out", "test.jsonl", 1), (2, "held_out", "test.jsonl", 1)]
    mill.write([chat("Another?", "Yes.")], "test-2.jsonl")
    with pytest.raises(
        DataError, match=r"test-2\.jsonl, line 1 is a copy of train\.jsonl, line 3 or has its split key"
    ):
        mill.run(input=MESSAGES, clean={"duplicates": "exact"}, append=True)


QUESTION = 'Où est le "moulin" à vent?\nIl était près de la rivière en été, dit Éloïse'


@pytest.mark.parametrize(
    ("fields", "record"),
    [
        ({}, {"text": f"So: {unicodedata.normalize('NFD', QUESTION)}"}),
        ({}, {"text": QUESTION.replace("vent", "ｖｅ\xadｎｔ")}),
        (COMPLETIONS, {"prompt": QUESTION, "completion": "Ici"}),
        (COMPLETIONS, {"prompt": QUESTION[:30], "completion": QUESTION[30:]}),
        (MESSAGES, {"messages": [say("user", "a"), calling(QUESTION)]}),
        (MESSAGES, {"messages": [say("user", "a"), calling("b"), result(json.dumps({"found": [QUESTION]}))]}),
    ],
    ids=["NFD", "other forms", "at the seam", "across the seam", "arguments", "result"],
)
def test_an_evaluation_text_is_found_by_its_values(mill, fields, record):
    (mill.folder / "exam.jsonl").write_bytes(jsonl([QUESTION]))
    innocent = chat("a", "b", text="a", prompt="a", completion="b")
    assert removed_lines(mill, [innocent, record], input=fields, clean={"exclude": "exam.jsonl"}) == [2]


@pytest.mark.parametrize("words", [9, 13, 40])
@pytest.mark.parametrize("as_messages", [False, True])
def test_what_many_texts_of_a_set_share_identifies_none(mill, words, as_messages):
    instruction = text_of(-1, words)
    questions = [f"What is {text_of(number, 3 if number == 1 else 15)}" for number in range(30)]
    texts = [
        [say("system", instruction), say("user", one)] if as_messages else f"{instruction} {one}" for one in questions
    ]
    (mill.folder / "exam.jsonl").write_bytes(jsonl({"text": text} for text in texts))
    innocent = [f"{instruction} What is {text_of(100 + number, 15)}" for number in range(40)]
    short = questions[1] if as_messages else texts[1]
    lines = removed_lines(mill, [f"So: {questions[0]}", short, *innocent], clean={"exclude": "exam.jsonl"})
    assert lines == [1, 2]


def test_a_passage_that_a_set_repeats_is_still_looked_for(mill):
    passage = text_of(0, 50)
    (mill.folder / "exam.jsonl").write_bytes(jsonl([passage] * 20))
    assert removed_lines(mill, ["a", passage[100:400]], clean={"exclude": "exam.jsonl"}) == [2]


@pytest.mark.parametrize(
    ("condition", "meeting", "failing", "unclear"),
    [
        ({"min": 3}, ["4.5", " 3 ", "1e2"], ["2", "N/A", ""], ["4,5", "1,234", "4 stars", "2024-06-05"]),
        (
            {"min": "2024-06-01"},
            ["2024/06/05", "2024-6-5", "20240605", "2024.6.5", "2025"],
            ["2021", "2024/5"],
            ["2024"],
        ),
        ({"max": "2024-06"}, ["2021", "2024-6-30 23:59"], ["2024/7/1"], ["05/06/2024", "1717545600", "2024-13-01"]),
        ({"min": 2022}, ["2024/06/05", "2024-6-5", "2023"], ["2021", "2021/12/31"], ["6/5/24"]),
        (["2024-06-05", 4.5], ["2024/6/5", "4.50"], ["2024-06-06", "4,6"], ["4,5"]),
    ],
)
def test_a_condition_reads_a_value_or_makes_its_record_bad(mill, condition, meeting, failing, unclear):
    mill.write([{"text": f"is {value}", "value": value} for value in (*meeting, *failing, *unclear)])
    manifest = mill.run(input={"on_bad_record": "skip"}, clean={"where": {"value": condition}})
    assert mill.texts() == [f"is {value}" for value in meeting]
    assert (manifest.removed, manifest.rejected) == (len(failing), len(unclear))


@pytest.mark.parametrize("form", ["messages", "texts"])
def test_questions_on_one_passage_that_have_one_short_answer_are_no_copies(mill, form):
    [passage] = real_texts(1, 600)
    prompts = [f"{passage} {text_of(number, 6)}? " for number in range(5)]
    prompts.append(prompts[2].upper())
    records = [chat(one, "Yes") if form == "messages" else {"prompt": one, "completion": "Yes"} for one in prompts]
    fields = MESSAGES if form == "messages" else COMPLETIONS
    assert removed_lines(mill, records, input=fields, clean={"duplicates": "near"}) == [6]


def test_a_prompt_in_another_unicode_form_has_the_same_split(mill):
    keys = [f"été {number}" for number in range(30)]
    mill.write([chat(unicodedata.normalize(form, key), "Oui.", key=key) for key in keys for form in ("NFC", "NFD")])
    mill.run(input=MESSAGES | {"keep": ["key"]}, output={"splits": {"test": 0.3}})
    assert [row["key"] for row in mill.rows("test")] == [key for key in keys for _ in "12" if fraction_of(key) < 0.3]


def test_train_loses_a_held_out_prompt_however_that_is_spelled(mill):
    prompt = "Où est le café du moulin?"
    mill.write([chat(prompt, "Là.")], "test.jsonl")
    others = [unicodedata.normalize("NFD", prompt), f"{prompt}\n", prompt.lower(), "Où est le moulin?"]
    mill.write([chat(other, "Ici.") for other in others], "train.jsonl")
    mill.run(input=MESSAGES, clean={"duplicates": "exact"})
    assert [row["line"] for row in mill.removed()] == [1, 2, 3]
