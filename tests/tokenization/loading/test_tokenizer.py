import json
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from huggingface_hub import hf_hub_download

from reference import BERT, BERT_CASED, GPT2, MODERNBERT, ROBERTA, SMOLLM, T5, reference, reference_ids
from texts import PROSE, awkward, documents
from tokenmill import DataError, SettingError, load_tokenizer

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.mark.parametrize(
    ("name", "size", "pad", "unk", "bos", "eos"),
    [
        (GPT2, 50257, None, None, 50256, 50256),
        (ROBERTA, 50265, 1, 3, 0, 2),
        (SMOLLM, 49152, 2, 0, 1, 2),
        (MODERNBERT, 50368, 50283, 50280, 50281, 50282),
        (BERT, 30522, 0, 100, 101, 102),
        (T5, 32100, 0, 2, None, 1),
    ],
)
def test_a_tokenizer_tells_its_size_and_special_ids(name, size, pad, unk, bos, eos):
    ours = load_tokenizer(name)
    assert (ours.size, ours.pad_id, ours.unk_id, ours.bos_id, ours.eos_id) == (size, pad, unk, bos, eos)
    theirs = reference(name, False).get_added_tokens_decoder()
    assert [(token.id, token.content) for token in ours.added_tokens] == [
        (i, theirs[i].content) for i in sorted(theirs)
    ]
    assert ours.token_to_id(ours.id_to_token(size - 1)) == size - 1
    assert ours.id_to_token(size) is None


@pytest.mark.parametrize("engine", ["auto", "reference"])
@pytest.mark.parametrize("name", [GPT2, ROBERTA, BERT, T5])
def test_control_token_text_stays_text_unless_parsed(name, engine):
    text = "a <|endoftext|> [SEP] </s> ＜/s＞ b"
    literal = load_tokenizer(name, engine=engine)
    assert literal.eos_id not in literal.encode(text, add_special_tokens=False)
    parsing = load_tokenizer(name, engine=engine, special_text="parse")
    assert parsing.eos_id in parsing.encode(text, add_special_tokens=False)
    assert pickle.loads(pickle.dumps(literal)).encode(text) == literal.encode(text)


@pytest.mark.parametrize("name", [GPT2, ROBERTA, BERT, T5])
def test_pairs_and_decoding_match_the_reference(name):
    ours, theirs = load_tokenizer(name), reference(name, False)
    ids = ours.encode("Where is the mill?", "By the river, isn't it.")
    assert ids == theirs.encode("Where is the mill?", "By the river, isn't it.").ids
    assert ours.decode(ids) == theirs.decode(ids)
    assert ours.decode(ids, skip_special_tokens=False) == theirs.decode(ids, skip_special_tokens=False)


@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_stored_truncation_and_padding_are_ignored(engine):
    assert load_tokenizer(MINILM, engine=engine).encode(PROSE * 3) == reference(BERT).encode(PROSE * 3).ids


def test_a_batch_is_padded_by_position():
    tokenizer = load_tokenizer(GPT2, special_text="parse")
    batch = tokenizer.encode_batch(["Hello world<|endoftext|>", "Hello", ""])
    ids, mask = batch.values()
    assert ids.dtype == np.int32
    assert ids.tolist() == [[15496, 995, 50256], [15496, 50256, 50256], [50256] * 3]
    assert mask.tolist() == [[1, 1, 1], [1, 0, 0], [0, 0, 0]]
    assert tokenizer.decode_batch(batch, skip_special_tokens=False) == ["Hello world<|endoftext|>", "Hello", ""]
    assert tokenizer.decode_batch(ids) == ["Hello world", "Hello", ""]
    assert tokenizer.encode_batch(["Hello"], length=2, pad_side="left").input_ids.tolist() == [[50256, 15496]]
    assert tokenizer.encode_batch([]).input_ids.shape[0] == 0


def test_wrong_calls_say_what_to_change():
    tokenizer = load_tokenizer(GPT2)
    with pytest.raises(DataError, match=r"text 1: it takes 3 tokens, and the length is 2.*truncate"):
        tokenizer.encode_batch(["a", "a b c"], length=2)
    with pytest.raises(DataError, match="text 1: it is null"):
        tokenizer.encode_arrow(pa.array(["a", None]))
    with pytest.raises(DataError, match="lone surrogate"):
        tokenizer.encode("\ud800")
    with pytest.raises(TypeError, match="not one string"):
        tokenizer.encode_batch("text")
    with pytest.raises(SettingError, match="-100 is not an id"):
        tokenizer.decode([-100])


def test_sliced_and_chunked_arrays_and_threads(tiny):
    tokenizer, texts = load_tokenizer(tiny), documents(400)
    expected = reference_ids(tiny, texts)
    assert tokenizer.encode_arrow(pa.chunked_array([texts[:9], texts[9:]])).to_pylist() == expected
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda start: tokenizer.encode_arrow(pa.array(texts)[start:]).to_pylist(), range(40))
    assert list(found) == [expected[start:] for start in range(40)]


@pytest.mark.parametrize(
    ("name", "files"),
    [
        (GPT2, ["vocab.json", "merges.txt"]),
        (ROBERTA, ["vocab.json", "merges.txt"]),
        (BERT, ["vocab.txt"]),
        (BERT_CASED, ["vocab.txt"]),
    ],
)
def test_older_files_load_to_the_same_ids(tmp_path, name, files):
    for file in files:
        shutil.copy(hf_hub_download(name, file), tmp_path)
    texts, original = awkward(1, 100), load_tokenizer(name)
    for path in (tmp_path, tmp_path / files[0]):
        ours = load_tokenizer(path)
        assert [ours.encode(text) for text in texts] == reference_ids(name, texts)
        assert (ours.eos_id, ours.pad_id) == (original.eos_id, original.pad_id)


def test_a_missing_tokenizer_is_named(tmp_path):
    with pytest.raises(SettingError, match=f"found no tokenizer at {tmp_path}"):
        load_tokenizer(tmp_path)


def test_the_fallback_gives_the_same_ids_on_tokenizers_1(tmp_path):
    """scripts/setup installs that generation beside the environment's own."""
    paths = [str(Path(sys.prefix, "tokenizers-1")), *filter(None, [os.environ.get("PYTHONPATH")])]
    texts = [*documents(50), PROSE, "", "a </s> ＜/s＞ [SEP] <|endoftext|> b"]
    program = """
import json, sys, tokenmill
texts, found = json.load(sys.stdin), {}
for name in sys.argv[1:]:
    tokenizer = tokenmill.load_tokenizer(name, engine="reference")
    assert tokenizer.engine.name.startswith("tokenizers 1."), tokenizer
    assert tokenizer.decode(tokenizer.encode("the mill")) == "the mill"
    assert "".join("the mill"[t.start : t.end] for t in tokenizer.tokenize("the mill")).replace(" ", "") == "themill"
    found[name] = [tokenizer.encode(text) for text in texts]
from tokenmill.kernels.spans import strings
from tokenmill_beam.encoding.spot_check import spot_check
bert, recent = tokenmill.load_tokenizer(sys.argv[2]), strings(["a\\u061db"])
assert spot_check(bert, recent, bert.engine.encode(recent)) == 4
print(json.dumps(found))
"""
    names = [ROBERTA, MINILM, T5]
    done = subprocess.run(
        [sys.executable, "-c", program, *names],
        input=json.dumps(texts),
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {name: reference_ids(name, texts) for name in names}
