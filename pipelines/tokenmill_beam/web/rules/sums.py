"""Running sums over a text without its white space, which give the hash and the length of any stretch at once."""

from typing import NamedTuple, Self

import numpy as np

from tokenmill.kernels.arrays import allocate
from tokenmill.kernels.hashing import MIX_2
from tokenmill.kernels.jit import Int32s, Int64s, inlined
from tokenmill.kernels.machine import get, put, times
from tokenmill_beam.web.rules.characters import SPACE

_BASE = MIX_2 % (1 << 64)


class Sums(NamedTuple):
    lengths: Int32s
    """For each place in the text: how many characters before it are no white space."""
    totals: Int64s
    """The same for the sum of those, each times the power of a base that its own length gives."""
    powers: Int64s
    inverses: Int64s

    @classmethod
    def with_room(cls, characters: int) -> Self:
        bases = (_BASE, pow(_BASE, -1, 1 << 64))
        powers, inverses = (np.full(characters + 1, base, np.uint64).cumprod().view(np.int64) for base in bases)
        return cls(allocate(characters + 1, np.int32), allocate(characters + 1, np.int64), powers, inverses)


@inlined
def add_up(traits: Int32s, points: Int32s, start: int, end: int, sums: Sums, edges: Int32s) -> int:
    """Fill in the sums, and list the start and the end of each piece between white space. Returns their number."""
    length = total = count = was_in_piece = 0
    for at in range(start, end):
        put(sums.lengths, at, length)
        put(sums.totals, at, total)
        put(edges, count, at)
        is_in_piece = ~get(traits, get(points, at)) & SPACE
        total += times(get(points, at) + 1 & -is_in_piece, get(sums.powers, length))
        length += is_in_piece
        count += is_in_piece ^ was_in_piece
        was_in_piece = is_in_piece
    put(sums.lengths, end, length)
    put(sums.totals, end, total)
    put(edges, count, end)
    return (count + 1) // 2


@inlined
def length_between(sums: Sums, start: int, end: int) -> int:
    return get(sums.lengths, end) - get(sums.lengths, start)


@inlined
def hash_between(sums: Sums, start: int, end: int) -> int:
    return times(get(sums.totals, end) - get(sums.totals, start), get(sums.inverses, get(sums.lengths, start)))
