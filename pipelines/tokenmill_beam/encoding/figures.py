"""The histograms behind the report, as sums that workers gather and that merge by adding."""

import numpy as np

from tokenmill.kernels.jit import Int32s, Int64s
from tokenmill_beam.store.counters import Counters

LENGTH_EDGES: Int64s = np.array(sorted({round(2 ** (step / 4)) for step in range(4 * 31)}))
"""The longest length in each bin. There are four bins to a doubling, so every power of two closes one."""

_SAMPLED_IDS = 1 << 14
_IDS_AT_ONCE = 1 << 20
_COMMONEST = 64


def count_lengths(lengths: Int64s, limit: int | None, counters: Counters) -> None:
    bins = np.bincount(np.searchsorted(LENGTH_EDGES, lengths))
    counters.lengths.update({index: int(bins[index]) for index in np.flatnonzero(bins).tolist()})
    if limit:
        counters.too_long += int((lengths > limit).sum())


def count_commonest(ids: Int32s, counters: Counters) -> None:
    """Estimate the commonest ids from evenly spaced ones. Counting them all would take a tenth of the run."""
    # An odd step doesn't fall in with text that repeats every two or four tokens.
    step = (len(ids) // _SAMPLED_IDS) | 1
    found, times = np.unique(ids[::step], return_counts=True)
    best = np.argsort(-times, kind="stable")[:_COMMONEST]
    counters.commonest.update(dict(zip(found[best].tolist(), (times[best] * step).tolist(), strict=True)))


def count_of(id_: int, ids: Int32s) -> int:
    pieces = (ids[start : start + _IDS_AT_ONCE] for start in range(0, len(ids), _IDS_AT_ONCE))
    return sum(int(np.count_nonzero(piece == id_)) for piece in pieces)
