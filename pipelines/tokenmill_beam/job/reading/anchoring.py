"""Making the paths in a job's values absolute. What is no path stays as it is, for the schema to refuse."""

import os
from typing import Any

from tokenmill.loading.files import is_hub_id
from tokenmill.tokenizer_files import JINJA
from tokenmill_beam.cleaning import STEPS
from tokenmill_beam.settings.values import path_alone


def anchor_paths(values: dict[str, Any], folder: str) -> None:
    for name in ("input", "tokenizer", "output"):
        if name in values:
            values[name] = _with_path(values[name], folder, is_tokenizer=name == "tokenizer")
    tokenizer = _map_at(values, "tokenizer")
    if template := tokenizer.get("chat_template"):
        tokenizer["chat_template"] = _anchored(template, folder, may_be_hub_id=not str(template).endswith(JINJA))
    if "extend" in tokenizer:
        tokenizer["extend"] = _anchored(tokenizer["extend"], folder, may_be_hub_id=True)
    sources = _map_at(_map_at(values, "input"), "sources")
    for name in sources:
        sources[name] = _with_path(sources[name], folder)
    for section in (_map_at(values, "input"), *(_map_at(sources, name) for name in sources)):
        if "map" in section:
            section["map"] = _anchored(section["map"], folder)
    for section in (values, *sources.values()):
        clean = section.get("clean") if isinstance(section, dict) else None
        for keys in clean if isinstance(clean, list) else [clean]:
            _anchor_cleaning(keys if isinstance(keys, dict) else {}, folder)


def _anchor_cleaning(clean: dict[str, Any], folder: str) -> None:
    def anchored(item: Any) -> Any:
        return _with_path(item, folder) if isinstance(item, dict) else _anchored(item, folder)

    for path in (path for step in STEPS for path in step.paths):
        key, _, inner = path.partition(".")
        if inner in _map_at(clean, key):
            clean[key][inner] = _anchored(clean[key][inner], folder, may_be_hub_id=True)
        elif key in clean and not inner:
            clean[key] = list(map(anchored, clean[key])) if isinstance(clean[key], list) else anchored(clean[key])


def _map_at(values: Any, key: str) -> dict[str, Any]:
    found = values.get(key) if isinstance(values, dict) else None
    return found if isinstance(found, dict) else {}


def _with_path(section: Any, folder: str, is_tokenizer: bool = False) -> Any:
    """Anchor the path of a section, which is a map that has a `path`, or the path alone."""
    section = path_alone(section)
    if isinstance(section, dict) and "path" in section:
        may_be_hub_id = is_tokenizer and section.get("kind", "pretrained") == "pretrained"
        section["path"] = _anchored(section["path"], folder, may_be_hub_id)
    return section


def _anchored(path: Any, folder: str, may_be_hub_id: bool = False) -> Any:
    if isinstance(path, list):
        return [_anchored(item, folder, may_be_hub_id) for item in path]
    if isinstance(path, dict):
        return {split: _anchored(paths, folder, may_be_hub_id) for split, paths in path.items()}
    if not isinstance(path, str) or "://" in path or not path.strip():
        return path
    local = os.path.normpath(os.path.join(folder, os.path.expanduser(path)))
    if may_be_hub_id and is_hub_id(path) and not os.path.exists(local):
        return path
    return local
