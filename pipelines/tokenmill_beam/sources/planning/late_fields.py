"""Looking beyond the sample for a field that only later records have."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tokenmill_beam.sources.finding.files import InputFile
from tokenmill_beam.sources.formats import FileRange, ReadSpec
from tokenmill_beam.sources.formats.reasons import type_name_for
from tokenmill_beam.sources.formats.text_blocks import bytes_of
from tokenmill_beam.sources.reading.blocks import BlockReader

_BLOCK_BYTES = 1 << 20
_MOST_BYTES_SEARCHED = 256 << 20


def late_type(name: str, files: Sequence[InputFile], spec: ReadSpec) -> str | None:
    """The type of the field's first value further on. Only a job that is about to be refused pays for the search."""
    key = json.dumps(name.rpartition(".")[2], ensure_ascii=False).encode()
    searched = 0
    for read in BlockReader(map(FileRange.whole, files), replace(spec, shard_size=_BLOCK_BYTES)):
        for line in bytes_of(read.block).split(b"\n"):
            if key in line and (value := _value_in(line, name)) is not None:
                return type_name_for(value)
        searched += read.block.size
        if searched > _MOST_BYTES_SEARCHED:
            break
    return None


def _value_in(line: bytes, name: str) -> Any:
    try:
        value = json.loads(line)
        for key in [name] if name in value else name.split("."):
            value = value[key]
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    return value
