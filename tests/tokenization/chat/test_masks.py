"""What is trained with templates of awkward habits, and what is refused."""

import datetime
import decimal
import json
import re

import pytest

from conversations import AGAIN, ANSWER, ASK, KINDS, LATER, WEATHER, calling, result, say, source_of, trained
from reference import GPT2
from tokenmill import DataError, SettingError, load_tokenizer
from tokenmill.chat.composer import composer_for
from tokenmill.chat.reading.messages import Context, read_conversation

END = "<|im_end|>\n"
TWO_TURNS = [say("user", "first"), say("assistant", "one"), say("user", "second"), say("assistant", "two")]


def each(body, before="", after=""):
    return before + "{% for m in messages %}" + body + "{% endfor %}" + after


def prompting(header):
    return "{% if add_generation_prompt %}" + header + "{% endif %}"


TURN = "<|begin|>{{ m.role }}\n{{ m.content }}<|done|>"
CALLS = "{% for call in m.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}"
CALLING_TURN = TURN.replace("<|done|>", CALLS + "<|done|>")
PROMPT = prompting("<|begin|>assistant\n")


def text_of(tokenizer, messages, **options):
    return tokenizer.decode(tokenizer.encode_chat(messages, **options)["input_ids"], skip_special_tokens=False)


@pytest.mark.parametrize(
    ("source", "end"),
    [
        (each(TURN, after="<|begin|>rules: Answer in one word.<|done|>" + PROMPT), "<|done|>"),
        (each(TURN, after="<|begin|>rules: {{ messages | length }} so far<|done|>" + PROMPT), "<|done|>"),
        (each("{{ '<|begin|>hint: one<|done|>' if loop.index == 3 }}" + TURN, after=PROMPT), "<|done|>"),
        (each(TURN, after="<|begin|>assistant\n\n"), "<|done|>"),
        (
            each(
                "<|begin|>{% if m.role == 'user' %}<|you|>{{ m.content }}"
                "{% else %}<|me|><|text|>{{ m.content }}<|/text|>{% endif %}<|done|>",
                after="<|begin|><|me|>" + prompting("<|text|>"),
            ),
            "<|/text|><|done|>",
        ),
        (
            each("{{ '<|you|>' if m.role == 'user' else '<|me|>' }}{{ m.content }}", after=prompting("<|me|>")),
            "<|you|>",
        ),
    ],
    ids=["closing rules", "rules that vary", "a hint between", "always a header", "half a header", "no stop"],
)
def test_each_answer_is_trained_through_its_stop_and_no_further(with_source, source, end):
    tokenizer = with_source(source)
    assert trained(tokenizer, TWO_TURNS) == ["one" + end, "two" + end]
    assert trained(tokenizer, TWO_TURNS[:3]) == ["one" + end]
    row = tokenizer.encode_completion(TWO_TURNS[:3], TWO_TURNS[3:])
    assert row == tokenizer.encode_chat(TWO_TURNS, train_on="last")


def test_a_template_that_needs_tools_is_probed_with_some(with_source):
    tokenizer = with_source(each(CALLING_TURN, "{% for t in tools %}{{ t.function.name }}{% endfor %}", PROMPT))
    assert trained(tokenizer, TWO_TURNS, tools=[WEATHER]) == ["one<|done|>", "two<|done|>"]
    assert trained(tokenizer, TWO_TURNS, tools=[]) == ["one<|done|>", "two<|done|>"]
    call, answer = trained(tokenizer, KINDS["call and result"], tools=[WEATHER])
    assert call == '{"name": "river_level", "arguments": {"river": "Avon"}}<|done|>'
    assert answer == ANSWER["content"] + "<|done|>"


@pytest.mark.parametrize("content", [None, "", []])
def test_a_template_that_prints_a_call_only_beside_null_content_gets_that(with_source, content):
    body = TURN.replace("{{ m.content }}", "{{ m.tool_calls[0].function.name if m.content is none else m.content }}")
    tokenizer = with_source(each(body, after=PROMPT))
    assert trained(tokenizer, [ASK, calling("Avon", content=content)]) == ["river_level<|done|>"]
    with pytest.raises(DataError, match="loses a call in message 2"):
        tokenizer.encode_chat([ASK, calling("Avon", content="I will look.")])


