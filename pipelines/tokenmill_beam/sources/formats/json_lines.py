"""JSON Lines: an object on each line."""

import contextlib
import functools
import json
from collections import defaultdict
from collections.abc import Iterable
from typing import IO, Any

import numpy as np
import pyarrow as pa

from tokenmill.kernels.arrays import allocate, read_only
from tokenmill.kernels.jit import Bytes, Int32s
from tokenmill.kernels.spans import SLACK, string_array
from tokenmill.kernels.trie import build_trie
from tokenmill_beam.job.schema import InputSettings
from tokenmill_beam.sources.formats import SAMPLE_RECORDS, Block, BrokenFile, FileRange, ReadSpec, Records, values
from tokenmill_beam.sources.formats import json_scanner as scanner
from tokenmill_beam.sources.formats.streams import NOT_UTF8, line_blocks

UNIT = "line"
HOLDS_GIL = False

read = line_blocks


def can_cut(settings: InputSettings) -> bool:
    return settings.encoding == "utf-8"


def parse(block: Block, spec: ReadSpec) -> Records:
    fields, room = spec.fields, block.lines + 1
    scan = scanner.Scan(
        values=allocate((len(fields) + 1) * (block.size + SLACK), np.uint8).reshape(len(fields) + 1, -1),
        offsets=np.zeros((len(fields) + 1, room + 1), np.int64),
        kinds=np.empty((len(fields) + 1, room), np.uint8),
        verdicts=np.empty(room, np.uint8),
        lines=np.empty(room, np.int64),
        starts=np.empty(room, np.int64),
        stack=np.empty((scanner.MAX_DEPTH, 3), np.int64),
    )
    count = scanner.scan_lines(read_only(block.content), block.size, _names(tuple(fields)), scan)
    bad = {index: _reason(block, scan, index, count) for index in np.flatnonzero(scan.verdicts[:count]).tolist()}
    scan.kinds[:, list(bad)] = scanner.MISSING
    columns = {}
    for field, (name, type_) in enumerate(fields.items()):
        written = values.checked_text(string_array(scan.values[field], scan.offsets[field, : count + 1]), bad)
        columns[name] = _column(name, written, scan.kinds[field, :count], type_, spec, bad)
    return Records(columns, scan.lines[:count] + block.first, bad)


def peek(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> dict[str, Any]:
    return fields_of_blocks(read(file, file_range, spec))


def fields_of_blocks(blocks: Iterable[Block]) -> dict[str, Any]:
    """The values of each field in the first records, by dotted name."""
    texts = (block.content[: block.size].tobytes().strip() for block in blocks)
    records = []
    for line in next(filter(None, texts), b"").split(b"\n", SAMPLE_RECORDS)[:SAMPLE_RECORDS]:
        with contextlib.suppress(ValueError, RecursionError):
            records.append(json.loads(line))
    found = defaultdict(list)
    waiting = [("", record) for record in records if isinstance(record, dict)]
    for prefix, record in waiting:
        for key, value in record.items():
            found[prefix + key].append(value)
            if isinstance(value, dict):
                waiting.append((f"{prefix}{key}.", value))
    return dict(found)


@functools.cache
def _names(fields: tuple[str, ...]) -> Int32s:
    return build_trie({name.encode(): index for index, name in enumerate(fields)})


def _reason(block: Block, scan: scanner.Scan, index: int, count: int) -> str:
    if scan.verdicts[index] == scanner.TOO_DEEP:
        return f"it nests deeper than the limit of {scanner.MAX_DEPTH} levels"
    is_array = block.unit is None and block.content[scan.starts[index]] == ord("[")
    if is_array or scan.verdicts[index] == scanner.NOT_AN_OBJECT:
        return "it is not an object" + ". If the file is one JSON array, set input.format: json" * bool(is_array)
    end = scan.starts[index + 1] if index + 1 < count else block.size
    line, line_break, _ = block.content[scan.starts[index] : end].tobytes().partition(b"\n")
    if b"}\r{" in line:
        raise BrokenFile("its lines end in a bare carriage return. Save it with LF or CRLF line ends")
    reason, is_open = "it is not valid JSON", not line.rstrip().endswith(b"}")
    try:
        json.loads(line.decode())
    except json.JSONDecodeError as error:
        reason += f": {error.msg.removesuffix(' at')} at column {error.colno}"
        is_open |= error.msg.startswith("Unterminated") or error.pos == len(error.doc)
    except UnicodeDecodeError:
        reason = NOT_UTF8
    except (ValueError, RecursionError):
        pass
    if is_open and not line_break and line.startswith(b"{"):
        raise BrokenFile("it ends in the middle of a record, so it seems to be truncated")
    return reason


def _column(
    name: str, written: pa.Array, kinds: Bytes, type_: pa.DataType, spec: ReadSpec, bad: dict[int, str]
) -> pa.Array:
    if values.is_text(type_) and (kinds == scanner.STRING).all():
        return written.cast(type_)
    for index in np.flatnonzero(kinds == scanner.BAD_STRING).tolist():
        bad.setdefault(index, f"{name!r} holds a lone surrogate, which is not valid Unicode")
    for index in np.flatnonzero(kinds == scanner.MISSING).tolist() if name in spec.texts else ():
        bad.setdefault(index, f"it has no field {name!r}")
    if (pa.types.is_integer(type_) or type_ == pa.float64()) and (kinds == scanner.NUMBER).all():
        with contextlib.suppress(pa.ArrowInvalid):
            return written.cast(type_)
    # A column that the job states to be text takes a number as it is written.
    as_text = {scanner.STRING} | ({scanner.NUMBER} if spec.states_text(name) else set())
    found = [
        text if kind in as_text or text is None else _loaded(text) if kind != scanner.MISSING else None
        for kind, text in zip(
            np.where(kinds == scanner.BAD_STRING, 0, kinds).tolist(), written.to_pylist(), strict=True
        )
    ]
    return values.from_python(name, found, type_, bad)


def _loaded(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:  # An integer of thousands of digits, which fits no type.
        return {text: text}
