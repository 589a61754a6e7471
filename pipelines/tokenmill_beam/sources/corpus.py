"""A corpus, planned: its files, its tasks, and what to read from them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import pyarrow as pa

from tokenmill.errors import DataError
from tokenmill_beam.job.schema import InputSettings
from tokenmill_beam.sources.blocks import RangeReader, parse_block
from tokenmill_beam.sources.fields import SAMPLE_BYTES, SAMPLE_FILES, typed_spec
from tokenmill_beam.sources.finding.files import InputFile, find_files
from tokenmill_beam.sources.formats import SAMPLE_RECORDS, FileRange, ReadSpec
from tokenmill_beam.sources.tally import Tally
from tokenmill_beam.sources.tasks import Task, default_shard_size, plan_tasks

FEWEST_TO_JUDGE = 20
"""Records. Where they are long, a sample grows until it has as many."""


@dataclass(frozen=True)
class Corpus:
    files: list[InputFile]
    spec: ReadSpec
    tasks: list[Task]

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def root(self) -> str:
        """What comes before a file's name in its URL."""
        return self.files[0].url.removesuffix(self.files[0].name)

    def first_records(self) -> Iterator[pa.Table]:
        """The good records among the first thousand or the first megabyte."""
        skipping = self.spec.settings.model_copy(update={"on_bad_record": "skip"})
        spec = replace(self.spec, settings=skipping, shard_size=SAMPLE_BYTES)
        records = 0
        size = 0
        for file in self.files[:SAMPLE_FILES]:
            for loaded in RangeReader(FileRange(file, 0, file.size), spec):
                table = parse_block(loaded, spec, Tally())[: SAMPLE_RECORDS - records]
                yield table
                records += len(table)
                size += loaded.block.size
                most_bytes = SAMPLE_BYTES if records >= FEWEST_TO_JUDGE else 16 * SAMPLE_BYTES
                if records >= SAMPLE_RECORDS or size >= most_bytes:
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
    files = find_files(settings, is_output)
    if not files:
        raise DataError(f"there are no rows: every file at {', '.join(settings.path)} is empty")
    shard_size = shard_size or default_shard_size(files)
    spec = replace(typed_spec(files, settings, pairs), shard_size=shard_size, shares=shares or {})
    return Corpus(files, spec, plan_tasks(files, settings, shard_size))
