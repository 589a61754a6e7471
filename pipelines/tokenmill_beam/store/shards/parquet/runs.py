"""The headers of runs in Parquet's hybrid encoding, which holds both levels and dictionary indices."""

from tokenmill.kernels.jit import Bytes, inlined
from tokenmill.kernels.machine import put

GROUP = 8
"""The size of the groups in which values come that are not repeats."""

# A varint holds seven bits in each byte, lowest first. The eighth says that more follow.
_VARINT_BITS = 7
_MORE = 0x80


@inlined
def begin_repeat(page: Bytes, at: int, count: int) -> int:
    """Write the header for one value that stands for `count` of it. Returns where the value goes."""
    return _write_varint(page, at, count << 1)


@inlined
def begin_groups(page: Bytes, at: int, groups: int) -> int:
    """Write the header for groups of values that follow end to end. Returns where they go."""
    return _write_varint(page, at, (groups << 1) | 1)


@inlined
def _write_varint(page: Bytes, at: int, number: int) -> int:
    while number >= _MORE:
        put(page, at, number | _MORE)
        at += 1
        number >>= _VARINT_BITS
    put(page, at, number)
    return at + 1
