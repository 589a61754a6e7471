"""Processor operations that Numba has no function for, as portable LLVM. All assume a little-endian machine.

Every integer is an int64, because Numba turns a mix of signed and unsigned into a float. Memory operations
count in elements of the array they are given, and honour NUMBA_BOUNDSCHECK.
"""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

from llvmlite import ir

from tokenmill.kernels.jit import Bytes, inlined, operation

WINDOW = 64
"""Bytes that `between` looks at in one step: one for each bit of its result."""

Builder: TypeAlias = ir.IRBuilder
Word: TypeAlias = ir.Value

_BIT = ir.IntType(1)
_BYTE = ir.IntType(8)
_INT = ir.IntType(32)
_WORD = ir.IntType(64)
_ZERO_IS_DEFINED = _BIT(0)


class Array(Protocol):
    item: Any
    item_bytes: int
    is_signed: bool

    def pointer(self, index: Word, value_type: Any) -> Any:
        """A pointer to a value of this type that begins at `array[index]`."""


def _load(builder: Builder, array: Array, index: Word, value_type: Any) -> Any:
    return builder.load(array.pointer(index, value_type), align=1)


def _call(builder: Builder, name: str, result_type: Any, *arguments: Any) -> Any:
    """Call one of LLVM's own functions."""
    kind = ir.FunctionType(result_type, [argument.type for argument in arguments])
    function = builder.module.globals.get(name) or ir.Function(builder.module, kind, name)
    return builder.call(function, arguments)


def _in_every_lane(builder: Builder, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, lanes)(None))


@operation
def load_word(builder: Builder, array: Array, index: Word) -> Word:
    """The eight bytes from `array[index]` on."""
    return _load(builder, array, index, _WORD)


@operation
def get(builder: Builder, array: Array, index: Word) -> Word:
    """`array[index]` as an int64, without Python's test for a negative index."""
    widen = builder.sext if array.is_signed else builder.zext
    return widen(_load(builder, array, index, array.item), _WORD)


@operation
def put(builder: Builder, array: Array, index: Word, value: Word) -> None:
    """Set `array[index]` to a value, without Python's test for a negative index."""
    builder.store(builder.trunc(value, array.item), array.pointer(index, array.item))


@operation
def put_bytes(builder: Builder, target: Array, at: Word, origin: Array, index: Word) -> Word:
    """Put the bytes of `origin[index]` into an array of bytes, from `target[at]` on. Returns where they end."""
    builder.store(_load(builder, origin, index, origin.item), target.pointer(at, origin.item), align=1)
    return builder.add(at, _WORD(origin.item_bytes))


def _copier(size: int) -> Callable[..., int]:
    """An operation that copies `size` bytes from `origin[index]` on to `target[at]` on."""

    @operation
    def copy(builder: Builder, target: Array, at: Word, origin: Array, index: Word) -> None:
        vector = ir.VectorType(_BYTE, size)
        builder.store(_load(builder, origin, index, vector), target.pointer(at, vector), align=1)

    return copy


copy_16_bytes = _copier(16)
copy_window = _copier(WINDOW)


@operation
def copy_shifted(builder: Builder, target: Array, at: Word, origin: Array, index: Word, bits: Word) -> None:
    """Copy four int32s, of which the first is shifted down by some bits."""
    vector = ir.VectorType(_INT, 4)
    shifts = builder.insert_element(vector(None), builder.trunc(bits, _INT), _INT(0))
    builder.store(builder.ashr(_load(builder, origin, index, vector), shifts), target.pointer(at, vector), align=1)


@operation
def between(builder: Builder, data: Array, index: Word, low: Word, high: Word) -> Word:
    """A mask whose bit i says whether `low <= data[index + i] <= high`."""
    window = _load(builder, data, index, ir.VectorType(_BYTE, WINDOW))
    # A byte below `low` wraps around to a large number, so one unsigned comparison tests both bounds.
    above_low = builder.sub(window, _in_every_lane(builder, builder.trunc(low, _BYTE), WINDOW))
    extent = _in_every_lane(builder, builder.trunc(builder.sub(high, low), _BYTE), WINDOW)
    return builder.bitcast(builder.icmp_unsigned("<=", above_low, extent), _WORD)


