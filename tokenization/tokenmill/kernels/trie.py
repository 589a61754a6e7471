"""A double-array trie over bytes: one memory access for each byte matched.

Row n of the array is a node. Its child for a byte is row `trie[n, BASE] + byte`, if that row's PARENT is n.
"""

from collections.abc import Mapping

import numpy as np

from tokenmill.kernels.jit import Bytes, Int32s, Int64s, inlined, kernel
from tokenmill.kernels.machine import get
from tokenmill.kernels.spans import Spans

BASE, PARENT, VALUE = range(3)
_FIELDS = 3
ROOT = 0
NONE = -1

_FAN_OUT = 256
"""The rows from a node's base within which its children lie."""
_TRIES_BEFORE_MOVING_ON = 48
"""The bases that may fail to fit before the search skips to the last rows, which are nearly empty."""

# A node that waits to be placed: its row, the range of the keys that pass through it, and the bytes that lead to it.
_NODE, _FIRST, _LAST, _DEPTH = range(4)


def build_trie(values: Mapping[bytes, int]) -> Int32s:
    """A trie from non-empty keys to non-negative values."""
    keys = sorted(key for key in values if key)
    spans = Spans.of_bytes(keys)
    payload = np.fromiter(map(values.__getitem__, keys), np.int32, len(keys))
    pending = np.empty((len(keys) + 1, 4), np.int64)
    rows = spans.size // 2 + 4 * _FAN_OUT
    while True:
        trie = np.full((rows, _FIELDS), NONE, np.int32)
        used = _fill(trie, spans, payload, pending)
        if used:
            return trie[:used].reshape(-1)
        rows *= 2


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
    value = NONE
    stop = start
    for at in range(start, end):
        node = step(trie, node, get(data, at))
        if node == NONE:
            break
        if value_at(trie, node) != NONE:
            value = value_at(trie, node)
            stop = at + 1
    return value, stop


@inlined
def _byte_of(keys: Spans, key: int, depth: int) -> int:
    return get(keys.data, keys.starts[key] + depth)


@inlined
def _fits(trie: Int32s, base: int, keys: Spans, first: int, last: int, depth: int) -> bool:
    """Whether this base gives each of the keys a free row."""
    key = first
    while key < last and trie[base + _byte_of(keys, key, depth), PARENT] == NONE:
        key += 1
    return key == last


@inlined
def _postpone(pending: Int64s, waiting: int, node: int, first: int, last: int, depth: int) -> int:
    """Push a node on the stack of those that wait. Returns how many do."""
    pending[waiting, _NODE] = node
    pending[waiting, _FIRST] = first
    pending[waiting, _LAST] = last
    pending[waiting, _DEPTH] = depth
    return waiting + 1


@kernel
def _fill(trie: Int32s, keys: Spans, values: Int32s, pending: Int64s) -> int:
    """Place the sorted keys depth first, so that a key's tail is contiguous. Returns the rows used, 0 if too few."""
    waiting = _postpone(pending, 0, ROOT, 0, len(values), 0)
    free = _FAN_OUT  # The rows before it stay empty, so that no base is negative.
    used = 2 * _FAN_OUT
    while waiting:
        waiting -= 1
        node = pending[waiting, _NODE]
        first = pending[waiting, _FIRST]
        last = pending[waiting, _LAST]
        depth = pending[waiting, _DEPTH]
        if first < last and keys.ends[first] - keys.starts[first] == depth:
            trie[node, VALUE] = values[first]
            first += 1
        trie[node, BASE] = 0
        if first == last:
            continue
        if used + 2 * _FAN_OUT > len(trie):
            return 0

        while trie[free, PARENT] != NONE:
            free += 1
        base = free - _byte_of(keys, first, depth)
        tries = 0
        while not _fits(trie, base, keys, first, last, depth):
            base += 1
            tries += 1
            if tries == _TRIES_BEFORE_MOVING_ON:
                base = max(base, used - 2 * _FAN_OUT)
        trie[node, BASE] = base
        used = max(used, base + _FAN_OUT)

        while first < last:
            byte = _byte_of(keys, first, depth)
            stop = first + 1
            while stop < last and _byte_of(keys, stop, depth) == byte:
                stop += 1
            trie[base + byte, PARENT] = node
            waiting = _postpone(pending, waiting, base + byte, first, stop, depth + 1)
            first = stop
    return used