@pytest.mark.parametrize("train_on", ["assistant", "all"])
@pytest.mark.parametrize(
    ("name", "chat", "lost"),
    [
        ("smollm2", KINDS["call"], "a call in message 2"),
        ("gptoss", [ASK, calling("Avon", "Avon")], "a call in message 2"),
        ("llama3_1", KINDS["text and call"], r"the text of message 2 \(assistant\)"),
        ("mistral_7b_v0_3", KINDS["system"], r"the text of message 1 \(system\)"),
        ("phi3", [ASK, ANSWER, result("a")], r"the text of message 3 \(tool\)"),
        ("qwen3", [ASK, say("assistant", "Well, <think>Look.</think>Two.")], "the text of message 2"),
        ("qwen3", [ASK, say("assistant", "<think>Look.</think>e</think>Two.")], "the text of message 2"),
    ],
)
def test_what_a_template_loses_makes_a_bad_record(with_source, name, chat, lost, train_on):
    with pytest.raises(DataError, match=f"the chat template loses {lost}"):
        with_source(source_of(name)).encode_chat(chat, train_on=train_on)


@pytest.mark.parametrize("use", ["[:12]", "[4:]", " | truncate(15)", ".split(' ') | last"])
def test_so_does_losing_a_part_of_a_text(with_source, use):
    with pytest.raises(DataError, match="loses the text of message 1"):
        with_source(each(TURN.replace("m.content", "m.content" + use), after=PROMPT)).encode_chat([ASK, ANSWER])


@pytest.mark.parametrize("use", ["upper", "e", "tojson", "tojson(ensure_ascii=true)", "replace('/quiet', '')"])
def test_a_text_that_is_escaped_or_loses_a_switch_is_not_lost(with_source, use):
    tokenizer = with_source(each(TURN.replace("m.content", f"m.content | {use}"), after=PROMPT))
    [answer] = trained(tokenizer, [say("user", 'a /quiet "é" <b>\nc'), say("assistant", "7")])
    assert answer.replace('"', "") == "7<|done|>"


def test_another_speaker_s_text_is_never_trained(with_source):
    echo = TURN.replace("<|done|>", "{{ ' (' ~ loop.previtem.content ~ ')' if m.role == 'assistant' }}<|done|>")
    marked = echo.replace("\n{{", "\n{% generation %}{{") + "{% endgeneration %}"
    for body in (echo, "{% if m.role == 'user' %}" + TURN + "{% else %}" + marked + "{% endif %}"):
        with pytest.raises(DataError, match=r"can't be told|another speaker's text"):
            with_source(each(body, after=PROMPT)).encode_chat([ASK, ANSWER])


def test_marks_that_leave_an_answer_out_are_not_followed(with_source):
    marked = "{% if m.role == 'assistant' %}{% generation %}.{% endgeneration %}{% endif %}"
    body = TURN.replace("<|done|>", marked + "<|done|>")
    assert trained(with_source(each(body, after=PROMPT)), TWO_TURNS) == ["one.<|done|>", "two.<|done|>"]


@pytest.mark.parametrize(
    ("name", "kind", "left_out"),
    [
        ("qwen3", "two calls", set()),
        ("qwen3", "reasoning", {"reasoning"}),
        ("llama3_1", "call and result", set()),
        ("smollm2", "two turns", {"tool definitions"}),
    ],
)
def test_what_a_template_drops_by_design_is_counted(with_source, name, kind, left_out):
    spec = with_source(source_of(name)).chat_spec({}, None, "assistant")
    composed = composer_for(spec, True).compose(read_conversation(KINDS[kind], Context([WEATHER])))
    assert composed.left_out == left_out


@pytest.mark.parametrize(("name", "kind"), [("deepseek_r1_distill", "inline reasoning"), ("qwen2_5", "reasoning")])
def test_reasoning_that_is_never_printed_is_refused_until_it_may_be_dropped(with_source, name, kind):
    tokenizer = with_source(source_of(name))
    with pytest.raises(SettingError, match=r'never prints reasoning.*on_lost_reasoning="drop"'):
        tokenizer.encode_chat(KINDS[kind])
    assert "Halve" not in text_of(tokenizer, KINDS[kind], on_lost_reasoning="drop")


