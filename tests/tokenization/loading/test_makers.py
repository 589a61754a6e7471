"""The makers' own files, held to the makers' own encoders."""

import base64
import io
import json
import re
import shutil
import unicodedata

import pytest
import sentencepiece
import tiktoken
from huggingface_hub import hf_hub_download

import families
from reference import BERT, GPT2, T5, assert_same_ids, reference, reference_ids
from texts import PROSE, awkward, documents
from tokenmill import SettingError, load_tokenizer

RUNS = [
    f"{start}{char * count}{end}" for char in " =a\n" for count in range(70) for start in ("", "x") for end in ("", "y")
]
ORDINARY = [
    *documents(200),
    PROSE,
    "",
    "  two  spaces ",
    "Ｆull ☃ ﬁne 😀 <s> <0x41>",
    "Vie\u0323\u0302t \u1112\u1161\u11ab",
]


@pytest.mark.parametrize("file", ["tokenizer.model.v1", "mistral_instruct_tokenizer_240323.model.v3"])
def test_mistral_s_sentencepiece_models(file):
    path = families.MISTRAL_MODEL.with_name(file)
    ours, theirs = load_tokenizer(path), sentencepiece.SentencePieceProcessor(str(path))
    assert ours.engine.name == "compiled SentencePiece BPE"
    assert (ours.size, ours.unk_id, ours.bos_id, ours.eos_id) == (len(theirs), 0, 1, 2)
    texts = [*awkward(1, 1500), *RUNS, *ORDINARY, "[REFERENCE_DOC_1]a [REFERENCE_DOC_12] b[INST]"]
    assert_same_ids(ours, texts, theirs.encode(texts))
    assert ours.reference(texts) == theirs.encode(texts)
    assert ours.decode(ours.encode(PROSE)) == PROSE


def test_t5_s_sentencepiece_model(tmp_path):
    path = shutil.copy(hf_hub_download(T5, "spiece.model"), tmp_path)
    ours = load_tokenizer(path)
    assert ours.engine.name == "compiled Unigram"
    assert (ours.pad_id, ours.eos_id, ours.bos_id) == (0, 1, None)
    assert_same_ids(ours, ORDINARY, sentencepiece.SentencePieceProcessor(path).encode(ORDINARY))


@pytest.mark.parametrize("model_type", ["bpe", "unigram"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byte_fallback": True, "user_defined_symbols": ["<sep>", "mill"], "control_symbols": ["<cls>"]},
        {"normalization_rule_name": "identity", "remove_extra_whitespaces": False, "add_dummy_prefix": False},
        {"normalization_rule_name": "nmt_nfkc_cf", "split_by_whitespace": False, "byte_fallback": True},
    ],
    ids=["defaults", "symbols", "as it is", "across words"],
)
def test_models_that_sentencepiece_trains(tmp_path, model_type, options):
    model = io.BytesIO()
    size = {"vocab_size": 500, "hard_vocab_limit": False, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(documents(300, seed=1)), model_writer=model, model_type=model_type, **size, **options
    )
    (tmp_path / "tokenizer.model").write_bytes(model.getvalue())
    ours, theirs = load_tokenizer(tmp_path), sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    assert ours.engine.name.startswith("compiled")
    # The library finds a byte's piece in text where a Unigram model knows none of its characters, as these don't.
    texts = [text.replace("<0x41>", "") for text in [*ORDINARY, "<sep>a <sep> windmills<cls>"]]
    assert_same_ids(ours, texts, theirs.encode(texts))
    assert ours.reference(texts) == theirs.encode(texts)


def test_a_model_s_class_adds_its_begin_token_or_is_refused(tmp_path):
    shutil.copy(families.MISTRAL_MODEL, tmp_path / "tokenizer.model")
    assert load_tokenizer(tmp_path).encode("Hello world") == [22557, 1526]
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer"}')
    assert load_tokenizer(tmp_path).encode("Hello world") == [1, 22557, 1526]
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "XLMRobertaTokenizer"}')
    with pytest.raises(SettingError, match=r"XLMRobertaTokenizer has rules that only its tokenizer\.json states"):
        load_tokenizer(tmp_path)


def llama_folder(folder, **options):
    """A model with the symbols `[REFERENCE_DOC_0]` to 19. Its config describes one, and two new tokens."""
    shutil.copy(
        families.MISTRAL_MODEL.with_name("mistral_instruct_tokenizer_240323.model.v3"), folder / "tokenizer.model"
    )
    described = {
        770: {"content": "[REFERENCE_DOC_0]", "special": False, "normalized": False},
        32768: {"content": "<|im_end|>", "special": True, "normalized": False},
        32769: {"content": "<x>", "special": False, "normalized": True},
    }
    config = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": False, "added_tokens_decoder": described}
    (folder / "tokenizer_config.json").write_text(json.dumps(config | options))
    return folder