@inlined
def equal_to(data: Bytes, index: int, byte: int) -> int:
    return between(data, index, byte, byte)


@operation
def adjacent(builder: Builder, masks: list[Word], table: Array) -> Word:
    """The union of `(masks[i] << 1) & masks[j] & table[i * len(masks) + j]` for every i and j, a row at a time."""
    count = len(masks)
    vector = ir.VectorType(_WORD, count)
    lanes = vector(None)
    for lane, mask in enumerate(masks):
        lanes = builder.insert_element(lanes, mask, _INT(lane))
    allowed = vector(None)
    for lane in range(count):
        repeated = builder.shuffle_vector(lanes, lanes, ir.VectorType(_INT, count)([lane] * count))
        row = _load(builder, table, _WORD(lane * count), vector)
        allowed = builder.or_(allowed, builder.and_(repeated, row))
    found = builder.and_(builder.shl(allowed, vector([1] * count)), lanes)
    return _call(builder, f"llvm.vector.reduce.or.v{count}i64", _WORD, found)


@operation
def least_of_64(builder: Builder, numbers: Array, index: Word) -> Word:
    """The least of the 64 int32s from `numbers[index]` on."""
    lanes = _load(builder, numbers, index, ir.VectorType(_INT, 64))
    return builder.sext(_call(builder, "llvm.vector.reduce.smin.v64i32", _INT, lanes), _WORD)


@operation
def put_sums(builder: Builder, target: Array, at: Word, addends: Array, index: Word, base: Word) -> None:
    """Set the 8 words from `target[at]` on to `base` plus each of the 8 bytes from `addends[index]` on."""
    words = builder.zext(_load(builder, addends, index, ir.VectorType(_BYTE, 8)), ir.VectorType(_WORD, 8))
    builder.store(builder.add(words, _in_every_lane(builder, base, 8)), target.pointer(at, words.type), align=1)


@operation
def choose(builder: Builder, condition: Word, if_true: Word, if_false: Word) -> Word:
    """One of two words, without a branch, for a condition that the processor can't predict."""
    chosen = builder.select(builder.icmp_signed("!=", condition, _WORD(0)), if_true, if_false)
    chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
    return chosen


@operation
def least_unsigned(builder: Builder, left: Word, right: Word) -> Word:
    """The lesser of two words, where a negative one counts as very large."""
    return builder.select(builder.icmp_unsigned("<", left, right), left, right)


@operation
def prefetch(builder: Builder, array: Array, index: Word) -> None:
    """Start fetching `array[index]` into the processor's cache."""
    for_reading = _INT(0)
    keep_close = _INT(3)
    as_data = _INT(1)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), array.pointer(index, _BYTE), for_reading, keep_close, as_data)


@operation
def lowest_bit(builder: Builder, mask: Word) -> Word:
    """The position of the lowest set bit, or 64 for none."""
    return builder.cttz(mask, _ZERO_IS_DEFINED)


@operation
def highest_bit(builder: Builder, mask: Word) -> Word:
    """The position of the highest set bit, or -1 for none."""
    return builder.sub(_WORD(63), builder.ctlz(mask, _ZERO_IS_DEFINED))


@operation
def count_bits(builder: Builder, mask: Word) -> Word:
    """How many bits are set."""
    return builder.ctpop(mask)


@operation
def low_bits(builder: Builder, count: Word) -> Word:
    """A mask of the lowest `count` bits, for a count from 0 to 63."""
    return builder.not_(builder.shl(_WORD(-1), count))


@inlined
def before_end(at: int, end: int) -> int:
    """A mask of the bytes of the window at `at` that come before `end`."""
    return -1 if end - at >= WINDOW else low_bits(end - at)


@operation
def shift_down(builder: Builder, value: Word, bits: Word) -> Word:
    """`value >> bits`, filling with zeros whatever the sign."""
    return builder.lshr(value, bits)


@operation
def times(builder: Builder, left: Word, right: Word) -> Word:
    """The product, wrapping around at 64 bits."""
    return builder.mul(left, right)