def test_reasoning_is_read_behind_an_empty_one_and_is_no_answer_once_dropped(with_source):
    tokenizer = with_source(source_of("qwen3"))
    assert "Look." in trained(tokenizer, [ASK, ANSWER | {"reasoning_content": "", "reasoning": "Look."}])[0]
    with pytest.raises(DataError, match="prints nothing of message 2"):
        tokenizer.encode_chat([ASK, say("assistant", "", reasoning_content="Look."), AGAIN, LATER])


def test_a_developer_is_the_system_where_the_template_knows_only_that(with_source):
    chat = [say("developer", "Be brief."), ASK, ANSWER]
    qwen = with_source(source_of("qwen3"))
    assert qwen.encode_chat(chat) == qwen.encode_chat([say("system", "Be brief."), ASK, ANSWER])
    knowing = with_source(each(TURN, "{{ 'system' if false }}{{ 'developer' if false }}", PROMPT))
    assert "developer\nBe brief." in text_of(knowing, chat)


@pytest.mark.parametrize("content", ["", " \n", None, [], [{"type": "text", "text": ""}]])
def test_an_empty_answer_is_a_bad_record(with_source, content):
    with pytest.raises(DataError, match=r"message 2 (is an empty answer|has no content)"):
        with_source(source_of("qwen2_5")).encode_chat([ASK, say("assistant", content), AGAIN, LATER])


def test_results_come_in_the_order_of_their_calls_unless_their_ids_are_printed(with_source):
    calls, first, second = calling("Avon", "Wye"), result("2.0 m"), result("3.5 m", 1)
    qwen = with_source(source_of("qwen2_5"))
    in_order = qwen.encode_chat([ASK, calls, first, second, ANSWER])
    assert qwen.encode_chat([ASK, calls, second, first, ANSWER]) == in_order
    assert qwen.encode_chat([ASK, calls, second, say("tool", "2.0 m"), ANSWER]) == in_order
    otherwise = [say("tool", one["content"], call_id=one["tool_call_id"]) for one in (second, first)]
    assert qwen.encode_chat([ASK, calls, *otherwise, ANSWER]) == in_order
    with pytest.raises(DataError, match="don't answer its calls one by one"):
        qwen.encode_chat([ASK, calls, second, ANSWER])
    named = say("assistant", "", tool_calls=[{"name": "rain", "arguments": {}}, {"name": "wind", "arguments": {}}])
    results = [say("tool", "calm", name="wind"), say("tool", "dry", name="rain")]
    assert re.findall("calm|dry", text_of(qwen, [ASK, named, *results, ANSWER])) == ["dry", "calm"]
    mistral = with_source(source_of("mistral_nemo"))
    assert re.findall(r"\d\.\d m", text_of(mistral, [ASK, calls, second, first, ANSWER])) == ["3.5 m", "2.0 m"]


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        (json.dumps(json.dumps({"river": "Avon"})), {"river": "Avon"}),
        ({"day": datetime.date(2024, 6, 5)}, {"day": "2024-06-05"}),
        ({"days": [datetime.datetime(2024, 6, 5)]}, {"days": ["2024-06-05"]}),
        ({"at": datetime.datetime(2024, 6, 5, 7, 30)}, {"at": "2024-06-05T07:30:00"}),
        ({"depth": decimal.Decimal("2.5")}, {"depth": 2.5}),
    ],
)
def test_arguments_are_printed_as_what_they_mean(with_source, given, meant):
    chat = [ASK, say("assistant", "", tool_calls=[{"name": "f", "arguments": given}])]
    assert json.dumps({"name": "f", "arguments": meant}) in trained(with_source(source_of("qwen2_5")), chat)[0]


@pytest.mark.parametrize("content", [[], {}, 0, False, [1]])
def test_a_result_that_is_no_text_is_printed_as_json(with_source, content):
    text = text_of(with_source(source_of("qwen2_5")), [ASK, calling("Avon"), result(content), ANSWER])
    assert f"<tool_response>\n{json.dumps(content)}\n</tool_response>" in text


