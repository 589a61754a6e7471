"""How kernels are declared.

Kernels neither allocate nor count references: Numba's reference counts are atomic, and threads that share a
table would fight over them. Callers pass in every buffer, and check sizes first, as kernels check no bounds.
A kernel takes numbers, arrays and tuples of those, and returns nothing, a whole number, a bool or a tuple of them.
"""

import functools
import logging
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from tokenmill.kernels.native.arguments import Kind, flatten
from tokenmill.kernels.native.disk_cache import CacheEntry
from tokenmill.kernels.native.program import MachineCode, Program

Bytes = NDArray[np.uint8]
Int32s = NDArray[np.int32]
Int64s = NDArray[np.int64]
F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile a function that Python calls. It runs without the GIL, and is cached on disk for each set of types."""
    return cast(F, Kernel(function))


def bound(compiled: Callable[..., int], *arguments: Any) -> Callable[[], int]:
    """Fix a kernel's arguments, for a call that takes a fiftieth of the time. Only the arrays' contents may change."""
    words: list[Any] = []
    return cast(Kernel, compiled).program_for(flatten(arguments, words)).bound(words, arguments)


def inlined(function: F) -> F:
    """Make a function callable from kernels, at no cost per call."""
    return cast(F, _Callee(function, is_inlined=True))


def subroutine(function: F) -> F:
    """Make a function callable from kernels, for code too large or too rare to copy into each caller."""
    return cast(F, _Callee(function, is_inlined=False))


def generic(declaration: F) -> F:
    """Declare an inlined function that each type of first argument implements for itself, or else leaves as it is."""
    return cast(F, _Generic(declaration))


def implementing(declared: Callable[..., Any], first_type: type) -> Callable[[F], F]:
    """Make the decorated function what kernels get when they call a generic one with this named tuple first.

    Numba tells named tuples apart by their names, so each needs a name of its own.
    """

    def register(function: F) -> F:
        cast(_Generic, declared).implementations[first_type] = function
        return function

    return register


def operation(emit: Callable[..., Any]) -> Callable[..., int]:
    """Make a function that writes LLVM's instructions callable from kernels, which leave out its first argument."""
    return cast(Callable[..., int], _Operation(emit))


class Kernel:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._programs: dict[tuple[Kind, ...], Program] = {}
        self._loading = threading.Lock()

    def __call__(self, *arguments: Any) -> Any:
        words: list[Any] = []
        kinds = flatten(arguments, words)
        program = self._programs.get(kinds) or self.program_for(kinds)
        return program.run(words)

    def program_for(self, kinds: tuple[Kind, ...]) -> Program:
        with self._loading:
            if kinds not in self._programs:
                self._programs[kinds] = Program(self._machine_code(kinds))
        return self._programs[kinds]

    def _machine_code(self, kinds: tuple[Kind, ...]) -> MachineCode:
        slot = CacheEntry(self.function, kinds)
        if code := slot.read():
            return code
        from tokenmill.kernels.native.compiler import compile_kernel  # It imports Numba.

        _explain_the_pause()
        code = compile_kernel(self.function, kinds)
        slot.write(code)
        return code


class _Callee:
    """A function that kernels can call. Numba asks any object that it meets in a kernel for `_numba_type_`."""

    def __init__(self, function: Callable[..., Any], is_inlined: bool) -> None:
        self._function = function
        self._is_inlined = is_inlined

    @functools.cached_property
    def _numba_type_(self) -> Any:
        from tokenmill.kernels.native.calls import type_of_function

        return type_of_function(self._choose, self._function, self._is_inlined)

    def _choose(self, argument_types: tuple[Any, ...]) -> Callable[..., Any]:
        return self._function


class _Generic(_Callee):
    def __init__(self, declaration: Callable[..., Any]) -> None:
        super().__init__(declaration, is_inlined=True)
        self.implementations: dict[type, Callable[..., Any]] = {}

    def _choose(self, argument_types: tuple[Any, ...]) -> Callable[..., Any]:
        return self.implementations.get(argument_types[0].instance_class, self._function)


class _Operation:
    def __init__(self, emit: Callable[..., Any]) -> None:
        self._emit = emit

    @functools.cached_property
    def _numba_type_(self) -> Any:
        from tokenmill.kernels.native.calls import type_of_operation

        return type_of_operation(self._emit)


@functools.cache  # Once in a process is enough.
def _explain_the_pause() -> None:
    logging.getLogger("tokenmill").info("Compiling kernels for this machine. Later runs skip this.")
