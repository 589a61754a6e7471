"""Finding the files that `input.path` names."""

import functools
import os
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from tokenmill import storage
from tokenmill.commits import as_given, pinned, repository_of
from tokenmill.storage import Stamp
from tokenmill_beam.settings.files import ReadSettings
from tokenmill_beam.settings.paths import MANIFEST, TRAIN
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.sources.finding import configs, given_splits, listing, numbered, selection, tables
from tokenmill_beam.sources.finding.files import InputFile, name_from, shared_folder
from tokenmill_beam.sources.finding.names import format_of, is_never_data
from tokenmill_beam.sources.finding.rules import Formats
from tokenmill_beam.sources.finding.saved import output_shards, saved_shards

_USUAL_ORDER = {TRAIN: 0, "validation": 1, "test": 2}


@dataclass(frozen=True)
class FoundFiles:
    files: list[InputFile]
    """The files that hold something. Those of `train` come last, and those of a split are sorted by name."""
    splits: list[str]
    """The given splits, `train` first."""
    root: str
    """What comes before a file's name in its URL."""
    passed_over: list[str]


@dataclass(frozen=True)
class _Expansion:
    """What one path leads to."""

    root: str
    """The folder that the path is, or that holds its file or its pattern."""
    found: Mapping[str, Stamp]
    """All its files, by their paths from the root."""
    picked: Formats
    splits: given_splits.Splits
    """The split that each picked file's name says."""
    is_folder: bool = False

    def files(self, split_of: Callable[[str], str]) -> list[InputFile]:
        picked = self.picked.items()
        return [InputFile(f"{self.root}/{name}", self.found[name], kind, split=split_of(name)) for name, kind in picked]


def find_files(
    settings: ReadSettings, is_output: Callable[[str], bool] = lambda url: False, commits: dict[str, str] | None = None
) -> FoundFiles:
    """Find a source's files, less the job's own (`is_output`). `commits` gains that of each repository on the Hub."""
    commits = {} if commits is None else commits
    urls = {path: _at_one_commit(storage.absolute(path), commits) for path in settings.all_paths}
    expansions = {path: _expand(url, settings.format, is_output) for path, url in urls.items()}
    if isinstance(settings.path, dict):
        files = _of_named_splits(settings.path, expansions)
        splits = sorted(settings.path, key=lambda split: split != TRAIN)
    else:
        files = _of_unnamed_splits(expansions)
        splits = sorted({file.split for file in files}, key=lambda split: (_USUAL_ORDER.get(split, 3), split))
    root = shared_folder([f"{as_given(expansion.root)}/" for expansion in expansions.values()])
    files = _with_siblings([file._replace(name=name_from(root, file.url)) for file in _distinct(files)])
    # Only `train` is ever shuffled, and its tasks are the last, so that its buckets can take their numbers.
    files.sort(key=lambda file: (file.split == TRAIN, splits.index(file.split)))
    return FoundFiles(files, splits, root, _passed_over(expansions.values(), root))


def _at_one_commit(url: str, commits: dict[str, str]) -> str:
    repository = repository_of(url)
    if repository is None:
        return url
    if repository not in commits:
        try:
            commits[repository] = storage.commit_of(repository)
        except FileNotFoundError:
            raise JobError("input.path", f"the Hub has no {repository}, or none that your token may read") from None
    return pinned(url, commits[repository])


def _with_siblings(files: list[InputFile]) -> list[InputFile]:
    compressed = Counter(file.split for file in files if file.is_compressed)
    return [file._replace(has_siblings=True) if compressed[file.split] > 1 else file for file in files]


def _of_named_splits(paths: Mapping[str, Sequence[str]], expansions: Mapping[str, _Expansion]) -> list[InputFile]:
    files = []
    for split, own_paths in paths.items():
        found = [file for path in own_paths for file in expansions[path].files(lambda name: split)]  # noqa: B023
        if not found:
            raise JobError(f"input.path.{split}", f"every file at {', '.join(own_paths)} is empty")
        files += found
    return files


def _of_unnamed_splits(expansions: Mapping[str, _Expansion]) -> list[InputFile]:
    """The files in the splits that one folder gives them all. Anything else is `train`, and must be of one split."""
    first, *others = expansions.values()
    if first.is_folder and not others:
        configs.refuse_configs(first.root, first.splits, has_card=configs.CARD in first.found)
        if all(map(given_splits.is_clear, first.splits.values())):
            files = first.files(lambda name: first.splits[name] or TRAIN)
            return _with_splits_of_members(files, [file.split for file in files])
    by_root = _splits_across(list(expansions.values()))
    splits = [split for _, own_splits in by_root for split in own_splits.values()]
    if given_splits.are_mixed(splits):
        what = "these paths hold" if others else f"{next(iter(expansions))} holds"
        raise given_splits.refusal(what, by_root, list(expansions))
    files = [file for expansion in expansions.values() for file in expansion.files(lambda name: TRAIN)]
    return _with_splits_of_members(files, splits)


