import codecs
import json
import shutil
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from families import MISTRAL_MODEL, family
from reference import BERT, BERT_CASED, GPT2, ROBERTA, SMOLLM, T5, reference_ids
from texts import PROSE, documents
from tokenmill import SettingError, load_tokenizer
from tokenmill.spec import sha256_of

TEXTS = [*documents(20), PROSE, " 1,204  kilos\n\n  12 A<think>b"]
THINK = {"added_tokens_decoder": {"50257": {"content": "<think>", "special": False, "normalized": False}}}


@pytest.fixture
def folder(tmp_path):
    """Makes a folder with a tokenizer.json, and with a JSON file for each keyword."""

    def make(name, **files):
        folder = tmp_path / "tokenizer"
        folder.mkdir(exist_ok=True)
        source = name / "tokenizer.json" if isinstance(name, Path) else hf_hub_download(name, "tokenizer.json")
        shutil.copy(source, folder / "tokenizer.json")
        for file, content in files.items():
            (folder / f"{file}.json").write_text(json.dumps(content))
        return folder

    return make


def test_a_token_that_only_the_config_lists_is_a_token(folder, mill):
    assert load_tokenizer(folder(GPT2, tokenizer_config=THINK)).encode("a<think>b") == [64, 50257, 65]
    mill.write(["a"])
    path = folder(GPT2, tokenizer_config=THINK | {"eos_token": "<think>"})
    mill.run(tokenizer=str(path), layout={"append_eos": True})
    assert mill.ids() == [[64, 50257]]


def test_a_listed_token_keeps_its_id_after_a_gap(folder):
    path = folder(GPT2, tokenizer_config={"added_tokens_decoder": {"50260": {"content": "<think>"}}})
    for engine in ("auto", "reference"):
        assert load_tokenizer(path, engine=engine).encode("a<think>") == [64, 50260]


def test_the_older_file_of_added_tokens_counts(folder):
    assert load_tokenizer(folder(GPT2, added_tokens={"<think>": 50257})).encode("a<think>b") == [64, 50257, 65]


def test_the_config_s_options_overrule_the_pipeline(folder):
    spaced = folder(ROBERTA, tokenizer_config={"add_prefix_space": True})
    assert load_tokenizer(spaced).encode("alpha one") == [0, 32756, 65, 2]
    lowered = folder(BERT_CASED, tokenizer_config={"do_lower_case": True})
    assert [load_tokenizer(lowered).encode("The Café")] == reference_ids(BERT_CASED, ["the cafe"])


@pytest.mark.parametrize("name", ["mistral", "llama2"])
@pytest.mark.parametrize(
    ("options", "one", "pair"),
    [
        ({}, [1, 264], [1, 264, 1, 287]),
        ({"add_bos_token": False}, [264], [264, 287]),
        ({"add_bos_token": True, "add_eos_token": True}, [1, 264, 2], [1, 264, 2, 1, 287, 2]),
        ({"add_prefix_space": False}, [1, 28708], [1, 28708, 1, 28726]),
    ],
)
def test_the_config_overrules_llama_s_template_and_first_marker(folder, name, options, one, pair):
    config = {"tokenizer_class": "LlamaTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"}
    ours = load_tokenizer(folder(family(name), tokenizer_config=config | options))
    assert ours.engine.name.startswith("compiled")
    assert (ours.encode("a"), ours.encode("a", "b")) == (one, pair)


def test_roles_follow_the_order_of_transformers(folder):
    files = {"special_tokens_map": {"eos_token": {"content": "<|im_end|>"}}, "config": {"eos_token_id": [1, 2]}}
    config = {"eos_token": "<|endoftext|>"}
    assert load_tokenizer(folder(SMOLLM, tokenizer_config=config, **files)).eos_id == 2
    assert load_tokenizer(folder(SMOLLM, tokenizer_config=config | {"added_tokens_decoder": {}})).eos_id == 0
    assert load_tokenizer(folder(SMOLLM, tokenizer_config={}, special_tokens_map={})).eos_id == 1


def test_a_role_that_names_no_token_is_an_error_where_it_is_needed(folder, mill):
    path = str(folder(GPT2, tokenizer_config={"eos_token": "</s>", "pad_token": "<pad>"}, config={"eos_token_id": 5}))
    mill.write(["a"])
    with pytest.raises(SettingError, match=r"layout\.eos_token: .*'</s>', which is not in its vocabulary"):
        mill.run(tokenizer=path, layout={"append_eos": True})
    with pytest.raises(SettingError, match=r"layout\.pad_token: .*'<pad>', which is not in its vocabulary"):
        mill.run(tokenizer=path, layout={"kind": "padded", "length": 4, "eos_token": "<|endoftext|>"})
    with pytest.raises(SettingError, match="pad_token '<pad>' is not in its vocabulary"):
        load_tokenizer(path).encode_batch(["a"])
    mill.run(tokenizer=path)
    assert mill.ids() == [[64]]


def test_prepend_bos(mill):
    mill.write(["a"])
    for tokenizer, wanted, ids in [
        (GPT2, True, [50256, 64]),
        (ROBERTA, False, [102, 2]),
        ({"kind": "chars"}, True, [2, 4]),
    ]:
        mill.run(tokenizer=tokenizer, layout={"prepend_bos": wanted}, overwrite=True)
        assert mill.ids() == [ids]
    with pytest.raises(SettingError, match="names no bos_token"):
        mill.run(tokenizer=T5, layout={"prepend_bos": True})


