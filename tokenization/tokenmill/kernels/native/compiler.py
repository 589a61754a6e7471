"""Compiling a kernel to machine code that needs nothing of Numba to run."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.np.arrayobj import populate_array

from tokenmill.errors import SettingError
from tokenmill.kernels.native.arguments import ArrayKind, Kind, is_array
from tokenmill.kernels.native.calls import Unoptimized, translate
from tokenmill.kernels.native.program import ENTRY, MachineCode

_BYTE = ir.IntType(8)
_WORD = ir.IntType(64)
_NUMBERS = {int: types.int64, bool: types.boolean, float: types.float64}
# The words of a NumPy array's object that follow Python's own, as NumPy's C interface fixes them.
_DATA, _, _SHAPE, _STRIDES = range(object.__basicsize__ // 8, object.__basicsize__ // 8 + 4)


def compile_kernel(function: Callable[..., Any], kinds: tuple[Kind, ...]) -> MachineCode:
    if numba.config.DISABLE_JIT:
        raise SettingError("Tokenmill's kernels have to be compiled, so unset NUMBA_DISABLE_JIT")
    with global_compiler_lock:
        context = cpu_target.target_context
        context.refresh()
        translated = translate(function, tuple(map(_numba_type, kinds)), is_inlined=False)
        library = _Whole(context.codegen(), function.__qualname__)
        entry = _Entry(context, library.create_ir_module(ENTRY))
        with context.push_code_library(library):
            results = entry.call(translated)
        library.add_ir_module(entry.module)
        library.add_linking_library(translated.library)
        library.finalize()
        return MachineCode(library.object_file(), entry.words, results)


def _numba_type(kind: Kind) -> Any:
    if kind in _NUMBERS:
        return _NUMBERS[kind]
    if is_array(kind):
        array = ArrayKind(*kind)
        return types.Array(numba.from_dtype(array.dtype), array.dimensions, "C" if array.is_contiguous else "A")
    class_, kinds = kind
    return types.BaseTuple.from_types(list(map(_numba_type, kinds)), class_)


class _Whole(Unoptimized):
    """A kernel with all that it calls."""

    def _optimize_final_module(self) -> None:
        module = self._final_module
        for value in (*module.functions, *module.global_variables):
            if not value.is_declaration and value.name != ENTRY:
                value.linkage = "internal"  # What has been inlined everywhere is then dropped.
        passes = self._codegen._module_pass_manager()
        if isinstance(passes, tuple):  # Numba 0.62 and later.
            manager, builder = passes
            manager.run(module, builder)
        else:
            passes.run(module)

    def object_file(self) -> bytes:
        for function in self._final_module.functions:
            if function.is_declaration and not function.name.startswith("llvm."):
                raise TypeError(f"the kernel {self.name} needs {function.name}, which only Numba would link")
        return bytes(self._codegen._tm.emit_object(self._final_module))


class _Entry:
    """A builder of the function that `Program` calls."""

    def __init__(self, context: Any, module: Any) -> None:
        self.module = module
        self.words = ""
        self._context = context
        function = ir.Function(module, ir.FunctionType(_BYTE, [_WORD.as_pointer()] * 2), ENTRY)
        self._arguments, self._results = function.args
        self._builder = ir.IRBuilder(function.append_basic_block())

    def call(self, translated: Any) -> tuple[type[int], ...]:
        """Emit the call of the kernel, and return the Python type of each result."""
        builder = self._builder
        signature = translated.signature
        arguments = [self._next(type_) for type_ in signature.args]
        status, result = self._context.call_internal_no_propagate(builder, translated.fndesc, signature, arguments)
        results = self._each(signature.return_type, result)
        for place, (type_, value) in enumerate(results):
            word = self._context.cast(builder, value, type_, types.int64)
            builder.store(word, builder.gep(self._results, [_WORD(place)]))
        builder.ret(builder.zext(status.is_error, _BYTE))
        return tuple(bool if type_ == types.boolean else int for type_, _ in results)

    def _each(self, type_: Any, result: Any) -> list[tuple[Any, Any]]:
        if isinstance(type_, types.BaseTuple):
            return list(zip(type_, cgutils.unpack_tuple(self._builder, result), strict=True))
        return [] if type_ == types.none else [(type_, result)]

    def _next(self, type_: Any) -> Any:
        """An argument, from the next words."""
        if isinstance(type_, types.BaseTuple):
            return self._context.make_tuple(self._builder, type_, [self._next(item) for item in type_])
        word = self._word(self._arguments, len(self.words))
        self.words += "d" if type_ == types.float64 else "q"
        if isinstance(type_, types.Array):
            return self._array(type_, word)
        if type_ == types.float64:
            return self._builder.bitcast(word, ir.DoubleType())
        return self._context.cast(self._builder, word, types.int64, type_)

    def _array(self, type_: Any, address: Any) -> Any:
        def words_at(address: Any, places: Any) -> list[Any]:
            pointer = self._builder.inttoptr(address, _WORD.as_pointer())
            return [self._word(pointer, place) for place in places]

        data, shape, strides = words_at(address, (_DATA, _SHAPE, _STRIDES))
        item = self._context.get_data_type(type_.dtype)
        array = self._context.make_array(type_)(self._context, self._builder)
        populate_array(
            array,
            data=self._builder.inttoptr(data, item.as_pointer()),
            shape=words_at(shape, range(type_.ndim)),
            strides=words_at(strides, range(type_.ndim)),
            itemsize=_WORD(self._context.get_abi_sizeof(item)),
            meminfo=None,
        )
        return array._getvalue()

    def _word(self, pointer: Any, place: int) -> Any:
        return self._builder.load(self._builder.gep(pointer, [_WORD(place)]))
