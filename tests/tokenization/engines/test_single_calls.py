"""A call for one short text takes another way than a batch, and must give the same."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from families import family
from reference import BERT, GPT2, MODERNBERT, ROBERTA, T5, XLMR, reference
from tokenmill import DataError, load_tokenizer

pytestmark = pytest.mark.kernels

BITS = [
    " ",
    " ",
    "  ",
    "\n",
    "a",
    "The",
    " cat",
    "'s",
    ".",
    " ,",
    "1",
    "é",
    "e\u0301",
    "中",
    "😀",
    "\ua66e",
    "▁",
    "<s>",
    "<t",
]


def short_texts(seed, count):
    rng = random.Random(seed)
    return ["".join(rng.choices(BITS, k=rng.randrange(5))) for _ in range(count)]


@pytest.mark.parametrize("name", [GPT2, ROBERTA, MODERNBERT, BERT, T5, "llama2", "mistral"])
def test_short_texts_give_the_reference_s_ids_offsets_and_text(name):
    source = name if "/" in name else family(name)
    ours = load_tokenizer(source)
    theirs = reference(source)
    for text in short_texts(0, 600):
        found = theirs.encode(text, add_special_tokens=False)
        assert ours.encode(text, add_special_tokens=False) == found.ids, text
        if name != T5:  # Its unknown characters have places of their own.
            assert [(token.start, token.end) for token in ours.tokenize(text)] == found.offsets, text
    rng = random.Random(0)
    for _ in range(600):
        ids = [rng.randrange(rng.choice((300, ours.size))) for _ in range(rng.randrange(5))]
        assert ours.decode(ids) == reference(source, False).decode(ids), ids


@pytest.mark.parametrize("name", [BERT, XLMR, T5, ROBERTA])
def test_places_by_sizes_are_the_reference_s_whatever_the_normalizer_does(name):
    bits = [
        *BITS,
        *"…ﬁ´\0\x1c\u200b\u200d\xa0\r\t한Ⅷİकि\u064e\u0600\u0d4e\U000e0100\uff76\uff9e\ufdfa",
        "##",
        "b" * 101,
    ]
    rng = random.Random(1)
    ours = load_tokenizer(name)
    theirs = reference(name)
    for _ in range(1500):
        text = "".join(rng.choices(bits, k=rng.randrange(7)))
        places = [(token.id, token.start, token.end) for token in ours.tokenize(text)]
        assert places == ours.engine.locate(text), text
        if name in (BERT, ROBERTA):
            assert [place[1:] for place in places] == theirs.encode(text, add_special_tokens=False).offsets, text


def test_texts_around_the_size_of_the_kept_buffers_and_on_many_threads():
    tokenizer = load_tokenizer(BERT)
    texts = [char * size for char in ("!", "a ", "한") for size in (1, 1365, 1366, 2048, 4095, 4096, 4097)] * 20
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(tokenizer.encode, texts)) == tokenizer.encode_arrow(pa.array(texts)).to_pylist()


@pytest.mark.parametrize(("text", "reason"), [("a\ud800", "lone surrogate"), (b"a", "it is bytes"), (None, "NoneType")])
@pytest.mark.parametrize("call", ["encode", "tokenize"])
def test_what_is_not_text_is_refused(call, text, reason):
    with pytest.raises(DataError, match=reason):
        getattr(load_tokenizer(GPT2), call)(text)


@pytest.mark.parametrize("pieces", [("<0xC3>", "<0xA9>"), ("<0xc3>", "<0xa9>")])
def test_bytes_are_decoded_together(pieces):
    vocabulary = {token: id_ for id_, token in enumerate((*pieces, "<unk>", "▁"))}
    theirs = Tokenizer(models.BPE(vocabulary, [], unk_token="<unk>"))
    theirs.pre_tokenizer = pre_tokenizers.Metaspace()
    theirs.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    assert load_tokenizer(theirs).decode([0, 1]) == "é"


def test_a_fault_of_a_pair_s_second_text_names_that():
    with pytest.raises(DataError, match="text 1"):
        load_tokenizer(BERT).encode("a", "\ud800")


def test_ids_of_any_numeric_type_decode_alike_every_time():
    tokenizer = load_tokenizer(GPT2)
    for ids in [[15496.0, 995.0], [15496, np.array(995)], [15496, 995], (15496, 995)] * 2:
        assert tokenizer.decode(ids) == "Hello world"
