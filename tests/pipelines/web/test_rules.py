"""The quality rules, against datatrove's filters and spaCy's words."""

import random
from itertools import pairwise

import numpy as np
import pytest
import spacy
from datatrove.utils.text import PUNCTUATION_SET, TERMINAL_PUNCTUATION

from fuzzing import ROUNDS
from likeness import real_texts
from quality import outcome
from tokenmill import SettingError
from tokenmill.kernels.jit import kernel
from tokenmill.kernels.spans import strings
from tokenmill_beam.web.rules import characters
from tokenmill_beam.web.rules.english import english
from tokenmill_beam.web.rules.gopher_quality import STOP_WORDS
from tokenmill_beam.web.rules.judging import SETS, judge, rules_of
from tokenmill_beam.web.rules.words import Words, cut_words

pytestmark = pytest.mark.kernels
ODD_BITS = [
    *".,:;!?()[]{}<>'\"’“”«-–—~_#*&/=+^%$£€°²…§@\\©😀。éЖ中ß",
    *[
        "...",
        "--",
        "'s",
        "n't",
        "e.g.",
        "US$",
        "km",
        "m/s",
        "°C",
        "10",
        "3",
        "a",
        "B",
        "word",
        "Word",
        "USA",
        "can",
        "not",
    ],
    *["http://", "www.", "a.com", ".org", ":80", "8.8.", "10.0.", "172.16.", "1.254", ":)", "(-:", "<3", "Mr", "a.m."],
]
LINE_BITS = [
    *[
        "\n",
        "\n",
        "\n\n",
        "\r\n",
        "\u2028",
        "\x0c",
        " ",
        "  ",
        "\xa0",
        "\t",
        "- ",
        "• ",
        "...",
        "…",
        "#",
        ". ",
        ". ",
        "?",
        '."',
    ],
    *["[1]", "[]", "[٣]", "[edit]", "[Edit]", "[citation needed]", "[[2]]", "。", ".)", " the ", " and ", "JavaScript"],
    *["Use Coo\u212aies", "terms of use", "privacy[1] policy"],
]


@kernel
def cut(tables, points, words):
    return cut_words(tables, points, 0, len(points), words)


def words_of(text):
    words = Words.with_room(len(text))
    count = cut(english(), np.array(list(map(ord, text)), np.int32), words)
    return [text[start:end].rstrip() for start, end in pairwise(words.starts[: count + 1])]


def outcomes(texts, name):
    thresholds = (
        {one: {} for one in SETS} | {"c4": {"terminal_punctuation": False}} if name == "fineweb" else {name: {}}
    )
    rules, passed = judge(strings(texts), thresholds, STOP_WORDS)
    left = iter(passed.to_pylist())
    return [(rules_of(thresholds)[rule], None) if rule >= 0 else (None, next(left)) for rule in rules]


@pytest.mark.fuzz
def test_words_are_spacy_s(rng):
    tokenizer = spacy.blank("en").tokenizer
    exceptions = [piece for piece in tokenizer.rules if piece.strip()]
    pieces = ["".join(rng.choices(ODD_BITS, k=rng.randrange(1, 7))) for _ in range(20_000 * ROUNDS)]
    pieces += [rng.choice(["", *ODD_BITS]) + one + rng.choice(["", *ODD_BITS]) for one in exceptions * 3]
    for piece in [*pieces, *exceptions, *" ".join(real_texts(100)).split()]:
        assert words_of(piece) == [word.text for word in tokenizer(piece)], piece


def test_the_marks_are_datatrove_s():
    traits = english().traits
    assert set(map(chr, np.flatnonzero(traits & characters.ENDS_LINE))) == TERMINAL_PUNCTUATION
    assert set(map(chr, np.flatnonzero(~traits & characters.NO_SYMBOL))) == PUNCTUATION_SET


@pytest.mark.fuzz
@pytest.mark.parametrize("name", ["fineweb", *SETS])
def test_any_text_gets_datatrove_s_decision_reason_and_text(rng, name):
    vocabulary = " ".join(real_texts(20)).split()

    def text():
        odd = rng.sample(LINE_BITS, 6)
        share = rng.choice([0.05, 0.3, 0.8])
        bits = (
            rng.choice(odd) if rng.random() < share else " " + rng.choice(vocabulary) for _ in range(rng.randrange(150))
        )
        return "".join(bits).replace("{", "")

    texts = ["", " ", "\n", "\n\n", *real_texts(30), *(text() for _ in range(250 * ROUNDS))]
    differing = [one for one, ours in zip(texts, outcomes(texts, name), strict=True) if ours != outcome(one, name)]
    assert not [one for one in differing if not spacy_looks_across_a_space(one)]


def spacy_looks_across_a_space(text):
    tokenizer = spacy.blank("en").tokenizer
    whole = [word.text for word in tokenizer(text) if not word.is_space]
    return whole != [word.text for piece in text.split() for word in tokenizer(piece)]


def words(count, seed=0, size=5):
    rng = random.Random(f"{seed} {size}")
    return " ".join("".join(rng.choices("bcdfghklmnpqrvwxz", k=size)) for _ in range(count))


def lines(count, size=8, end=".", between="\n", start=""):
    return "".join(f"{start}{words(size, f'{line}{end}{start}')}{end}{between}" for line in range(count))


def repeating(n):
    """Ever more runs of n words, which each come twice."""
    runs = [words(n, f"run {run}") for run in range(40)]
    return lambda k: words(600) + "".join(f" {run} {words(1, run)} {run} {words(1, run + 'x')}" for run in runs[:k])


