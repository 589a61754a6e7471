"""Reranker windows in Python: from a pair to windows, from windows to a batch, and from scores back to pairs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tokenmill.errors import SettingError
from tokenmill.kernels.spans import strings
from tokenmill.layouts.protocol import LayoutCounts
from tokenmill.layouts.windows import WindowLayout
from tokenmill.shapes.encoded import Encoded
from tokenmill.tokenizer import Tokenizer


class Window(NamedTuple):
    input_ids: list[int]
    window: int
    window_count: int
    token_start: int
    token_end: int
    """The end of its ids. The window holds the document's ids from `token_start` up to `token_end`."""
    token_type_ids: list[int] | None = None


class Windower:
    """A cutter of the same windows as `layout.kind: windows`. `query_cap` is half of `length` by default."""

    def __init__(self, tokenizer: Tokenizer, length: int, *, query_cap: int | None = None, overlap: int = 80) -> None:
        self._tokenizer = tokenizer
        if query_cap is None:
            query_cap = length // 2
        self._layout = WindowLayout(tokenizer.template, length, query_cap, overlap, pad=None)

    def cut(self, query: str, document: str) -> list[Window]:
        """The windows of one pair, unpadded. There is always at least one."""
        encode = self._tokenizer.engine.encode
        pair = Encoded(encode(strings([document])), second=encode(strings([query])))
        windows: list[Window] = []
        for rows in self._layout.add(pair, LayoutCounts()):
            columns = [rows.columns[name].to_pylist() for name in Window._fields if name in rows.columns]
            windows += (Window(*values) for values in zip(*columns, strict=True))
        return windows

    def batch(self, windows: Sequence[Window]) -> dict[str, NDArray[Any]]:
        """A model's inputs for windows of any pairs, right-padded to the longest."""
        lengths = np.array([len(window.input_ids) for window in windows], np.int64)
        mask = np.arange(lengths.max(initial=0)) < lengths[:, None]
        batch = {
            "input_ids": np.full(mask.shape, self._tokenizer.padding_id(), np.int32),
            "attention_mask": mask.astype(np.int32),
        }
        batch["input_ids"][mask] = [id_ for window in windows for id_ in window.input_ids]
        if self._layout.has_types:
            batch["token_type_ids"] = np.zeros(mask.shape, np.int32)
            batch["token_type_ids"][mask] = [type_id for window in windows for type_id in window.token_type_ids or ()]
        return batch


def best_scores(scores: ArrayLike, windows: Sequence[Window] | ArrayLike) -> NDArray[Any]:
    """The best score of each pair, from a score for each window.

    `windows` are the windows themselves, or the `window` column of the rows, in the order in which they were cut.
    """
    numbers = np.asarray([one.window if isinstance(one, Window) else one for one in windows], np.int64)  # type: ignore[union-attr]
    if hasattr(scores, "detach"):
        scores = scores.detach().cpu().double()  # NumPy has no bfloat16.
    values = np.asarray(scores).reshape(-1)
    if len(values) != len(numbers):
        raise SettingError(f"there are {len(values)} scores for {len(numbers)} windows")
    follows_on = np.diff(numbers, prepend=-1) == 1
    if not (follows_on | (numbers == 0)).all():
        raise SettingError("each pair's windows must be adjacent, in order, and begin with window 0")
    return np.maximum.reduceat(values, np.flatnonzero(numbers == 0))
