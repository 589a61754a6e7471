"""Parquet pages for lists of integers without nulls.

They are `PLAIN` or `RLE_DICTIONARY`, which every reader takes. `BYTE_STREAM_SPLIT` integers are unknown to Spark
and DuckDB 1.1, and `DELTA_BINARY_PACKED` lists to Polars 0.20.
"""

from collections.abc import Iterator, Mapping
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokenmill.kernels.arrays import Ragged, view
from tokenmill.kernels.jit import Bytes, Int32s, Int64s
from tokenmill_beam.sources.formats.columns import thrift
from tokenmill_beam.sources.formats.columns.parquet_numbers import (
    DataPageHeader,
    DictionaryPageHeader,
    Encoding,
    PageHeader,
    PageType,
)
from tokenmill_beam.sources.formats.columns.thrift import I32, STRUCT, Field, Struct
from tokenmill_beam.store.shards.parquet.compression import FOR_BYTES, FOR_IDS, Compressed, compress, compress_in_pieces
from tokenmill_beam.store.shards.parquet.dictionary import Dictionary, Integers, dictionary_of
from tokenmill_beam.store.shards.parquet.indices import indices_of
from tokenmill_beam.store.shards.parquet.levels import Levels, levels_of
from tokenmill_beam.store.shards.parquet.twins import twins_of

_TWINS = ("input_ids", "labels")
_POSITIONS = "position_ids"
"""A column that counts up, and so compresses as well whatever its indices are."""
_VALUES_PER_PAGE = 1 << 19
_MOST_VALUES_COPIED = 2 * _VALUES_PER_PAGE


class ColumnPlan(NamedTuple):
    """The data pages of a column, or of two that share them."""

    offsets: Int64s
    values: Integers
    dictionary: Dictionary | None
    entries: dict[str, Int32s | None]
    """What each column's dictionary page holds."""


class Page(NamedTuple):
    header: bytes
    body: Compressed
    plain_size: int
    """The size with the header, before compression."""
    levels: int

    @property
    def size(self) -> int:
        return len(self.header) + self.body.size


class Chunk(NamedTuple):
    """One column of one row group."""

    dictionary: Page | None
    data: list[Page]

    @property
    def pages(self) -> list[Page]:
        return [self.dictionary, *self.data] if self.dictionary else self.data

    @property
    def size(self) -> int:
        return sum(page.size for page in self.pages)

    @property
    def encodings(self) -> list[int]:
        always = [Encoding.PLAIN, Encoding.RLE]
        return [*always, Encoding.RLE_DICTIONARY] if self.dictionary else always


def _can_encode(column: pa.Array) -> bool:
    is_ours = column.type in (pa.list_(pa.int32()), pa.list_(pa.int8()))
    return is_ours and not column.null_count and not column.values.null_count


def plan(columns: Mapping[str, pa.Array], as_in_format_2: bool) -> list[ColumnPlan]:
    """Choose the dictionaries of the columns that we encode. The same rows always get the same ones."""
    lists = {name: _lists_of(column) for name, column in columns.items() if _can_encode(column)}
    plans = []
    if not as_in_format_2 and (shared := _shared_plan(lists)):
        plans.append(shared)
        lists = {name: own for name, own in lists.items() if name not in shared.entries}
    for name, (values, offsets) in lists.items():
        dictionary = dictionary_of(values, is_ranked=as_in_format_2 or name != _POSITIONS)
        plans.append(ColumnPlan(offsets, values, dictionary, {name: dictionary.entries if dictionary else None}))
    return plans


def _lists_of(column: pa.ListArray) -> Ragged:
    offsets = view(column.offsets, np.int32).astype(np.int64)
    values = view(column.values, np.int8 if column.type.value_type == pa.int8() else np.int32)
    return Ragged(values[offsets[0] : offsets[-1]], offsets - offsets[0])


def _shared_plan(lists: Mapping[str, Ragged]) -> ColumnPlan | None:
    if not all(name in lists and lists[name].values.dtype == np.int32 for name in _TWINS):
        return None
    first, second = (lists[name] for name in _TWINS)
    twins = twins_of(first.values, second.values) if np.array_equal(first.offsets, second.offsets) else None
    dictionary = dictionary_of(twins.codes) if twins else None
    if not twins or not dictionary:
        return None
    entries = {name: twins.values_of(dictionary.entries, side) for side, name in enumerate(_TWINS)}
    return ColumnPlan(first.offsets, twins.codes, dictionary, dict(entries))


def encode(column: ColumnPlan) -> dict[str, Chunk]:
    """Encode pages of whole rows, small enough to stay in the processor's cache during compression."""
    offsets, values, dictionary, entries = column
    cut_rows = np.searchsorted(offsets, np.arange(0, offsets[-1], _VALUES_PER_PAGE)).tolist()
    pages = [
        _data_page(levels_of(offsets[first : end + 1]), values[offsets[first] : offsets[end]], dictionary)
        for first, end in pairwise(sorted({0, *cut_rows, len(offsets) - 1}))
    ]
    return {name: Chunk(None if own is None else _dictionary_page(own), pages) for name, own in entries.items()}


def _as_int32(values: Integers) -> Iterator[Bytes]:
    """The bytes of some values as int32s, which is how Parquet stores every integer of up to 32 bits."""
    for start in range(0, len(values), _VALUES_PER_PAGE):
        yield values[start : start + _VALUES_PER_PAGE].astype(np.int32, copy=False).view(np.uint8)


def _dictionary_page(entries: Int32s) -> Page:
    details = {
        DictionaryPageHeader.NUM_VALUES: Field(I32, len(entries)),
        DictionaryPageHeader.ENCODING: Field(I32, Encoding.PLAIN),
    }
    header = {
        PageHeader.TYPE: Field(I32, PageType.DICTIONARY_PAGE),
        PageHeader.DICTIONARY_PAGE_HEADER: Field(STRUCT, details),
    }
    return _page(header, compress(_as_int32(entries), FOR_IDS), levels=0)


def _data_page(levels: Levels, values: Integers, dictionary: Dictionary | None) -> Page:
    encoding = Encoding.RLE_DICTIONARY if dictionary else Encoding.PLAIN
    details = {
        DataPageHeader.NUM_VALUES: Field(I32, levels.entries),
        DataPageHeader.ENCODING: Field(I32, encoding),
        DataPageHeader.DEFINITION_LEVEL_ENCODING: Field(I32, Encoding.RLE),
        DataPageHeader.REPETITION_LEVEL_ENCODING: Field(I32, Encoding.RLE),
    }
    header = {PageHeader.TYPE: Field(I32, PageType.DATA_PAGE), PageHeader.DATA_PAGE_HEADER: Field(STRUCT, details)}
    return _page(header, _data_body(levels, values, dictionary), levels.entries)


def _data_body(levels: Levels, values: Integers, dictionary: Dictionary | None) -> Compressed:
    encoded = indices_of(values, dictionary) if dictionary else _as_int32(values)
    pieces = chain([levels.encoded], encoded)
    settings = FOR_BYTES if dictionary and dictionary.indices.itemsize == 1 else FOR_IDS
    if len(values) > _MOST_VALUES_COPIED:
        return compress_in_pieces(pieces, settings)
    return compress(pieces, settings)


def _page(header: Struct, body: Compressed, levels: int) -> Page:
    sizes = {
        PageHeader.UNCOMPRESSED_PAGE_SIZE: Field(I32, body.plain_size),
        PageHeader.COMPRESSED_PAGE_SIZE: Field(I32, body.size),
    }
    encoded = thrift.encode(header | sizes)
    return Page(encoded, body, len(encoded) + body.plain_size, levels)
