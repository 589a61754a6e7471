"""One source of a corpus: its files, and what to read from them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import pyarrow as pa

from tokenmill_beam.job.conditions import Condition
from tokenmill_beam.job.input import InputSettings
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.sources.finding.files import InputFile
from tokenmill_beam.sources.finding.names import ARCHIVE
from tokenmill_beam.sources.formats import SAMPLE_RECORDS, FileRange, ReadSpec
from tokenmill_beam.sources.planning.fields import SAMPLE_BYTES, SAMPLE_FILES, typed_spec
from tokenmill_beam.sources.reading.blocks import TaskReader
from tokenmill_beam.sources.reading.documents import parse_block
from tokenmill_beam.sources.tasks import Task
from tokenmill_beam.store.counters import Counters

FEWEST_TO_JUDGE = 20
"""Records. Where they are long, a sample grows until it has as many."""

_FORMATS_BY_KEY = {"columns": {"csv", "tsv"}, "records": {"json"}}


@dataclass(frozen=True)
class Source:
    files: list[InputFile]
    spec: ReadSpec
    settings: InputSettings
    pairs: bool
    split_by: str | None

    @classmethod
    def of(
        cls,
        files: list[InputFile],
        settings: InputSettings,
        pairs: bool,
        where: dict[str, Condition],
        split_by: str | None,
    ) -> "Source":
        """With `pairs`, the query and the document are read in place of the text."""
        _check_keys(settings, files)
        spec = typed_spec(_train_first(files), settings, pairs, where, split_by)
        files = [_with_partition(file, spec) for file in files] if spec.partitions else files
        return cls(files, spec, settings, pairs, split_by)

    def typed_by(self, files: list[InputFile]) -> "Source":
        spec = typed_spec(_train_first(files), self.settings, self.pairs, self.spec.where, self.split_by)
        return replace(self, files=files, spec=replace(spec, source=self.spec.source))

    def first_records(self) -> Iterator[pa.Table]:
        """The good records among the first thousand or the first megabyte."""
        spec = replace(self.spec, skips_all_bad=True, shard_size=SAMPLE_BYTES)
        ranges = tuple(FileRange(file, 0, file.size) for file in _train_first(self.files)[:SAMPLE_FILES])
        most_records = min(SAMPLE_RECORDS, spec.settings.limit or SAMPLE_RECORDS)
        records = 0
        size = 0
        for loaded in TaskReader(Task(0, ranges), spec):
            table = parse_block(loaded, spec, Counters())[: most_records - records]
            yield table
            records += len(table)
            size += loaded.block.size
            most_bytes = SAMPLE_BYTES if records >= FEWEST_TO_JUDGE else 16 * SAMPLE_BYTES
            if records >= most_records or size >= most_bytes:
                return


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