def _splits_across(expansions: Sequence[_Expansion]) -> list[tuple[str, given_splits.Splits]]:
    """The splits of each path's files. Among several paths, the folders in which they differ have a say too."""
    if len(expansions) == 1:
        return [(expansions[0].root, expansions[0].splits)]
    shared = shared_folder([f"{as_given(expansion.root)}/" for expansion in expansions])

    def from_shared(expansion: _Expansion, name: str) -> str:
        return name_from(shared, f"{expansion.root}/{name}")

    across = given_splits.splits_of([from_shared(one, name) for one in expansions for name in one.splits])
    return [
        (one.root, {name: across[from_shared(one, name)] or split for name, split in one.splits.items()})
        for one in expansions
    ]


def _with_splits_of_members(files: list[InputFile], named_splits: Sequence[str | None]) -> list[InputFile]:
    """Note the split due from an archive's members, which only reading sees. If it is all of train, any will do."""
    if len(files) == 1 and files[0].split == TRAIN:
        return files
    return [
        file._replace(split_of_members=given_splits.split_in(split or TRAIN) or TRAIN) if file.is_compressed else file
        for file, split in zip(files, named_splits, strict=True)
    ]


def _expand(url: str, chosen: str | None, is_output: Callable[[str], bool]) -> _Expansion:
    root = listing.literal_root(url)
    if root != url:
        expansion = _pattern(url, root, chosen, is_output)
    elif storage.is_folder(url):
        expansion = _folder(url, chosen, is_output)
    else:
        return _file(url, chosen)
    if not expansion.picked and all(stamp.size for stamp in expansion.found.values()):
        raise JobError("input.path", f"no file matches {url}." if not expansion.found else f"{url} holds no data file.")
    selection.refuse_twins(expansion.root, expansion.picked)
    if expansion.is_folder:
        numbered.refuse_gaps(url, expansion.found, expansion.picked)
    return expansion


def _file(url: str, chosen: str | None) -> _Expansion:
    stamp = storage.stamp(url)
    if stamp is None:
        raise JobError("input.path", f"no file matches {url}.")
    format_ = chosen or format_of(url)
    if not format_:
        raise JobError("input.format", f"is needed, as the extension of {url} does not tell it")
    folder, _, name = url.rpartition("/")
    picked = {name: format_} if stamp.size else {}
    return _Expansion(folder, {name: stamp}, picked, given_splits.splits_of(picked))


def _folder(url: str, chosen: str | None, is_output: Callable[[str], bool]) -> _Expansion:
    found = {name: stamp for name, stamp in listing.below(url).items() if not is_output(f"{url}/{name}")}
    if not is_output(f"{url}/{MANIFEST}") and (ours := output_shards(url, found)):
        formats = {name: format_of(name) or "" for name in ours}
        return _Expansion(url, {name: found[name] for name in ours}, formats, ours, True)
    saved = saved_shards(url, found)
    if saved is not None and chosen in (None, "arrow"):
        return _Expansion(url, {name: found[name] for name in saved}, dict.fromkeys(saved, "arrow"), saved, True)
    tables.refuse_tables(url, found)
    picked = selection.in_folder(url, found, chosen)
    return _Expansion(url, found, picked, given_splits.splits_of(picked), is_folder=True)


def _pattern(url: str, root: str, chosen: str | None, is_output: Callable[[str], bool]) -> _Expansion:
    matches, folders = listing.matches(url)
    found = {name: stamp for name, stamp in matches.items() if not is_output(f"{root}/{name}")}
    tables.refuse_tables(root, found)
    picked = selection.among_matches(root, found, chosen, url)
    for folder in folders:
        if not is_never_data(f"{folder}/"):
            inner = _folder(f"{root}/{folder}", chosen, is_output)
            found |= {f"{folder}/{name}": stamp for name, stamp in inner.found.items()}
            picked |= {f"{folder}/{name}": format_ for name, format_ in inner.picked.items()}
    return _Expansion(root, found, picked, given_splits.splits_of(picked))


def _distinct(files: Sequence[InputFile]) -> list[InputFile]:
    """Each file once, though linked folders give it two paths. A linked file counts apart, as in the Hub's cache."""
    real_folder = functools.cache(lambda folder: folder if storage.scheme(folder) else os.path.realpath(folder))
    distinct: dict[tuple[str, str], InputFile] = {}
    for file in sorted(files, key=lambda file: file.url):
        folder, _, name = file.url.rpartition("/")
        first = distinct.setdefault((real_folder(folder), name), file)
        if first.split != file.split:
            raise JobError("input.path", f"{file.url} is in both {first.split} and {file.split}")
    return list(distinct.values())


def _passed_over(expansions: Collection[_Expansion], root: str) -> list[str]:
    seen = {f"{one.root}/{name}" for one in expansions for name in one.found}
    read = {f"{one.root}/{name}" for one in expansions for name in one.picked}
    return sorted(name_from(root, url) for url in seen - read)
