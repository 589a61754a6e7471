"""The hash of a record's content that its origin holds. Outputs store it, so it can never change."""

import numpy as np
import pyarrow as pa

from tokenmill.kernels.hashing import GOLDEN, mix
from tokenmill.kernels.jit import Bytes, Int64s, kernel
from tokenmill.kernels.machine import get, load_word, times


def content_hashes(contents: pa.Array) -> Int64s:
    """A hash for each text, which is never 0."""
    texts = contents.cast(pa.large_binary())
    hashes = np.empty(len(texts), np.int64)
    if len(texts):
        _, offsets, data = texts.buffers()
        _hash(np.frombuffer(data or b"", np.uint8), np.frombuffer(offsets, np.int64)[texts.offset :], hashes)
    return hashes


@kernel
def _hash(data: Bytes, offsets: Int64s, hashes: Int64s) -> None:
    """Every job does this to all its text, so four words are mixed at once, and no byte is copied for slack."""
    for text in range(len(hashes)):
        at, end = offsets[text], offsets[text + 1]
        state = mix(times(end - at + 1, GOLDEN))
        if at + 32 <= end:
            first, second, third, fourth = state, mix(state + 1), mix(state + 2), mix(state + 3)
            while at + 32 <= end:
                first = mix(first ^ load_word(data, at))
                second = mix(second ^ load_word(data, at + 8))
                third = mix(third ^ load_word(data, at + 16))
                fourth = mix(fourth ^ load_word(data, at + 24))
                at += 32
            state = mix(mix(mix(mix(first) ^ second) ^ third) ^ fourth)
        while at + 8 <= end:
            state = mix(state ^ load_word(data, at))
            at += 8
        rest = 0
        for place in range(at, end):
            rest = (rest << 8) | get(data, place)
        hashes[text] = mix(state ^ rest) or 1
