"""The headers of runs in Parquet's hybrid encoding, which holds both levels and dictionary indices."""

from tokenmill.kernels.jit import Bytes, inlined
from tokenmill.kernels.machine import put

GROUP = 8
"""Values that are not repeats come in groups of this many."""

# A varint holds seven bits in each byte, lowest first. The eighth says that more follow.
_VARINT_BITS = 7
_MORE = 0x80


@inlined
def begin_repeat(page: Bytes, at: int, count: int) -> int:
    """One value follows, which stands for `count` of it. Returns where it goes."""
    return _write_varint(page, at, count << 1)


@inlined
def begin_groups(page: Bytes, at: int, groups: int) -> int:
    """Groups of values follow, end to end. Returns where they go."""
    return _write_varint(page, at, (groups << 1) | 1)


@inlined
def _write_varint(page: Bytes, at: int, number: int) -> int:
    while number >= _MORE:
        put(page, at, number | _MORE)
        at += 1
        number >>= _VARINT_BITS
    put(page, at, number)
    return at + 1
