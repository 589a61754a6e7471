"""Finding the records of `train` that share a split key with a record of another given split."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from tokenmill.kernels.jit import Int64s
from tokenmill_beam.records.splits import most_of_a_rare_key

_MOST_OF_A_RARE_KEY = 1000
_MOST_OF_A_RARE_GREETING = 8


@dataclass(frozen=True)
class HeldOut:
    ranges: Sequence[range]
    """The records of the other given splits, in order."""
    ends: Sequence[int]
    """For the first run and each append: the number after its last record."""
    spares_common_keys: bool
    """Whether common keys take nothing out. That is false where the job names the key, and so vouches for it."""

    def pairs(self, keys: Int64s, records: Int64s) -> Int64s:
        """A row for each such record: itself, and the first held-out record with its key. `records` are in order.

        A key is judged by the records that there were when the later of the two came, so an append changes no verdict.
        """
        is_held_out = self._holds(records)
        shared = np.isin(keys, keys[is_held_out])
        keys, records, is_held_out = keys[shared], records[shared], is_held_out[shared]
        found = [np.empty((0, 2), np.int64)]
        for start, end in pairwise([0, *self.ends]):
            so_far = slice(int(np.searchsorted(records, end)))
            pairs = self._pairs_among(keys[so_far], records[so_far], is_held_out[so_far], end)
            found.append(pairs[pairs.max(axis=1) >= start])
        return np.concatenate(found)

    def _holds(self, records: Int64s) -> NDArray[np.bool_]:
        edges = [edge for own in self.ranges for edge in (own.start, own.stop)]
        return (np.searchsorted(edges, records, side="right") % 2).astype(np.bool_)

    def _pairs_among(self, keys: Int64s, records: Int64s, is_held_out: NDArray[np.bool_], total: int) -> Int64s:
        order = np.lexsort((records, ~is_held_out, keys))
        keys, records, is_held_out = keys[order], records[order], is_held_out[order]
        _, firsts, groups, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
        goes = is_held_out[firsts][groups] & ~is_held_out
        if self.spares_common_keys:
            most = min(_MOST_OF_A_RARE_KEY, most_of_a_rare_key(total))
            goes &= counts[groups] <= np.where(keys & 1, _MOST_OF_A_RARE_GREETING, most)
        return np.column_stack((records[goes], records[firsts][groups][goes]))
