"""Finding the files that `input.path` names."""

import functools
import glob
import json
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tokenmill import storage
from tokenmill_beam.job.schema import InputSettings
from tokenmill_beam.job.values import JobError

EXTENSIONS = {
    **{name: name for name in ("jsonl", "json", "parquet", "arrow", "csv", "tsv", "text", "pgn")},
    "ndjson": "jsonl",
    "pq": "parquet",
    "feather": "arrow",
    "txt": "text",
}
COMPRESSIONS = {"gz": "gzip", "zst": "zstd", "zstd": "zstd", "bz2": "bz2", "xz": "xz"}

_NOT_DATA = re.compile(r"(^|/)(\.|__MACOSX/|_temporary/|(?i:readme|license)(\.\w+)?$)")
_NOT_DATA_IN_A_FOLDER = re.compile(_NOT_DATA.pattern + r"|(^|/)(README|LICENSE)[^/]*$")
_SPLIT = re.compile(
    r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:(train|test|validation|valid|val|dev|eval)(?:ing)?)(?![a-z])"
)
_VERSION_KEYS = ("ETag", "generation", "blob_id", "mtime")


class InputFile(NamedTuple):
    url: str
    size: int
    version: str
    """Changes when the content does."""
    format: str

    @property
    def compression(self) -> str | None:
        return COMPRESSIONS.get(self.url.rpartition(".")[2].lower())

    def has_changed(self) -> bool:
        return _stat(self.url) != (self.size, self.version)


Found = dict[str, tuple[int, str]]


def find_files(settings: InputSettings, is_output: Callable[[str], bool] = lambda url: False) -> list[InputFile]:
    """The files that hold something, sorted by name. `is_output` tells the job's own files, which are left out."""
    files: dict[str, InputFile] = {}
    for path in settings.path:
        url = storage.absolute(path)
        found = list(_expand(url, settings.format, is_output))
        if not found:
            known = ", ".join(f".{extension}" for extension in EXTENSIONS)
            hint = f" For extensions other than {known}, set input.format." if _is_folder(url) else ""
            raise JobError("input.path", f"no file matches {url}.{hint}")
        files |= {file.url: file for file in found}
    # A linked folder can lead to one file by two paths. A linked file is an entry of its own, as in the Hub's cache.
    real_folder = functools.cache(lambda folder: folder if storage.scheme(folder) else os.path.realpath(folder))
    distinct: dict[tuple[str, str], InputFile] = {}
    for url in sorted(files):
        folder, _, name = url.rpartition("/")
        distinct.setdefault((real_folder(folder), name), files[url])
    return [file for file in distinct.values() if file.size]


def format_of(url: str) -> str | None:
    extensions = url.rpartition("/")[2].lower().split(".")[1:]
    if extensions and extensions[-1] in COMPRESSIONS:
        extensions.pop()
    return EXTENSIONS.get(extensions[-1]) if extensions else None


def _expand(url: str, chosen: str | None, is_output: Callable[[str], bool]) -> Iterator[InputFile]:
    is_pattern = glob.has_magic(url) and (bool(storage.scheme(url)) or not os.path.exists(url))
    if not is_pattern and _is_folder(url):
        yield from _folder(url, chosen, is_output)
        return
    named, folders = _glob(url) if is_pattern else ({url: stat} if (stat := _stat(url)) else {}, [])
    for name, (size, version) in named.items():
        if is_pattern and is_output(name):
            continue
        if not (format_ := chosen or format_of(name)):
            raise JobError("input.format", f"is needed, as the extension of {name} does not tell it")
        yield InputFile(name, size, version, format_)
    for folder in folders if "**" not in url else ():
        yield from _folder(folder, chosen, is_output)


