"""A binary heap for kernels. An entry is three numbers, and the least by its first two comes out first."""

from tokenmill.kernels.jit import Int64s, inlined, subroutine
from tokenmill.kernels.machine import get, put

ENTRY = 3


@subroutine
def push(heap: Int64s, size: int, first: int, second: int, third: int) -> None:
    """Add an entry to a heap that has `size` so far."""
    index = size
    while index and (first, second) < _rank(heap, (index - 1) // 2):
        _store(heap, index, _entry(heap, (index - 1) // 2))
        index = (index - 1) // 2
    _store(heap, index, (first, second, third))


@inlined
def pop(heap: Int64s, size: int) -> tuple[int, int, int]:
    top, last = _entry(heap, 0), _entry(heap, size - 1)
    index = 0
    while 2 * index + 2 < size:
        child = 2 * index + 1
        # A branch here would be mispredicted half of the time.
        child += int(_rank(heap, child + 1) < _rank(heap, child))
        if _rank(heap, child) >= (last[0], last[1]):
            break
        _store(heap, index, _entry(heap, child))
        index = child
    _store(heap, index, last)
    return top


@inlined
def _rank(heap: Int64s, index: int) -> tuple[int, int]:
    return get(heap, ENTRY * index), get(heap, ENTRY * index + 1)


@inlined
def _entry(heap: Int64s, index: int) -> tuple[int, int, int]:
    return get(heap, ENTRY * index), get(heap, ENTRY * index + 1), get(heap, ENTRY * index + 2)


@inlined
def _store(heap: Int64s, index: int, entry: tuple[int, int, int]) -> None:
    put(heap, ENTRY * index, entry[0])
    put(heap, ENTRY * index + 1, entry[1])
    put(heap, ENTRY * index + 2, entry[2])
