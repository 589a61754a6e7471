"""The right ids, from `tokenizers` 0.2x alone."""

import functools
import json
from pathlib import Path
from unittest import mock

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

GPT2 = "openai-community/gpt2"
ROBERTA = "FacebookAI/roberta-base"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODERNBERT = "answerdotai/ModernBERT-base"
BERT = "google-bert/bert-base-uncased"
BERT_CASED = "google-bert/bert-base-cased"
BERT_MULTILINGUAL = "google-bert/bert-base-multilingual-cased"
XLMR = "FacebookAI/xlm-roberta-base"
T5 = "google-t5/t5-small"


def definition(name):
    path = Path(name) / "tokenizer.json" if Path(name).is_dir() else Path(hf_hub_download(name, "tokenizer.json"))
    return path.read_text()


@functools.cache
def reference(name, literal=True):
    content = definition(name)
    if literal and isinstance((parsed := json.loads(content))["model"]["vocab"], list):
        special = {token["content"] for token in parsed["added_tokens"] if token["special"]}
        for id_, entry in enumerate(parsed["model"]["vocab"]):
            entry[0] = f"never {id_}" if entry[0] in special else entry[0]
        parsed["added_tokens"] = [token for token in parsed["added_tokens"] if not token["special"]]
        content = json.dumps(parsed)
    tokenizer = Tokenizer.from_str(content)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = literal
    return tokenizer


def reference_ids(name, texts, literal=True, **options):
    return [encoding.ids for encoding in reference(name, literal).encode_batch_fast(texts, **options)]


def assert_same_ids(tokenizer, texts, expected):
    import pyarrow as pa

    found = tokenizer.encode_arrow(pa.array(texts)).to_pylist()
    wrong = [text for text, ours, theirs in zip(texts, found, expected, strict=True) if ours != theirs]
    assert not wrong, f"{len(wrong)} differ, the shortest being {min(wrong, key=len)!a}"
    step = len(texts) // 1000 + 1
    assert list(map(tokenizer.encode, texts[::step])) == expected[::step]
    # The spot check's reference gets only a few tokens of a large vocabulary, and here of any.
    for sample in [[], [""], ["x"], *(texts[start::97][:4] for start in range(8))] if tokenizer.reference else ():
        ids = tokenizer.encode_arrow(pa.array(sample, pa.string()), add_special_tokens=False).to_pylist()
        with mock.patch.multiple("tokenmill.engines.excerpts", _FEWEST_TOKENS=0, _TOKENS_FOR_AN_EXCERPT=0):
            assert tokenizer.reference(sample) == ids