def _folder(url: str, chosen: str | None, is_output: Callable[[str], bool]) -> Iterator[InputFile]:
    found = {name: stat for name, stat in _walk(url).items() if not is_output(f"{url}/{name}")}
    if "dataset_dict.json" in found:
        splits = _saved(f"{url}/dataset_dict.json", lambda saved: [str(name) for name in saved["splits"]])
        if len(splits) != 1:
            raise _several_splits(url, splits, "train" if "train" in splits else "".join(splits[:1]))
        yield from _folder(f"{url}/{splits[0]}", chosen, is_output)
        return
    formats = {name: format_of(name) for name in found}
    if found.keys() >= {"state.json", "dataset_info.json"}:
        listed = _saved(f"{url}/state.json", lambda saved: [str(entry["filename"]) for entry in saved["_data_files"]])
        if missing := [name for name in listed if not found.get(name, (0,))[0]]:
            raise JobError("input.path", f"{url}/{missing[0]} is missing or empty, though state.json lists it")
        formats = dict.fromkeys(listed, "arrow")
    elif chosen and chosen not in formats.values():
        formats = dict.fromkeys(found, chosen)
    picked = {name: format_ for name, format_ in formats.items() if format_ and chosen in (None, format_)}
    if len(several := sorted({format_ for name, format_ in picked.items() if found[name][0]})) > 1:
        raise JobError("input.format", f"is needed to pick one of the formats in {url}: {', '.join(several)}")
    _refuse_splits(url, list(picked))
    yield from (InputFile(f"{url}/{name}", *found[name], format_) for name, format_ in picked.items())


def _saved(url: str, names: Callable[[Any], list[str]]) -> list[str]:
    try:
        return names(json.loads(storage.read(url) or b""))
    except (ValueError, LookupError, TypeError) as error:
        raise JobError("input.path", f"{url} is not as `save_to_disk` writes it") from error


def _refuse_splits(url: str, names: list[str]) -> None:
    marks = [mark for name in names if (mark := _SPLIT.search(name))]
    splits = {mark[1].lower(): mark for mark in marks}
    if len(splits) > 1 and ("train" in splits or len(marks) == len(names)):
        mark = splits.get("train", marks[0])
        is_folder = mark.string.startswith("/", mark.end())
        raise _several_splits(url, sorted(splits), mark.string[: mark.end()] + ("" if is_folder else "*"))


def _several_splits(url: str, splits: list[str], example: str) -> JobError:
    return JobError("input.path", f"{url} holds several splits ({', '.join(splits)}). Give one: {url}/{example}")


def _is_folder(url: str) -> bool:
    system, path = storage.locate(url)
    return bool(system.isdir(path))


def _describe(info: dict[str, Any]) -> tuple[int, str]:
    return int(info["size"]), next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), "")


def _stat(url: str) -> tuple[int, str] | None:
    try:
        if storage.scheme(url):
            system, path = storage.locate(url)
            return _describe(system.info(path))
        status = os.stat(url)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_size, str(status.st_mtime_ns)


def _existing(url: str) -> tuple[int, str]:
    if (stat := _stat(url)) is None:
        raise JobError("input.path", f"{url} is a link to nothing")
    return stat


def _walk(url: str) -> Found:
    """Every file below a folder that may be data, by its path from there."""
    if storage.scheme(url):
        below = storage.describe_all(url)
        return {name: _describe(info) for name, info in below.items() if not _NOT_DATA_IN_A_FOLDER.search(name)}

    def fail(error: OSError) -> None:
        raise error

    # fsspec would pass over linked and unreadable folders without a word.
    found, seen = {}, set()
    for folder, subfolders, names in os.walk(url, onerror=fail, followlinks=True):
        is_new = os.path.realpath(folder) not in seen
        seen.add(os.path.realpath(folder))
        subfolders[:] = sorted(name for name in subfolders if is_new and not name.startswith("."))
        for path in (os.path.join(folder, name) for name in names if is_new):
            if not _NOT_DATA_IN_A_FOLDER.search(name := path[len(url) + 1 :]):
                found[name] = _existing(path)
    return found


def _glob(url: str) -> tuple[Found, list[str]]:
    """The files and the folders that a pattern matches."""
    root = url
    # A real folder may have brackets in its name.
    while glob.has_magic(root) and (storage.scheme(url) or not os.path.isdir(root)):
        root = root.rpartition("/")[0]
    if storage.scheme(url):
        system, path = storage.locate(url)
        matches = {f"{storage.scheme(url)}://{name}": info for name, info in system.glob(path, detail=True).items()}
        kept = {name: info for name, info in matches.items() if not _NOT_DATA.search(name[len(root) :])}
        folders = [name for name, info in kept.items() if info["type"] == "directory"]
        return {name: _describe(info) for name, info in kept.items() if info["type"] != "directory"}, folders
    names = glob.glob(url[len(root) + 1 :], root_dir=root or "/", recursive=True)
    paths = [f"{root}/{name}" for name in names if not _NOT_DATA.search(name)]
    return {path: _existing(path) for path in paths if not os.path.isdir(path)}, list(filter(os.path.isdir, paths))
