"""Fetching a tokenizer's files from a Hub id, a folder or a single file."""

import os
import re

from tokenmill.errors import SettingError
from tokenmill.tokenizer_files import COMPANIONS, DEFINITION, OLDER, Files, read_path

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_FILE_ENDINGS = (".json", ".txt", ".parquet")


def is_hub_id(name: str) -> bool:
    return _HUB_ID.fullmatch(name) is not None and not name.endswith(_FILE_ENDINGS)


def fetch(path: str, revision: str | None = None) -> Files:
    """The files that make up the tokenizer, under their standard names."""
    if is_hub_id(path) and not os.path.exists(path):
        path = _download(path, revision)
    elif revision is not None:
        raise SettingError(f"a revision only applies to a Hub id, and {path} is a path")
    return read_path(path)


def _download(name: str, revision: str | None) -> str:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    try:
        with disable_progress_bars():
            folder = snapshot_download(name, revision=revision, allow_patterns=[DEFINITION, *COMPANIONS])
            if not os.path.exists(os.path.join(folder, DEFINITION)):
                snapshot_download(name, revision=revision, allow_patterns=list(OLDER))
    except Exception as error:  # The Hub client has no common base for its network and lookup errors.
        raise SettingError(
            f"tokenizer {name!r} is no file or folder, and the Hub did not supply it: {str(error).splitlines()[0]}\n"
            "Check the name and the network. A gated model needs `hf auth login`."
        ) from error
    return str(folder)
