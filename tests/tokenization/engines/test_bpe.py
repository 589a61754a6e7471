import json
import random
from unittest import mock

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

import families
import split_patterns
from reference import GPT2, MODERNBERT, ROBERTA, SMOLLM, assert_same_ids, definition, reference, reference_ids
from split_patterns import LLAMA3, O200K, QWEN2
from texts import PROSE, awkward, every_char
from tokenmill import load_tokenizer
from tokenmill.engines.bpe import plain
from tokenmill.engines.excerpts import Excerpts


def split(pattern, *before):
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre_tokenizers.Sequence([*before, pre_tokenizers.Split(Regex(pattern), "isolated"), byte_level])


def dense(seed, count):
    """Short texts over the few characters that the patterns tell apart."""
    rng = random.Random(seed)
    return ["".join(rng.choices("  \t\n\r''/.(sSlreAa1中é\u0301\xa0，٣", k=rng.randrange(90))) for _ in range(count)]


@pytest.fixture(scope="module")
def unbounded():
    """Trained without any pattern, so that its merges cross every boundary and a wrong one changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = trainers.BpeTrainer(vocab_size=4000, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
    tokenizer.train_from_iterator(awkward(0, 500) + dense(0, 1500), trainer)
    return tokenizer.to_str()


@pytest.mark.kernels
@pytest.mark.parametrize("name", [GPT2, ROBERTA, SMOLLM, MODERNBERT])
def test_published_tokenizers_give_the_reference_ids(name):
    for special_text, texts in (("literal", awkward(1, 2000) + every_char(1)), ("parse", awkward(2, 1000))):
        tokenizer = load_tokenizer(name, special_text=special_text)
        assert tokenizer.engine.name == "compiled byte-level BPE"
        assert_same_ids(tokenizer, texts, reference_ids(name, texts, special_text == "literal"))


@pytest.mark.parametrize("name", families.BYTE_LEVEL)
def test_todays_families_give_the_reference_ids_text_and_offsets(name):
    ours = load_tokenizer(families.family(name))
    theirs = reference.__wrapped__(families.family(name))  # Too large to keep.
    assert ours.engine.name == "compiled byte-level BPE"
    texts = [PROSE, *awkward(9, 600), *dense(9, 300), *every_char(9)[::8]]
    encodings = theirs.encode_batch(texts)
    assert_same_ids(ours, texts, [encoding.ids for encoding in encodings])
    for text, encoding in zip(texts[:100], encodings, strict=False):
        assert ours.decode(encoding.ids) == theirs.decode(encoding.ids)
        assert [(token.start, token.end) for token in ours.tokenize(text)] == encoding.offsets


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("pre_tokenizer", "nfc", "ignore_merges"),
    [
        pytest.param(split(LLAMA3), False, True, id="llama3"),
        pytest.param(split(QWEN2), True, False, id="qwen2"),
        pytest.param(split(O200K), False, True, id="o200k"),
        pytest.param(pre_tokenizers.ByteLevel(add_prefix_space=False), False, False, id="gpt2"),
        pytest.param(pre_tokenizers.ByteLevel(add_prefix_space=True), True, False, id="prefix space"),
        pytest.param(pre_tokenizers.ByteLevel(use_regex=False), False, False, id="no pattern"),
        pytest.param(split(split_patterns.GPT2, pre_tokenizers.Digits(True)), False, False, id="digits"),
        pytest.param(split(LLAMA3, pre_tokenizers.Digits(False)), False, False, id="digit runs"),
    ],
)
def test_pattern_families_give_the_reference_ids(tmp_path, unbounded, pre_tokenizer, nfc, ignore_merges):
    theirs = Tokenizer.from_str(unbounded)
    theirs.pre_tokenizer, theirs.model.ignore_merges = pre_tokenizer, ignore_merges
    theirs.normalizer = normalizers.NFC() if nfc else None
    theirs.add_special_tokens([AddedToken("<mask>", lstrip=True), "</s>"])
    theirs.add_tokens([AddedToken("HTTP", rstrip=True), AddedToken("s>", normalized=False), "e\u0301r", "     "])
    theirs.save(str(tmp_path / "tokenizer.json"))
    for literal, texts in ((True, dense(3, 3000) + awkward(3, 1500) + every_char(3)), (False, awkward(4, 500))):
        ours = load_tokenizer(tmp_path, special_text="literal" if literal else "parse")
        assert ours.engine.name == "compiled byte-level BPE"
        assert_same_ids(ours, texts, reference_ids(tmp_path, texts, literal))
        for text in (PROSE, "a <mask>HTTP  12 😀 e\u0301r</s>x"):
            expected = reference(tmp_path, literal).encode(text).offsets
            assert [(token.start, token.end) for token in ours.tokenize(text)] == expected


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(6))
def test_merges_in_any_order_and_with_repeats_give_the_reference_ids(tmp_path, seed):
    rng = random.Random(seed)
    tokens = sorted({"a", "b", "c", *("".join(rng.choices("abc", k=rng.randint(2, 5))) for _ in range(150))})
    ways = [(left, right) for left in tokens for right in tokens if left + right in tokens]
    vocabulary = {token: id_ for id_, token in enumerate(tokens)}
    theirs = Tokenizer(models.BPE(vocabulary, rng.sample(ways, len(ways)), ignore_merges=seed % 2 == 0))
    theirs.pre_tokenizer = split_patterns.chain()
    content = json.loads(theirs.to_str())
    content["model"]["merges"] += content["model"]["merges"][:5]
    (tmp_path / "tokenizer.json").write_text(json.dumps(content))
    texts = [*tokens, *("".join(rng.choices("aaabbbcccd", k=length)) for length in [*range(100)] * 3)]
    ours = load_tokenizer(tmp_path)
    assert ours.engine.name == "compiled byte-level BPE"
    assert_same_ids(ours, texts, reference_ids(tmp_path, texts))


@pytest.mark.kernels
def test_long_pieces_give_the_reference_ids():
    rng = random.Random(5)
    texts = ["a" * 200_001, "".join(rng.choices("etaoin", k=100_000)), "\n" * 50_001, "-" * 70_000, "中" * 30_000]
    assert_same_ids(load_tokenizer(GPT2), texts, reference_ids(GPT2, texts))


@pytest.mark.kernels
def test_ids_stay_right_when_the_cache_overflows():
    rng = random.Random(6)
    texts = [" ".join(str(rng.getrandbits(bits)) for _ in range(1000)) for bits in [30] * 820 + [600] * 40]
    sample = texts[::41]
    tokenizer = load_tokenizer(GPT2)
    tokenizer.encode_batch(texts)
    assert_same_ids(tokenizer, sample, reference_ids(GPT2, sample))


def test_the_plain_version_states_what_the_kernel_computes():
    model = json.loads(definition(GPT2))["model"]
    ranks = {tuple(merge.split(" ")): rank for rank, merge in enumerate(model["merges"])}
    ids = plain.encode(PROSE, split_patterns.GPT2, model["vocab"], ranks)
    assert ids == load_tokenizer(GPT2).encode(PROSE) == reference(GPT2).encode(PROSE).ids


def test_decoding_returns_the_very_text():
    tokenizer = load_tokenizer(GPT2)
    assert tokenizer.encode("Hello world") == [15496, 995]
    for text in awkward(7, 300):
        assert tokenizer.decode(tokenizer.encode(text)) == text


def test_a_pattern_that_cannot_be_compiled_runs_through_the_library(tmp_path, unbounded):
    theirs = Tokenizer.from_str(unbounded)
    theirs.pre_tokenizer = split(r"(\w)\1|\W")
    theirs.save(str(tmp_path / "tokenizer.json"))
    ours, texts = load_tokenizer(tmp_path), awkward(8, 100)
    assert ours.engine.name.startswith("tokenizers 0.")
    assert_same_ids(ours, texts, reference_ids(tmp_path, texts))


def test_the_reference_gets_excerpts_of_a_large_vocabulary_until_the_whole_is_cheaper():
    ours = load_tokenizer(families.family("qwen2"), special_text="parse")
    texts = awkward(5, 200)
    with mock.patch.object(Excerpts, "covering", autospec=True, side_effect=Excerpts.covering) as covering:
        found = [ids for text in texts for ids in ours.reference([text])]
    assert found == [ours.encode(text, add_special_tokens=False) for text in texts]
    assert 100 < covering.call_count < len(texts)
