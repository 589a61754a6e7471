"""The files below a folder, or that match a pattern, on disk and in buckets."""

import glob
import os
import re

from tokenmill import storage
from tokenmill.storage import Stamp
from tokenmill_beam.job.values import JobError

_NOT_DATA = re.compile(r"(^|/)(\.|__MACOSX/|_temporary/|(?i:readme|license)(\.\w+)?$)")
_NOT_DATA_IN_A_FOLDER = re.compile(_NOT_DATA.pattern + r"|(^|/)(README|LICENSE)[^/]*$")


def literal_root(url: str) -> str:
    """The part of a path before its pattern. A name with brackets or stars is no pattern if it exists."""
    root = url
    while glob.has_magic(root) and not _exists(root):
        root = root.rpartition("/")[0]
    return root


def below(url: str) -> dict[str, Stamp]:
    """Every file below a folder that may be data, by its path from there."""
    if storage.scheme(url):
        return {name: stamp for name, stamp in storage.listing(url).items() if not _NOT_DATA_IN_A_FOLDER.search(name)}

    def fail(error: OSError) -> None:
        raise error

    # fsspec would pass over linked and unreadable folders without a word.
    found = {}
    seen = set()
    for folder, subfolders, names in os.walk(url, onerror=fail, followlinks=True):
        real_folder = os.path.realpath(folder)
        if real_folder in seen:
            subfolders.clear()
            continue
        seen.add(real_folder)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        for path in (os.path.join(folder, name) for name in names):
            name = path[len(url) + 1 :]
            if not _NOT_DATA_IN_A_FOLDER.search(name):
                found[name] = _existing(path)
    return found


def matches(url: str) -> tuple[dict[str, Stamp], list[str]]:
    """The files and the folders that a pattern matches, by their URLs."""
    root = literal_root(url)
    pattern = url[len(root) + 1 :]
    if storage.scheme(url):
        return _remote_matches(root, pattern)
    names = glob.glob(pattern, root_dir=root or "/", recursive=True)
    paths = [f"{root}/{name}" for name in names if not _NOT_DATA.search(name)]
    files = {path: _existing(path) for path in paths if not os.path.isdir(path)}
    return files, [path for path in paths if path not in files]


def _remote_matches(root: str, pattern: str) -> tuple[dict[str, Stamp], list[str]]:
    """fsspec's own `glob` would take the brackets in the root for a pattern too."""
    from fsspec.utils import glob_translate

    system, path = storage.locate(root)
    depth = None if "**" in pattern else pattern.count("/") + 1
    wanted = re.compile(glob_translate(pattern))
    files = {}
    folders = []
    for found, info in system.find(path, maxdepth=depth, withdirs=True, detail=True).items():
        name = found[len(path) + 1 :]
        if not name or not wanted.match(name) or _NOT_DATA.search(name):
            continue
        if info["type"] == "directory":
            folders.append(f"{root}/{name}")
        else:
            files[f"{root}/{name}"] = storage.stamp_of(info)
    return files, folders


def _exists(url: str) -> bool:
    system, path = storage.locate(url)
    return bool(system.exists(path))


def _existing(path: str) -> Stamp:
    stamp = storage.stamp(path)
    if stamp is None:
        raise JobError("input.path", f"{path} is a link to nothing")
    return stamp
