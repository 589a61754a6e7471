"""A corpus, planned: its sources, their files, and its tasks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import pyarrow as pa

from tokenmill.commits import as_given
from tokenmill.errors import DataError
from tokenmill_beam.job.conditions import Condition
from tokenmill_beam.job.corpus import keys_of_source
from tokenmill_beam.job.input import InputSettings
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.sources.finding.files import InputFile, name_from, shared_folder
from tokenmill_beam.sources.finding.given_splits import map_of, split_in
from tokenmill_beam.sources.finding.search import FoundFiles, find_files
from tokenmill_beam.sources.finding.spelling import as_yaml
from tokenmill_beam.sources.formats import ReadSpec
from tokenmill_beam.sources.planning.source import Source
from tokenmill_beam.sources.tasks import Append, Task, TaskTable, default_shard_size, plan_tasks


@dataclass(frozen=True)
class Corpus:
    sources: list[Source]
    files: list[InputFile]
    """By append. Those of `train` come last in each, and within a split they are in the order of their sources."""
    appends: list[Append]
    given_splits: list[str]
    shares: dict[str, float]
    """The held-out splits."""
    root: str
    """What comes before a file's name in its URL."""
    passed_over: list[str]
    """The files beside the data that are not read."""
    commits: dict[str, str]
    """For each repository on the Hub: the one that is read."""
    is_shuffled: bool = False
    is_cleaned: bool = False
    writes_kept: bool = True
    hashes_rows: bool = False

    @property
    def splits(self) -> list[str]:
        """Those of the output."""
        return [*self.given_splits, *self.shares]

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def unread_fields(self) -> list[str]:
        return sorted({name for spec in self.specs for name in spec.unread})

    @cached_property
    def specs(self) -> list[ReadSpec]:
        """By source."""
        return [
            replace(
                source.spec,
                shares=self.shares,
                is_cleaned=self.is_cleaned,
                writes_kept=self.writes_kept,
                hashes_rows=self.hashes_rows,
            )
            for source in self.sources
        ]

    @cached_property
    def tasks(self) -> list[Task]:
        settings = [spec.settings for spec in self.specs]
        tasks = []
        for place, files in groupby(self.files, key=lambda file: file.append):
            tasks += plan_tasks(list(files), settings, self.appends[place], self.is_shuffled)
        return tasks

    @cached_property
    def task_table(self) -> TaskTable:
        return TaskTable.of(self.tasks)

    def as_listed(self) -> list[InputFile]:
        """The files in the order that they have without appends."""

        def place(file: InputFile) -> tuple[object, ...]:
            return file.split == TRAIN, self.given_splits.index(file.split), file.source, file.url

        return sorted(self.files, key=place) if len(self.appends) > 1 else self.files

    def in_appends(self, files: Sequence[InputFile], appends: list[Append]) -> "Corpus":
        """With these files. Those of the first append decide the fields' types, as they did for its shards."""
        ordered = sorted(files, key=lambda file: file.append)
        sources = []
        for place, source in enumerate(self.sources):
            sources.append(source.typed_by([file for file in ordered if file.source == place and not file.append]))
        present = {file.split for file in files}
        splits = [split for split in self.given_splits if split in present]
        corpus = replace(self, sources=sources, files=ordered, appends=appends, given_splits=splits)
        return _with_the_same_columns(corpus) if len(sources) > 1 else corpus

    def with_specs(self, specs: Sequence[ReadSpec]) -> "Corpus":
        return replace(self, sources=[replace(one, spec=spec) for one, spec in zip(self.sources, specs, strict=True)])


