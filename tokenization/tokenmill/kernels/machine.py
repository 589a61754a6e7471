"""Processor operations that Numba has no spelling for, as portable LLVM. All assume a little-endian machine.

Every integer is an int64, because Numba turns a mix of signed and unsigned into a float. Memory operations
count in elements of the array they are given, and honour NUMBA_BOUNDSCHECK.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as numba_intrinsic

WINDOW = 64
"""Bytes that `between` looks at in one step: one for each bit of its result."""

_BIT = ir.IntType(1)
_BYTE = ir.IntType(8)
_INT = ir.IntType(32)
_WORD = ir.IntType(64)


def intrinsic(definition: Callable[..., Any]) -> Callable[..., int]:
    """A definition gets the types of a call's arguments. It returns the signature, and what builds the code."""
    return cast(Callable[..., int], numba_intrinsic(definition))


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any, value_type: Any) -> Any:
    """A pointer to a value of `value_type` that begins at `array[index]`."""
    view = context.make_array(array_type)(context, builder, array)
    if numba.config.BOUNDSCHECK:
        spanned = max(1, context.get_abi_sizeof(value_type) * 8 // array_type.dtype.bitwidth)
        for edge in (index, builder.add(index, _WORD(spanned - 1))):
            cgutils.do_boundscheck(context, builder, edge, view.nitems)
    return builder.bitcast(builder.gep(view.data, [index]), value_type.as_pointer())


def _load(context: Any, builder: Any, signature: Any, args: Any, value_type: Any) -> Any:
    """The value at the array and the index that are a call's first two arguments."""
    return builder.load(_address(context, builder, signature.args[0], args[0], args[1], value_type), align=1)


@intrinsic
def load_word(typer: Any, array: Any, index: Any) -> Any:
    """The eight bytes from `array[index]` on."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _load(context, builder, signature, args, _WORD)

    return types.int64(array, types.int64), build


@intrinsic
def get(typer: Any, array: Any, index: Any) -> Any:
    """`array[index]` as an int64, without Python's test for a negative index."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = _load(context, builder, signature, args, context.get_data_type(array.dtype))
        return context.cast(builder, value, array.dtype, types.int64)

    return types.int64(array, types.int64), build


@intrinsic
def put(typer: Any, array: Any, index: Any, value: Any) -> Any:
    """`array[index] = value`, without Python's test for a negative index."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        item = context.cast(builder, args[2], types.int64, array.dtype)
        builder.store(item, _address(context, builder, array, args[0], args[1], item.type))

    return types.void(array, types.int64, types.int64), build


@intrinsic
def put_bytes(typer: Any, target: Any, at: Any, origin: Any, index: Any) -> Any:
    """Put the bytes of `origin[index]` into an array of bytes, from `target[at]` on. Returns where they end."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = context.get_data_type(origin.dtype)
        value = builder.load(_address(context, builder, origin, args[2], args[3], kind))
        builder.store(value, _address(context, builder, target, args[0], args[1], kind), align=1)
        return builder.add(args[1], _WORD(context.get_abi_sizeof(kind)))

    return types.int64(target, types.int64, origin, types.int64), build


def _copier(size: int) -> Callable[..., int]:
    """An operation that copies `size` bytes from `origin[index]` on to `target[at]` on."""

    @intrinsic
    def copy(typer: Any, target: Any, at: Any, origin: Any, index: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
            vector = ir.VectorType(_BYTE, size)
            value = builder.load(_address(context, builder, origin, args[2], args[3], vector), align=1)
            builder.store(value, _address(context, builder, target, args[0], args[1], vector), align=1)

        return types.void(target, types.int64, origin, types.int64), build

    return copy


copy_16_bytes = _copier(16)
copy_window = _copier(WINDOW)


@intrinsic
def between(typer: Any, data: Any, index: Any, low: Any, high: Any) -> Any:
    """A mask whose bit i says whether `low <= data[index + i] <= high`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(_BYTE, WINDOW)

        def repeated(value: Any) -> Any:
            """The value in every lane."""
            first = builder.insert_element(vector(None), builder.trunc(value, _BYTE), _INT(0))
            return builder.shuffle_vector(first, first, ir.VectorType(_INT, WINDOW)(None))

        # A byte below `low` wraps around to a large number, so one unsigned comparison tests both bounds.
        above_low = builder.sub(_load(context, builder, signature, args, vector), repeated(args[2]))
        extent = repeated(builder.sub(args[3], args[2]))
        return builder.bitcast(builder.icmp_unsigned("<=", above_low, extent), _WORD)

    return types.int64(data, types.int64, types.int64, types.int64), build


@intrinsic
def adjacent(typer: Any, masks: Any, table: Any) -> Any:
    """The union of `(masks[i] << 1) & masks[j] & table[i * len(masks) + j]` for every i and j, a row at a time."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        count = len(masks)
        vector = ir.VectorType(_WORD, count)
        lanes = vector(None)
        for lane, mask in enumerate(cgutils.unpack_tuple(builder, args[0])):
            lanes = builder.insert_element(lanes, mask, _INT(lane))
        allowed = vector(None)
        for lane in range(count):
            repeated = builder.shuffle_vector(lanes, lanes, ir.VectorType(_INT, count)([lane] * count))
            row = builder.load(_address(context, builder, table, args[1], _WORD(lane * count), vector), align=1)
            allowed = builder.or_(allowed, builder.and_(repeated, row))
        reduce = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(_WORD, [vector]), f"llvm.vector.reduce.or.v{count}i64"
        )
        return builder.call(reduce, [builder.and_(builder.shl(allowed, vector([1] * count)), lanes)])

    return types.int64(masks, table), build


def _minimum(count: int) -> Callable[..., int]:
    """An operation that gives the least of the `count` int32s from `numbers[index]` on."""

    @intrinsic
    def least(typer: Any, numbers: Any, index: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            vector = ir.VectorType(_INT, count)
            reduce = cgutils.get_or_insert_function(
                builder.module, ir.FunctionType(_INT, [vector]), f"llvm.vector.reduce.smin.v{count}i32"
            )
            return builder.sext(builder.call(reduce, [_load(context, builder, signature, args, vector)]), _WORD)

        return types.int64(numbers, types.int64), build

    return least


least_of_16 = _minimum(16)
least_of_64 = _minimum(64)


@intrinsic
def least_unsigned(typer: Any, left: Any, right: Any) -> Any:
    """The lesser of two words, where a negative one counts as very large."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.icmp_unsigned("<", *args), *args)

    return types.int64(types.int64, types.int64), build


@intrinsic
def prefetch(typer: Any, array: Any, index: Any) -> Any:
    """Start fetching `array[index]` into the processor's cache."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _address(context, builder, array, args[0], args[1], _BYTE)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, _INT, _INT, _INT])
        for_reading = _INT(0)
        keep_close = _INT(3)
        as_data = _INT(1)
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, for_reading, keep_close, as_data])

    return types.void(array, types.int64), build


