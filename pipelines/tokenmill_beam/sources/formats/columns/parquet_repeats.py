"""Telling, before it is decoded, whether a column of text would take far more memory than its pages do.

A long text that many rows repeat is stored once, in the chunk's dictionary. Such a column is read as a dictionary.
That is several times slower for text that doesn't repeat, so the page headers are asked first.
"""

import io
from collections.abc import Iterator
from typing import IO

import pyarrow.parquet as pq

from tokenmill.remote.files import Span
from tokenmill_beam.sources.formats.columns import thrift
from tokenmill_beam.sources.formats.columns.parquet_numbers import DataPageHeader, PageHeader

_MOST_DECODED_BYTES = 256 << 20
_HEADER_BYTES = 1 << 14

_ENCODING_BY_DETAILS = {5: 2, 8: 4}
"""The field of a data page's details, for versions 1 and 2, and within those the field of the encoding."""
_DICTIONARY_ENCODINGS = (2, 8)


def could_swell(file: IO[bytes], chunk: pq.ColumnChunkMetaData, rows_at_once: int) -> bool:
    if chunk.physical_type != "BYTE_ARRAY" or not any("DICTIONARY" in encoding for encoding in chunk.encodings):
        return False
    # A row of a list holds any number of values.
    values_at_once = chunk.num_values if "." in chunk.path_in_schema else rows_at_once
    if values_at_once * chunk.total_uncompressed_size <= _MOST_DECODED_BYTES:
        return False
    try:
        dictionary_size, repeats = _repeats(file, chunk)
    except (LookupError, ValueError, RecursionError):
        return True  # Whatever is wrong with the pages, the reader will say.
    return bool(min(repeats, values_at_once) * dictionary_size > _MOST_DECODED_BYTES)


def span_of(chunk: pq.ColumnChunkMetaData) -> Span:
    start = chunk.dictionary_page_offset or chunk.data_page_offset
    return start, start + chunk.total_compressed_size


def _repeats(file: IO[bytes], chunk: pq.ColumnChunkMetaData) -> tuple[int, int]:
    """The bytes of the dictionary, and how many more values refer to it than it has entries."""
    headers = _headers(file, chunk)
    first = next(headers)
    repeats = -first[PageHeader.DICTIONARY_PAGE_HEADER].value[DataPageHeader.NUM_VALUES].value
    for header in headers:
        [place] = _ENCODING_BY_DETAILS.keys() & header.keys()
        details = header[place].value
        if details[_ENCODING_BY_DETAILS[place]].value not in _DICTIONARY_ENCODINGS:
            break  # The dictionary was full, and the rest is plain.
        repeats += details[DataPageHeader.NUM_VALUES].value
    return first[PageHeader.UNCOMPRESSED_PAGE_SIZE].value, repeats


def _headers(file: IO[bytes], chunk: pq.ColumnChunkMetaData) -> Iterator[thrift.Struct]:
    at, end = span_of(chunk)
    while at < end:
        file.seek(at)
        content = io.BytesIO(file.read(min(_HEADER_BYTES, end - at)))
        header = thrift.decode(content)
        yield header
        at += content.tell() + max(0, header[PageHeader.COMPRESSED_PAGE_SIZE].value)
