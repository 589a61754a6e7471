"""Which parts have their shards joined."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from tokenmill_beam.store.checkpoints import Checkpoint


class Grouping(NamedTuple):
    """A rule for the groups, of which the given splits share one number."""

    most: int | None = None
    """How many groups there may be."""
    as_before: Sequence[Sequence[str]] = ()
    """In place of that, for a repair: the names of the parts that were joined."""

    def keys(self, parts: Sequence[Checkpoint], most_bytes: int) -> Sequence[object]:
        """For each part, a key that it shares with the others of its group. Groups are of about one size."""
        if self.most is None:
            firsts = {name: names[0] for names in self.as_before for name in names}
            return [firsts.get(one.part.name, one.part.name) for one in parts]
        sizes = list(map(size_of, parts))
        room = max(1, most_bytes - max(sizes, default=0))
        count = max(self.most, math.ceil(sum(sizes) / room))
        if count >= len(parts):
            return range(len(parts))
        *before, total = accumulate(sizes, initial=0)
        return [size * count // total for size in before]


def size_of(part: Checkpoint) -> int:
    return sum(file.bytes for file in part.files)
