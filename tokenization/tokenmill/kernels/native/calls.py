"""What Numba makes of a call inside a kernel.

Numba would optimize each function and make machine code of it, and again within each caller. Here a function is only
translated to LLVM's language, and all that follows is done once, for the whole kernel.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, compiler
from numba.core.registry import cpu_target
from numba.extending import intrinsic


class Unoptimized(codegen.JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@functools.cache
def translate(function: Callable[..., Any], argument_types: tuple[Any, ...], is_inlined: bool) -> Any:
    """Numba's record of the function in LLVM's language."""
    flags = compiler.Flags()
    flags.nrt = False
    flags.error_model = "numpy"
    flags.forceinline = is_inlined
    flags.no_compile = True
    flags.no_cpython_wrapper = True
    flags.no_cfunc_wrapper = True
    flags.no_rewrites = True
    flags.boundscheck = bool(numba.config.BOUNDSCHECK)
    context = cpu_target.target_context
    library = Unoptimized(context.codegen(), function.__qualname__)
    typing = cpu_target.typing_context
    return compiler.compile_extra(typing, context, function, argument_types, None, flags, {}, library)


def type_of_function(choose: Callable[[Any], Callable[..., Any]], like: Callable[..., Any], is_inlined: bool) -> Any:
    """The type of what has the parameters of `like`, and calls the function that `choose` gives for its arguments."""

    def declare(argument_types: tuple[Any, ...]) -> Any:
        translated = translate(choose(argument_types), argument_types, is_inlined)

        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            context.add_linking_libs([translated.library])
            return context.call_internal(builder, translated.fndesc, signature, arguments)

        return translated.signature, build

    return _type_of(declare, like.__name__, list(inspect.signature(like).parameters.values()))


def type_of_operation(emit: Callable[..., Any]) -> Any:
    """The type of an operation. `emit` gets a builder and the arguments, widened where they are annotated as a Word."""
    declared = inspect.signature(emit)
    _, *parameters = declared.parameters.values()
    is_word = [parameter.annotation is ir.Value for parameter in parameters]

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(signature.args, arguments, strict=True)
        result = emit(builder, *(_operand(context, builder, type_, value) for type_, value in pairs))
        return context.get_dummy_value() if result is None else result

    def declare(argument_types: tuple[Any, ...]) -> Any:
        taken = [types.int64 if word else given for word, given in zip(is_word, argument_types, strict=True)]
        return (types.void if declared.return_annotation is None else types.int64)(*taken), build

    return _type_of(declare, emit.__name__, parameters)


def _type_of(declare: Callable[[tuple[Any, ...]], Any], name: str, parameters: list[inspect.Parameter]) -> Any:
    def typer(typing_context: Any, *argument_types: Any) -> Any:
        # Numba would translate a function anew for each constant that it is called with.
        return declare(tuple(map(types.unliteral, argument_types)))

    typer.__name__ = typer.__qualname__ = name
    first = inspect.Parameter("typing_context", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    typer.__signature__ = inspect.Signature([first, *parameters])  # type: ignore[attr-defined]
    registered = intrinsic(typer)
    cpu_target.typing_context.refresh()
    return cpu_target.typing_context.resolve_value_type(registered)


def _operand(context: Any, builder: Any, type_: Any, value: Any) -> Any:
    if isinstance(type_, types.Array):
        return _Array(context, builder, type_, value)
    if isinstance(type_, types.BaseTuple):
        return cgutils.unpack_tuple(builder, value)
    return value


class _Array:
    """The `Array` of `kernels/machine.py`."""

    def __init__(self, context: Any, builder: Any, type_: Any, value: Any) -> None:
        if not type_.is_c_contig:
            raise TypeError("the processor's operations take only contiguous arrays")
        self._context = context
        self._builder = builder
        self._view = context.make_array(type_)(context, builder, value)
        self.item = context.get_data_type(type_.dtype)
        self.item_bytes = context.get_abi_sizeof(self.item)
        self.is_signed = getattr(type_.dtype, "signed", False)

    def pointer(self, index: Any, value_type: Any) -> Any:
        if numba.config.BOUNDSCHECK:
            spanned = max(1, self._context.get_abi_sizeof(value_type) // self.item_bytes)
            for edge in (index, self._builder.add(index, index.type(spanned - 1))):
                cgutils.do_boundscheck(self._context, self._builder, edge, self._view.nitems)
        return self._builder.bitcast(self._builder.gep(self._view.data, [index]), value_type.as_pointer())
