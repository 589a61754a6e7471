"""Building a tokenizer.json from the files that came before it: vocab.json with merges.txt, or BERT's vocab.txt."""

import json
from typing import Any

from tokenmill.engines.added import AddedToken
from tokenmill.errors import SettingError
from tokenmill.loading.files import CONFIGS, DEFINITION, Files

_BERT = {"pad": "[PAD]", "unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"}
_ROBERTA = {"bos": "<s>", "eos": "</s>", "pad": "<pad>", "unk": "<unk>", "mask": "<mask>"}
_GPT2 = {"bos": "<|endoftext|>", "eos": "<|endoftext|>"}
_PLAIN_BPE_CLASSES = ("GPT2", "Roberta", "Bart", "Longformer", "PreTrained")


def modernize(files: Files) -> Files:
    config = json.loads(files.get("tokenizer_config.json", "{}"))
    named = json.loads(files.get("special_tokens_map.json", "{}")) | config
    if "vocab.txt" in files:
        parts, usual = _wordpiece(files, config), _BERT
    elif files.keys() >= {"vocab.json", "merges.txt"}:
        parts, usual = _bpe(files, config)
    else:
        raise SettingError("vocab.json needs a merges.txt beside it. For a chess vocabulary, set kind: chess")
    ids = parts["model"]["vocab"]
    roles = {f"{role}_token": token for role, token in usual.items() if token in ids}
    roles |= {key: token for key, token in named.items() if key.endswith("_token") and isinstance(token, str | dict)}
    listed = [*roles.values(), *(named.get("additional_special_tokens") or ())]
    special = {token if isinstance(token, str) else token["content"] for token in listed}
    extra = json.loads(files.get("added_tokens.json", "{}"))
    added = {
        token: AddedToken(id_, token, token in special, token == "<mask>", normalized=token not in special)._asdict()
        for token, id_ in (ids | extra).items()
        if token in special or token in extra
    }
    for id_, entry in config.get("added_tokens_decoder", {}).items():
        added[entry["content"]] = entry | {"id": int(id_)}
    definition = {"version": "1.0", "added_tokens": sorted(added.values(), key=lambda entry: entry["id"]), **parts}
    return {name: files[name] for name in CONFIGS if name in files} | {
        DEFINITION: json.dumps(definition).encode(),
        "tokenizer_config.json": json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"} | config | roles).encode(),
    }


def lines_of(content: bytes) -> list[str]:
    """Unlike `splitlines`, this leaves alone the other separators, which can be tokens."""
    return [line.removesuffix("\r") for line in content.decode("utf-8-sig").removesuffix("\n").split("\n")]


def _wordpiece(files: Files, config: dict[str, Any]) -> dict[str, Any]:
    ids = {token: id_ for id_, token in enumerate(lines_of(files["vocab.txt"]))}
    if not ids.keys() >= {"[UNK]", "[CLS]", "[SEP]"}:
        raise SettingError("a BERT vocab.txt has [UNK], [CLS] and [SEP]. For a list of words, set kind: words")
    # Where no config says, a vocabulary with capitalized words is cased: lower-casing could never produce them.
    cased = any(token.isascii() and token.isalpha() and not token.islower() for token in ids)
    return {
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": config.get("tokenize_chinese_chars", True),
            "strip_accents": config.get("strip_accents"),
            "lowercase": config.get("do_lower_case", not cased),
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", ids["[CLS]"]], "sep": ["[SEP]", ids["[SEP]"]]},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": ids,
        },
    }


def byte_level_bpe(ids: dict[str, int], merges: list[list[str]], prefix_space: bool = False) -> dict[str, Any]:
    """The parts of a tokenizer.json in GPT-2's style."""
    byte_level = {"type": "ByteLevel", "add_prefix_space": prefix_space, "trim_offsets": False, "use_regex": True}
    return {
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": ids, "merges": merges},
    }


def _bpe(files: Files, config: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    if not config.get("tokenizer_class", "GPT2").startswith(_PLAIN_BPE_CLASSES):
        raise SettingError(f"a {config['tokenizer_class']} has rules that only its tokenizer.json states")
    ids = json.loads(files["vocab.json"])
    merges = [line.split(" ") for line in lines_of(files["merges.txt"]) if line and not line.startswith("#version")]
    parts = byte_level_bpe(ids, merges, config.get("add_prefix_space", False))
    if [ids.get(token) for token in ("<s>", "<pad>", "</s>")] != [0, 1, 2]:
        return parts, _GPT2
    template = {"type": "RobertaProcessing", "cls": ["<s>", 0], "sep": ["</s>", 2]}
    return parts | {"post_processor": template | {"trim_offsets": True, "add_prefix_space": False}}, _ROBERTA
