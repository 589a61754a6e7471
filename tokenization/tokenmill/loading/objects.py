"""The files of a tokenizer that another library holds in memory."""

import json
import tempfile
from typing import Any

from tokenmill.engines.definition import Json
from tokenmill.errors import SettingError
from tokenmill.tokenizer_files import CONFIG, DEFINITION, Files, read_path

_FOR_THE_CLASS = (
    *("add_bos_token", "add_eos_token", "add_prefix_space"),
    *("do_lower_case", "strip_accents", "tokenize_chinese_chars"),
)
"""Options to leave out, as the object's pipeline already shows what its class made of them."""
_NOT_ALWAYS_SAVED = ("model_input_names", "padding_side")


def files_of(tokenizer: Any) -> Files:
    if hasattr(tokenizer, "to_str"):
        return {DEFINITION: tokenizer.to_str().encode()}
    if not hasattr(tokenizer, "save_pretrained"):
        raise TypeError(
            f"expected a path, or a tokenizer of transformers or tokenizers, not {type(tokenizer).__name__}"
        )
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        files = dict(read_path(folder))
    config = json.loads(files[CONFIG])
    if DEFINITION in files:
        config = {key: config[key] for key in config if key not in _FOR_THE_CLASS}
    elif hasattr(tokenizer, "sp_model"):
        config = _of_slow_class(tokenizer, config)
    config |= {key: getattr(tokenizer, key) for key in _NOT_ALWAYS_SAVED}
    return files | {CONFIG: json.dumps(config).encode()}


def _of_slow_class(tokenizer: Any, config: Json) -> Json:
    """The config of a class that runs SentencePiece itself. It obeys `add_prefix_space` only with `legacy=False`."""
    is_code_llama = type(tokenizer).__name__.startswith("CodeLlama")
    if getattr(tokenizer, "legacy", not is_code_llama):
        return config | {"add_prefix_space": None}
    if getattr(tokenizer, "add_prefix_space", True):
        raise SettingError(
            f"a tokenizer.json can't state how this slow {type(tokenizer).__name__} marks a text that begins with a "
            "space. Give its folder, or load it with use_fast=True"
        )
    return config
