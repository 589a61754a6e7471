"""The files that make up a tokenizer: their names, and reading them from a folder or a single file."""

import contextlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping

from tokenmill import storage
from tokenmill.errors import SettingError

Files = Mapping[str, bytes]

DEFINITION = "tokenizer.json"
RECIPE = "tokenmill.json"
TABLE = "vocabulary.parquet"
NEW_TOKENS = "new_tokens.parquet"
CONFIG = "tokenizer_config.json"
TOKEN_MAP = "special_tokens_map.json"
MODEL_CONFIG = "config.json"
JINJA = ".jinja"
CHAT_TEMPLATE = f"chat_template{JINJA}"
COMPANIONS = (CONFIG, TOKEN_MAP, MODEL_CONFIG, CHAT_TEMPLATE, RECIPE, TABLE, NEW_TOKENS)
"""What a loaded tokenizer may have beside its tokenizer.json."""
PROCESSOR_TEMPLATE = "chat_template.json"
FOLDED_IN = (PROCESSOR_TEMPLATE, "added_tokens.json")
MORE_TEMPLATES = "additional_chat_templates/"
"""A folder of further chat templates. Loading moves what it and the two files above say into the other files."""
OLDER = ("vocab.json", "merges.txt", "vocab.txt")
"""What tokenizers were saved as before there was a tokenizer.json."""
MAKERS = ("tokenizer.model", "tekken.json", "tiktoken.model", "qwen.tiktoken", "spiece.model")
"""A SentencePiece model, Tekken or a tiktoken rank file."""
_BY_ENDING = {".json": DEFINITION, ".parquet": TABLE}
_MAKER_S_NAME = re.compile(r"\.(model|tiktoken)(\.v\w+)?$", re.IGNORECASE)


def read_path(path: str) -> Files:
    """The tokenizer at a path or URL, with its files under their standard names."""
    path = path.rstrip("/")
    folder, name = os.path.split(path)
    # A bucket can't be asked whether a name is a folder, so there it is one unless it has an ending.
    may_be_file = "." in name or not storage.scheme(path)
    content = storage.read(path) if may_be_file else None
    if content is None:
        return _read_folder(path)
    if name == DEFINITION or name in MAKERS:
        return _read_companions(folder or ".") | {name: content}
    if name in (TABLE, *OLDER):
        return _read_companions(folder or ".") | read_files(folder or ".", OLDER) | {name: content}
    if _MAKER_S_NAME.search(name):
        return {MAKERS[0]: content}
    ending = os.path.splitext(name)[1].lower()
    return {_BY_ENDING.get(ending, "vocab.txt"): content}


def read_files(folder: str, names: Iterable[str]) -> dict[str, bytes]:
    """Read those of the named files that are there."""
    contents = {name: storage.read(f"{folder}/{name}") for name in names}
    return {name: content for name, content in contents.items() if content is not None}


def learned_figures(files: Files) -> dict[str, int]:
    """What was counted, for a tokenizer that was learned from a corpus."""
    return dict(json.loads(files.get(RECIPE, "{}")).get("figures", {}))


def lines_of(content: bytes) -> list[str]:
    """A file's lines. Unlike `splitlines`, this leaves alone the other separators, which can be tokens."""
    lines = content.decode("utf-8-sig").removesuffix("\n").split("\n")
    return [line.removesuffix("\r") for line in lines]


@contextlib.contextmanager
def explaining(path: object) -> Iterator[None]:
    """Turn the many failures of a file of the wrong shape into one error, as all mean the same to its user."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        reason = error if isinstance(error, SettingError) else f"it is malformed ({type(error).__name__}: {error})"
        setting = error.setting if isinstance(error, SettingError) else None
        raise SettingError(f"can't use the tokenizer at {path}: {reason}", setting) from error


def _read_folder(folder: str) -> Files:
    files = _read_companions(folder)
    for names in ((DEFINITION,), OLDER, MAKERS):
        if found := read_files(folder, names):
            return files | found
    if RECIPE not in files:
        lacking = f"no {DEFINITION}, {MAKERS[0]}, vocab.json or vocab.txt"
        raise SettingError(f"found no tokenizer at {folder}: {lacking}. An output has its own in tokenizer/")
    return files


def _read_companions(folder: str) -> dict[str, bytes]:
    templates = (MORE_TEMPLATES + name for name in storage.listing(f"{folder}/{MORE_TEMPLATES}".rstrip("/")))
    return read_files(folder, (*COMPANIONS, *FOLDED_IN, *(name for name in templates if name.endswith(JINJA))))
