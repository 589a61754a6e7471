"""Shard formats. Each is a module with the members of `ShardFormat`, and a line in `settings/formats.py`."""

import importlib
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple, Protocol, Self, cast

import numpy as np
import pyarrow as pa

from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.settings.fields import OURS
from tokenmill_beam.settings.formats import ShardKind
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.store.manifest import Manifest

WHOLE_RECORD = f"{OURS}record"
"""The one column in which a format without columns gives its records, as JSON."""


class ShardOptions(NamedTuple):
    kind: ShardKind
    vocabulary_size: int = 0
    """It is 0 for records, which have no ids."""
    tokenizer_sha256: str = ""
    as_in_format_2: bool = False
    """Whether the bytes must be those of an output of that version, by which a repair knows that they are right."""

    @classmethod
    def of(cls, kind: ShardKind, tokenizer: Tokenizer, as_in_format_2: bool = False) -> Self:
        """The options for a tokenizer's ids. It refuses more than the trainer's type can tell apart."""
        if tokenizer.size > (most := _ids_in_type(kind.dtypes[-1])):
            raise JobError(
                "output.trainer", f"this trainer reads up to {most:,} ids, and the tokenizer has {tokenizer.size:,}"
            )
        return cls(kind, tokenizer.size, tokenizer.spec.sha256, as_in_format_2)

    @classmethod
    def in_output(cls, manifest: Manifest) -> Self:
        return cls(manifest.shard_kind, manifest.tokenizer.size, manifest.tokenizer.sha256)

    @property
    def dtype(self) -> np.dtype[Any]:
        name = next(name for name in self.kind.dtypes if self.vocabulary_size <= _ids_in_type(name))
        return np.dtype(name).newbyteorder("<")

    @property
    def format(self) -> "ShardFormat":
        return cast(ShardFormat, importlib.import_module(f"{__name__}.{self.kind.name}"))


class Writer(Protocol):
    def write(self, rows: pa.Table) -> None: ...

    def close(self) -> None: ...


class ShardFormat(Protocol):
    def create(self, paths: Sequence[str], schema: pa.Schema, options: ShardOptions) -> Writer:
        """Open a shard, with a path for each extension. The same rows in the same batches must give the same bytes."""

    def read(self, files: Sequence[IO[bytes]], first_row: int, options: ShardOptions) -> Iterator[pa.RecordBatch]:
        """The rows from `first_row` on, as its writer takes them."""

    def companions(self, manifest: Manifest) -> dict[str, bytes]:
        """Other files that the format's readers need."""


def skipping(batches: Iterator[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        if rows < len(batch):
            yield batch[rows:]
        rows = max(0, rows - len(batch))


def _ids_in_type(name: str) -> int:
    return int(np.iinfo(name).max) + 1
