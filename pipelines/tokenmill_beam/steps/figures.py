"""The histograms behind the report, as sums that workers gather and that merge by adding."""

from collections import Counter

import numpy as np

from tokenmill.kernels.arrays import Ragged
from tokenmill.kernels.jit import Int64s

LENGTH_EDGES: Int64s = np.unique(np.round(2 ** (np.arange(4 * 31) / 4)).astype(np.int64))
"""The longest length in each bin. There are four bins to a doubling, so every power of two closes one."""

_SAMPLED_IDS, _COMMONEST = 1 << 14, 64


def count_lengths(lengths: Int64s, limit: int | None, counts: Counter[str]) -> None:
    bins = np.bincount(np.searchsorted(LENGTH_EDGES, lengths))
    counts.update({f"length/{index}": int(bins[index]) for index in np.flatnonzero(bins).tolist()})
    counts.update(too_long=int((lengths > limit).sum()) if limit else 0)


def count_commonest(ids: Ragged, counts: Counter[str]) -> None:
    """An estimate, from evenly spaced ids. Counting them all would take a tenth of the run."""
    step = len(ids.values) // _SAMPLED_IDS | 1
    found, times = np.unique(ids.values[::step], return_counts=True)
    best = np.argsort(-times, kind="stable")[:_COMMONEST]
    counts.update({f"token/{id_}": n * step for id_, n in zip(found[best].tolist(), times[best].tolist(), strict=True)})
    counts.update(encoded=len(ids.values))


def histogram(counts: Counter[str], name: str) -> dict[int, int]:
    return dict(sorted((int(key.partition("/")[2]), n) for key, n in counts.items() if key.startswith(f"{name}/")))
