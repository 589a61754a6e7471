"""Fetching a tokenizer's files from a Hub id, a folder or a single file."""

import os
import re

from tokenmill.errors import SettingError
from tokenmill.tokenizer_files import Files, read_path

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_FILE_ENDINGS = (".json", ".txt", ".parquet", ".model", ".tiktoken", ".bin", ".ftz")


def is_hub_id(name: str) -> bool:
    return _HUB_ID.fullmatch(name) is not None and not name.endswith(_FILE_ENDINGS)


def fetch(path: str, revision: str | None = None) -> Files:
    """The files that make up the tokenizer, under their standard names."""
    if is_hub_id(path) and not os.path.exists(path):
        from tokenmill.loading.hub import download  # The Hub's client is slow to import.

        path = download(path, revision)
    elif revision is not None:
        raise SettingError(f"a revision only applies to a Hub id, and {path} is a path")
    return read_path(path)