@intrinsic
def lowest_bit(typer: Any, mask: Any) -> Any:
    """The position of the lowest set bit, or 64 for none."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zero_is_undefined = _BIT(0)
        return builder.cttz(args[0], zero_is_undefined)

    return types.int64(types.int64), build


@intrinsic
def highest_bit(typer: Any, mask: Any) -> Any:
    """The position of the highest set bit, or -1 for none."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zero_is_undefined = _BIT(0)
        return builder.sub(_WORD(63), builder.ctlz(args[0], zero_is_undefined))

    return types.int64(types.int64), build


@intrinsic
def count_bits(typer: Any, mask: Any) -> Any:
    """How many bits are set."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(types.int64), build


@intrinsic
def low_bits(typer: Any, count: Any) -> Any:
    """A mask of the lowest `count` bits, for a count from 0 to 63."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.not_(builder.shl(_WORD(-1), args[0]))

    return types.int64(types.int64), build


@intrinsic
def shift_down(typer: Any, value: Any, bits: Any) -> Any:
    """`value >> bits`, filling with zeros whatever the sign."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.lshr(*args)

    return types.int64(types.int64, types.int64), build


@intrinsic
def times(typer: Any, left: Any, right: Any) -> Any:
    """The product, wrapping around at 64 bits."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.mul(*args)

    return types.int64(types.int64, types.int64), build