@pytest.mark.parametrize(
    ("options", "first", "last"),
    [({}, "▁a", "▁b"), ({"legacy": False}, "▁a", "b"), ({"add_prefix_space": False}, "a", "b")],
)
def test_a_llama_config_says_which_parts_get_a_marker(tmp_path, options, first, last):
    ours = load_tokenizer(llama_folder(tmp_path, **options), special_text="parse")
    assert ours.engine.name == "compiled SentencePiece BPE"
    rows = [[first, token, last] for token in ("[REFERENCE_DOC_0]", "<|im_end|>", "<x>")]
    rows.append([first, "[REFERENCE_DOC_1]", "b"])
    texts = [f"a{row[1]}b" for row in rows]
    ids = [list(map(ours.token_to_id, row)) for row in rows]
    assert list(map(ours.encode, texts)) == ours.reference(texts) == ids


@pytest.mark.transformers_4
def test_a_slow_object_gives_its_own_ids_or_is_refused(tmp_path):
    from transformers import LlamaTokenizer

    theirs = LlamaTokenizer.from_pretrained(llama_folder(tmp_path, add_prefix_space=False))
    texts = [PROSE, " a <x> b<|im_end|>c", "<x>[REFERENCE_DOC_0]a[REFERENCE_DOC_1]b"]
    assert_same_ids(load_tokenizer(theirs, special_text="parse"), texts, theirs(texts)["input_ids"])
    theirs.legacy, theirs.add_prefix_space = False, True
    with pytest.raises(SettingError, match="use_fast=True"):
        load_tokenizer(theirs)


@pytest.mark.parametrize(
    ("symbol", "config", "reason"),
    [
        ("\n", {}, "changing its symbol"),
        ("ﬁ", {}, "changing its symbol"),
        ("<sep>", {"tokenizer_class": "LlamaTokenizer", "legacy": False}, "normalizes its text"),
    ],
)
def test_a_model_that_no_tokenizer_json_can_state_is_refused(tmp_path, symbol, config, reason):
    with (tmp_path / "tokenizer.model").open("wb") as model:
        size = {"vocab_size": 100, "hard_vocab_limit": False, "minloglevel": 2}
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(["the mill"]), model_writer=model, user_defined_symbols=[symbol], **size
        )
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    with pytest.raises(SettingError, match=reason):
        load_tokenizer(tmp_path)


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs\n", 200_000, 1000])
def test_a_file_that_is_no_model_is_named(tmp_path, content):
    cut = content if isinstance(content, bytes) else families.MISTRAL_MODEL.read_bytes()[:content]
    (tmp_path / "tokenizer.model").write_bytes(cut)
    with pytest.raises(SettingError, match="no SentencePiece model"):
        load_tokenizer(tmp_path)


def tiktoken_of(lines, pattern):
    ranks = {base64.b64decode(token): int(rank) for token, rank in map(str.split, lines)}
    return tiktoken.Encoding("theirs", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})


def settled(texts):
    """tiktoken and `tokenizers` know different versions of Unicode."""
    return [text for text in texts if all(unicodedata.category(char) != "Cn" for char in text)]


def test_llama_3_s_rank_file():
    special = ["<|begin_of_text|>", "<|end_of_text|>"]
    ours = load_tokenizer(families.LLAMA3_RANKS, pattern=families.llama3_pattern(), special_tokens=special)
    assert ours.engine.name == "compiled byte-level BPE"
    assert list(map(ours.token_to_id, special)) == [128000, 128001]
    theirs = tiktoken_of(families.LLAMA3_RANKS.read_text().splitlines(), families.llama3_pattern())
    texts = [*settled(awkward(1, 1500)), *RUNS, *ORDINARY]
    assert_same_ids(ours, texts, list(map(theirs.encode_ordinary, texts)))


def test_a_rank_file_s_special_tokens_begin_and_end_the_documents(mill):
    mill.write(["Hello world"])
    tokenizer = {
        "path": families.LLAMA3_RANKS,
        "pattern": families.llama3_pattern(),
        "special_tokens": ["<|begin_of_text|>", "<|end_of_text|>"],
    }
    mill.run(tokenizer=tokenizer, layout={"prepend_bos": True, "append_eos": True})
    assert mill.ids() == [[128000, 9906, 1917, 128001]]


