"""Moving rows from many writers to many partitions through storage, in time that grows with the rows alone.

A writer makes one file, with a slice for each partition. Where the partitions are too many for that, a slice
stands for a range of them, and further passes cut the ranges finer: each gathers one slice of a few files into a
file of its own. A file begins with where its slices end, and each slice is an Arrow stream.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count, pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill import storage
from tokenmill.kernels.arrays import arrow, offsets_of, view
from tokenmill.kernels.jit import Int64s
from tokenmill_beam.settings.fields import OURS
from tokenmill_beam.stages.stage import ComputeStage, Stage
from tokenmill_beam.store.files import Temporary
from tokenmill_beam.store.output import Folder
from tokenmill_beam.store.tables import table_from, write_tables

_MOST_SLICES = 128
_PARTITION = f"{OURS}partition"
_OFFSET_BYTES = 8
_LONG_DICTIONARY = 16


RowSource = Callable[[Int64s], pa.Table]
"""Gives some of the rows by their places, so that only one slice of them has to be in memory."""


def rows_of(table: pa.Table) -> RowSource:
    whole = table.combine_chunks()
    return lambda places: whole.take(arrow(places))


@dataclass(frozen=True)
class Exchange:
    """The files of one exchange."""

    name: str
    folder: Folder
    partitions: int
    most_passes: int
    """As many as the job has stages for. If the partitions should need more, a file gets more slices."""
    writers: Sequence[object] = ()
    """What their files are named after. A writer need not know of the others."""

    @cached_property
    def passes(self) -> int:
        """How many passes there are, of which the writers make the first."""
        return min(passes_for(self.partitions), self.most_passes)

    @cached_property
    def slices(self) -> int:
        """How many slices a file has."""
        return next(number for number in count(1) if number**self.passes >= self.partitions)

    def write(self, writer: object, rows: RowSource, partitions: Int64s) -> Temporary:
        """Send each row to its partition."""
        return self._write(0, writer, rows, partitions)

    def file_count(self, pass_: int) -> int:
        if pass_ >= self.passes:
            return 0
        return math.ceil(self.partitions / self._span(pass_)) * self._files_per_range(pass_)

    def refine(self, pass_: int, number: int) -> Temporary:
        """Make one file of a pass after the first."""
        range_, group = divmod(number, self._files_per_range(pass_))
        last = min((group + 1) * self.slices, self._files_per_range(pass_ - 1))
        table = self._gather(pass_ - 1, range_, range(group * self.slices, last))
        partitions = view(table[_PARTITION], np.int64)
        return self._write(pass_, number, rows_of(table.drop_columns(_PARTITION)), partitions)

    def read(self, partition: int) -> pa.Table:
        """A partition's rows, in the order of the writers, and as each had them."""
        last = self.passes - 1
        return self._gather(last, partition, range(self._files_per_range(last)))

    def _span(self, pass_: int) -> int:
        """How many partitions a file of this pass covers."""
        return int(self.slices ** (self.passes - pass_))

    def _files_per_range(self, pass_: int) -> int:
        return math.ceil(len(self.writers) / int(self.slices**pass_))

    def _write(self, pass_: int, number: object, rows: RowSource, partitions: Int64s) -> Temporary:
        slice_numbers: NDArray[np.int16] = (partitions // self._span(pass_ + 1) % self.slices).astype(np.int16)
        order = np.argsort(slice_numbers, kind="stable")
        edges = offsets_of(np.bincount(slice_numbers, minlength=self.slices))
        draft = self.folder.draft(f"{self.name}-{pass_}-{number}")
        with draft.writing() as path:
            with pa.OSFile(path, "wb") as file:
                file.write(bytes(_OFFSET_BYTES * (self.slices + 1)))
                offsets = [file.tell()]
                for start, end in pairwise(edges):
                    chosen = order[start:end]
                    slice_ = _with_short_dictionaries(rows(chosen))
                    if pass_ + 1 < self.passes:
                        slice_ = slice_.append_column(_PARTITION, arrow(partitions[chosen]))
                    write_tables(file, [slice_])
                    offsets.append(file.tell())
            with open(path, "r+b") as head:
                head.write(np.array(offsets, np.int64).tobytes())
        return self.folder.publish_temporary(draft)

    def _gather(self, pass_: int, slice_: int, groups: Iterable[int]) -> pa.Table:
        """Read one slice of some files. `slice_` counts through all ranges of the pass."""
        range_, place = divmod(slice_, self.slices)

        def read_one(group: int) -> pa.Table:
            number = range_ * self._files_per_range(pass_) + group if pass_ else self.writers[group]
            url = f"{self.folder.url}/{self.name}-{pass_}-{number}"
            ends = storage.read_range(url, _OFFSET_BYTES * place, _OFFSET_BYTES * (place + 2))
            return table_from(storage.read_range(url, *np.frombuffer(ends, np.int64).tolist()))

        return pa.concat_tables(storage.fetch_each(read_one, groups, self.folder.url)).combine_chunks()


def passes_for(partitions: float) -> int:
    return next(number for number in count(1) if _MOST_SLICES**number >= partitions)


def further_passes(writers: Stage, exchange: Callable[[], Exchange], most_passes: int) -> list[Stage]:
    """The stages that follow an exchange's writers. Those that it turns out not to need have no task."""
    return [
        ComputeStage(
            writers.output,
            name=f"{writers.name}-{pass_}",
            title=f"{writers.title}, pass {pass_ + 1}",
            make=partial(_refine, exchange, pass_),
            count=partial(_file_count, exchange, pass_),
            is_on_this_machine=writers.is_on_this_machine,
        )
        for pass_ in range(1, most_passes)
    ]


def _refine(exchange: Callable[[], Exchange], pass_: int, number: int) -> list[Temporary]:
    return [exchange().refine(pass_, number)]


def _file_count(exchange: Callable[[], Exchange], pass_: int) -> int:
    return exchange().file_count(pass_)


def _with_short_dictionaries(table: pa.Table) -> pa.Table:
    """The table with only the entries that it uses, as a part may name thousands of files."""
    for place, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type) and field.type.index_type == pa.int32():
            column = table[place].combine_chunks()
            if len(column.dictionary) > _LONG_DICTIONARY:
                table = table.set_column(place, field, column.dictionary_decode().dictionary_encode())
    return table
