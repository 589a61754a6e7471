"""The files below a folder, or that match a pattern, on disk and in buckets. Hidden ones are left out."""

import glob
import os
import re
from collections.abc import Iterator

from tokenmill import storage
from tokenmill.storage import Stamp
from tokenmill_beam.job.values import JobError
from tokenmill_beam.sources.finding.names import is_hidden, is_never_data


def literal_root(url: str) -> str:
    """The part of a path before its pattern. A name with brackets or stars is no pattern if it exists."""
    root = url
    while glob.has_magic(root) and not _exists(root):
        root = root.rpartition("/")[0]
    return root


def below(url: str) -> dict[str, Stamp]:
    """By their paths from the folder."""
    if storage.scheme(url):
        return {name: stamp for name, stamp in storage.listing(url).items() if not is_hidden(name)}
    return {path[len(url) + 1 :]: _existing(path) for path in _walk(url)}


def matches(url: str) -> tuple[dict[str, Stamp], list[str]]:
    """The files and the folders that a pattern matches, by their paths from its literal root."""
    root = literal_root(url)
    pattern = url[len(root) + 1 :]
    if storage.scheme(url):
        return _remote_matches(root, pattern)
    names = _deep_matches(root, pattern) if "**" in pattern.split("/") else glob.glob(pattern, root_dir=f"{root}/")
    visible = [name for name in names if not is_hidden(name)]
    files = {name: _existing(f"{root}/{name}") for name in visible if not os.path.isdir(f"{root}/{name}")}
    return files, [name for name in visible if name not in files]


def _walk(top: str) -> Iterator[str]:
    """Links to folders are followed, but not back to one that has been seen or that lies around `top`."""

    def fail(error: OSError) -> None:
        raise error

    # fsspec would pass over linked and unreadable folders without a word.
    real_top = os.path.realpath(top)
    seen = set()
    for folder, subfolders, names in os.walk(top, onerror=fail, followlinks=True):
        real_folder = os.path.realpath(folder)
        if real_folder in seen or real_top.startswith(os.path.join(real_folder, "")):
            subfolders.clear()
            continue
        seen.add(real_folder)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        yield from (os.path.join(folder, name) for name in names if not name.startswith("."))


def _deep_matches(root: str, pattern: str) -> list[str]:
    """The standard library's `**` follows links round and round."""
    parts = pattern.split("/")
    first_deep = parts.index("**")
    tops = glob.glob("/".join(parts[:first_deep]) + "/", root_dir=f"{root}/") if first_deep else [""]
    wanted = _compiled(pattern)
    names = (path[len(root) + 1 :] for top in tops for path in _walk(f"{root}/{top}"))
    return list(filter(wanted.match, names))


def _remote_matches(root: str, pattern: str) -> tuple[dict[str, Stamp], list[str]]:
    """fsspec's own `glob` would take the brackets in the root for a pattern too."""
    system, path = storage.locate(root)
    depth = None if "**" in pattern else pattern.count("/") + 1
    wanted = _compiled(pattern)
    files = {}
    folders = []
    for found, info in system.find(path, maxdepth=depth, withdirs=True, detail=True).items():
        name = found[len(path) + 1 :]
        if not name or not wanted.match(name) or is_hidden(name):
            continue
        if info["type"] != "directory":
            files[name] = storage.stamp_of(info)
        elif "**" not in pattern:
            folders.append(name)
    return files, folders


def _compiled(pattern: str) -> re.Pattern[str]:
    from fsspec.utils import glob_translate

    # Within a name, two stars mean what one does.
    parts = (part if part == "**" else re.sub(r"\*+", "*", part) for part in pattern.split("/"))
    return re.compile(glob_translate("/".join(parts)))


def _exists(url: str) -> bool:
    system, path = storage.locate(url)
    return bool(system.exists(path))


def _existing(path: str) -> Stamp:
    stamp = storage.stamp(path)
    if stamp is None and not is_never_data(os.path.basename(path)):
        raise JobError("input.path", f"{path} is a link to nothing")
    return stamp or Stamp(0, "")
