"""How kernels are compiled and cached.

Kernels neither allocate nor count references: Numba's reference counts are atomic, and threads that share a
table would fight over them. Callers pass in every buffer, and check sizes first, as kernels check no bounds.
"""

import functools
import hashlib
import inspect
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import caching, event
from numpy.typing import NDArray

from tokenmill.storage import cache_folder

Bytes = NDArray[np.uint8]
Int32s = NDArray[np.int32]
Int64s = NDArray[np.int64]
F = TypeVar("F", bound=Callable[..., Any])

OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: F) -> F:
    """Compile a function that Python calls. It runs without the GIL and is cached on disk.

    Call each kernel with one set of argument types: Numba's cache can mix up two variants of a function
    that two processes save at once.
    """
    can_cache = _Locator.from_function(function, inspect.getfile(function)) is not None
    previous, numba.config.CACHE_LOCATOR_CLASSES = numba.config.CACHE_LOCATOR_CLASSES, f"{__name__}._Locator"
    try:
        return cast(F, numba.njit(function, cache=can_cache, nogil=True, **OPTIONS))
    finally:
        numba.config.CACHE_LOCATOR_CLASSES = previous


def inlined(function: F) -> F:
    """Make a function callable from kernels, at no cost per call."""
    return _for_kernels(function, forceinline=True)


def subroutine(function: F) -> F:
    """Make a function callable from kernels, for code too large or too rare to copy into each caller."""
    return _for_kernels(function, forceinline=False)


def _for_kernels(function: F, forceinline: bool) -> F:
    """Numba would compile it anew for each constant that it is called with, which adds seconds in all."""
    dispatcher = numba.njit(function, forceinline=forceinline, no_cpython_wrapper=True, **OPTIONS)
    typed = dispatcher.get_call_template
    dispatcher.get_call_template = lambda types, keywords: typed(tuple(map(numba.types.unliteral, types)), keywords)
    return cast(F, dispatcher)


class _Locator(caching.InTreeCacheLocator):  # type: ignore[misc]
    """Keeps kernels in a folder named after all kernel code, as Numba only notices changes to a kernel's own file."""

    def __init__(self, function: Any, defined_in: str) -> None:
        super().__init__(function, defined_in)
        self._folder = _cache_folder(defined_in)

    def get_cache_path(self) -> str:
        return self._folder


@functools.cache
def _cache_folder(defined_in: str) -> str:
    digest = hashlib.sha256(_shared_sources() + Path(defined_in).read_bytes())
    digest.update(f"{numba.__version__} {numba.config.BOUNDSCHECK}".encode())
    return os.path.join(numba.config.CACHE_DIR or cache_folder(), f"kernels-{digest.hexdigest()[:16]}")


@functools.cache
def _shared_sources() -> bytes:
    sources = (path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    return b"".join(code for code in sources if any(mark in code for mark in (b"@inlined", b"@subroutine", b"@intr")))


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Explains the pause, the first time that one of our kernels is not in the cache."""

    given = False

    def on_start(self, started: Any) -> None:
        if not self.given and started.data["dispatcher"].py_func.__module__.startswith("tokenmill"):
            self.given = True
            logging.getLogger("tokenmill").info("Compiling kernels for this machine. Later runs skip this.")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
