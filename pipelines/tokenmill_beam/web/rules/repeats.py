"""Finding what comes again within one text, by hashes of 64 bits."""

from typing import NamedTuple, Self

import numpy as np

from tokenmill.kernels.arrays import allocate
from tokenmill.kernels.hashing import GOLDEN, MIX_1
from tokenmill.kernels.jit import Int32s, Int64s, inlined
from tokenmill.kernels.machine import get, highest_bit, put, shift_down, times

EMPTY_HASH = 1
ABSENT = -1
_SPARE = 8
"""Slots for each hash, at least. With fewer, a search would often take a turn that is hard to predict."""


class Seen(NamedTuple):
    """A table of hashes, each with a number. It takes only as many slots as the text at hand needs."""

    hashes: Int64s
    """By their numbers."""
    numbers: Int32s
    """By their slots."""

    @classmethod
    def with_room(cls, count: int) -> Self:
        return cls(allocate(count + 1, np.int64), allocate(_SPARE << max(count, 1).bit_length(), np.int32))


@inlined
def hashed(so_far: int, point: int) -> int:
    return times(so_far, MIX_1) + point


@inlined
def hash_of(points: Int32s, start: int, end: int) -> int:
    so_far = EMPTY_HASH
    for at in range(start, end):
        so_far = hashed(so_far, get(points, at))
    return so_far


@inlined
def emptied(seen: Seen, count: int) -> int:
    """Make room for so many hashes, and give the bits of a slot's place."""
    bits = highest_bit(_SPARE * max(count, 1)) + 1
    for slot in range(1 << bits):
        put(seen.numbers, slot, ABSENT)
    return bits


@inlined
def slot_of(seen: Seen, bits: int, hash_: int) -> int:
    """The slot that has a hash, or else would get it."""
    slot = shift_down(times(hash_, GOLDEN), 64 - bits)
    while get(seen.numbers, slot) != ABSENT and get(seen.hashes, get(seen.numbers, slot)) != hash_:
        slot = (slot + 1) & ((1 << bits) - 1)
    return slot


@inlined
def first_with(seen: Seen, bits: int, hash_: int, number: int) -> int:
    """The number with which a hash came first. If it is new, that is this one."""
    slot = slot_of(seen, bits, hash_)
    if get(seen.numbers, slot) == ABSENT:
        put(seen.hashes, number, hash_)
        put(seen.numbers, slot, number)
    return get(seen.numbers, slot)
