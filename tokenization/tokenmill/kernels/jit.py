"""How kernels are compiled.

Kernels neither allocate nor count references: Numba's reference counts are atomic, and threads that share a
table would fight over them. Callers pass in every buffer, and check sizes first, as kernels check no bounds.
"""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import overload
from numpy.typing import NDArray

from tokenmill.kernels.disk_cache import DiskCache

Bytes = NDArray[np.uint8]
Int32s = NDArray[np.int32]
Int64s = NDArray[np.int64]
F = TypeVar("F", bound=Callable[..., Any])

OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: F) -> F:
    """Compile a function that Python calls. It runs without the GIL, and is cached on disk for each set of types."""
    dispatcher = numba.njit(function, nogil=True, **OPTIONS)
    # What a closure captures is compiled in, and the cache would not see it change. Nor can it without a source file.
    if function.__closure__ is None:
        with contextlib.suppress(OSError):
            dispatcher._cache = DiskCache(function)
    return cast(F, dispatcher)


def inlined(function: F) -> F:
    """Make a function callable from kernels, at no cost per call."""
    return _for_kernels(function, forceinline=True)


def subroutine(function: F) -> F:
    """Make a function callable from kernels, for code too large or too rare to copy into each caller."""
    return _for_kernels(function, forceinline=False)


def implementing(generic: Callable[..., Any], first_type: type) -> Callable[[F], F]:
    """Make the decorated function what kernels get when they call `generic` with a first argument of this type.

    The type is a named tuple. Numba tells those apart by their names, so each needs a name of its own.
    """

    def register(function: F) -> F:
        def choose(first: Any, *others: Any) -> F | None:
            return function if first.instance_class is first_type else None

        overload(generic, jit_options={"forceinline": True, **OPTIONS}, strict=False)(choose)
        return function

    return register


def _for_kernels(function: F, forceinline: bool) -> F:
    dispatcher = numba.njit(function, forceinline=forceinline, no_cpython_wrapper=True, **OPTIONS)
    get_call_template = dispatcher.get_call_template

    def without_constants(types: Any, keywords: Any) -> Any:
        """Numba would compile the function anew for each constant that it is called with, which adds seconds."""
        return get_call_template(tuple(map(numba.types.unliteral, types)), keywords)

    dispatcher.get_call_template = without_constants
    return cast(F, dispatcher)
