"""A double-array trie over bytes: one memory access for each byte matched.

Row n of the array is a node. Its child for a byte is row `trie[n, BASE] + byte`, if that row's PARENT is n.
"""

from collections.abc import Mapping

import numpy as np

from tokenmill.kernels.jit import Bytes, Int32s, Int64s, inlined, kernel
from tokenmill.kernels.machine import get
from tokenmill.kernels.spans import Spans

BASE, PARENT, VALUE = range(3)
ROOT, NONE = 0, -1
_FIELDS = 3
_TRIES_BEFORE_MOVING_ON = 48


def build_trie(values: Mapping[bytes, int]) -> Int32s:
    """A trie from non-empty keys to non-negative values."""
    keys = sorted(key for key in values if key)
    spans = Spans.of_bytes(keys)
    payload = np.fromiter(map(values.__getitem__, keys), np.int32, len(keys))
    pending = np.empty((len(keys) + 1, 4), np.int64)
    rows = spans.size // 2 + 1024
    while not (used := _fill(trie := np.full((rows, _FIELDS), NONE, np.int32), spans, payload, pending)):
        rows *= 2
    return trie[:used].reshape(-1)


@inlined
def step(trie: Int32s, node: int, byte: int) -> int:
    """The child of `node` for `byte`, or NONE."""
    child = get(trie, node * _FIELDS + BASE) + byte
    return child if get(trie, child * _FIELDS + PARENT) == node else NONE


@inlined
def value_at(trie: Int32s, node: int) -> int:
    return get(trie, node * _FIELDS + VALUE)


@inlined
def walk(trie: Int32s, node: int, data: Bytes, start: int, end: int) -> int:
    """The node that the bytes lead to from `node`, or NONE."""
    while start < end and node != NONE:
        node = step(trie, node, get(data, start))
        start += 1
    return node


@inlined
def look_up(trie: Int32s, data: Bytes, start: int, end: int) -> int:
    node = walk(trie, ROOT, data, start, end)
    return NONE if node == NONE else value_at(trie, node)


@inlined
def longest_match(trie: Int32s, node: int, data: Bytes, start: int, end: int) -> tuple[int, int]:
    """The value and the end of the longest key that continues from `node` with the text at `start`."""
    value, stop = NONE, start
    for at in range(start, end):
        node = step(trie, node, get(data, at))
        if node == NONE:
            break
        if value_at(trie, node) != NONE:
            value, stop = value_at(trie, node), at + 1
    return value, stop


@inlined
def _fits(trie: Int32s, base: int, keys: Spans, first: int, last: int, depth: int) -> bool:
    key = first
    while key < last and trie[base + get(keys.data, keys.starts[key] + depth), PARENT] == NONE:
        key += 1
    return key == last


@kernel
def _fill(trie: Int32s, keys: Spans, values: Int32s, pending: Int64s) -> int:
    """Place the sorted keys depth first, so that a key's tail is contiguous. Returns the rows used, 0 if too few."""
    pending[0, 0], pending[0, 1], pending[0, 2], pending[0, 3] = ROOT, 0, len(values), 0
    waiting, free, used = 1, 256, 512
    while waiting:
        waiting -= 1
        node, first, last, depth = pending[waiting, 0], pending[waiting, 1], pending[waiting, 2], pending[waiting, 3]
        if first < last and keys.ends[first] - keys.starts[first] == depth:
            trie[node, VALUE] = values[first]
            first += 1
        trie[node, BASE] = 0
        if first == last:
            continue
        if used + 512 > len(trie):
            return 0
        while trie[free, PARENT] != NONE:
            free += 1
        base, tries = free - get(keys.data, keys.starts[first] + depth), 0
        while not _fits(trie, base, keys, first, last, depth):
            tries += 1
            base = max(base + 1, used - 512) if tries == _TRIES_BEFORE_MOVING_ON else base + 1
        trie[node, BASE], used = base, max(used, base + 256)
        while first < last:
            byte, stop = get(keys.data, keys.starts[first] + depth), first + 1
            while stop < last and get(keys.data, keys.starts[stop] + depth) == byte:
                stop += 1
            trie[base + byte, PARENT] = node
            pending[waiting, 0], pending[waiting, 1], pending[waiting, 2] = base + byte, first, stop
            pending[waiting, 3] = depth + 1
            waiting, first = waiting + 1, stop
    return used
