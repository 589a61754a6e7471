"""What the formats of web pages share: blocks of pages that are decoded already."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokenmill.kernels.spans import strings
from tokenmill_beam.sources.formats import Block, BrokenFile, ReadSpec, Records, values
from tokenmill_beam.sources.formats.reasons import Reason


class Page(NamedTuple):
    text: str
    problem: str = ""
    """Why it is a bad record."""
    url: str = ""
    date: str = ""
    id: str = ""


def block_of(pages: Sequence[Page], first: int, is_html: bool, passed_over: Mapping[str, int]) -> Block:
    columns = [strings(page[place] for page in pages) for place in range(len(Page._fields))]
    content = pa.RecordBatch.from_arrays(columns, Page._fields)
    return Block(
        content, content.nbytes, first, len(pages), unit="page", is_html=is_html, passed_over=dict(passed_over)
    )


def records_of(block: Block, spec: ReadSpec, fields: Sequence[str]) -> Records:
    """A block's records, in a format that has some fields beside the text."""
    if others := set(spec.required) - {spec.body, *fields}:
        raise BrokenFile(f"a page has no field {min(others)!r}")
    pages = block.content
    problems = enumerate(pages["problem"].to_pylist())
    bad: dict[int, str] = {index: Reason.of(problem, lacking=spec.body) for index, problem in problems if problem}
    columns = {name: pa.nulls(len(pages), type_) for name, type_ in spec.fields.items()}
    for name in columns.keys() & fields & set(Page._fields):
        given = pa.array([value or None for value in pages[name].to_pylist()], pa.string())
        columns[name] = values.from_text(name, given, spec.fields[name], bad, blanks=("",))
    return Records(columns | {spec.body: pages["text"]}, block.first + np.arange(len(pages)), bad)