def test_a_pattern_means_what_it_does_to_tiktoken(tmp_path):
    lines = families.LLAMA3_RANKS.read_text().splitlines()[:3000]
    del lines[2000]
    (tmp_path / "small.tiktoken").write_text("\r\n".join(lines), encoding="utf-8-sig")
    pattern = r"'(?i:[sdmt]|ll)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}$]++[\r\n]*+|\s++$|\s+(?!\S)|\s"
    ours = load_tokenizer(tmp_path / "small.tiktoken", pattern=pattern, special_tokens=["<|a|>", "<|b|>"])
    assert [(token.id, token.content) for token in ours.added_tokens] == [(2000, "<|a|>"), (3000, "<|b|>")]
    texts = [*ORDINARY, "1000200 $5 a  \n  \nb  "]
    assert_same_ids(ours, texts, list(map(tiktoken_of(lines, pattern).encode_ordinary, texts)))


def test_a_job_is_told_which_key_a_rank_file_needs(mill):
    mill.write(["Hello world"])
    with pytest.raises(SettingError, match=r"tokenizer\.pattern: .*has no split pattern"):
        mill.run(tokenizer=str(families.QWEN_RANKS))
    with pytest.raises(SettingError, match=r"tokenizer\.pattern: .*is for a tiktoken rank file"):
        mill.run(tokenizer={"path": GPT2, "pattern": "a"})


def test_tekken():
    tekken = json.loads(families.TEKKEN_JSON.read_bytes())
    lines = [f"{entry['token_bytes']} {entry['rank']}" for entry in tekken["vocab"][: 131072 - 1000]]
    theirs = tiktoken_of(lines, tekken["config"]["pattern"])
    ours = load_tokenizer(families.TEKKEN_JSON)
    assert (ours.size, ours.bos_id, ours.eos_id, ours.pad_id, ours.token_to_id("[INST]")) == (131072, 1, 2, 11, 3)
    texts = [*settled(awkward(1, 500)), *RUNS, *ORDINARY, "[INST]"]
    assert_same_ids(ours, texts, [[1000 + rank for rank in theirs.encode_ordinary(text)] for text in texts])


@pytest.mark.parametrize("name", [GPT2, BERT])
def test_objects_of_other_libraries(name):
    from transformers import AutoTokenizer

    assert_same_ids(load_tokenizer(reference(name, False)), ORDINARY, reference_ids(name, ORDINARY))
    theirs = AutoTokenizer.from_pretrained(name)
    theirs.add_special_tokens({"pad_token": "<filler>"})
    theirs.add_tokens(["sluice"])
    ours = load_tokenizer(theirs)
    assert ours.pad_id == theirs.pad_token_id
    assert_same_ids(ours, ORDINARY, theirs(ORDINARY)["input_ids"])
    with pytest.raises(TypeError, match="not int"):
        load_tokenizer(5)


def test_a_rank_file_s_special_tokens_are_given_by_id_or_checked():
    options = {"pattern": families.llama3_pattern()}
    names = ["<|begin_of_text|>", "<|end_of_text|>", "<|eot_id|>"]
    ids = dict(zip(names, (128000, 128001, 128009), strict=True))
    with pytest.raises(SettingError, match=re.escape(json.dumps(ids))):
        load_tokenizer(families.LLAMA3_RANKS, special_tokens=names, **options)
    ours = load_tokenizer(families.LLAMA3_RANKS, special_tokens=ids, special_text="parse", **options)
    assert ours.encode("".join(names)) == ours.reference(["".join(names)])[0] == list(ids.values())
    with pytest.raises(SettingError, match="have a free id"):
        load_tokenizer(families.LLAMA3_RANKS, special_tokens={"<|a|>": 5}, **options)


def test_a_job_takes_a_map_of_special_tokens(mill):
    mill.write(["a"])
    special = {"<|end_of_text|>": "128001"}
    tokenizer = {"path": str(families.LLAMA3_RANKS), "pattern": families.llama3_pattern(), "special_tokens": special}
    mill.run(tokenizer=tokenizer, layout={"append_eos": True})
    assert mill.ids() == [[64, 128001]]


@pytest.mark.parametrize("name", ["tekken.json", "tokenizer.model"])
def test_a_tokenizer_json_loads_under_a_maker_s_name(tiny, tmp_path, name):
    (tmp_path / name).write_bytes((tiny / "tokenizer.json").read_bytes())
    for path in (tmp_path, tmp_path / name):
        assert load_tokenizer(path).encode("the mill") == load_tokenizer(tiny).encode("the mill")
