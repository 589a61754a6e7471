"""From a block to its records."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.commits import as_given
from tokenmill.kernels.arrays import arrow
from tokenmill.kernels.jit import Int32s, Int64s
from tokenmill.kernels.spans import strings
from tokenmill_beam.offload import offload
from tokenmill_beam.settings.fields import OURS, FormatString, names_in
from tokenmill_beam.settings.formats import INPUT_FORMATS
from tokenmill_beam.sources.containers.contents import naming
from tokenmill_beam.sources.finding.files import InputFile
from tokenmill_beam.sources.formats import Columns, ReadSpec, Records, format_named, values
from tokenmill_beam.sources.formats.reasons import Reason
from tokenmill_beam.sources.formats.text import PATH
from tokenmill_beam.sources.origins import Origin
from tokenmill_beam.sources.reading.blocks import FileBlock
from tokenmill_beam.sources.reading.mapping import LEFT_OUT, Mapped, mapped

_WRITTEN = f"{OURS}written:"
"""What goes before the name of a kept field, for its values as they are written."""


class RecordBlock(NamedTuple):
    """The records of a block, good and bad, each with its place. This is all that reading gives."""

    by_key: Columns
    """A column for each role."""
    fields: Columns
    """A column for each field that was read, by its name."""
    bad: dict[int, str]
    """The reason for each bad record, by its index. What such a record holds is arbitrary."""
    numbers: Int64s
    origins: list[Origin]
    owners: Int32s
    """The index of each record's own origin."""
    progress: int = 0
    """Stored bytes that it accounts for."""
    size: int = 0
    """The bytes, once decompressed."""
    is_html: bool | None = None
    passed_over: Mapping[str, int] = {}

    @classmethod
    def of(cls, records: Records, origin: Origin, spec: ReadSpec) -> Self:
        """The block of some records, with the roles' columns made of the fields, and those that lack one marked."""
        fields, numbers, bad = records
        for name in (name for role in spec.roles.values() for name in names_in(role.field)):
            if name not in spec.optional:
                _mark_nulls(name, fields[name], bad)
        by_key = {key: _column_of(role.field, fields) for key, role in spec.roles.items()}
        return cls(by_key, fields, bad, numbers, [origin], np.zeros(len(numbers), np.int32))

    @classmethod
    def empty(cls, spec: ReadSpec) -> Self:
        fields = {name: pa.nulls(0, type_) for name, type_ in spec.fields.items()}
        return cls.of(Records(fields, np.empty(0, np.int64), {}), Origin("line", 0, ""), spec)

    def place(self, index: int) -> str:
        return self.origins[int(self.owners[index])].place(int(self.numbers[index]))

    def first(self, count: int) -> Self:
        by_key, fields = ({name: column[:count] for name, column in one.items()} for one in (self.by_key, self.fields))
        bad = {index: reason for index, reason in self.bad.items() if index < count}
        return self._replace(
            by_key=by_key, fields=fields, bad=bad, numbers=self.numbers[:count], owners=self.owners[:count]
        )


def parse_block(read: FileBlock, spec: ReadSpec, files: Sequence[InputFile] = ()) -> RecordBlock:
    """The records of a block. `files` are those that it joins, if it is of several."""
    file = read.range.file
    format_ = INPUT_FORMATS[file.format]
    by_map = spec.map and map_block(read, spec, files)

    def parsed(spec: ReadSpec) -> Records:
        records = by_map.parse(spec) if by_map else _parse_stored(read, spec, files)
        _add_partitions(records, file, spec)
        return records

    records = parsed(spec)
    # In the type in which it is kept, 1.50 is 1.5, and 007 is 7.
    if typed := [name for name in spec.formatted if name in spec.keep and not values.is_text(spec.keep[name])]:
        written = parsed(_as_text(spec, typed))
        records.columns.update({_WRITTEN + name: written.columns[name] for name in typed})
        records.bad.update(written.bad | records.bad)
    unit, start = ("row", 0) if format_.is_columnar else ("line", read.range.start)
    block = RecordBlock.of(records, Origin(read.block.unit or unit, start, file.url, file.name), spec)
    passed_over = {**read.block.passed_over, LEFT_OUT: by_map.left_out} if by_map else read.block.passed_over
    block = block._replace(progress=read.progress, size=read.size, is_html=read.block.is_html, passed_over=passed_over)
    return block if read.most is None or by_map else block.first(read.most)


