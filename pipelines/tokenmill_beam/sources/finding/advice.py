"""Paths for a message to advise. They take the files that are meant, and no others."""

import glob
import json
import os
from collections import defaultdict
from collections.abc import Collection, Sequence

from tokenmill.commits import as_given
from tokenmill_beam.sources.finding import listing
from tokenmill_beam.sources.finding.files import shared_folder
from tokenmill_beam.sources.finding.names import is_never_data, suffixes

_MOST_LISTED = 3
_MOST_DIVISIONS = 2


def paths_for(root: str, names: Collection[str], divisions: int = _MOST_DIVISIONS) -> list[str]:
    """Paths that take exactly these files. A few are listed, and for more, patterns serve where they take no others."""
    if len(names) > _MOST_LISTED:
        pattern = f"{root}/{_pattern_of(list(names))}"
        if _taken_by(pattern) == {f"{root}/{name}" for name in names}:
            return [pattern]
        if divisions:
            return [path for group in _divided(names) for path in paths_for(root, group, divisions - 1)]
    return [f"{root}/{name}" for name in sorted(names)]


def as_yaml(paths: Sequence[str]) -> str:
    given = list(map(as_given, paths))
    return json.dumps(given[0] if len(given) == 1 else given, ensure_ascii=False)


def _pattern_of(names: list[str]) -> str:
    start = _shared_start(names)
    if any("/" in name[len(start) :] for name in names):
        folder = shared_folder(names)
        return f"{glob.escape(folder)}**/{_pattern_of([name.rpartition('/')[2] for name in names])}"
    end = _shared_start([name[len(start) :][::-1] for name in names])[::-1]
    return f"{glob.escape(start)}*{glob.escape(end)}"


def _taken_by(pattern: str) -> set[str]:
    root = listing.literal_root(pattern)
    files, folders = listing.matches(pattern)
    last_part = pattern.rpartition("/")[2]
    data = [name for name, stamp in files.items() if stamp.size and not is_never_data(name, last_part)]
    return {f"{root}/{name}" for name in (*data, *folders)}


def _divided(names: Collection[str]) -> list[list[str]]:
    """Group the names by their extensions if those differ, and otherwise by the first character that does."""
    keys = {name: name.removeprefix(suffixes(name).stem) for name in names}
    if len(set(keys.values())) == 1:
        shared = len(_shared_start(list(names)))
        keys = {name: name[: shared + 1] for name in names}
    groups = defaultdict(list)
    for name in sorted(names):
        groups[keys[name]].append(name)
    return list(groups.values())


def _shared_start(texts: list[str]) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071 (It may end within a name.)
