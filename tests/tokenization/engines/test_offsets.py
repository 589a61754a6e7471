import html
import json
import os
import re
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest

from reference import BERT, BERT_CASED, GPT2, MODERNBERT, ROBERTA, SMOLLM, T5, reference
from texts import PROSE, awkward, documents
from tokenmill import CountedTokenizer, load_tokenizer
from tokenmill.engines.byte_level import ALPHABET

ORDINARY = "\n".join([PROSE, *documents(60)])
LONG = "\n".join([ORDINARY, "Ｆull ☃ ☃☃ ﬁne, naïve 😀 cafe\u0301 [SEP]", PROSE])


def ours(tokenizer, text):
    return [(token.id, token.start, token.end) for token in tokenizer.tokenize(text)]


def theirs(name, text, literal=True):
    found = reference(name, literal).encode(text, add_special_tokens=False)
    return [(id_, *place) for id_, place in zip(found.ids, found.offsets, strict=True)]


def is_comparable(name, text):
    """The library's offsets slip past text that it drops, and among marks that it puts in order."""
    library = reference(name)
    if name == T5:
        return all(library.normalizer.normalize_str(char) for char in text)
    if name == SMOLLM:
        return all(library.token_to_id(ALPHABET[byte]) is not None for byte in text.encode())
    if name in (BERT, MODERNBERT):
        return unicodedata.normalize("NFD", text) == "".join(unicodedata.normalize("NFD", char) for char in text)
    return True


@pytest.mark.parametrize("special_text", ["literal", "parse"])
@pytest.mark.parametrize("name", [GPT2, ROBERTA, SMOLLM, MODERNBERT, BERT, BERT_CASED, T5])
def test_compiled_engines_give_the_reference_s_offsets(name, special_text):
    tokenizer = load_tokenizer(name, special_text=special_text)
    assert tokenizer.engine.name.startswith("compiled")
    texts = [text for text in awkward(9, 300, longest=12) if is_comparable(name, text)]
    assert len(texts) > 230
    for text in [*texts, LONG]:
        assert ours(tokenizer, text) == theirs(name, text, special_text == "literal"), ascii(text)


def test_unknown_tokens_cover_only_their_own_characters():
    text = "☃ ☃ the mill"
    found = [(token.token, token.start, token.end) for token in load_tokenizer(T5).tokenize(text)]
    assert found == [("▁", 0, 1), ("<unk>", 0, 1), ("▁", 2, 3), ("<unk>", 2, 3), ("▁the", 4, 7), ("▁mill", 8, 12)]


@pytest.mark.parametrize(("name", "text"), [(T5, "\x01the mill"), (SMOLLM, "\x04\x04 the\x04 mill")])
def test_offsets_do_not_slip_past_dropped_text(name, text):
    tokens = load_tokenizer(name).tokenize(text)
    assert [text[token.start : token.end].strip() for token in tokens] == ["the", "mill"]


@pytest.mark.parametrize("name", [ROBERTA, BERT, T5])
def test_the_fallback_gives_the_reference_s_offsets(name):
    tokenizer = load_tokenizer(name, engine="reference")
    for text in [*awkward(9, 50), LONG]:
        assert ours(tokenizer, text) == theirs(name, text)


def test_the_fallback_gives_them_also_on_tokenizers_1_which_has_none():
    """scripts/setup installs that generation beside the environment's own."""
    program = """
import json, sys, tokenmill
texts, found = json.load(sys.stdin), {}
for name in sys.argv[1:]:
    tokenizer = tokenmill.load_tokenizer(name, engine="reference")
    assert tokenizer.engine.name.startswith("tokenizers 1."), tokenizer
    found[name] = [[(token.id, token.start, token.end) for token in tokenizer.tokenize(text)] for text in texts]
print(json.dumps(found))
"""
    names = [GPT2, ROBERTA, BERT, T5]
    texts = ["", "☃ ☃ the mill", "The Mill " * 100, "Naïve ﬁne 😀 café, [SEP] said she. " * 20, ORDINARY]
    paths = [str(Path(sys.prefix, "tokenizers-1")), *filter(None, [os.environ.get("PYTHONPATH")])]
    said = subprocess.check_output(
        [sys.executable, "-c", program, *names],
        input=json.dumps(texts),
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
        text=True,
    )
    for name, rows in json.loads(said).items():
        for text, row in zip(texts, rows, strict=True):
            assert list(map(tuple, row)) == theirs(name, text), name


def without_tags(text):
    return re.sub(r"<[^>]*>", "", text)


@pytest.mark.parametrize(
    ("normalize", "before", "after"),
    [
        (html.unescape, "&#32;", " "),
        (without_tags, ' <span class="x y">', "</span> "),
        (lambda text: without_tags(text).strip().upper(), " <i>", "</i>\n"),
        (lambda text: re.sub(r"\bzzz\b", "", text), " zzz ", " "),
        (lambda text: " ".join(text.split()), "\t ", "  "),
    ],
    ids=["entities", "tags", "tags and case", "stop word", "spaces"],
)
@pytest.mark.parametrize("words", [["mill"] * 300, re.findall("[a-z]+", " ".join(documents(30)))], ids=["one", "many"])
def test_a_user_s_normalizer_on_a_long_text(normalize, before, after, words):
    text = ""
    expected = []
    for word in words:
        text += before
        expected.append((len(text), len(text) + len(word)))
        text += word + after
    tokens = CountedTokenizer(normalize=normalize).fit([text]).tokenize(text)
    assert [(token.start, token.end) for token in tokens] == expected


def test_a_normalizer_that_moves_text_without_changing_its_length():
    text = "a &amp; b c/d"
    tokenizer = CountedTokenizer(normalize=lambda text: text.replace("&amp;", "&").replace("c/d", "c  /  d"))
    tokens = tokenizer.fit([text]).tokenize(text)
    assert [text[token.start : token.end] for token in tokens] == ["a", "&", "b", "c", "/", "d"]


def test_offsets_hold_after_a_long_removal_in_a_very_long_text():
    """At this length, a comparison in quadratic time would not end."""
    kept = " ".join(documents(1500))
    comment = f"<!-- {' '.join(documents(200, seed=1))} -->"
    text = f"Once {comment} {kept}"
    tokens = CountedTokenizer(normalize=without_tags, pre_tokenizer=str.split).fit([text]).tokenize(text)
    start = len(text) - len(kept)
    expected = [(start + word.start(), start + word.end()) for word in re.finditer(r"\S+", kept)]
    assert [(token.start, token.end) for token in tokens] == [(0, 4), *expected]
