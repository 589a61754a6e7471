"""A corpus, planned: its files, its tasks, and what to read from them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import pyarrow as pa

from tokenmill.errors import DataError
from tokenmill_beam.job.paths import TRAIN
from tokenmill_beam.job.sections.input import InputSettings
from tokenmill_beam.job.values import JobError
from tokenmill_beam.sources.blocks import TaskReader
from tokenmill_beam.sources.documents import parse_block
from tokenmill_beam.sources.fields import SAMPLE_BYTES, SAMPLE_FILES, typed_spec
from tokenmill_beam.sources.finding.files import InputFile
from tokenmill_beam.sources.finding.given_splits import map_of, split_in
from tokenmill_beam.sources.finding.names import ARCHIVE
from tokenmill_beam.sources.finding.search import FoundFiles, find_files
from tokenmill_beam.sources.finding.spelling import as_yaml
from tokenmill_beam.sources.formats import SAMPLE_RECORDS, FileRange, ReadSpec
from tokenmill_beam.sources.tally import Tally
from tokenmill_beam.sources.tasks import Task, default_shard_size, plan_tasks

FEWEST_TO_JUDGE = 20
"""Records. Where they are long, a sample grows until it has as many."""

_FORMATS_BY_KEY = {"columns": {"csv", "tsv"}, "records": {"json"}}


@dataclass(frozen=True)
class Corpus:
    files: list[InputFile]
    spec: ReadSpec
    tasks: list[Task]
    splits: list[str]
    """Those of the output: the given ones, and then the held-out ones."""
    root: str
    """What comes before a file's name in its URL."""
    passed_over: list[str]
    """The files beside the data that are not read."""

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    def with_shard_size(self, size: int) -> "Corpus":
        tasks = plan_tasks(self.files, self.spec.settings, size)
        return replace(self, spec=replace(self.spec, shard_size=size), tasks=tasks)

    def first_records(self) -> Iterator[pa.Table]:
        """The good records among the first thousand or the first megabyte."""
        skipping = self.spec.settings.model_copy(update={"on_bad_record": "skip"})
        spec = replace(self.spec, settings=skipping, shard_size=SAMPLE_BYTES)
        ranges = tuple(FileRange(file, 0, file.size) for file in _train_first(self.files)[:SAMPLE_FILES])
        most_records = min(SAMPLE_RECORDS, spec.settings.limit or SAMPLE_RECORDS)
        records = 0
        size = 0
        for loaded in TaskReader(Task(0, ranges), spec):
            table = parse_block(loaded, spec, Tally())[: most_records - records]
            yield table
            records += len(table)
            size += loaded.block.size
            most_bytes = SAMPLE_BYTES if records >= FEWEST_TO_JUDGE else 16 * SAMPLE_BYTES
            if records >= most_records or size >= most_bytes:
                return


def plan_corpus(
    settings: InputSettings,
    *,
    pairs: bool = False,
    shard_size: int | None = None,
    shares: dict[str, float] | None = None,
    is_output: Callable[[str], bool] = lambda url: False,
) -> Corpus:
    """With `pairs`, the query and the document are read in place of the text."""
    shares = shares or {}
    found = find_files(settings, is_output)
    if not found.files:
        raise DataError(f"there are no rows: every file at {', '.join(settings.all_paths)} is empty")
    _check_keys(settings, found.files)
    _check_shares(shares, found)
    shard_size = shard_size or default_shard_size(found.files)
    spec = replace(typed_spec(_train_first(found.files), settings, pairs), shard_size=shard_size, shares=shares)
    files = [_with_partition(file, spec) for file in found.files] if spec.partitions else found.files
    tasks = plan_tasks(files, settings, shard_size)
    return Corpus(files, spec, tasks, [*found.splits, *shares], found.root, found.passed_over)


def check_shuffle(seed: int | None, corpus: Corpus) -> None:
    """Only `train` is shuffled, so without it a seed would be ignored."""
    if seed is None or TRAIN in corpus.splits:
        return
    renamed = min(corpus.splits, key=lambda split: split_in(split) != TRAIN)
    paths = corpus.spec.settings.path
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


def _train_first(files: list[InputFile]) -> list[InputFile]:
    return sorted(files, key=lambda file: file.split != TRAIN)


def _with_partition(file: InputFile, spec: ReadSpec) -> InputFile:
    return file._replace(partition=tuple(map(file.folder_values().get, spec.partitions)))


def _check_keys(settings: InputSettings, files: list[InputFile]) -> None:
    """Refuse a key that would be ignored, since whoever set it expects it to do something."""
    formats = {file.format for file in files}
    for key, takers in _FORMATS_BY_KEY.items():
        if getattr(settings, key) is not None and formats.isdisjoint({*takers, ARCHIVE}):
            raise JobError(f"input.{key}", f"only applies when input.format is {' or '.join(sorted(takers))}")


def _check_shares(shares: dict[str, float], found: FoundFiles) -> None:
    if shares and TRAIN not in found.splits:
        raise JobError("output.splits", f"are held out of train, and the input has only {', '.join(found.splits)}")
    for name in shares:
        if name.lower() in map(str.lower, found.splits):
            raise JobError("output.splits", f"the input has a split {name!r} already. Hold out one of another name")
