"""The files below a folder, or that match a pattern, on disk and in buckets. Hidden ones are left out."""

import glob
import os
import re
from collections.abc import Callable, Iterator

from tokenmill import storage
from tokenmill.storage import Stamp
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.sources.finding.names import is_hidden, is_never_data, is_part_of_a_site

_Lister = Callable[[str, re.Pattern[str]], Iterator[tuple[str, Stamp | None]]]


def literal_root(url: str) -> str:
    """The part of a path before its pattern. A name with brackets or stars is no pattern if it exists."""
    root = url
    while glob.has_magic(root) and not _exists(root):
        root = root.rpartition("/")[0]
    return root


def below(url: str) -> dict[str, Stamp]:
    """The files below a folder, by their paths from it."""
    if storage.scheme(url):
        return {name: stamp for name, stamp in storage.listing(url).items() if not is_hidden(name)}
    return {path[len(url) + 1 :]: _existing(path) for path in _walk(url)}


def matches(url: str) -> tuple[dict[str, Stamp], list[str]]:
    """The files and the folders that a pattern matches, by their paths from its literal root.

    It goes level by level and enters only what matches. Python's and fsspec's own would take an error for no files.
    """
    root = literal_root(url)
    parts = url[len(root) + 1 :].split("/")
    files: dict[str, Stamp] = {}
    folders = [""]
    for depth, part in enumerate(parts, 1):
        if depth < len(parts) and not glob.has_magic(part):
            folders = [f"{folder}{part}/" for folder in folders]
            continue
        is_deep = part == "**"
        wanted = _compiled("/".join(parts[depth - 1 :]) if is_deep else part)
        entries = _matching(root, folders, wanted, _all_below if is_deep else _entries)
        files = {name: stamp for name, stamp in entries.items() if stamp}
        folders = [f"{name}/" for name, stamp in entries.items() if not stamp]
        if is_deep:
            break
    visible = {name: stamp for name, stamp in files.items() if not is_hidden(name)}
    return visible, [folder.removesuffix("/") for folder in folders if not is_hidden(folder)]


def _matching(root: str, folders: list[str], wanted: re.Pattern[str], list_: _Lister) -> dict[str, Stamp | None]:
    def within(folder: str) -> dict[str, Stamp | None]:
        try:
            return {folder + name: stamp for name, stamp in list_(f"{root}/{folder}".removesuffix("/"), wanted)}
        except (FileNotFoundError, NotADirectoryError):
            return {}

    return {name: stamp for found in storage.fetch_each(within, folders, root) for name, stamp in found.items()}


def _entries(url: str, wanted: re.Pattern[str]) -> Iterator[tuple[str, Stamp | None]]:
    """Yield the matching entries directly in a folder. A subfolder has no stamp."""
    if not storage.scheme(url):
        for name in filter(wanted.match, os.listdir(f"{url}/")):
            if not name.startswith("."):
                yield name, None if os.path.isdir(f"{url}/{name}") else _existing(f"{url}/{name}")
        return
    system, path = storage.locate(url)
    for info in system.ls(path, detail=True):
        name = info["name"][len(path) + 1 :].removesuffix("/")
        if name and wanted.match(name):
            yield name, None if info["type"] == "directory" else storage.stamp_of(info)


def _all_below(url: str, wanted: re.Pattern[str]) -> Iterator[tuple[str, Stamp | None]]:
    if storage.scheme(url):
        return ((name, stamp) for name, stamp in storage.listing(url).items() if wanted.match(name))
    names = (path[len(url) + 1 :] for path in _walk(f"{url}/"))
    return ((name, _existing(f"{url}/{name}")) for name in filter(wanted.match, names))


def _walk(top: str) -> Iterator[str]:
    """Yield the files below `top`. Links to folders are followed, but not to one that was seen or lies around it."""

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
    if stamp is None and not (is_never_data(os.path.basename(path)) or is_part_of_a_site(path)):
        raise JobError("input.path", f"{path} is a link to nothing")
    return stamp or Stamp(0, "")
