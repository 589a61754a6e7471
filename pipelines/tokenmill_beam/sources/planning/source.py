"""One source of a corpus: its files, and what to read from them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from tokenmill_beam.settings.fields import names_in
from tokenmill_beam.settings.files import ReadSettings
from tokenmill_beam.settings.formats import INPUT_FORMATS, FileFormat
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.settings.values import JobError, keys_of_source
from tokenmill_beam.sources.finding.files import InputFile
from tokenmill_beam.sources.finding.names import ARCHIVE
from tokenmill_beam.sources.formats import SAMPLE_RECORDS, FileRange, ReadSpec
from tokenmill_beam.sources.planning.fields import SAMPLE_BYTES, SAMPLE_FILES, FieldSample, SourceRequest
from tokenmill_beam.sources.reading.blocks import BlockReader
from tokenmill_beam.sources.reading.records import RecordBlock, parse_block

FEWEST_TO_JUDGE = 20
"""The records that a sample needs. Where they are long, it grows until it has as many."""

_FORMATS_BY_KEY = {"columns": {"csv", "tsv"}, "records": {"json"}}


@dataclass(frozen=True)
class Source:
    name: str
    """The source's name, which is empty in a job without `sources`."""
    request: SourceRequest
    files: list[InputFile]
    sample: FieldSample
    spec: ReadSpec

    @classmethod
    def of(cls, name: str, request: SourceRequest, files: list[InputFile]) -> Self:
        with keys_of_source(name):
            _check_keys(request.settings, files)
            sample = FieldSample(_train_first(files), request)
            spec = sample.spec()
        files = [_with_partition(file, spec) for file in files] if spec.partitions else files
        return cls(name, request, files, sample, spec)

    @property
    def formats(self) -> list[FileFormat]:
        names = {file.format for file in self.files} | self.sample.formats
        return [format_ for name, format_ in INPUT_FORMATS.items() if name in names]

    def first_records(self) -> Iterator[RecordBlock]:
        """The first thousand records, or the first megabyte."""
        spec = replace(self.spec, shard_size=SAMPLE_BYTES)
        ranges = map(FileRange.whole, _train_first(self.files)[:SAMPLE_FILES])
        most_records = min(SAMPLE_RECORDS, spec.settings.limit or SAMPLE_RECORDS)
        records = 0
        size = 0
        for read in BlockReader(ranges, spec):
            block = parse_block(read, spec).first(most_records - records)
            yield block
            records += len(block.numbers) - len(block.bad)
            size += read.size
            most_bytes = SAMPLE_BYTES if records >= FEWEST_TO_JUDGE else 16 * SAMPLE_BYTES
            if records >= most_records or size >= most_bytes:
                return

    def first_values(self, key: str) -> list[Any]:
        """What the first good records have for one of the roles."""
        pairs = ((block.by_key[key].to_pylist(), block.bad) for block in self.first_records())
        return [value for found, bad in pairs for index, value in enumerate(found) if index not in bad]


def check_id(source: Source) -> None:
    """Refuse a field that `input.id` can't go by."""
    name = source.request.settings.id
    if name is None:
        return
    with keys_of_source(source.name):
        for key in (key for key, role in source.spec.roles.items() if name in names_in(role.field)):
            raise JobError("input.id", f"{name!r} is read as input.{key}, and the origins may hold no text")
        source.sample.check_value("input.id", name)


def _train_first(files: list[InputFile]) -> list[InputFile]:
    return sorted(files, key=lambda file: file.split != TRAIN)


def _with_partition(file: InputFile, spec: ReadSpec) -> InputFile:
    return file._replace(partition=tuple(map(file.folder_values().get, spec.partitions)))


def _check_keys(settings: ReadSettings, files: list[InputFile]) -> None:
    """Refuse a key that would be ignored, since whoever set it expects it to do something."""
    formats = {file.format for file in files}
    for key, takers in _FORMATS_BY_KEY.items():
        if files and getattr(settings, key) is not None and formats.isdisjoint({*takers, ARCHIVE}):
            raise JobError(f"input.{key}", f"only applies when input.format is {' or '.join(sorted(takers))}")
