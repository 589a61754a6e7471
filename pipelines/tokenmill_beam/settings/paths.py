"""What `input.path` holds, the names of splits, and those by which a folder is known for an output."""

import re
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from tokenmill import storage
from tokenmill_beam.settings.values import location

TRAIN = "train"
MANIFEST = "manifest.json"
WORK = ".tokenmill"
"""The folder with an unfinished job's state. It is hidden, so neither `datasets` nor another job takes it for data."""
STATE = f"{WORK}/state.json"
_RESERVED = ("tokenizer", "all")

Paths = tuple[str, ...]


def is_split_name(name: str) -> bool:
    """Whether it can name a folder of the output, and a split for `datasets`."""
    is_misspelt_train = name.lower() == TRAIN and name != TRAIN
    return bool(re.fullmatch(r"\w{1,60}", name, re.ASCII)) and name.lower() not in _RESERVED and not is_misspelt_train


def from_root(paths: Any, root: str) -> Any:
    """A list or a map of paths, each from the folder that they share. A dataset on the Hub keeps its address."""
    if isinstance(paths, dict):
        return {split: from_root(own_paths, root) for split, own_paths in paths.items()}
    if storage.scheme(root) == "hf":
        return paths
    return [f"{storage.absolute(path)}/".removeprefix(root).removesuffix("/") or "." for path in paths]


def _paths(value: Any) -> Paths:
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple) or not items or not all(isinstance(item, str) for item in items):
        raise ValueError("must be a path, a list of paths, or a map of split to those")
    return tuple(map(location, items))


def _paths_or_splits(value: Any) -> Paths | dict[str, Paths]:
    if not isinstance(value, dict) or not value:
        return _paths(value)
    for name in value:
        if not isinstance(name, str) or not is_split_name(name):
            raise ValueError(f"{name!r} can't name a split. Use letters, digits and _, as in train or test")
    if len({name.lower() for name in value}) < len(value):
        raise ValueError("has two splits whose names differ only in case")
    return {name: _paths(paths) for name, paths in value.items()}


def _as_lists(value: Any) -> Any:
    return {name: list(paths) for name, paths in value.items()} if isinstance(value, dict) else list(value)


InputPaths = Annotated[
    Paths | dict[str, Paths],
    PlainValidator(_paths_or_splits, json_schema_input_type=str | list[str] | dict[str, str | list[str]]),
    PlainSerializer(_as_lists),
]


def last_name(path: str) -> str:
    """A file's or a folder's own name, for a manifest. The folders above it tell of the machine."""
    return path.rstrip("/").rpartition("/")[2]
