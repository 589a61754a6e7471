"""Tokenizers in other files than a tokenizer.json. Each is turned into one, with a config for its special tokens."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import partial

from tokenmill.engines.definition import definition_of
from tokenmill.errors import SettingError
from tokenmill.kernels.table_cache import TableCache
from tokenmill.loading.configs import Configs
from tokenmill.tokenizer_files import CONFIG, DEFINITION, MAKERS, OLDER, RECIPE, Files

_RANK_LINE = re.compile(rb"(\xef\xbb\xbf)?[A-Za-z0-9+/=]+ \d+\s")
_JSON_OBJECT = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"')
_TEKKEN_KEY = b'"default_num_special_tokens"'


def convert(files: Files, pattern: str | None, special_tokens: Sequence[str] | Mapping[str, int]) -> Files:
    """The files, with a tokenizer.json among them. Makers give the same names to different formats."""
    name = next((name for name in (DEFINITION, *MAKERS) if name in files), "")
    content = files.get(name, b"")
    is_rank_file = bool(_RANK_LINE.match(content))
    for key, is_given in (("pattern", pattern), ("special_tokens", special_tokens)):
        if is_given and not is_rank_file:
            raise SettingError(f"{key} is for a tiktoken rank file, and this tokenizer has its own", key)
    is_json = bool(_JSON_OBJECT.match(content))
    is_tekken = is_json and _TEKKEN_KEY in content
    if RECIPE in files or (name == DEFINITION and not is_tekken):
        return files
    others = {other: files[other] for other in files.keys() - {*MAKERS, *OLDER}}
    if is_json and not is_tekken:
        return others | {DEFINITION: content}
    from tokenmill.loading.makers import older_files, ranks, sentencepiece, sentencepiece_configs

    if not name:
        return older_files.modernize(files)
    config = json.loads(files.get(CONFIG, "{}"))
    cached = TableCache(content).get
    if is_rank_file:
        make = partial(ranks.from_rank_file, content, pattern, special_tokens)
        definition, roles = cached(f"converted {(pattern, special_tokens)}", make)
    elif is_tekken:
        definition, roles = cached("converted", partial(ranks.from_tekken, content))
    else:
        configs = Configs(files)
        changes = sentencepiece_configs.changes_of(configs)
        definition, roles = cached(f"converted {changes}", partial(sentencepiece.from_model, content, changes))
        config = sentencepiece_configs.config_for(definition_of(definition), configs)
    return others | {DEFINITION: definition, CONFIG: json.dumps(roles | config).encode()}
