"""The shortcut through skeletons, against rendering each conversation."""

import pytest

from conversations import AGAIN, ANSWER, ASK, KINDS, TEMPLATES, generated, say, source_of, tools_for, with_template
from fuzzing import ROUNDS
from tokenmill import load_tokenizer
from tokenmill.chat import Refused
from tokenmill.chat.composer import composer_for
from tokenmill.chat.markup import ALIAS
from tokenmill.chat.reading.messages import Context, read_conversation

TEXTS = [
    "a",
    " a b\n",
    "\n\nab",
    "AB",
    "b",
    'a"\\\n%s',
    "<b>&",
    "x</think> y",
    "é\u2003",
    "{0}",
    "\U00100000",
    "1",
    "one\ntwo",
]
USES = [
    *("c", "c | trim", "c.strip('\\n')", "(' ' ~ c ~ c ~ ' ').lstrip()", "(c + '\\n').rstrip() | tojson", "c | string"),
    *("c | tojson | tojson", "c | tojson(ensure_ascii=True)", "[c] | tojson(indent=1)", "m | tojson", "m", "[c]"),
    *(
        "'b' in c",
        "'ab' in c ~ 'b'",
        "'aa' in c ~ c",
        "c in 'ab'",
        "c in ['a']",
        "c in {'a': 1}",
        "c == 'a'",
        "c < 'b'",
    ),
    *("c == messages[0].content", "m == messages[0]", "'a' == c == 'a'", "c is eq('a')", "c is lower", "c != ''"),
    *("c | length", "c | length > 0", "c | length > 1", "m | length", "c[0]", "c[:1]", "c | first", "c | list"),
    *("c | lower", "c.upper()", "c | int", "c | e", "('' | safe) + c", "c | reverse", "c | indent", "c * 2"),
    *("c.split('</think>')[-1]", "c.split()[0]", "c.replace('a', 'z')", "c.strip('a')", "c.startswith('b', 1)"),
    *("c.find('b')", "c.format(1)", "'{:.1}'.format(c)", "'%.1s' % c", "c | attr('upper')", "{'a': 1}.get(c)"),
    *("{'a': 1}[c]", "{c: 1, 'a': 2} | length", "[c].count('a')", "[c] | select('eq', 'a') | list | length"),
    *("[c] | map('upper') | join", "[c, 'a'] | unique | list | length", "([c] ~ '') | length", "loop.changed(c)"),
    *("messages | selectattr('content', 'eq', 'a') | list | length", "m['ex' ~ 'tra']", "m.keys() | join"),
    *("(c | tojson).replace('\\\\n', '<br>')", "'\\\\' in c | tojson", "'nt' in c | tojson"),
    *("range(*[c | length])", "'%c' % 1048576", "c | default('z')", "[c, c] | join('-')", "'-'.join(c)"),
]
STATEMENTS = [
    "{% for char in c %}.{% endfor %}",
    "{% for key in m %}{{ key }}{% endfor %}",
    "{% set one, two = c ~ 'z' %}",
    "{% with one, two = c ~ 'z' %}{% endwith %}",
    "{% autoescape true %}{{ c }}{% endautoescape %}",
    "{% filter upper %}{{ c }}{% endfilter %}",
    "{% set own %}{{ c }}{% endset %}{{ own | length }}",
    "{% macro show(text) %}{{ text[0] }}{% endmacro %}{{ show(c) }}",
]


def both_ways(tokenizer, messages, train_on="assistant"):
    """The pieces by the shortcut, or None if it is not taken, and those of the long way, or None if it refuses."""
    spec = tokenizer.chat_spec({}, None, train_on, "drop")
    conversation = read_conversation(messages, Context(tools_for(messages)))
    composer = composer_for(spec, bool(conversation.tools))
    conversation = composer._template.fitted(conversation)
    try:
        long = composer._rendered(conversation)
    except Refused:
        long = None
    return composer._stencils.fill(conversation), long


def test_whatever_a_template_does_with_a_text_the_shortcut_prints_as_jinja_does(tiny, tmp_path):
    uses = [*(f"{{{{ {use} }}}}" for use in USES), *STATEMENTS]
    tokenizer = load_tokenizer(with_template(tiny, tmp_path / "chat", "<|end|>"))
    taken = set()
    for use in uses:
        body = "{% for m in messages %}{% set c = m.content %}{{ c }}|" + use + "<|end|>{% endfor %}"
        tokenizer.chat.templates = {"default": body}
        for text in TEXTS:
            short, long = both_ways(
                tokenizer, [say("user", "a"), {"content": text, "role": "assistant", "extra": 1}], "all"
            )
            if short:
                taken.add(use)
                assert short == long, (use, text)
    assert {"{{ c | trim }}", "{{ 'b' in c }}", "{{ c | length > 0 }}", "{{ c.split('</think>')[-1] }}"} <= taken


@pytest.mark.parametrize("name", ["qwen3", "llama3_1", "gptoss"])
def test_the_usual_templates_get_the_shortcut_for_every_kind_of_conversation(tiny, tmp_path, name):
    tokenizer = load_tokenizer(with_template(tiny, tmp_path / name, source_of(name)))
    for kind, messages in KINDS.items():
        short, long = both_ways(tokenizer, messages)
        assert short == long, kind


def test_forms_that_differ_in_dropped_reasoning_keep_their_own_texts(tiny, tmp_path):
    tokenizer = load_tokenizer(with_template(tiny, tmp_path / "chat", source_of("qwen3")))
    for has_reasoning in range(8):
        answers = [
            ANSWER | ({"reasoning_content": f"Step {turn}."} if has_reasoning >> turn & 1 else {}) for turn in range(3)
        ]
        short, long = both_ways(tokenizer, [ASK, answers[0], AGAIN, answers[1], AGAIN, answers[2]])
        assert short == long


def words_trained(composed):
    return [piece.decode().replace(ALIAS, "").split() for piece in composed.pieces[1::2]]


@pytest.mark.slow
@pytest.mark.parametrize("part", range(2))
def test_every_shipped_template_prints_and_trains_the_same_by_the_shortcut(tiny, tmp_path, rng, part):
    chats = [generated(rng) for _ in range(20 * ROUNDS)]
    for name in sorted(path.stem for path in TEMPLATES.glob("*.jinja"))[part::2]:
        tokenizer = load_tokenizer(with_template(tiny, tmp_path / name, source_of(name)))
        for chat in chats:
            short, long = both_ways(tokenizer, chat)
            if short and long:
                assert b"".join(short.pieces) == b"".join(long.pieces), (name, chat)
                assert (words_trained(short), short.left_out) == (words_trained(long), long.left_out), (name, chat)
            assert long or not short, (name, chat)
