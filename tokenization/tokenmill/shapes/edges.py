"""The special tokens that a text spells out at its edges, where its layout would put them a second time."""

import numpy as np

from tokenmill.kernels.arrays import Ragged, allocate, copy_ranges, offsets_of
from tokenmill.kernels.jit import Int64s
from tokenmill.shapes.encoded import Flags


def begins_with(rows: Ragged, prefix: tuple[int, ...]) -> Flags:
    """Which rows begin with the first id of a prefix."""
    return _has_at(rows, rows.starts, prefix[:1])


def ends_with(rows: Ragged, suffix: tuple[int, ...]) -> Flags:
    """Which rows end with the last id of a suffix."""
    return _has_at(rows, rows.offsets[1:] - 1, suffix[-1:])


def without_edges(rows: Ragged, prefix: tuple[int, ...], suffix: tuple[int, ...]) -> Ragged:
    """The rows without a first or a last id that the prefix or the suffix will supply."""
    skipped = begins_with(rows, prefix).astype(np.int64)
    sizes = np.maximum(rows.lengths - skipped - ends_with(rows, suffix), 0)
    if (sizes == rows.lengths).all():
        return rows
    offsets = offsets_of(sizes)
    values = allocate(offsets[-1], np.int32)
    copy_ranges(values, offsets[:-1], rows.values, rows.starts + skipped, sizes)
    return Ragged(values, offsets)


def _has_at(rows: Ragged, places: Int64s, ids: tuple[int, ...]) -> Flags:
    found = rows.lengths > 0
    found[found] = np.isin(rows.values[places[found]], ids)
    return found
