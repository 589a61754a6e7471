"""Rows of two texts in a pair template."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from tokenmill.kernels.arrays import copy_ranges, list_array, offsets_of
from tokenmill.kernels.jit import Int32s, Int64s
from tokenmill.layouts.protocol import PadSide
from tokenmill.shapes.template import FIRST, SECOND, Slot


class Text(NamedTuple):
    """What goes into one of the template's two places: for each row, `sizes` of the values from `starts`."""

    values: Int32s
    starts: Int64s
    sizes: Int64s


class Padding(NamedTuple):
    id: int
    length: int
    side: PadSide = "right"


def fill_slots(
    slots: Sequence[Slot], first: Text, second: Text, padding: Padding | None, columns: Sequence[str]
) -> tuple[dict[str, pa.Array], int]:
    """The rows' `input_ids`, their `attention_mask` and `token_type_ids` if among `columns`, and the padding's size.

    Each row is a run of cells for each slot, between two runs of padding.
    """
    texts = {FIRST: first, SECOND: second}
    runs_in_a_row = len(slots) + 2
    run_sizes = np.zeros((len(first.sizes), runs_in_a_row), np.int64)
    for place, slot in enumerate(slots, 1):
        run_sizes[:, place] = texts[slot.id].sizes if slot.is_text else 1
    if padding:
        run_sizes[:, 0 if padding.side == "left" else -1] = padding.length - run_sizes.sum(axis=1)
    run_edges = offsets_of(run_sizes.reshape(-1))

    def filled(by_slot: list[int], pad: int, dtype: DTypeLike) -> NDArray[Any]:
        by_run = np.tile(np.array([pad, *by_slot, pad], dtype), len(run_sizes))
        return np.repeat(by_run, run_sizes.reshape(-1))

    ids = filled([slot.id for slot in slots], padding.id if padding else 0, np.int32)
    for place, slot in enumerate(slots, 1):
        if slot.is_text:
            copy_ranges(ids, run_edges[place:-1:runs_in_a_row], *texts[slot.id])
    cells = {"input_ids": ids}
    if "attention_mask" in columns:
        cells["attention_mask"] = filled([1] * len(slots), 0, np.int8)
    if "token_type_ids" in columns:
        cells["token_type_ids"] = filled([slot.type_id for slot in slots], 0, np.int8)
    lists = {name: list_array(values, run_edges[::runs_in_a_row]) for name, values in cells.items()}
    return lists, int(run_sizes[:, [0, -1]].sum())
