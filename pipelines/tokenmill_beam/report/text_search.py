"""Finding the segments of a shard in which a text begins."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import accumulate, chain, groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.kernels.arrays import Ragged
from tokenmill.layouts.rows import ids_in
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.report.row_view import records_in

Json = dict[str, Any]
Batches = Callable[[int], Iterator[pa.RecordBatch]]
"""A function that gives a shard's rows from one on."""
_IDS_SEARCHED_AT_ONCE = 1 << 25
_IDS_FOR_A_SEGMENT = 200
"""How many take as much memory as its origin."""


class RecordSearch(NamedTuple):
    text: str

    def in_shard(self, origins: pa.Table, batches: Batches) -> Iterator[Json]:
        records = chain.from_iterable(map(records_in, batches(0)))
        segments = chain.from_iterable(table.to_pylist() for table in _by_documents(origins.sort_by("row")))
        return (segment for segment, record in zip(segments, records, strict=True) if _holds(record, self.text))


class IdSearch:
    """A search for a text, as it is given and as the tokenizer would give it back."""

    def __init__(self, text: str, tokenizer: Tokenizer, joins_segments: bool) -> None:
        self._tokenizer = tokenizer
        self._joins_segments = joins_segments
        self._skips_special = not any(token.special and token.content in text for token in tokenizer.added_tokens)
        ids = tokenizer.encode(text, add_special_tokens=False)
        normalized = [] if tokenizer.unk_id in ids else [self._decode(np.array(ids))]
        self._spellings = list(filter(None, dict.fromkeys([text, *normalized])))

    def in_shard(self, origins: pa.Table, batches: Batches) -> Iterator[Json]:
        for segments in _by_documents(origins):
            first, last = pc.min_max(segments["row"]).as_py().values()
            rows = ids_in(_head(batches(first), last + 1 - first))
            yield from self._matches(rows, first, segments.to_pylist())

    def _matches(self, rows: Ragged, first_row: int, segments: list[Json]) -> Iterator[Json]:
        """The segments in which the text begins. They come by document."""
        documents = (list(own) for _, own in groupby(segments, lambda one: one["document"]))
        for own in documents if self._joins_segments else ([one] for one in segments):
            pieces = [rows.row(one["row"] - first_row)[one["start"] :][: one["length"]] for one in own]
            whole = self._decode(np.concatenate(pieces))
            if places := sorted(chain.from_iterable(_places_of(one, whole) for one in self._spellings)):
                ends = list(accumulate(len(self._decode(piece)) for piece in pieces[:-1]))
                yield from (own[index] for index in dict.fromkeys(bisect_right(ends, place) for place in places))

    def _decode(self, ids: Any) -> str:
        return self._tokenizer.decode(ids, skip_special_tokens=self._skips_special)


def _by_documents(segments: pa.Table) -> Iterator[pa.Table]:
    """A shard's segments, in stretches of whole documents, as a joined one is too large to hold."""
    documents = np.asarray(segments["document"])
    stretches = np.cumsum(np.asarray(segments["length"]) + _IDS_FOR_A_SEGMENT) // _IDS_SEARCHED_AT_ONCE
    starts = np.flatnonzero(np.diff(documents, prepend=-1))
    cuts = starts[np.flatnonzero(np.diff(stretches[starts], prepend=-1))].tolist()
    return (segments[start:end] for start, end in pairwise([*cuts, len(segments)]))


def _head(batches: Iterator[pa.RecordBatch], rows: int) -> pa.Table:
    held = []
    for batch in batches:
        held.append(batch[:rows])
        rows -= len(batch)
        if rows <= 0:
            break
    return pa.Table.from_batches(held)


def _places_of(part: str, whole: str) -> Iterator[int]:
    place = whole.find(part)
    while place >= 0:
        yield place
        place = whole.find(part, place + len(part))


def _holds(value: object, text: str) -> bool:
    """Whether a record has a text in any of its strings."""
    if isinstance(value, dict | list):
        return any(_holds(one, text) for one in (value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and text in value
