"""The fields at the start of files: as they are stored, or as `input.map` makes them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from tokenmill.errors import SettingError
from tokenmill_beam.settings.files import ReadSettings
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.sources.containers.contents import Contents, naming
from tokenmill_beam.sources.finding.files import InputFile
from tokenmill_beam.sources.finding.names import family
from tokenmill_beam.sources.formats import SAMPLE_RECORDS, FileRange, ReadSpec, format_named, values
from tokenmill_beam.sources.formats.json.lines import fields_of_blocks
from tokenmill_beam.sources.reading.blocks import BlockReader, opened
from tokenmill_beam.sources.reading.records import map_block
from tokenmill_beam.sources.user_code import UserFunction

Peek = tuple[InputFile, dict[str, Any]]
"""A file or an archive's member, and what `Format.peek` gives for it."""

_MOST_PEEKS = 200
_MAPPED_BYTES = 1 << 18
_MOST_MAPPED_BLOCKS = 256


def peeks(files: Sequence[InputFile], spec: ReadSpec) -> Iterator[Peek]:
    return _mapped(files, spec) if spec.map else _stored(files, spec)


def map_of(settings: ReadSettings, files: Sequence[InputFile]) -> tuple[UserFunction, ReadSpec] | None:
    """The function of `input.map`, and the spec that reads all fields of the first files for it."""
    if settings.map is None:
        return None
    try:
        function = UserFunction.at(settings.map)
    except SettingError as error:
        raise JobError("input.map", str(error)) from error
    spec = ReadSpec(settings.model_copy(update={"text": "text", "keep": {}}), texts={})
    types: dict[str, pa.DataType] = {}
    for _, (file, fields) in zip(range(_MOST_PEEKS), _stored(files, spec), strict=False):
        if family(file.format) == "jsonl":
            break  # Its records are parsed whole.
        types |= {name: one for name, one in fields.items() if isinstance(one, pa.DataType)}
    inner = {name for name in types if name.rpartition(".")[0] in types}
    return function, replace(spec, keep={name: _as_read(type_) for name, type_ in types.items() if name not in inner})


def _as_read(type_: pa.DataType) -> pa.DataType:
    return pa.large_string() if values.is_text(type_) else type_


def _stored(files: Sequence[InputFile], spec: ReadSpec) -> Iterator[Peek]:
    for stored in files:
        whole = FileRange.whole(stored)
        with opened(whole) as file:
            for stream, file_range in Contents(file, whole, spec.settings):
                with naming(file_range.file.url):
                    fields = format_named(file_range.file.format).peek(stream, file_range, spec)
                yield file_range.file, fields


def _mapped(files: Sequence[InputFile], spec: ReadSpec) -> Iterator[Peek]:
    """The fields of the first blocks for which the function gives anything."""
    reader = BlockReader(map(FileRange.whole, files), replace(spec, shard_size=_MAPPED_BYTES))
    for _, read in zip(range(_MOST_MAPPED_BLOCKS), reader, strict=False):
        if fields := fields_of_blocks([map_block(read._replace(most=SAMPLE_RECORDS), spec).block]):
            yield read.range.file, fields
