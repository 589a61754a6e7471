"""Shard formats. Each is a module with the members of `ShardFormat`, and a line in `settings/formats.py`."""

import importlib
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, NamedTuple, Protocol, cast

import pyarrow as pa

from tokenmill.errors import DataError
from tokenmill_beam.settings.fields import OURS
from tokenmill_beam.settings.formats import SHARD_FORMATS
from tokenmill_beam.store.manifest import Shard

WHOLE_RECORD = f"{OURS}record"
"""The one column in which a format without columns gives its records, as JSON."""


class ShardOptions(NamedTuple):
    vocabulary_size: int
    """It is 0 for records, which have no ids."""
    as_in_format_2: bool = False
    """Whether the bytes must be those of an output of that version, by which a repair knows that they are right."""


class Writer(Protocol):
    def write(self, rows: pa.Table) -> None: ...

    def close(self) -> None: ...


class ShardFormat(Protocol):
    def create(self, paths: Sequence[str], schema: pa.Schema, options: ShardOptions) -> Writer:
        """Open a shard, with a path for each extension. The same rows in the same batches must give the same bytes."""

    def read(self, files: Sequence[IO[bytes]], first_row: int) -> Iterator[pa.RecordBatch]:
        """The rows from `first_row` on."""

    def companions(self, splits: Mapping[str, Sequence[Shard]]) -> dict[str, bytes]:
        """Other files that the format's readers need."""


def shard_format(name: str) -> ShardFormat:
    if name not in SHARD_FORMATS:
        raise DataError(f"{name!r} is not a format that this version of Tokenmill knows")
    return cast(ShardFormat, importlib.import_module(f"{__name__}.{SHARD_FORMATS[name].module}"))


def skipping(batches: Iterator[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        if rows < len(batch):
            yield batch[rows:]
        rows = max(0, rows - len(batch))
