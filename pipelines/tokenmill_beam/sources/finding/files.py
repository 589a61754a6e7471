"""Finding the files that `input.path` names."""

import functools
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from tokenmill import storage
from tokenmill.storage import Stamp
from tokenmill_beam.job.formats import INPUT_FORMATS
from tokenmill_beam.job.schema import InputSettings
from tokenmill_beam.job.values import JobError
from tokenmill_beam.sources.finding import listing

EXTENSIONS = {extension: name for name, format_ in INPUT_FORMATS.items() for extension in format_.extensions}
COMPRESSIONS = {"gz": "gzip", "zst": "zstd", "zstd": "zstd", "bz2": "bz2", "xz": "xz"}

_SPLIT = re.compile(
    r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:(train|test|validation|valid|val|dev|eval)(?:ing)?)(?![a-z])"
)


class InputFile(NamedTuple):
    url: str
    stamp: Stamp
    format: str
    name: str = ""
    """The end of the URL, from the folder that the job's paths share."""

    @property
    def size(self) -> int:
        return self.stamp.size

    @property
    def compression(self) -> str | None:
        return COMPRESSIONS.get(self.url.rpartition(".")[2].lower())

    def has_changed(self) -> bool:
        """As far as any machine can tell at a glance."""
        now = storage.stamp(self.url)
        return now is None or (now.size, now.version) != (self.size, self.stamp.version)


def find_files(settings: InputSettings, is_output: Callable[[str], bool] = lambda url: False) -> list[InputFile]:
    """The files that hold something, sorted by name. `is_output` tells the job's own files, which are left out."""
    urls = [storage.absolute(path) for path in settings.path]
    files: dict[str, InputFile] = {}
    for url in urls:
        found = list(_expand(url, settings.format, is_output))
        if not found:
            known = ", ".join(f".{extension}" for extension in EXTENSIONS)
            hint = f" For extensions other than {known}, set input.format." if storage.is_folder(url) else ""
            raise JobError("input.path", f"no file matches {url}.{hint}")
        files |= {file.url: file for file in found}
    # A path's root is a folder itself, unless it is one of the files.
    roots = [url if url in files else f"{listing.literal_root(url)}/" for url in urls]
    root_size = len(_shared_folder(roots))
    distinct = _distinct([files[url] for url in sorted(files)])
    return [file._replace(name=file.url[root_size:]) for file in distinct if file.size]


def without_shared_folder(paths: Sequence[str]) -> list[str]:
    size = len(_shared_folder(paths))
    return [path[size:] for path in paths]


def _shared_folder(paths: Sequence[str]) -> str:
    shared = os.path.commonprefix(paths)  # noqa: RUF071 (`commonpath` would spoil URLs.)
    return shared[: shared.rfind("/") + 1]


def _distinct(files: Sequence[InputFile]) -> list[InputFile]:
    """A linked folder can lead to one file by two paths. A linked file is an entry of its own, as in the Hub cache."""
    real_folder = functools.cache(lambda folder: folder if storage.scheme(folder) else os.path.realpath(folder))
    distinct: dict[tuple[str, str], InputFile] = {}
    for file in files:
        folder, _, name = file.url.rpartition("/")
        distinct.setdefault((real_folder(folder), name), file)
    return list(distinct.values())


def format_of(url: str) -> str | None:
    extensions = url.rpartition("/")[2].lower().split(".")[1:]
    if extensions and extensions[-1] in COMPRESSIONS:
        extensions.pop()
    return EXTENSIONS.get(extensions[-1]) if extensions else None


def _expand(url: str, chosen: str | None, is_output: Callable[[str], bool]) -> Iterator[InputFile]:
    if listing.literal_root(url) != url:
        matches, folders = listing.matches(url)
        yield from (_named(name, stamp, chosen) for name, stamp in matches.items() if not is_output(name))
        if "**" not in url:
            for folder in folders:
                yield from _folder(folder, chosen, is_output)
    elif storage.is_folder(url):
        yield from _folder(url, chosen, is_output)
    elif stamp := storage.stamp(url):
        yield _named(url, stamp, chosen)


def _named(url: str, stamp: Stamp, chosen: str | None) -> InputFile:
    format_ = chosen or format_of(url)
    if not format_:
        raise JobError("input.format", f"is needed, as the extension of {url} does not tell it")
    return InputFile(url, stamp, format_)


def _folder(url: str, chosen: str | None, is_output: Callable[[str], bool]) -> Iterator[InputFile]:
    found = {name: stamp for name, stamp in listing.below(url).items() if not is_output(f"{url}/{name}")}
    if "dataset_dict.json" in found:
        yield from _folder(f"{url}/{_only_saved_split(url)}", chosen, is_output)
        return
    formats = {name: format_of(name) for name in found}
    if found.keys() >= {"state.json", "dataset_info.json"}:
        formats = dict.fromkeys(_saved_shards(url, found), "arrow")
    elif chosen and chosen not in formats.values():
        formats = dict.fromkeys(found, chosen)
    picked = {name: format_ for name, format_ in formats.items() if format_ and chosen in (None, format_)}
    in_use = sorted({format_ for name, format_ in picked.items() if found[name].size})
    if len(in_use) > 1:
        raise JobError("input.format", f"is needed to pick one of the formats in {url}: {', '.join(in_use)}")
    _refuse_splits(url, list(picked))
    yield from (InputFile(f"{url}/{name}", found[name], format_) for name, format_ in picked.items())


def _only_saved_split(url: str) -> str:
    splits = _saved(f"{url}/dataset_dict.json", lambda saved: [str(name) for name in saved["splits"]])
    if len(splits) != 1:
        raise _several_splits(url, splits, "train" if "train" in splits else "".join(splits[:1]))
    return splits[0]


def _saved_shards(url: str, found: dict[str, Stamp]) -> list[str]:
    listed = _saved(f"{url}/state.json", lambda saved: [str(entry["filename"]) for entry in saved["_data_files"]])
    for name in listed:
        if name not in found or not found[name].size:
            raise JobError("input.path", f"{url}/{name} is missing or empty, though state.json lists it")
    return listed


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
