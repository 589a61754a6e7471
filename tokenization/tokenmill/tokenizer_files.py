"""The files that make up a tokenizer: their names, and reading them from a folder or a single file."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping

from tokenmill import storage
from tokenmill.errors import SettingError

Files = Mapping[str, bytes]

DEFINITION = "tokenizer.json"
RECIPE = "tokenmill.json"
TABLE = "vocabulary.parquet"
CONFIGS = ("tokenizer_config.json", "special_tokens_map.json", "config.json")
COMPANIONS = (*CONFIGS, "chat_template.jinja", RECIPE, TABLE)
OLDER = ("vocab.json", "merges.txt", "vocab.txt", "added_tokens.json")
"""What tokenizers were saved as before there was a tokenizer.json."""
_BY_ENDING = {".json": DEFINITION, ".parquet": TABLE}


def read_path(path: str) -> Files:
    """The tokenizer at a path or URL, with its files under their standard names."""
    path = path.rstrip("/")
    folder, name = os.path.split(path)
    # A bucket can't be asked whether a name is a folder, so there it is one unless it has an ending.
    may_be_file = "." in name or not storage.scheme(path)
    content = storage.read(path) if may_be_file else None
    if content is None:
        return _read_folder(path)
    if name == DEFINITION:
        return read_files(folder or ".", COMPANIONS) | {name: content}
    if name in (TABLE, *OLDER):
        return read_files(folder or ".", COMPANIONS + OLDER) | {name: content}
    ending = os.path.splitext(name)[1].lower()
    return {_BY_ENDING.get(ending, "vocab.txt"): content}


def read_files(folder: str, names: Iterable[str]) -> dict[str, bytes]:
    """Those of the named files that are there."""
    contents = {name: storage.read(f"{folder}/{name}") for name in names}
    return {name: content for name, content in contents.items() if content is not None}


def learned_figures(files: Files) -> dict[str, int]:
    """What was counted, for a tokenizer that was learned from a corpus."""
    return dict(json.loads(files.get(RECIPE, "{}")).get("figures", {}))


def lines_of(content: bytes) -> list[str]:
    """Unlike `splitlines`, this leaves alone the other separators, which can be tokens."""
    lines = content.decode("utf-8-sig").removesuffix("\n").split("\n")
    return [line.removesuffix("\r") for line in lines]


@contextlib.contextmanager
def explaining(path: object) -> Iterator[None]:
    """A file of the wrong shape can fail in many ways, and all mean the same to its user."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        reason = error if isinstance(error, SettingError) else f"it is malformed ({type(error).__name__}: {error})"
        raise SettingError(f"can't use the tokenizer at {path}: {reason}") from error


def _read_folder(folder: str) -> Files:
    files = read_files(folder, (DEFINITION, *COMPANIONS))
    if DEFINITION not in files:
        files |= read_files(folder, OLDER)
    if not files.keys() & {DEFINITION, RECIPE, *OLDER}:
        raise SettingError(f"found no tokenizer at {folder}: no {DEFINITION}, vocab.json or vocab.txt")
    return files
