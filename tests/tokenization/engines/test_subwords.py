import itertools
import random

import pytest
import tokenizers
from tokenizers import Tokenizer, normalizers

from reference import BERT, BERT_CASED, BERT_MULTILINGUAL, T5, XLMR, assert_same_ids, definition, reference_ids
from texts import PROSE, awkward, every_char
from tokenmill import load_tokenizer


def clusters(seed, count):
    """Short runs of the characters on which grapheme clusters and the order of marks turn."""
    chars = "aª© \r\n\t™ﬁ\u0301\u0316\u034f\u200d\u200c\ufe0f\u0600\u0915\u094d\u0958\u093f\u1100\u1161\u11a8가ｶﾞ\xad"
    chars += "\u302e\u1b44\U0001d165\U0001d16d\U0001f1e9\U0001f600\U0001f3fd"
    rng = random.Random(seed)
    return ["".join(rng.choices(chars, k=rng.randrange(12))) for _ in range(count)]


@pytest.mark.kernels
@pytest.mark.parametrize("name", [BERT, BERT_CASED, BERT_MULTILINGUAL, XLMR, T5])
def test_published_tokenizers_give_the_reference_ids(name):
    ties = [char * count for char in "a0.-=_" for count in range(1, 60)]
    texts = awkward(1, 2000) + clusters(1, 8000) + every_char(1) + ties + ["ab" * 50_000, "\ufdfa" * 9000]
    tokenizer = load_tokenizer(name)
    assert tokenizer.engine.name.startswith("compiled")
    if tokenizers.__version__.startswith("0.22.") and name in (XLMR, T5):
        texts = [text for text in texts if not tokenizer.is_disputed(text)]
    assert_same_ids(tokenizer, texts, reference_ids(name, texts))
    for sample in (texts[1:5], texts[100:400], ties):
        assert tokenizer.reference(sample) == reference_ids(name, sample, add_special_tokens=False)


@pytest.mark.kernels
@pytest.mark.parametrize("name", [BERT, T5])
def test_parsed_special_tokens_give_the_reference_ids(name):
    texts = awkward(2, 1000)
    tokenizer = load_tokenizer(name, special_text="parse")
    assert_same_ids(tokenizer, texts, reference_ids(name, texts, False))
    for sample in (texts[:200], ["a</s>total"]):
        assert tokenizer.reference(sample) == reference_ids(name, sample, False, add_special_tokens=False)


@pytest.mark.parametrize("options", list(itertools.product([False, True], repeat=4))[::3])
def test_bert_s_normalizer_with_other_options(tmp_path, options):
    theirs = Tokenizer.from_str(definition(BERT_CASED))
    theirs.normalizer = normalizers.BertNormalizer(*options)
    theirs.save(str(tmp_path / "tokenizer.json"))
    texts = awkward(3, 500) + clusters(3, 500)
    assert_same_ids(load_tokenizer(tmp_path), texts, reference_ids(tmp_path, texts))


def test_marks_are_put_in_the_reference_s_order(tmp_path):
    theirs = Tokenizer.from_str(definition(BERT))
    marks = "\u302e\u1b44\U0001d165\U0001d16d"
    vocabulary = ["[UNK]", "a", *marks, *(f"##{char}" for char in "a" + marks)]
    theirs.model = type(theirs.model)({token: id_ for id_, token in enumerate(vocabulary)}, unk_token="[UNK]")
    theirs.post_processor = None
    theirs.save(str(tmp_path / "tokenizer.json"))
    texts = ["".join(chars) for chars in itertools.product(marks + "a\u0301\u034f\xad", repeat=4)]
    assert_same_ids(load_tokenizer(tmp_path), texts, reference_ids(tmp_path, texts))


@pytest.mark.parametrize("name", [BERT, T5])
def test_located_tokens_are_the_encoded_ones_and_lie_in_the_text(name):
    tokenizer = load_tokenizer(name)
    for text in awkward(4, 200) + clusters(4, 300):
        tokens = tokenizer.tokenize(text)
        assert [token.id for token in tokens] == tokenizer.encode(text, add_special_tokens=False)
        assert all(0 <= token.start < token.end <= len(text) for token in tokens)


def test_only_recent_punctuation_is_disputed_and_only_for_compiled_wordpiece():
    recent = "a\u061db"
    assert load_tokenizer(BERT).is_disputed(recent)
    assert not load_tokenizer(BERT).is_disputed(PROSE)
    assert not load_tokenizer(T5).is_disputed(recent)
    library = load_tokenizer(BERT, engine="reference")
    assert library.reference is None
    assert not library.is_disputed(recent)
