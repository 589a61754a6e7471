"""`input.map`: each stored record goes through the user's function, and what comes out is read as JSON Lines."""

import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tokenmill.kernels.jit import Int64s
from tokenmill.kernels.spans import with_slack
from tokenmill_beam.settings.formats import INPUT_FORMATS
from tokenmill_beam.sources.finding.names import family
from tokenmill_beam.sources.formats import Block, ReadSpec, Records
from tokenmill_beam.sources.formats.json import lines as json_lines
from tokenmill_beam.sources.formats.loose import as_objects, json_text, without_nulls
from tokenmill_beam.sources.formats.reasons import Reason
from tokenmill_beam.sources.formats.text_blocks import bytes_of
from tokenmill_beam.sources.user_code import UserFunction

LEFT_OUT = "by_map"
"""The kind of record that is passed over because the function gave nothing for it."""


class Mapped(NamedTuple):
    """What a function gave for the records of a block. A bad one has an empty object."""

    block: Block
    numbers: Int64s
    """For each line, the number of the stored record that it came from."""
    bad: dict[int, str]
    left_out: int

    def parse(self, spec: ReadSpec) -> Records:
        columns, _, bad = json_lines.parse(self.block, spec)
        return Records(columns, self.numbers, bad | self.bad)


def mapped(function: UserFunction, format_: str, block: Block, stored: Records) -> Mapped:
    call = function.loaded()
    lines: list[str] = []
    numbers: list[int] = []
    bad: dict[int, str] = {}
    left_out = 0
    for index, (number, record) in enumerate(zip(stored.numbers.tolist(), _each(format_, block, stored), strict=False)):
        made = stored.bad.get(index) or _lines_for(record, call, function)
        if isinstance(made, str):
            bad[len(lines)] = made
            made = ["{}"]
        lines += made
        numbers += [number] * len(made)
        left_out += not made
    content = "".join(f"{line}\n" for line in lines).encode()
    return Mapped(Block(with_slack(content), len(content), 1, len(lines)), np.array(numbers, np.int64), bad, left_out)


def _each(format_: str, block: Block, stored: Records) -> Iterator[Any]:
    """Each record as a dict, or as the bytes of its JSON."""
    if family(format_) == "jsonl":
        lines = bytes_of(block).split(b"\n")
        return (lines[place] for place in (stored.numbers - block.first).tolist())
    if INPUT_FORMATS[format_].is_columnar:
        return ({name: without_nulls(value) for name, value in one.items()} for one in as_objects(block.content))
    columns = {name: column.to_pylist() for name, column in stored.columns.items()}
    return (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))


def _lines_for(record: Any, call: Callable[[Any], object], function: UserFunction) -> list[str] | Reason:
    """The JSON of what the function gives, or why the record is bad."""
    try:
        result = call(json.loads(record) if isinstance(record, bytes) else record)
        made = [] if result is None else result if isinstance(result, list) else [result]
        if all(isinstance(one, dict) for one in made):
            return list(map(json_text, made))
    except (Exception, SystemExit) as error:
        failed = f"{function.name} failed on it"
        # Its message may quote the record, which the list of rejected ones must not.
        return Reason.of(f"{failed}: {type(error).__name__}", f"{failed}: {function.described(error)}")
    return Reason.of(f"{function.name} gave neither a dict, a list of dicts nor None for it")
