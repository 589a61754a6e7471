"""Fetching a tokenizer's files from a Hub id, a folder or a single file."""

import json
import os
import re
from collections.abc import Iterable, Mapping

from tokenmill import storage
from tokenmill.errors import SettingError

Files = Mapping[str, bytes]

DEFINITION = "tokenizer.json"
RECIPE = "tokenmill.json"
CONFIGS = ("tokenizer_config.json", "special_tokens_map.json", "config.json")
COMPANIONS = (*CONFIGS, "chat_template.jinja", RECIPE, "vocabulary.parquet")
_OLDER = ("vocab.json", "merges.txt", "vocab.txt", "added_tokens.json")
_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(?<!\.json)(?<!\.txt)(?<!\.parquet)")


def is_hub_id(name: str) -> bool:
    return _HUB_ID.fullmatch(name) is not None


def fetch(path: str, revision: str | None = None) -> Files:
    """The files that make up the tokenizer, under their standard names."""
    if is_hub_id(path) and not os.path.exists(path):
        path = _download(path, revision)
    elif revision is not None:
        raise SettingError(f"a revision only applies to a Hub id, and {path} is a path")
    path = path.rstrip("/")
    content = storage.read(path) if "." in os.path.basename(path) or not storage.scheme(path) else None
    if content is None:
        files = read_files(path, (DEFINITION, *COMPANIONS))
        files |= {} if DEFINITION in files else read_files(path, _OLDER)
        if not files.keys() & {DEFINITION, RECIPE, *_OLDER}:
            raise SettingError(f"found no tokenizer at {path}: no {DEFINITION}, vocab.json or vocab.txt")
        return files
    folder, name = os.path.split(path)
    if name in (DEFINITION, "vocabulary.parquet", *_OLDER):
        return read_files(folder or ".", COMPANIONS + (() if name == DEFINITION else _OLDER)) | {name: content}
    by_ending = {".json": DEFINITION, ".parquet": "vocabulary.parquet"}
    return {by_ending.get(os.path.splitext(name)[1].lower(), "vocab.txt"): content}


def learned_figures(files: Files) -> dict[str, int]:
    """What was counted, for a tokenizer that was learned from a corpus."""
    return dict(json.loads(files.get(RECIPE, "{}")).get("figures", {}))


def read_files(folder: str, names: Iterable[str]) -> dict[str, bytes]:
    return {name: content for name in names if (content := storage.read(f"{folder}/{name}")) is not None}


def _download(name: str, revision: str | None) -> str:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    try:
        with disable_progress_bars():
            folder = snapshot_download(name, revision=revision, allow_patterns=[DEFINITION, *COMPANIONS])
            if not os.path.exists(os.path.join(folder, DEFINITION)):
                snapshot_download(name, revision=revision, allow_patterns=list(_OLDER))
    except Exception as error:  # The Hub client has no common base for its network and lookup errors.
        raise SettingError(
            f"tokenizer {name!r} is no file or folder, and the Hub did not supply it: {str(error).splitlines()[0]}\n"
            "Check the name and the network. A gated model needs `hf auth login`."
        ) from error
    return str(folder)
