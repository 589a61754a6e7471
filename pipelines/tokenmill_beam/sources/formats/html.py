"""HTML files, each of which is a record."""

from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa

from tokenmill_beam.sources.formats import Block, FileRange, ReadSpec, Records
from tokenmill_beam.sources.formats.pages import Page, block_of, records_of
from tokenmill_beam.sources.formats.streams import buffered
from tokenmill_beam.sources.formats.text import PATH
from tokenmill_beam.web.decoding import MOST_PAGE_BYTES, TOO_LARGE, decoded


def read(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> Iterator[Block]:
    body = buffered(file).read(MOST_PAGE_BYTES + 1)
    charset = None if spec.settings.encoding == "utf-8" else spec.settings.encoding
    page = Page("", TOO_LARGE) if len(body) > MOST_PAGE_BYTES else Page(decoded(body, charset))
    yield block_of([page], 1, is_html=True, passed_over={})


def parse(block: Block, spec: ReadSpec) -> Records:
    return records_of(block, spec, [PATH])


def peek(file: IO[bytes], file_range: FileRange, spec: ReadSpec) -> dict[str, Any]:
    return {spec.body: pa.string(), PATH: pa.string()}
