"""A fast 64-bit hash of bytes. It decides held-out splits and shuffles, so its values must never change."""

from tokenmill.kernels.jit import Bytes, inlined
from tokenmill.kernels.machine import load_word, low_bits, shift_down, times

# SplitMix64's constants, as signed words: 2^64 over the golden ratio, and its finalizer's two multipliers.
GOLDEN = 0x9E3779B97F4A7C15 - (1 << 64)
MIX_1 = 0xBF58476D1CE4E5B9 - (1 << 64)
MIX_2 = 0x94D049BB133111EB - (1 << 64)


@inlined
def mix(value: int) -> int:
    """SplitMix64's finalizer: a permutation of the 64-bit values in which every bit affects every other."""
    value = times(value ^ shift_down(value, 30), MIX_1)
    value = times(value ^ shift_down(value, 27), MIX_2)
    return value ^ shift_down(value, 31)


@inlined
def hash_bytes(data: Bytes, start: int, end: int) -> int:
    """Hash bytes by mixing each little-endian word into the length. The last is padded with one to eight zero bytes."""
    state = times(end - start + 1, GOLDEN)
    while start + 8 <= end:
        state = mix(state ^ load_word(data, start))
        start += 8
    last_word = load_word(data, start) & low_bits(8 * (end - start))
    return mix(state ^ last_word)


@inlined
def same_bytes(left: Bytes, left_start: int, right: Bytes, right_start: int, length: int) -> bool:
    done = 0
    while done + 8 <= length:
        if load_word(left, left_start + done) != load_word(right, right_start + done):
            return False
        done += 8
    different = load_word(left, left_start + done) ^ load_word(right, right_start + done)
    return (different & low_bits(8 * (length - done))) == 0