PROSE = "the and "
GROWING = {
    "gopher_repetition": {
        "empty": lambda k: "a"[k:],
        "dup_para_frac": lambda k: (
            lines(14, between="\n\n") + "".join(f"{c}\n\n{c}\n\n" for c in "abcdefghijklmno"[:k])
        ),
        "dup_para_char_frac": lambda k: lines(6, between="\n\n") + ("q" * 5 * k + "\n\n") * 2,
        "dup_line_frac": lambda k: lines(14) + "".join(f"{c}\n{c}\n" for c in "abcdefghijklmno"[:k]),
        "dup_line_char_frac": lambda k: lines(6) + ("q" * 5 * k + "\n") * 2,
        **{
            f"top_{n}_gram": lambda k, n=n: (
                words(100) + "".join(f" {words(n, 'top')} {words(1, at + 1)}" for at in range(k))
            )
            for n in (2, 3, 4)
        },
        **{f"duplicated_{n}_n_grams": repeating(n) for n in range(5, 11)},
    },
    "gopher_quality": {
        "gopher_short_doc": lambda k: PROSE + words(52 - k) + " !",
        "gopher_long_doc": lambda k: PROSE + "mill " * (99_998 + k),
        "gopher_below_avg_threshold": lambda k: PROSE + "ab " * k + "mill " * 5 + "cat " * 50,
        "gopher_above_avg_threshold": lambda k: PROSE + words(50, size=10) + " " + words(k, size=11),
        "gopher_too_many_hashes": lambda k: PROSE + words(61) + " #" * k,
        "gopher_too_many_ellipsis": lambda k: PROSE + "".join(["… ", ".... "][at % 2] for at in range(k)) + words(61),
        "gopher_too_many_bullets": lambda k: PROSE + words(60) + "\n" + lines(k, start=" • "),
        "gopher_too_many_end_ellipsis": lambda k: PROSE + lines(14) + lines(k, end="... "),
        "gopher_below_alpha_threshold": lambda k: PROSE + words(58) + " 1234" * k,
        "gopher_enough_stop_words": lambda k: words(60) + " The the the" + " and" * (k == 0),
    },
    "c4": {
        "lorem_ipsum": lambda k: lines(5) + "Here is LOREM " + "ipsum"[: 2 + k] + ".",
        "curly_bracket": lambda k: lines(5) + "a { b" + "." * k,
        "too_few_sentences": lambda k: lines(7 - k, between=" "),
    },
    "fineweb_quality": {
        "empty": lambda k: " \n" + lines(1 - k),
        "line_punct_ratio": lambda k: lines(3) + lines(k, end=""),
        "short_line_ratio": lambda k: lines(3, size=20) + lines(k, size=5),
        "char_dup_ratio": lambda k: lines(20) + ("q" * k + "\n") * 2,
        "list_ratio": lambda k: lines(5) + "\n" * k,
    },
}
"""For each rule: a text that comes nearer to failing it as a number grows."""


@pytest.mark.parametrize(("name", "rule"), [(name, rule) for name in SETS for rule in SETS[name].rules])
def test_each_rule_fires_just_past_its_threshold(name, rule):
    texts = list(map(GROWING[name][rule], range(2 if rule == "gopher_long_doc" else 40)))
    ours = outcomes(texts, name)
    first = [reason for reason, _ in ours].index(rule)
    assert first and ours[first - 1][0] is None
    assert ours[first - 1 : first + 1] == [outcome(text, name) for text in texts[first - 1 : first + 1]]


GOOD = PROSE + lines(7, size=15, end=".[1]") + "Menu\nWe use cookies on this site."


def test_a_job_gives_the_reasons_and_rewrites_every_split(mill):
    texts = [GOOD, "Too short.", GOOD + "\nint main() {", *real_texts(10)]
    for split in ("train", "test"):
        mill.write(texts, f"{split}.jsonl")
    mill.run(clean={"rules": "fineweb"})
    expected = list(map(outcome, texts))
    assert mill.texts() == [text for _, text in expected if text]
    assert [one["reason"] for one in mill.removed()] == [f"rules.{reason}" for reason, _ in expected if reason]
    assert mill.texts("test")[:3] == [expected[0][1], *texts[1:3]]


def test_a_map_gives_thresholds_and_stop_words_of_the_job_s_own(mill):
    mill.write(["der Bach und das Rad", "der Bach", "the brook and wheel"])
    own = {"gopher_short_doc": 3, "gopher_below_avg_threshold": False, "stop_words": ["der", "und"]}
    manifest = mill.run(clean={"rules": {"gopher_quality": own}})
    assert mill.texts() == ["der Bach und das Rad"]
    assert manifest.removed_by == {"rules.gopher_short_doc": 1, "rules.gopher_enough_stop_words": 1}
    assert mill.run(clean={"rules": {"gopher_quality": own}}) == manifest


@pytest.mark.parametrize(
    ("clean", "message"),
    [
        ({"rules": "gopher"}, "no set of rules"),
        ({"rules": ["c4", "fineweb"]}, "each set once"),
        ({"rules": {"c4": {"too_few_sentence": 1}}}, "Did you mean 'too_few_sentences'"),
        ({"rules": {"c4": {"javascript": 3}}}, "javascript must be true or false"),
        ({"rules": "fineweb", "language": ["en", "de"]}, "nearly all that is in de.*stop_words"),
    ],
)
def test_mistakes_are_refused(mill, clean, message):
    mill.write([GOOD])
    with pytest.raises(SettingError, match=message):
        mill.run(clean=clean)
