"""A dataset on the Hub may have several configs: versions or parts of it, each with splits of its own."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import takewhile
from typing import Any

from tokenmill import storage
from tokenmill.wording import some_of
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.settings.yaml_values import YamlError, read_yaml
from tokenmill_beam.sources.finding.given_splits import Splits, are_mixed, map_of, split_in

CARD = "README.md"
_FRONT_MATTER = re.compile(rb"\s*---\r?\n(.*?)\n---", re.DOTALL)


def refuse_configs(url: str, splits: Splits, has_card: bool) -> None:
    configs = _in_card(url, splits) if has_card else {}
    if any(len(names) == len(splits) for names in configs.values()):
        return
    if len(configs) < 2:
        configs = _by_shape(splits)
    if len(configs) < 2:
        return
    first = min(configs)
    own_splits = {name: splits[name] for name in configs[first]}
    raise JobError(
        "input.path",
        f"{url} holds several configs ({some_of(sorted(configs))}), which may repeat each other's records. "
        f"Give one, such as {first}:\n  path: {map_of([(url, own_splits)])}\n"
        f"Or to read them as one:\n  path: {map_of([(url, splits)])}",
    )


def _by_shape(splits: Splits) -> dict[str, list[str]]:
    """The folders that have several splits each. Partitions such as `lang=en` are parts of one table."""
    folders = defaultdict(list)
    for name in splits:
        above_split = takewhile(lambda part: not split_in(part), name.split("/")[:-1])
        folders["/".join(part for part in above_split if "=" not in part) or "."].append(name)
    return {folder: names for folder, names in folders.items() if are_mixed([splits[name] for name in names])}


def _in_card(url: str, names: Collection[str]) -> dict[str, list[str]]:
    """The files of each config that has any here."""
    front_matter = _FRONT_MATTER.match(storage.read(f"{url}/{CARD}") or b"")
    if not front_matter:
        return {}
    try:
        settings, _ = read_yaml(front_matter[1].decode())
        configs = {str(config["config_name"]): _files_of(config, names) for config in settings["configs"]}
    except (YamlError, ValueError, LookupError, TypeError):
        return {}  # The card is only a hint.
    return {config: files for config, files in configs.items() if files}


def _files_of(config: dict[str, Any], names: Collection[str]) -> list[str]:
    folder = f"{config['data_dir']}/" if "data_dir" in config else ""
    patterns = [folder + pattern.replace("**/", "*") for pattern in _patterns(config.get("data_files", "*"))]
    return sorted({name for pattern in patterns for name in fnmatch.filter(names, pattern)})


def _patterns(data_files: Any) -> Iterator[str]:
    if isinstance(data_files, str):
        yield data_files
        return
    for entry in data_files:
        yield from _patterns(entry["path"] if isinstance(entry, dict) else entry)
