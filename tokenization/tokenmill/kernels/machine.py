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

_BYTE, _INT, _WORD = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def intrinsic(definition: Callable[..., Any]) -> Callable[..., int]:
    return cast(Callable[..., int], numba_intrinsic(definition))


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any, value_type: Any) -> Any:
    view = context.make_array(array_type)(context, builder, array)
    if numba.config.BOUNDSCHECK:
        spanned = max(1, context.get_abi_sizeof(value_type) * 8 // array_type.dtype.bitwidth)
        for edge in (index, builder.add(index, _WORD(spanned - 1))):
            cgutils.do_boundscheck(context, builder, edge, view.nitems)
    return builder.bitcast(builder.gep(view.data, [index]), value_type.as_pointer())


def _load(context: Any, builder: Any, signature: Any, args: Any, value_type: Any) -> Any:
    return builder.load(_address(context, builder, signature.args[0], args[0], args[1], value_type), align=1)


@intrinsic
def load_word(typer: Any, array: Any, index: Any) -> Any:
    """The eight bytes from `array[index]` on."""
    return types.int64(array, types.int64), lambda *call: _load(*call, _WORD)  # type: ignore[call-arg]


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


def _copier(size: int) -> Callable[..., int]:
    @intrinsic
    def copy(typer: Any, target: Any, at: Any, source: Any, index: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
            vector = ir.VectorType(_BYTE, size)
            value = builder.load(_address(context, builder, source, args[2], args[3], vector), align=1)
            builder.store(value, _address(context, builder, target, args[0], args[1], vector), align=1)

        return types.void(target, types.int64, source, types.int64), build

    return copy


copy_16_bytes = _copier(16)
copy_window = _copier(WINDOW)


@intrinsic
def between(typer: Any, data: Any, index: Any, low: Any, high: Any) -> Any:
    """A mask whose bit i says whether `low <= data[index + i] <= high`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(_BYTE, WINDOW)

        def repeated(value: Any) -> Any:
            first = builder.insert_element(vector(None), builder.trunc(value, _BYTE), _INT(0))
            return builder.shuffle_vector(first, first, ir.VectorType(_INT, WINDOW)(None))

        above_low = builder.sub(_load(context, builder, signature, args, vector), repeated(args[2]))
        return builder.bitcast(builder.icmp_unsigned("<=", above_low, repeated(builder.sub(args[3], args[2]))), _WORD)

    return types.int64(data, types.int64, types.int64, types.int64), build


@intrinsic
def least_of_16(typer: Any, numbers: Any, index: Any) -> Any:
    """The least of the 16 int32s from `numbers[index]` on."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(_INT, 16)
        reduce = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(_INT, [vector]), "llvm.vector.reduce.smin.v16i32"
        )
        return builder.sext(builder.call(reduce, [_load(context, builder, signature, args, vector)]), _WORD)

    return types.int64(numbers, types.int64), build


@intrinsic
def prefetch(typer: Any, array: Any, index: Any) -> Any:
    """Start fetching `array[index]` into the processor's cache."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _address(context, builder, array, args[0], args[1], _BYTE)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, _INT, _INT, _INT])
        for_reading, keep_close, as_data = _INT(0), _INT(3), _INT(1)
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, for_reading, keep_close, as_data])

    return types.void(array, types.int64), build


@intrinsic
def lowest_bit(typer: Any, mask: Any) -> Any:
    """The position of the lowest set bit, or 64 for none."""
    return types.int64(types.int64), lambda _, builder, __, args: builder.cttz(args[0], ir.IntType(1)(0))


@intrinsic
def count_bits(typer: Any, mask: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])


@intrinsic
def shift_down(typer: Any, value: Any, bits: Any) -> Any:
    """`value >> bits`, filling with zeros whatever the sign."""
    return types.int64(types.int64, types.int64), lambda _, builder, __, args: builder.lshr(*args)


@intrinsic
def times(typer: Any, left: Any, right: Any) -> Any:
    """The product, wrapping around at 64 bits."""
    return types.int64(types.int64, types.int64), lambda _, builder, __, args: builder.mul(*args)
