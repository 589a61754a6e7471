"""JSON Lines: an object on each line."""

import contextlib
import json
import re
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.kernels.arrays import arrow
from tokenmill.kernels.jit import Bytes
from tokenmill.kernels.spans import string_array
from tokenmill_beam.sources.formats import SAMPLE_RECORDS, Block, BrokenFile, FileRange, ReadSpec, Records, values
from tokenmill_beam.sources.formats.json import scalars, scanner
from tokenmill_beam.sources.formats.json.lists import parse_lists
from tokenmill_beam.sources.formats.reasons import Reason
from tokenmill_beam.sources.formats.streams import NOT_UTF8
from tokenmill_beam.sources.formats.text_blocks import bytes_of, line_blocks

read = line_blocks

_LARGEST_LOOKED_AT = 16 << 20
_STRING = re.compile(rb'("(?:\\u[0-9a-fA-F]{4}|\\.|[^"\\\n][\x80-\xbf]*+){0,1000}+)((?:[^"\\\n]++|\\.)*+)"?')
"""A JSON string, as its first thousand characters and the others."""


def parse(block: Block, spec: ReadSpec) -> Records:
    fields = spec.fields
    scan = scanner.empty_scan(len(fields), block.size, most_records=block.lines + 1)
    count = scanner.scan_lines(block.content, block.size, scanner.trie_of(tuple(fields)), scan)
    bad = {index: _reason(block, scan, index, count) for index in _indices(scan.verdicts[:count] != scanner.FINE)}
    scan.kinds[:, list(bad)] = scalars.MISSING
    columns = {}
    for field, (name, type_) in enumerate(fields.items()):
        unchecked = string_array(scan.values[field], scan.offsets[field, : count + 1])
        written = values.checked_text(unchecked, bad)
        columns[name] = _column(name, written, scan.kinds[field, :count], type_, spec, bad)
    return Records(columns, scan.lines[:count] + block.first, bad)


def peek(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> dict[str, Any]:
    return fields_of_blocks(read(file, file_range, spec))


def fields_of_blocks(blocks: Iterable[Block]) -> dict[str, Any]:
    """The values of each field in the first records, by dotted name."""
    found = defaultdict(list)
    waiting = deque(("", record) for record in _first_objects(blocks))
    while waiting:
        prefix, record = waiting.popleft()
        for key, value in record.items():
            found[prefix + key].append(value)
            if isinstance(value, dict):
                waiting.append((f"{prefix}{key}.", value))
    return dict(found)


def _first_objects(blocks: Iterable[Block]) -> list[dict[str, Any]]:
    """The objects on the first lines of the first block that is not blank."""
    texts = (_for_a_look(block).strip() for block in blocks)
    first_text = next((text for text in texts if text), b"")
    records = []
    for line in first_text.split(b"\n", SAMPLE_RECORDS)[:SAMPLE_RECORDS]:
        with contextlib.suppress(ValueError, RecursionError):
            records.append(json.loads(line))
    return [record for record in records if isinstance(record, dict)]


def _for_a_look(block: Block) -> bytes:
    """A block's text, and if huge, only the start of each string. In Python it would take many times its size."""
    if block.size < _LARGEST_LOOKED_AT:
        return bytes_of(block)
    text = block.content[: block.size].data
    kept = []
    done = 0
    for string in _STRING.finditer(text):
        kept.append(text[done : string.end(1)])
        done = string.end(2)
    return b"".join([*kept, text[done:]])


def _indices(mask: np.typing.NDArray[np.bool_]) -> list[int]:
    return np.flatnonzero(mask).tolist()


def _reason(block: Block, scan: scanner.Scan, index: int, count: int) -> str:
    """Why the scanner refused a record."""
    verdict = scan.verdicts[index]
    start = scan.starts[index]
    if verdict == scanner.TOO_DEEP:
        return f"it nests deeper than the limit of {scanner.MAX_DEPTH} levels"
    is_a_line_of_the_file = block.unit is None  # Otherwise it is an element of a JSON array.
    if is_a_line_of_the_file and block.content[start] == ord("["):
        return "it is not an object. If the file is one JSON array, set input.format: json"
    if verdict == scanner.NOT_AN_OBJECT:
        return "it is not an object"
    end = scan.starts[index + 1] if index + 1 < count else block.size
    line, line_break, _ = block.content[start:end].tobytes().partition(b"\n")
    if is_a_line_of_the_file and line.strip() == b"{":
        return "it is not valid JSON. If the file's records take several lines each, set input.format: json"
    return _syntax_error(line, ends_the_file=not line_break)


def _syntax_error(line: bytes, ends_the_file: bool) -> str:
    """The standard library's words for what is wrong with a line. A fault of the whole file is raised."""
    if b"}\r{" in line:
        raise BrokenFile("its lines end in a bare carriage return. Save it with LF or CRLF line ends")
    reason = "it is not valid JSON"
    is_unfinished = not line.rstrip().endswith(b"}")
    try:
        json.loads(line.decode())
    except json.JSONDecodeError as error:
        reason += f": {error.msg.removesuffix(' at')} at column {error.colno}"
        if error.msg.startswith("Unterminated") or error.pos == len(error.doc):
            is_unfinished = True
    except UnicodeDecodeError:
        reason = NOT_UTF8
    except (ValueError, RecursionError):
        pass
    if ends_the_file and is_unfinished and line.startswith(b"{"):
        raise BrokenFile("it ends in the middle of a record, so it seems to be truncated")
    return reason


def _column(
    name: str, written: pa.Array, kinds: Bytes, type_: pa.DataType, spec: ReadSpec, bad: dict[int, str]
) -> pa.Array:
    """A field in its type. Columns of only strings or only numbers are cast whole, and others go through Python."""
    if values.is_text(type_) and (kinds == scalars.STRING).all():
        return written.cast(type_)
    is_numeric = pa.types.is_integer(type_) or type_ == pa.float64()
    if is_numeric and (kinds == scalars.NUMBER).all():
        with contextlib.suppress(pa.ArrowInvalid):
            return written.cast(type_)
    is_flat = values.is_list(type_) and type_.value_type in (pa.large_string(), pa.int64())
    has_only_lists = is_flat and not written.null_count and (kinds == scalars.LIST).all()
    if has_only_lists and (lists := parse_lists(written, type_)) is not None:
        return lists
    for index in _indices(kinds == scalars.BAD_STRING):
        bad.setdefault(index, f"{name!r} holds a lone surrogate, which is not valid Unicode")
    if name in spec.required:
        for index in _indices(kinds == scalars.MISSING):
            bad.setdefault(index, Reason.of(f"it has no field {name!r}", lacking=name))
    if name in spec.loose:
        is_absent = np.isin(kinds, (scalars.MISSING, scalars.NULL))
        return pc.if_else(arrow(is_absent.view(np.uint8)).cast(pa.bool_()), pa.nulls(1, type_)[0], written)
    found = _python_values(written, kinds, as_written=spec.states_text(name))
    return values.from_python(name, found, type_, bad)


def _python_values(written: pa.Array, kinds: Bytes, as_written: bool) -> list[Any]:
    found: list[Any] = []
    for text, kind in zip(written.to_pylist(), kinds.tolist(), strict=True):
        if text is None or kind in (scalars.MISSING, scalars.BAD_STRING):
            found.append(None)
        elif kind == scalars.STRING or (as_written and (kind == scalars.NUMBER or text in ("true", "false"))):
            found.append(text)
        else:
            found.append(_loaded(text))
    return found


def _loaded(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        # Python refuses an integer of thousands of digits. This stands in for it, and fits no type either.
        return {text: text}
