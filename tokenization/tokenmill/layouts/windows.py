"""The windows layout: a row for each window of a document, each with the query, in the tokenizer's pair template."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
import pyarrow as pa

from tokenmill.errors import SettingError
from tokenmill.kernels.arrays import Ragged, arrow, copy_ranges, list_array, offsets_of, spread
from tokenmill.kernels.jit import Int64s
from tokenmill.layouts import Rows, in_steps
from tokenmill.shapes.template import FIRST, SECOND, Template

_PLACES = ("window", "window_count", "token_start", "token_end")


@dataclass(frozen=True)
class WindowLayout:
    template: Template
    length: int
    query_cap: int
    overlap: int
    pad: int | None
    """None for rows that are not padded."""

    def __post_init__(self) -> None:
        texts = [place for place, slot in enumerate(self.template.pair) if slot.id < 0]
        if sorted(self.template.pair[place].id for place in texts) != [SECOND, FIRST] or texts[1] == texts[0] + 1:
            raise SettingError("windows need a tokenizer whose template puts a separator between two texts", "kind")
        if self.overlap < 0:
            raise SettingError("overlap must be at least 0", "overlap")
        is_half = self.query_cap == self.length // 2
        if is_half and not self._works(self.length, self.query_cap):
            least = next(length for length in count() if self._works(length, length // 2))
            raise SettingError(f"a length of {self.length} is too short: the least that works is {least}", "length")
        if self.query_cap <= self._single:
            reason = f"a query_cap of {self.query_cap} leaves no room for a query"
            raise SettingError(f"{reason}: the least that works is {self._single + 1}", "query_cap")
        if not self._works(self.length, self.query_cap):
            reason = f"a length of {self.length} is too short for a query_cap of {self.query_cap}"
            raise SettingError(f"{reason}: the least that works is {self._least_length(self.query_cap)}", "length")

    @property
    def has_types(self) -> bool:
        return any(slot.type_id for slot in self.template.pair)

    @property
    def columns(self) -> list[str]:
        return ["input_ids", "attention_mask", *["token_type_ids"] * self.has_types, *_PLACES]

    def rows(self, queries: Ragged, documents: Ragged, counts: Counter[str]) -> Iterator[Rows]:
        """Query i and document i make pair i. Its windows are adjacent, and in order."""
        query_sizes, sizes = np.minimum(queries.lengths, self.query_cap - self._single), documents.lengths
        budgets = self.length - query_sizes - self._pair
        strides = budgets - np.minimum(self.overlap, budgets // 4)
        last_starts = np.maximum(sizes - budgets, 0)
        window_counts = 1 + -(-last_starts // strides)
        counts.update(pairs=len(sizes), capped_queries=int((query_sizes < queries.lengths).sum()))
        counts.update(
            {f"windows/{n}": int(pairs) for n, pairs in zip(*np.unique(window_counts, return_counts=True), strict=True)}
        )
        pairs, windows = spread(window_counts)
        starts = np.minimum(windows * strides[pairs], last_starts[pairs])
        places = np.stack((windows, window_counts[pairs], starts, np.minimum(starts + budgets[pairs], sizes[pairs])))
        for step in in_steps(len(pairs), self.length):
            pair, (_, _, start, end) = pairs[step], places[:, step]
            texts = {
                FIRST: (queries, queries.starts[pair], query_sizes[pair]),
                SECOND: (documents, documents.starts[pair] + start, end - start),
            }
            columns, tokens = self._assemble(texts)
            columns |= {
                name: arrow(values.astype(np.int32)) for name, values in zip(_PLACES, places[:, step], strict=True)
            }
            yield Rows(columns, pair, tokens)

    def _assemble(self, texts: dict[int, tuple[Ragged, Int64s, Int64s]]) -> tuple[dict[str, pa.Array], int]:
        """Each row is a run for each slot of the template, and one of padding."""
        slots, rows = self.template.pair, len(texts[FIRST][1])
        sizes = np.zeros((rows, len(slots) + 1), np.int64)
        for place, slot in enumerate(slots):
            sizes[:, place] = texts[slot.id][2] if slot.id < 0 else 1
        used = sizes.sum(axis=1)
        sizes[:, -1] = 0 if self.pad is None else self.length - used
        edges = offsets_of(sizes.reshape(-1))

        def runs(values: list[int], dtype: type) -> np.typing.NDArray[np.int32]:
            return np.repeat(np.tile(np.array(values, dtype), rows), sizes.reshape(-1))

        ids = runs([*(slot.id for slot in slots), self.pad or 0], np.int32)
        for place, slot in enumerate(slots):
            if slot.id < 0:
                source, starts, lengths = texts[slot.id]
                copy_ranges(ids, edges[place : -1 : len(slots) + 1], source.values, starts, lengths)
        columns = {"input_ids": ids, "attention_mask": runs([1] * len(slots) + [0], np.int8)}
        if self.has_types:
            columns["token_type_ids"] = runs([*(slot.type_id for slot in slots), 0], np.int8)
        return {name: list_array(values, edges[:: len(slots) + 1]) for name, values in columns.items()}, int(used.sum())

    @property
    def _single(self) -> int:
        return len(self.template.single) - 1

    @property
    def _pair(self) -> int:
        return len(self.template.pair) - 2

    def _least_length(self, query_cap: int) -> int:
        return max(2 * query_cap, query_cap + self._pair - self._single + 1)

    def _works(self, length: int, query_cap: int) -> bool:
        return query_cap > self._single and length >= self._least_length(query_cap)