@pytest.mark.parametrize(
    "flag",
    [
        *({key: off} for key in ("loss", "train", "loss_weight", "step_loss_mask", "loss_mask") for off in (False, 0)),
        {"masked": True},
        {"weight": 0.0},
        {"train": "False"},
        {"content": [{"type": "text", "text": "one", "weight": 0}]},
    ],
    ids=str,
)
def test_every_usual_flag_keeps_an_answer_out_of_the_loss(with_source, flag):
    tokenizer = with_source(source_of("qwen2_5"))
    chat = [TWO_TURNS[0], TWO_TURNS[1] | flag, TWO_TURNS[2], TWO_TURNS[3] | {"masked": False, "loss": True}]
    assert trained(tokenizer, chat) == ["two" + END]
    assert text_of(tokenizer, chat) == text_of(tokenizer, TWO_TURNS)


@pytest.mark.parametrize("name", ["qwen2_5", "llama3"])
def test_a_part_of_an_answer_can_be_left_out_of_the_loss(with_source, name):
    parts = [("\nWrong.", 0), (" Right.", 1), (" </s> Wrong again.", 0), (" Right again.", 1)]
    answer = say("assistant", [{"type": "text", "text": text, "weight": weight} for text, weight in parts])
    first, second = trained(with_source(source_of(name)), [ASK, answer])
    assert (first, second.partition("<|")[0]) == (" Right.", " Right again.")


@pytest.mark.parametrize(
    ("source", "switched"),
    [
        ("{{ '<|quiet|>' if '/no_think' in m.content | lower }}", "Now /NO_THINK"),
        ("{{ '<|quiet|>' if m.content[1:3] == 'ow' }}", "Now"),
    ],
)
def test_a_row_depends_on_its_own_record_alone(with_source, source, switched):
    spec = with_source(each(source + TURN, after=PROMPT)).chat_spec({}, None, "assistant")
    chats = [read_conversation([say("user", text), ANSWER]) for text in ("a", "b", "c", switched, "d")]
    assert [b"<|quiet|>" in one.pieces[0] for one in map(composer_for(spec, False).compose, chats)] == [
        False,
        False,
        False,
        True,
        False,
    ]


def test_an_option_that_the_template_would_ignore_is_refused(with_source):
    with pytest.raises(SettingError, match=r"no option 'enable_thinkng'\. Did you mean 'enable_thinking'"):
        with_source(source_of("qwen3")).encode_chat([ASK, ANSWER], enable_thinkng=False)


def test_a_borrowed_template_needs_its_markup_as_tokens(tmp_path):
    template = tmp_path / "chatml.jinja"
    template.write_text(source_of("smollm2"))
    with pytest.raises(SettingError, match=re.escape('add_tokens: ["<|im_start|>", "<|im_end|>"]')):
        load_tokenizer(GPT2, chat_template=template).encode_chat([ASK, ANSWER])
    tokenizer = load_tokenizer(GPT2, chat_template=template, add_tokens=["<|im_start|>", "<|im_end|>"])
    assert tokenizer.encode_chat([ASK, say("assistant", "a")])["labels"][-3:] == [64, 50258, 198]


@pytest.mark.parametrize(
    "source",
    [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% set n = namespace(s='ab') %}{% for a in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
        "{% set n = namespace(s=[1]) %}{% for a in range(99) %}{% set n.s = n.s + n.s %}{% endfor %}",
        "{% set n = namespace(s=3) %}{% for a in range(99) %}{% set n.s = n.s * n.s %}{% endfor %}",
        "{% macro f(s) %}{{ f(s + s) }}{% endmacro %}{{ f('a') }}",
        "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(60) }}",
        "{% set s = 'a' * 1000000 %}{% for a in range(99999) %}{{ s }}{% endfor %}",
        "{{ 'a' * 10 ** 12 }}",
        "{{ 9 ** (9 ** 12) }}",
        "{{ 'a'.ljust(10 ** 12) }}",
        "{{ 'a' | center(1000000000000) }}",
    ],
)
def test_a_template_that_runs_away_is_refused(with_source, source):
    with pytest.raises(SettingError, match="without end"):
        with_source(source).encode_chat([ASK, ANSWER])


def test_a_large_conversation_is_within_the_limits(with_source):
    answer = "wheel " * 1_000_000
    assert trained(with_source(source_of("qwen3")), [ASK, say("assistant", answer)])[0].endswith(answer + END)
