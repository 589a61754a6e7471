"""CoNLL files: a word on each line, with its tag in the last column, and a blank line after each sentence."""

import re
from collections.abc import Iterator
from itertools import dropwhile, groupby
from typing import IO, Any

import numpy as np
import pyarrow as pa

from tokenmill_beam.sources.formats import Block, BrokenFile, FileRange, ReadSpec, Records, values
from tokenmill_beam.sources.formats.streams import NOT_UTF8
from tokenmill_beam.sources.formats.text_blocks import bytes_of, multiline_blocks

_FIELDS = ("words", "tags")
_LAST_BLANK_LINE = re.compile(rb".*\n[ \t]*\n", re.DOTALL)
_COMMENT = re.compile(rb"# (id +\S|\w[\w. -]*=|new(doc|par)$)|#\S+$")
"""A line such as `# sent_id = 4` before a sentence. In any other, # is a word."""


def read(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> Iterator[Block]:
    return multiline_blocks(file, spec, _LAST_BLANK_LINE)


def parse(block: Block, spec: ReadSpec) -> Records:
    if others := set(spec.required) - set(_FIELDS):
        raise BrokenFile(f"a CoNLL file has words and tags, and no field {min(others)!r}")
    numbers: list[int] = []
    found: dict[str, list[Any]] = {name: [] for name in _FIELDS}
    bad: dict[int, str] = {}
    for number, rows in _sentences(block):
        if min(map(len, rows)) < 2 or len(set(map(len, rows))) > 1:
            bad[len(numbers)] = "its lines don't all have a word, a tag and as many columns"
        try:
            words, tags = ([row[place].decode() for row in rows] for place in (0, -1))
        except UnicodeDecodeError:
            bad[len(numbers)] = NOT_UTF8
            words = tags = []
        numbers.append(number)
        found["words"].append(words)
        found["tags"].append(tags)
    nothing = [None] * len(numbers)
    columns = {
        name: values.from_python(name, found.get(name, nothing), type_, bad) for name, type_ in spec.fields.items()
    }
    return Records(columns, np.array(numbers, np.int64), bad)


def peek(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> dict[str, Any]:
    return dict.fromkeys(_FIELDS, pa.list_(pa.string()))


def _sentences(block: Block) -> Iterator[tuple[int, list[list[bytes]]]]:
    """The first line of each sentence, and the cells of its lines. Tabs part those, or else spaces do."""
    lines = enumerate(map(bytes.strip, bytes_of(block).splitlines()), block.first)
    for has_words, run in groupby(lines, lambda line: bool(line[1]) and not line[1].startswith(b"-DOCSTART-")):
        if has_words and (own := list(dropwhile(lambda line: _COMMENT.match(line[1]), run))):
            yield own[0][0], [re.split(rb" *\t\s*" if b"\t" in line else rb" +", line) for _, line in own]