@pytest.mark.parametrize("case", ["gpt2", "smollm", "bert", "t5", "spaced", "distilled", "model", "begun"])
def test_auto_tokenizer_gives_the_rows_ids(mill, folder, case):
    from transformers import AutoTokenizer

    distilled = {"tokenizer_class": "LlamaTokenizerFast", "add_bos_token": True, "bos_token": "<|endoftext|>"}
    tokenizer = {
        "gpt2": lambda: GPT2,
        "begun": lambda: GPT2,
        "smollm": lambda: SMOLLM,
        "bert": lambda: BERT,
        "t5": lambda: T5,
        "spaced": lambda: folder(ROBERTA, tokenizer_config={"add_prefix_space": True, "extra_special_tokens": []}),
        "distilled": lambda: folder(GPT2, tokenizer_config=distilled | THINK, config={"model_type": "qwen2"}),
        "model": lambda: MISTRAL_MODEL,
    }[case]()
    mill.write(TEXTS)
    manifest = mill.run(tokenizer=str(tokenizer), layout={"prepend_bos": True} if case == "begun" else {})
    theirs = AutoTokenizer.from_pretrained(mill.out / "tokenizer")
    encoded = theirs(TEXTS)
    assert encoded["input_ids"] == mill.ids()
    assert ("token_type_ids" in encoded) == (case == "bert")
    assert theirs.mask_token == {"bert": "[MASK]", "spaced": "<mask>"}.get(case)
    assert (len(theirs), theirs.eos_token_id) == (manifest.tokenizer.size, manifest.tokenizer.eos_id)
    assert load_tokenizer(mill.out / "tokenizer").spec.sha256 == manifest.tokenizer.sha256


def test_every_chat_template_is_kept(folder, tmp_path):
    from transformers import AutoTokenizer

    path = folder(GPT2)
    (path / "chat_template.jinja").write_text("plain")
    load_tokenizer(path).save(tmp_path / "one")
    assert AutoTokenizer.from_pretrained(tmp_path / "one").chat_template == "plain"
    (path / "additional_chat_templates").mkdir()
    (path / "additional_chat_templates/tool_use.jinja").write_text("tools")
    load_tokenizer(path).save(tmp_path / "two")
    assert AutoTokenizer.from_pretrained(tmp_path / "two").chat_template == {"default": "plain", "tool_use": "tools"}


def test_a_null_strip_accents_follows_the_case(folder):
    path = folder(BERT, tokenizer_config={"strip_accents": False})
    assert load_tokenizer(path).encode("Café") == [101, 100, 102]
    (path / "tokenizer.json").write_bytes(load_tokenizer(path).spec.files["tokenizer.json"])
    (path / "tokenizer_config.json").write_text('{"strip_accents": null}')
    assert load_tokenizer(path).encode("Café") == [101, 7668, 102]


def test_a_role_that_names_no_token_leaves_its_id_free(folder):
    ours = load_tokenizer(
        folder(GPT2, tokenizer_config={"pad_token": "<pad>", "additional_special_tokens": ["<think>"]}),
        special_text="parse",
    )
    assert ours.encode("a<think>") == [64, 50258]
    with pytest.raises(SettingError, match="pad_token '<pad>' is not in its vocabulary"):
        ours.encode_batch(["a"])


def test_nulls_and_a_byte_order_mark_say_nothing(folder):
    plain = load_tokenizer(folder(GPT2))
    nulls = dict.fromkeys(["added_tokens_decoder", "extra_special_tokens", "model_input_names", "tokenizer_class"])
    path = folder(GPT2, tokenizer_config=nulls)
    (path / "tokenizer.json").write_bytes(codecs.BOM_UTF8 + plain.spec.files["tokenizer.json"])
    assert load_tokenizer(path, engine="reference").spec.files == plain.spec.files


@pytest.mark.parametrize(
    ("config", "special_text", "is_known"),
    [
        ({"pad_token": "!"}, "literal", True),
        ({"pad_token": "!"}, "parse", False),
        ({"add_prefix_space": True}, "literal", False),
        (THINK, "literal", False),
    ],
)
def test_the_files_as_found_identify_a_tokenizer_while_its_ids_are_theirs(folder, config, special_text, is_known):
    path = folder(GPT2, tokenizer_config=config)
    as_found = sha256_of({file.name: file.read_bytes() for file in path.iterdir()})
    assert load_tokenizer(path, special_text=special_text).spec.is_known_by(as_found) == is_known


@pytest.mark.parametrize(
    ("name", "config", "model_type", "has_types", "side"),
    [
        (BERT, {}, None, True, None),
        (BERT, {}, "distilbert", False, None),
        (BERT, {"tokenizer_class": "WhisperTokenizer"}, "bert", False, None),
        (GPT2, {"tokenizer_class": "PreTrainedTokenizerFast"}, "bert", True, None),
        (GPT2, {}, "deberta-v2", True, None),
        (BERT, {"tokenizer_class": "LlamaTokenizerFast"}, None, False, "left"),
        (GPT2, {}, "gemma3_text", False, "left"),
        (GPT2, {"tokenizer_class": "GPT2Tokenizer"}, "llama", False, None),
        (GPT2, {"tokenizer_class": "GemmaTokenizer", "padding_side": "right"}, None, False, "right"),
    ],
)
def test_the_config_states_what_the_class_took_for_granted(folder, name, config, model_type, has_types, side):
    ours = load_tokenizer(folder(name, tokenizer_config=config, config={"model_type": model_type}))
    assert ours.takes_type_ids == has_types
    assert json.loads(ours.spec.files["tokenizer_config.json"]).get("padding_side") == side
