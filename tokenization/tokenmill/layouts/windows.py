"""The windows layout: a row for each window of a document, each with the query, in the tokenizer's pair template."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from tokenmill.errors import RecordError, SettingError
from tokenmill.kernels.arrays import Ragged, arrow, copy_ranges, spread
from tokenmill.kernels.jit import Int64s
from tokenmill.layouts.protocol import LayoutCounts, LayoutSpec, Overflow, UnpackedLayout
from tokenmill.layouts.rows import Rows, in_steps
from tokenmill.layouts.slots import Padding, Text, fill_slots
from tokenmill.shapes.encoded import Encoded
from tokenmill.shapes.prompts import Prompt
from tokenmill.shapes.template import FIRST, SECOND, Template


class _Windows(NamedTuple):
    """For each row: its pair, and the columns that say which of the document's ids it holds."""

    pair: Int64s
    window: Int64s
    window_count: Int64s
    token_start: Int64s
    token_end: Int64s

    def select(self, rows: slice) -> "_Windows":
        return _Windows(*(column[rows] for column in self))


_PLACES = _Windows._fields[1:]


@dataclass(frozen=True)
class WindowLayout(UnpackedLayout):
    template: Template
    length: int
    query_cap: int
    overlap: int
    pad: int | None
    """The pad id, or None for rows that are not padded."""
    prompt: Prompt | None = None
    """A causal reranker's prompt. The queries are then its heads."""
    overflow: Overflow = "split"
    """What becomes of a document that takes several windows."""

    def __post_init__(self) -> None:
        self._check_template()
        if self.overlap < 0:
            raise SettingError("overlap must be at least 0", "overlap")
        is_half = self.query_cap == self.length // 2
        if is_half and not self._works(self.length, self.query_cap):
            least = next(length for length in count() if self._works(length, length // 2))
            raise SettingError(f"a length of {self.length} is too short: the least that works is {least}", "length")
        if self.query_cap < self._least_cap:
            reason = f"a query_cap of {self.query_cap} leaves no room for a query"
            raise SettingError(f"{reason}: the least that works is {self._least_cap}", "query_cap")
        if not self._works(self.length, self.query_cap):
            reason = f"a length of {self.length} is too short for a query_cap of {self.query_cap}"
            raise SettingError(f"{reason}: the least that works is {self._least_length(self.query_cap)}", "length")

    @property
    def has_types(self) -> bool:
        return any(slot.type_id for slot in self.template.pair)

    @property
    def columns(self) -> list[str]:
        types = ["token_type_ids"] if self.has_types else []
        return ["input_ids", "attention_mask", *types, *_PLACES]

    @property
    def special_count(self) -> int:
        return 0

    def sizes(self, documents: Encoded) -> Int64s:
        query_sizes = self._query_sizes(_queries_of(documents))
        windows = self._cut(documents.ids.lengths, query_sizes)
        row_sizes = query_sizes[windows.pair] + windows.token_end - windows.token_start + self._pair_specials
        return np.bincount(windows.pair, row_sizes, len(query_sizes)).astype(np.int64)

    def add(self, documents: Encoded, counts: LayoutCounts) -> Iterator[Rows]:
        """The rows of the pairs that query i and document i make. A pair's windows are adjacent, and in order."""
        queries = _queries_of(documents)
        query_sizes = self._query_sizes(queries)
        if self.prompt:
            queries = self._with_head_ends(queries, query_sizes)
        windows = self._cut(documents.ids.lengths, query_sizes)
        self._count(windows, queries, query_sizes, counts)
        records = np.ones(len(query_sizes), np.bool_) if documents.opens_record is None else documents.opens_record
        counts.written += int(records.sum())
        lost = documents.ids.lengths - windows.token_end[windows.window == windows.window_count - 1]
        counts.cut += int(lost.sum())
        owners = np.cumsum(records)[(query_sizes < queries.lengths) | (lost > 0)]
        counts.truncated += int(np.count_nonzero(np.diff(owners, prepend=0)))
        for step in in_steps(len(windows.pair), self.length):
            some = windows.select(step)
            query = Text(queries.values, queries.starts[some.pair], query_sizes[some.pair])
            window_starts = documents.ids.starts[some.pair] + some.token_start
            window = Text(documents.ids.values, window_starts, some.token_end - some.token_start)
            yield self._assemble(some, query, window)

    def _query_sizes(self, queries: Ragged) -> Int64s:
        return np.minimum(queries.lengths, self.query_cap - self._single_specials)

    def _cut(self, sizes: Int64s, query_sizes: Int64s) -> _Windows:
        """Cut documents into windows. The last ends at its document's end, so it may overlap its neighbour by more."""
        budgets = self.length - query_sizes - self._pair_specials
        strides = budgets - np.minimum(self.overlap, budgets // 4)
        last_starts = np.maximum(sizes - budgets, 0)
        window_counts = 1 + (last_starts + strides - 1) // strides
        if self.overflow == "fail" and last_starts.any():
            index = int(np.flatnonzero(last_starts)[0])
            raise RecordError(
                index,
                f"its document takes {window_counts[index]:,} windows, and its label may not hold for each. "
                "Set layout.overflow to truncate for the first window alone, or to split for all with that label.",
            )
        if self.overflow == "truncate":
            window_counts[:] = 1
        pairs, numbers = spread(window_counts)
        starts = np.minimum(numbers * strides[pairs], last_starts[pairs])
        ends = np.minimum(starts + budgets[pairs], sizes[pairs])
        return _Windows(pairs, numbers, window_counts[pairs], starts, ends)

    def _count(self, windows: _Windows, queries: Ragged, query_sizes: Int64s, counts: LayoutCounts) -> None:
        counts.pairs += len(query_sizes)
        counts.capped_queries += int((query_sizes < queries.lengths).sum())
        counts.cut += int((queries.lengths - query_sizes).sum())
        counts.windows.update(windows.window_count[windows.window == 0].tolist())
        later = np.flatnonzero(windows.window)
        overlaps = np.maximum(windows.token_end[later - 1] - windows.token_start[later], 0)
        repeated_queries = query_sizes[windows.pair[later]]
        counts.added += int(overlaps.sum() + repeated_queries.sum()) + self._pair_specials * len(windows.pair)

    def _assemble(self, windows: _Windows, query: Text, window: Text) -> Rows:
        # A causal model gives its score at the last position.
        padding = None if self.pad is None else Padding(self.pad, self.length, "left" if self.prompt else "right")
        columns, padded = fill_slots(self.template.pair, query, window, padding, self.columns)
        columns |= {name: arrow(getattr(windows, name).astype(np.int32)) for name in _PLACES}
        return Rows(columns, windows.pair, padded)

    def _with_head_ends(self, heads: Ragged, sizes: Int64s) -> Ragged:
        """The heads, where one that is cut loses the end of its query, and keeps the prompt's words after that."""
        assert self.prompt is not None
        values = heads.values.copy()
        end = np.array(self.prompt.head_end, np.int32)
        copy_ranges(values, (heads.starts + sizes - len(end))[sizes < heads.lengths], end, 0, len(end))
        return Ragged(values, heads.offsets)

    def _check_template(self) -> None:
        has_each_once = sorted(slot.id for slot in self.template.pair if slot.is_text) == [SECOND, FIRST]
        if not has_each_once or not (self.template.separates_texts or self.prompt):
            reason = "windows need a tokenizer whose template puts a separator between two texts"
            raise SettingError(f"{reason}, or for a causal reranker its prompt as layout.template", "kind")

    @property
    def _single_specials(self) -> int:
        return len(self.template.single) - 1

    @property
    def _pair_specials(self) -> int:
        return len(self.template.pair) - 2

    @property
    def _least_cap(self) -> int:
        return 1 + (self.prompt.head_size if self.prompt else self._single_specials)

    def _least_length(self, query_cap: int) -> int:
        longest_query = query_cap - self._single_specials
        return max(2 * query_cap, longest_query + self._pair_specials + 1)

    def _works(self, length: int, query_cap: int) -> bool:
        return query_cap >= self._least_cap and length >= self._least_length(query_cap)


def _queries_of(documents: Encoded) -> Ragged:
    if documents.second is None:
        raise SettingError("windows are cut from pairs of a query and a document, and these are single texts")
    return documents.second


def build(spec: LayoutSpec, prompt: Prompt | None = None) -> WindowLayout:
    length = spec.required_length()
    pad = spec.required_pad_id() if spec.pad else None
    template = prompt.template if prompt else spec.template
    return WindowLayout(template, length, spec.query_cap or length // 2, spec.overlap, pad, prompt, spec.overflow)
