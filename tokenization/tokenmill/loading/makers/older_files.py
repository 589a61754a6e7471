"""Building a tokenizer.json from the files that came before it: vocab.json with merges.txt, or BERT's vocab.txt."""

import json
from typing import Any

from tokenmill.engines.byte_level import byte_level_bpe
from tokenmill.errors import SettingError
from tokenmill.loading.configs import DESCRIBED, Configs, content_of, undescribed
from tokenmill.tokenizer_files import DEFINITION, OLDER, Files, lines_of

# The usual special tokens of each family, by role.
_BERT = {"pad": "[PAD]", "unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"}
_ROBERTA = {"bos": "<s>", "eos": "</s>", "pad": "<pad>", "unk": "<unk>", "mask": "<mask>"}
_GPT2 = {"bos": "<|endoftext|>", "eos": "<|endoftext|>"}
_PLAIN_BPE_CLASSES = ("GPT2", "Roberta", "Bart", "Longformer", "PreTrained")


def modernize(files: Files) -> Files:
    """The same tokenizer as a tokenizer.json, with a config that names its special tokens."""
    config = json.loads(files.get("tokenizer_config.json", "{}"))
    named = json.loads(files.get("special_tokens_map.json", "{}")) | config
    if "vocab.txt" in files:
        parts = _wordpiece(files, config)
        usual = _BERT
    elif files.keys() >= {"vocab.json", "merges.txt"}:
        parts, usual = _bpe(files, config)
    else:
        raise SettingError("vocab.json needs a merges.txt beside it. For a chess vocabulary, set kind: chess")
    ids = parts["model"]["vocab"]
    roles = {f"{role}_token": token for role, token in usual.items() if token in ids}
    roles |= {key: token for key, token in named.items() if key.endswith("_token") and isinstance(token, str | dict)}
    special = {content_of(token) for token in (*roles.values(), *(named.get("additional_special_tokens") or ()))}
    definition = {"version": "1.0", "added_tokens": _added_tokens(Configs(files), ids, special), **parts}
    new_config = {"tokenizer_class": "PreTrainedTokenizerFast"} | config | roles
    modern = {name: content for name, content in files.items() if name not in OLDER}
    modern[DEFINITION] = json.dumps(definition).encode()
    modern["tokenizer_config.json"] = json.dumps(new_config).encode()
    return modern


def _added_tokens(configs: Configs, ids: dict[str, int], special: set[str]) -> list[dict[str, Any]]:
    """The special tokens and those that the configs add. Outputs hold a hash of these, so entries stay as written."""
    added = {}
    for token, id_ in (ids | configs.added_file).items():
        if token in special or token in configs.added_file:
            # RoBERTa's mask stands for a word together with the space before it.
            added[token] = undescribed(id_, token, token in special)._asdict() | {"lstrip": token == "<mask>"}
    for id_, entry in configs.options.get(DESCRIBED, {}).items():
        added[entry["content"]] = entry | {"id": int(id_)}
    return sorted(added.values(), key=lambda entry: entry["id"])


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


def _bpe(files: Files, config: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """The parts of the tokenizer.json, and the usual special tokens of its family."""
    if not (config.get("tokenizer_class") or "GPT2").startswith(_PLAIN_BPE_CLASSES):
        raise SettingError(f"a {config['tokenizer_class']} has rules that only its tokenizer.json states")
    ids = json.loads(files["vocab.json"])
    merges = [line.split(" ") for line in lines_of(files["merges.txt"]) if line and not line.startswith("#version")]
    parts = byte_level_bpe(ids, merges, config.get("add_prefix_space", False))
    is_roberta = [ids.get(token) for token in ("<s>", "<pad>", "</s>")] == [0, 1, 2]
    if not is_roberta:
        return parts, _GPT2
    template = {"type": "RobertaProcessing", "cls": ["<s>", 0], "sep": ["</s>", 2]}
    return parts | {"post_processor": template | {"trim_offsets": True, "add_prefix_space": False}}, _ROBERTA