def plan_corpus(
    settings: InputSettings | Mapping[str, InputSettings],
    *,
    pairs: bool = False,
    shard_size: int | None = None,
    shares: dict[str, float] | None = None,
    conditions: Sequence[dict[str, Condition]] = (),
    split_by: str | None = None,
    is_output: Callable[[str], bool] = lambda url: False,
) -> Corpus:
    """For one input, or for sources by their names with the `conditions` of each."""
    by_name = settings if isinstance(settings, Mapping) else {"": settings}
    commits: dict[str, str] = {}
    found = [_find(name, own, is_output, commits) for name, own in by_name.items()]
    root = shared_folder([one.root for one in found])
    splits = sorted(dict.fromkeys(split for one in found for split in one.splits), key=lambda split: split != TRAIN)
    _check_shares(shares or {}, splits)
    sources = []
    for place, (name, files) in enumerate(zip(by_name, _from_one_root(found, list(by_name), root), strict=True)):
        where = conditions[place] if conditions else {}
        sources.append(_source(name, files, by_name[name], pairs, where, split_by))
    files = [file for source in sources for file in source.files]
    files.sort(key=lambda file: (file.split == TRAIN, splits.index(file.split)))
    unread = {one.root + name for one in found for name in one.passed_over}
    passed_over = sorted(url.removeprefix(root) for url in unread - {as_given(file.url) for file in files})
    append = Append(0, shard_size or default_shard_size(files))
    corpus = Corpus(sources, files, [append], splits, shares or {}, root, passed_over, commits)
    return _with_the_same_columns(corpus) if len(sources) > 1 else corpus


def check_shuffle(seed: int | None, corpus: Corpus) -> None:
    """Only `train` is shuffled, so without it a seed would be ignored."""
    if seed is None or TRAIN in corpus.splits:
        return
    if corpus.specs[0].source:
        raise JobError("output.shuffle_seed", f"shuffles train, and the sources have only {', '.join(corpus.splits)}")
    renamed = min(corpus.splits, key=lambda split: split_in(split) != TRAIN)
    paths = corpus.specs[0].settings.path
    if isinstance(paths, dict):
        entries = (f"{TRAIN if split == renamed else split}: {as_yaml(own)}" for split, own in paths.items())
        advice = "{" + ", ".join(entries) + "}"
    else:
        splits = {file.name: TRAIN if file.split == renamed else file.split for file in corpus.files}
        advice = map_of([(corpus.root.removesuffix("/"), splits)])
    raise JobError(
        "output.shuffle_seed",
        f"shuffles train, and the input has only {', '.join(corpus.splits)}. "
        f"To shuffle {renamed}, name it train:\n  path: {advice}",
    )


def _find(name: str, settings: InputSettings, is_output: Callable[[str], bool], commits: dict[str, str]) -> FoundFiles:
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


def _source(
    name: str,
    files: list[InputFile],
    settings: InputSettings,
    pairs: bool,
    where: dict[str, Condition],
    split_by: str | None,
) -> Source:
    try:
        with keys_of_source(name):
            source = Source.of(files, settings, pairs, where, split_by)
    except JobError as error:
        key, reason = error.args
        if not name or not key.startswith("clean."):
            raise
        advice = f"A source can have conditions of its own, or none: write `clean: {{where: {{}}}}` under {name}"
        raise JobError(key, f"in the source {name}, {reason}\n{advice}") from error
    return replace(source, spec=replace(source.spec, source=name))


def _with_the_same_columns(corpus: Corpus) -> Corpus:
    """A column that only some sources keep is null for the others."""
    columns: dict[str, pa.DataType] = {}
    for spec in corpus.specs:
        for name, type_ in spec.kept_columns.items():
            if columns.setdefault(name, type_) != type_:
                reason = f"{name!r} is {type_} here, and {columns[name]} in an earlier source. State one type for all"
                raise JobError(f"input.sources.{spec.source}.keep", reason)
    return corpus.with_specs([replace(spec, passed_on=columns) for spec in corpus.specs])


def _check_shares(shares: dict[str, float], given: Sequence[str]) -> None:
    if shares and TRAIN not in given:
        raise JobError("output.splits", f"are held out of train, and the input has only {', '.join(given)}")
    for name in shares:
        if name.lower() in map(str.lower, given):
            raise JobError("output.splits", f"the input has a split {name!r} already. Hold out one of another name")