def map_block(read: FileBlock, spec: ReadSpec, files: Sequence[InputFile] = ()) -> Mapped:
    assert spec.map is not None
    format_ = read.range.file.format
    # The function gets columns as they are stored, so none has to be cast.
    as_stored = replace(spec.as_stored, keep={}) if INPUT_FORMATS[format_].is_columnar else spec.as_stored
    stored = _parse_stored(read, as_stored, files)
    stored = stored._replace(numbers=stored.numbers[: read.most])
    return offload(read.size, mapped, spec.map[0], format_, read.block, stored)


def _parse_stored(read: FileBlock, spec: ReadSpec, files: Sequence[InputFile]) -> Records:
    file = read.range.file
    size = read.size if INPUT_FORMATS[file.format].holds_gil else 0
    with naming(file.url):
        records = offload(size, format_named(file.format).parse, read.block, spec)
    if file.format in ("text", "html") and PATH in spec.fields and spec.body != PATH:
        first_lines = [0] if read.block.files is None else read.block.files[:, -1]
        owners = np.searchsorted(first_lines, records.numbers) - 1
        records.columns[PATH] = strings(map(_path_of, files or [file])).take(arrow(owners)).cast(spec.fields[PATH])
    return records


def _path_of(file: InputFile) -> str:
    """A file's path in the corpus, without the source's name that it has where an earlier source reads it too."""
    return file.name if as_given(file.url).endswith(file.name) else file.name.rpartition(" (")[0] or file.name


def _mark_nulls(name: str, column: pa.Array, bad: dict[int, str]) -> None:
    if column.null_count or (values.is_list(column.type) and column.values.null_count):
        for index, value in enumerate(map(values.shown, column)):
            if value is None:
                bad.setdefault(index, Reason.of(f"{name!r} is null", lacking=name))
            elif isinstance(value, list) and None in value:
                bad.setdefault(index, f"{name!r} holds a null")


def _column_of(field: str | FormatString, fields: Columns) -> pa.Array:
    """The column of a field or a format string.

    An optional field without a value is empty. If it is the last, so is the white space between it and the one before.
    """
    if isinstance(field, str):
        return fields[field]
    [nothing] = strings([""])
    pieces = []
    for literal, name, is_optional in field.pieces:
        pieces.append(strings([literal])[0])
        if name is not None:
            text = fields.get(_WRITTEN + name, fields[name]).cast(pa.large_string())
            pieces.append(text.fill_null(nothing) if is_optional else text)
    if is_optional and literal.isspace():
        pieces[-2] = pc.if_else(pc.equal(pieces[-1], nothing), nothing, pieces[-2])
    return pc.binary_join_element_wise(*pieces, nothing)


def _as_text(spec: ReadSpec, names: list[str]) -> ReadSpec:
    return replace(
        spec,
        settings=spec.settings.model_copy(update={"keep": spec.settings.keep | dict.fromkeys(names, "string")}),
        keep=spec.keep | dict.fromkeys(names, pa.string()),
        texts=spec.texts | dict.fromkeys(names, pa.large_string()),
    )


def _add_partitions(records: Records, file: InputFile, spec: ReadSpec) -> None:
    """Fill in the fields that folders' names give. A record's own value comes before its folder's."""
    for name, value in zip(spec.partitions, file.partition, strict=True):
        own = records.columns[name]
        if value is None or not own.null_count:
            continue
        misfit: dict[int, str] = {}
        [of_folder] = values.cast(name, strings([value]), own.type, misfit)
        if misfit:
            lacking = pc.indices_nonzero(own.is_null()).to_pylist()
            records.bad.update(dict.fromkeys(lacking, misfit[0]) | records.bad)
        else:
            records.columns[name] = pc.coalesce(own, of_folder)
