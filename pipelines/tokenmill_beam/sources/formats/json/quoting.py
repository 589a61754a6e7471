"""Texts as the strings of JSON, byte for byte as the standard library writes them without `ensure_ascii`."""

import json

import numpy as np
import pyarrow as pa

from tokenmill.kernels.arrays import allocate
from tokenmill.kernels.jit import Bytes, Int64s, inlined, kernel
from tokenmill.kernels.machine import WINDOW, before_end, between, copy_window, equal_to, get, lowest_bit, put
from tokenmill.kernels.spans import SLACK, Spans, string_array

_QUOTE, _BACKSLASH, _LAST_CONTROL = ord('"'), ord("\\"), 0x1F
_SPELLINGS = Spans.of_bytes([json.dumps(chr(byte))[1:-1].encode() for byte in range(_BACKSLASH + 1)])
_LONGEST_ESCAPE = 6


def quoted(texts: Spans) -> pa.Array:
    # Most of this is never written to, and so takes no memory.
    data = allocate(_LONGEST_ESCAPE * texts.size + 2 * len(texts.starts) + SLACK, np.uint8)
    offsets = np.zeros(len(texts.starts) + 1, np.int64)
    _quote(texts, _SPELLINGS, data, offsets)
    return string_array(data, offsets)


@kernel
def _quote(texts: Spans, spellings: Spans, target: Bytes, offsets: Int64s) -> None:
    to = 0
    for index in range(len(texts.starts)):
        put(target, to, _QUOTE)
        to += 1
        end = texts.ends[index]
        for window in range(texts.starts[index], end, WINDOW):
            to = _put_window(texts.data, window, end, spellings, target, to)
        put(target, to, _QUOTE)
        to += 1
        offsets[index + 1] = to


@inlined
def _put_window(data: Bytes, window: int, end: int, spellings: Spans, target: Bytes, to: int) -> int:
    """Write a window of a text at `target[to]`, with its escapes. Returns where that ends."""
    marks = equal_to(data, window, _QUOTE) | equal_to(data, window, _BACKSLASH)
    escaped = (marks | between(data, window, 0, _LAST_CONTROL)) & before_end(window, end)
    done = window
    while escaped:
        at = window + lowest_bit(escaped)
        copy_window(target, to, data, done)
        to += at - done
        byte = get(data, at)
        copy_window(target, to, spellings.data, spellings.starts[byte])
        to += spellings.ends[byte] - spellings.starts[byte]
        done = at + 1
        escaped &= escaped - 1
    copy_window(target, to, data, done)
    return to + min(window + WINDOW, end) - done
