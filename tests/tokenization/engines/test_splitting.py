import json
import random
from itertools import accumulate, pairwise

import numpy as np
import pytest
from tokenizers import Regex, Tokenizer, models, pre_tokenizers, trainers

from fuzzing import ROUNDS, SEED
from split_patterns import EXAONE_MOE, PUBLISHED, chain, dense, random_chain
from texts import ALL_CHARS, PROSE, awkward
from tokenmill.engines import Unsupported
from tokenmill.engines.bpe.engine import ByteLevelBpe
from tokenmill.engines.byte_level import bytes_of
from tokenmill.engines.definition import Definition
from tokenmill.engines.splitting.chain import read_chain
from tokenmill.engines.splitting.cutting import build_cutter
from tokenmill.engines.splitting.scanning import build_splitter, pieces
from tokenmill.kernels.chunks import MAX_CUTS, cut
from tokenmill.kernels.jit import kernel
from tokenmill.kernels.spans import strings, with_slack

pytestmark = pytest.mark.kernels

CHAINS = 60 * ROUNDS


@pytest.fixture(scope="module")
def unbounded():
    """Trained without any pattern, so that its merges cross every boundary and a wrong one changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = chain()
    trainer = trainers.BpeTrainer(vocab_size=1500, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
    tokenizer.train_from_iterator(dense(random.Random(0), 1500), trainer)
    return tokenizer.to_str()


def compiled(pre_tokenizer):
    state = json.loads(pre_tokenizer.__getstate__())
    return read_chain(state.get("pretokenizers", [state]))


def their_pieces(pre_tokenizer, text):
    return [bytes_of(piece) for piece, _ in pre_tokenizer.pre_tokenize_str(text)]


def our_pieces(splitter, text):
    data = text.encode()
    return [data[start:end] for start, end in pieces(splitter, text)]


@kernel
def _cut_whole(cutter, data, size, ends):
    count = scanned = 0
    while scanned < size:
        count, scanned = cut(cutter, data, 0, scanned, size, ends, count)
    return count


def chunks(cutter, text):
    data = text.encode()
    ends = np.empty(len(data) + MAX_CUTS, np.int64)
    count = _cut_whole(cutter, with_slack(data), len(data), ends)
    return [data[start:end].decode() for start, end in pairwise([0, *ends[:count]])]


def assert_agrees(pre_tokenizer, vocabulary, texts):
    """In pieces, in the pieces of the chunks, in ids that have been through the cache, and in offsets."""
    ours = compiled(pre_tokenizer)
    splitter = build_splitter(ours)
    cutter = build_cutter(ours)
    for text in texts:
        expected = their_pieces(pre_tokenizer, text)
        if ours.prefix_space and text:
            text = " " + text.removeprefix(" ")
        assert our_pieces(splitter, text) == expected, (pre_tokenizer.__getstate__(), text)
        apart = [piece for chunk in chunks(cutter, text) for piece in our_pieces(splitter, chunk)]
        assert apart == expected, (pre_tokenizer.__getstate__(), chunks(cutter, text))
    theirs = Tokenizer.from_str(vocabulary)
    theirs.pre_tokenizer = pre_tokenizer
    engine = ByteLevelBpe(Definition(theirs.to_str().encode()), parse_special=False)
    encodings = [theirs.encode(text) for text in texts]
    assert engine.encode(strings(texts)).to_arrow().to_pylist() == [encoding.ids for encoding in encodings]
    for text, encoding in zip(texts[:5], encodings, strict=False):
        assert [(token.start, token.end) for token in engine.locate(text)] == encoding.offsets


@pytest.mark.fuzz
def test_random_chains_agree_with_the_reference(unbounded):
    agreed = 0
    for number in range(CHAINS):
        rng = random.Random(f"{SEED} {number}")
        try:
            assert_agrees(random_chain(rng), unbounded, dense(rng, 60))
        except Unsupported:
            continue
        except BaseException as error:
            # The reference has no answer where it refuses a pattern, or panics at too much backtracking.
            if "Onig" in str(error):
                continue
            raise
        agreed += 1
    print(f"{agreed} of {CHAINS} chains compiled and agreed")
    assert agreed > CHAINS // 2


@pytest.mark.parametrize("model", PUBLISHED)
def test_published_chains_agree_with_the_reference_and_are_cut_between_words(model, unbounded):
    assert_agrees(PUBLISHED[model], unbounded, [PROSE, *dense(random.Random(1), 200), *awkward(1, 60)])
    cutter = build_cutter(compiled(PUBLISHED[model]))
    assert chunks(cutter, "the old мельница turns") == ["the", " old", " мельница", " turns"]


def test_a_pattern_that_joins_words_is_not_cut_between_them(unbounded):
    assert_agrees(EXAONE_MOE, unbounded, [PROSE, *dense(random.Random(2), 200)])
    assert chunks(build_cutter(compiled(EXAONE_MOE)), "the old mill, it turns") == ["the old mill", ",", " it turns"]


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("GPT-2", ["We've", " (", "got", ")", "\n", "\n", "12", "  ", " sacks", "，", "水車"]),
        ("BLOOM", ["Well", ",", " the", " sacks", ".\n ", " Then"]),
        ("Llama 3", ["We", "'ve", " (", "got", ")\n\n", "12", "  ", " sacks", "，水車"]),
    ],
)
def test_the_proofs_find_the_cuts_that_matter(model, expected):
    found = chunks(build_cutter(compiled(PUBLISHED[model])), "".join(expected))
    assert set(accumulate(expected)) <= set(accumulate(found))


@pytest.mark.parametrize(
    "pattern", [r"\w+|\d", r"[\w]+", r"\b.", r"\p{Han}+|\p{greek}+|\p{Decimal Number}+|\p{C}+", r"(?i:[^a-zǆσ])+|(?i)k"]
)
def test_classes_hold_the_characters_that_the_reference_gives_them(pattern):
    text = "".join(ALL_CHARS[:0x3400] + ALL_CHARS[0x3400::41])
    assert our_pieces(build_splitter(compiled(chain(pattern))), text) == their_pieces(chain(pattern), text)


@pytest.mark.parametrize("pattern", [r"\s+$", r"(?:  )+\n| ", r"\s*[\r\n]+|\s", r"(?:\s\s\s)*x|\s*y"])
def test_a_long_run_is_not_read_once_for_each_of_its_characters(pattern):
    """Were it so, the megabyte would take an hour."""
    splitter = build_splitter(compiled(chain(pattern)))
    for text in (" " * 200 + "a" + " " * 101 + "\n" + " " * 100 + "x" + " " * 99, " " * 77 + "y"):
        assert our_pieces(splitter, text) == their_pieces(chain(pattern), text)
    joining = build_splitter(compiled(chain(pre_tokenizers.Split(Regex(pattern), "contiguous"))))
    assert pieces(joining, " " * 1_000_000 + "a")[-1][1] == 1_000_001


@pytest.mark.parametrize(
    ("pattern", "reason"),
    [
        (r"(?<=ab)c", "a lookbehind of more than one character in its split pattern"),
        (r"\d{1,3}(?=(?:\d{3})*\b)", "a lookahead of more than one character"),
        (r"(a)\1", r"the escape \\1"),
        (r"(?>ab|a)c", "an atomic group"),
        (r"(?:ab)++", "a possessive repeat of a group"),
        (r"(?i:ss)", "a letter whose other case is several letters"),
        (r"(?i:s{1,1}t)", "a letter whose other case is several letters"),
        (r"(?i:[ß])", "a letter whose other case is several letters"),
        (r"(?x) a", "an unusual group or option"),
        (r"[[:alpha:]]", "a POSIX class"),
        (r"\p{Emoji}", "the property Emoji"),
        (r"a*", "may match no text at all"),
        (r"(?:a?)+b", "a repeat of something that may be empty"),
        (r"[ab]*a[ab]{20}", "too intricate"),
        (r"(?:a{999}){99}", "too intricate"),
        ("(" * 100 + "a" + ")" * 100, "very deep nesting"),
        ("|".join(map(chr, range(0x4E00, 0x4F00))), "too many characters"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_what_cannot_be_compiled_is_named(pattern, reason):
    with pytest.raises(Unsupported, match=reason):
        compiled(chain(pre_tokenizers.Split(Regex(pattern), "isolated")))
