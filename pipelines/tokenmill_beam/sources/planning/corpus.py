"""A corpus, planned: its sources, their files, and its tasks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import pyarrow as pa

from tokenmill.commits import as_given
from tokenmill.errors import DataError
from tokenmill_beam.settings.files import ReadSettings
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.settings.values import JobError, keys_of_source
from tokenmill_beam.sources.finding.files import InputFile, name_from, shared_folder
from tokenmill_beam.sources.finding.search import FoundFiles, find_files
from tokenmill_beam.sources.planning.fields import SourceRequest
from tokenmill_beam.sources.planning.source import Source
from tokenmill_beam.sources.tasks import Append, InputTask, default_shard_size, plan_tasks


@dataclass(frozen=True)
class Corpus:
    """The input of a job."""

    sources: list[Source]
    files: list[InputFile]
    """The files, by append. Those of `train` come last in each, and within a split they follow their sources' order."""
    appends: list[Append]
    given_splits: list[str]
    root: str
    """What comes before a file's name in its URL."""
    passed_over: list[str]
    """The files beside the data that are not read."""
    commits: dict[str, str]
    """The commit that is read, for each repository on the Hub."""
    is_shuffled: bool = False
    """Whether the parts of `train` are cut anew before they become shards."""

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @cached_property
    def kept_columns(self) -> dict[str, pa.DataType]:
        """The kept columns of all sources. One that only some keep is null for the others."""
        columns: dict[str, pa.DataType] = {}
        for source in self.sources:
            for name, type_ in source.spec.kept_columns.items():
                if columns.setdefault(name, type_) != type_:
                    reason = f"{name!r} is {type_} here, and {columns[name]} in an earlier source"
                    raise JobError(f"input.sources.{source.name}.keep", f"{reason}. State one type for all")
        return columns

    @cached_property
    def tasks(self) -> list[InputTask]:
        settings = [source.spec.settings for source in self.sources]
        tasks = []
        for place, files in groupby(self.files, key=lambda file: file.append):
            tasks += plan_tasks(list(files), settings, self.appends[place], self.is_shuffled)
        return tasks

    def as_listed(self) -> list[InputFile]:
        """The files in the order that they have without appends."""

        def place(file: InputFile) -> tuple[object, ...]:
            return file.split == TRAIN, self.given_splits.index(file.split), file.source, file.url

        return sorted(self.files, key=place) if len(self.appends) > 1 else self.files

    def in_appends(self, files: Sequence[InputFile], appends: list[Append]) -> "Corpus":
        """The corpus with these files. Those of the first append set the fields' types, as they did for its shards."""
        ordered = sorted(files, key=lambda file: file.append)
        sources = [
            Source.of(one.name, one.request, [file for file in ordered if file.source == place and not file.append])
            for place, one in enumerate(self.sources)
        ]
        present = {file.split for file in files}
        splits = [split for split in self.given_splits if split in present]
        return replace(self, sources=sources, files=ordered, appends=appends, given_splits=splits)


def plan_corpus(
    requests: Mapping[str, SourceRequest],
    shard_size: int | None = None,
    is_output: Callable[[str], bool] = lambda url: False,
) -> Corpus:
    """Find the files of some sources, given by their names, and the types of their fields."""
    commits: dict[str, str] = {}
    found = [_find(name, request.settings, is_output, commits) for name, request in requests.items()]
    root = shared_folder([one.root for one in found])
    splits = sorted(dict.fromkeys(split for one in found for split in one.splits), key=lambda split: split != TRAIN)
    sources = list(map(Source.of, requests, requests.values(), _from_one_root(found, list(requests), root)))
    files = [file for source in sources for file in source.files]
    files.sort(key=lambda file: (file.split == TRAIN, splits.index(file.split)))
    unread = {one.root + name for one in found for name in one.passed_over}
    passed_over = sorted(url.removeprefix(root) for url in unread - {as_given(file.url) for file in files})
    first_run = Append(0, shard_size or default_shard_size(files))
    return Corpus(sources, files, [first_run], splits, root, passed_over, commits)


def _find(name: str, settings: ReadSettings, is_output: Callable[[str], bool], commits: dict[str, str]) -> FoundFiles:
    with keys_of_source(name):
        found = find_files(settings, is_output, commits)
    if not found.files:
        raise DataError(f"there are no rows: every file at {', '.join(settings.all_paths)} is empty")
    return found


def _from_one_root(found: Sequence[FoundFiles], names: Sequence[str], root: str) -> list[list[InputFile]]:
    """Each source's files. A file is known by its name, so one that an earlier source reads too gets another."""
    if len(found) == 1:
        return [found[0].files]
    seen: set[str] = set()
    by_source = []
    for source, (name, own) in enumerate(zip(names, found, strict=True)):
        files = []
        for file in own.files:
            suffix = f" ({name})" if file.url in seen else ""
            files.append(file._replace(name=name_from(root, file.url) + suffix, source=source))
            seen.add(file.url)
        by_source.append(files)
    return by_source
