"""Folders that list their own shards, beside which other files lie: our outputs, and those of `save_to_disk`."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from tokenmill import storage
from tokenmill.layouts import LAYOUTS
from tokenmill.storage import Stamp
from tokenmill_beam.settings.paths import MANIFEST, STATE, TRAIN, is_split_name
from tokenmill_beam.settings.values import JobError


def saved_shards(url: str, found: Mapping[str, Stamp]) -> dict[str, str] | None:
    """The split of each shard, by its path from the folder. None if this is no such folder."""
    if "dataset_dict.json" in found:
        splits = _listed(f"{url}/dataset_dict.json", lambda saved: saved["splits"])
        if wrong := [split for split in splits if not is_split_name(split)]:
            raise JobError("input.path", f"{wrong[0]!r} can't name a split. Give a map of split to folder in {url}")
        return {name: split for split in splits for name in _shards(url, f"{split}/", found)}
    if found.keys() >= {"state.json", "dataset_info.json"}:
        return dict.fromkeys(_shards(url, "", found), TRAIN)
    return None


def output_shards(url: str, found: Mapping[str, Stamp]) -> dict[str, str] | None:
    """The same for an output of ours that holds records."""
    if MANIFEST not in found:
        if storage.stamp(f"{url}/{STATE}"):
            raise JobError("input.path", f"{url} is an output that is not finished. Run its job first")
        return None
    try:
        manifest = json.loads(storage.read(f"{url}/{MANIFEST}") or b"")
        if not LAYOUTS[manifest["job"]["layout"]["kind"]].is_text:
            return None
        shards = {shard["path"]: (shard["split"], shard["bytes"]) for shard in manifest["shards"]}
    except (ValueError, LookupError, TypeError):
        return None  # Other programs have files of that name.
    for name, (_, size) in shards.items():
        if name not in found or found[name].size != size:
            raise JobError("input.path", f"{url}/{name} is not as its manifest says. Run that output's job again")
    return {name: split for name, (split, _) in shards.items()}


def _shards(url: str, folder: str, found: Mapping[str, Stamp]) -> list[str]:
    listed = _listed(f"{url}/{folder}state.json", lambda saved: [entry["filename"] for entry in saved["_data_files"]])
    names = [folder + name for name in listed]
    for name in names:
        if name not in found or not found[name].size:
            raise JobError("input.path", f"{url}/{name} is missing or empty, though state.json lists it")
    return names


def _listed(url: str, names: Callable[[dict[str, list[Any]]], list[object]]) -> list[str]:
    try:
        return list(map(str, names(json.loads(storage.read(url) or b""))))
    except (ValueError, LookupError, TypeError) as error:
        raise JobError("input.path", f"{url} is not as `save_to_disk` writes it") from error
