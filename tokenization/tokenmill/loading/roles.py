"""A tokenizer whose files name the end token and the pad token that a job's rows hold."""

import json
from dataclasses import replace

from tokenmill.loading.canonical import as_json
from tokenmill.spec import TokenizerSpec
from tokenmill.tokenizer_files import CONFIG, MODEL_CONFIG, TABLE, TOKEN_MAP

WITH_ROLES = (CONFIG, TOKEN_MAP, MODEL_CONFIG)
"""The files that say which token has which role."""
_SPLITS_SPECIAL = "split_special_tokens"
"""The option with which `transformers` would spell a chat template's markup in pieces."""


def with_roles(spec: TokenizerSpec, tokens: dict[str, tuple[str, int]]) -> TokenizerSpec:
    """The spec with other tokens in some roles, such as `eos_token`. Each comes with its id. No text's ids change."""
    if CONFIG not in spec.files:
        return spec
    config = json.loads(spec.files[CONFIG])
    may_get_template = TABLE not in spec.files
    did_split = may_get_template and config.pop(_SPLITS_SPECIAL, False)
    if not tokens and not did_split:
        return spec
    names = {role: token for role, (token, _) in tokens.items()}
    files = {**spec.files, CONFIG: as_json(config | names)}
    for name, changes in ((TOKEN_MAP, names), (MODEL_CONFIG, {f"{role}_id": id_ for role, (_, id_) in tokens.items()})):
        if name in files:
            files[name] = as_json(json.loads(files[name]) | changes)
    return replace(spec, files=files, loaded_sha256=spec.loaded_sha256 or spec.sha256)
